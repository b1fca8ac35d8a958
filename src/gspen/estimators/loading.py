"""From a model file back to its estimator."""

import os
from typing import Any

from gspen.errors import InputError
from gspen.estimators.base import checked_device
from gspen.estimators.classifier import MultiLabelClassifier
from gspen.estimators.tagger import SequenceTagger
from gspen.storage import read_model

_ESTIMATORS = {
    estimator.__name__: estimator for estimator in (MultiLabelClassifier, SequenceTagger)
}


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """The fitted estimator that `save` or `gspen train` wrote. Nothing is unpickled."""
    description, arrays = read_model(path)
    try:
        estimator = _ESTIMATORS[description["estimator"]]._restore(description, arrays, device)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: this release cannot build the model that the file describes ({error!r}); "
            "if a newer release saved it, upgrade gspen"
        ) from None
    estimator._model.to(checked_device(device))
    return estimator
