"""The labels that an input of `gspen predict --known` gives. All others are open."""

import numpy as np

from gspen.formats.arff import codes
from gspen.formats.label_cells import listed_labels
from gspen.formats.label_values import column_flags
from gspen.formats.labels import LABEL_HEADINGS, LabelColumns, LabelSpec
from gspen.formats.roles.labels import model_labels
from gspen.formats.schema import Schema
from gspen.formats.table import Table


def known_columns(
    table: Table, schema: Schema, spec: LabelSpec | None, features: set[str]
) -> tuple[LabelColumns, list[str]]:
    """Return the columns that give labels and, unless they list them, the label of each.

    Where each label has its own column, some of the columns may be absent.
    """
    fields = {label: table.find(label) for label in schema.label_names}
    columns = {label: x.name for label, x in fields.items() if x and x.name not in features}
    others = set(table.names) - features - set(columns.values())
    has_list = not table.is_arff and any(name.lower() in LABEL_HEADINGS for name in others)
    if columns and schema.labels_are_named and spec is None and not has_list:
        return LabelColumns(list(columns.values()), "the model"), list(columns)
    labels = model_labels(table, schema, spec, features)
    if len(labels.names) > len(schema.label_names) and not labels.are_listed:
        labels = LabelColumns(labels.names[: len(schema.label_names)], labels.source)
    return labels, schema.label_names


def known_values(
    table: Table, columns: LabelColumns, labels: list[str], schema: Schema, separator: str | None
) -> np.ndarray:
    """Return 1, 0 or NaN for each of the model's labels, from what `known_columns` found."""
    places = {name: place for place, name in enumerate(schema.label_names)}
    known = np.full((table.num_rows, len(places)), np.nan, np.float32)
    fields = [table.by_name[name] for name in columns.names]
    if table.is_arff:
        known[:, [places[label] for label in labels]] = codes.label_matrix(table, fields)
    elif not columns.are_listed:
        for label, field in zip(labels, fields, strict=True):
            known[:, places[label]] = column_flags(table, field)
    else:
        for row, listed in enumerate(listed_labels(table, fields, separator, schema.label_names)):
            for name in listed or ():
                if name not in places:
                    raise table.error(
                        f"the model has no label {name!r}, so it cannot be given", row
                    )
                known[row, places[name]] = listed[name] if isinstance(listed, dict) else 1
    return known
