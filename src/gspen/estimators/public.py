"""The estimators, with scikit-learn's base classes.

Those take a second to import, so the command line predicts with `Classifier` and `Tagger` alone.
"""

import os
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin

from gspen.estimators.classifier import Classifier
from gspen.estimators.loading import load_as
from gspen.estimators.tagger import Tagger


class MultiLabelClassifier(Classifier, ClassifierMixin, BaseEstimator):
    __doc__ = Classifier.__doc__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        return tags


class SequenceTagger(Tagger, BaseEstimator):
    __doc__ = Tagger.__doc__


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """The fitted estimator that `save` or `gspen train` wrote. Nothing is unpickled."""
    return load_as((MultiLabelClassifier, SequenceTagger), path, device)
