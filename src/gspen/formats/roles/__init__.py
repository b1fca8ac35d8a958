"""The role of each column of a table: a label, the id, a feature, or ignored.

ARFF goes through the same steps as any other table. Where Weka's and Mulan's conventions differ
from those of a spreadsheet, a step asks `table.is_arff`.
"""

from gspen.formats.roles.features import Feature
from gspen.formats.roles.labels import has_labels, no_model_labels_error
from gspen.formats.roles.resolver import Roles, roles_beside, roles_for_model, roles_for_training

__all__ = [
    "Feature",
    "Roles",
    "has_labels",
    "no_model_labels_error",
    "roles_beside",
    "roles_for_model",
    "roles_for_training",
]
