"""From a model file back to its estimator."""

import os
from collections.abc import Iterable
from typing import Any

from gspen.errors import InputError
from gspen.estimators.base import checked_device
from gspen.estimators.classifier import Classifier
from gspen.estimators.integrity import check_arrays, check_estimator
from gspen.estimators.tagger import Tagger
from gspen.storage import read_model
from gspen.storage.checks import InconsistentError

_UNBUILDABLE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load_as(
    kinds: Iterable[type[Classifier | Tagger]], path: str | os.PathLike[str], device: str
) -> Any:
    torch_device = checked_device(device)
    description, arrays = read_model(path)
    try:
        kind = {each._KIND: each for each in kinds}[description["estimator"]]
        check_arrays(description, arrays)
        check_estimator(estimator := kind._restore(description, arrays, device))
    except InconsistentError as error:
        raise InputError(
            f"{path}: the model file is inconsistent: {error}; save it again or, if a newer "
            "release saved it, upgrade gspen"
        ) from None
    except _UNBUILDABLE as error:
        raise InputError(
            f"{path}: this release cannot build the model that the file describes "
            f"({error!r:.400}); if a newer release saved it, upgrade gspen"
        ) from None
    estimator._model.to(torch_device)
    return estimator
