"""What the tasks share in which an example is one row of X."""

import os

import numpy as np
from numpy.typing import NDArray

from gspen.base.inputs import as_weights
from gspen.errors import InputError
from gspen.formats.frames import is_frame, read_frame
from gspen.formats.roles.keys import find_id
from gspen.matrices import Matrix, count_rows, take
from gspen.regions import UNKNOWN
from gspen.training.examples import RowExamples


def check_same_rows(
    features: Matrix, labels: NDArray[np.integer], x_name: str, y_name: str
) -> None:
    """Raise unless the features and the labels have the same number of rows."""
    if count_rows(features) != len(labels):
        raise InputError(
            f"{x_name} has {count_rows(features)} rows, but {y_name} has {len(labels)}"
        )


def labelled_examples(
    features: Matrix, labels: NDArray[np.integer], sample_weight: object, x_name: str, y_name: str
) -> RowExamples:
    """Return the rows that have at least one known label and a positive weight."""
    check_same_rows(features, labels, x_name, y_name)
    weights = as_weights(sample_weight, len(labels))
    kept = (weights > 0) & (labels != UNKNOWN).any(1)
    if not kept.any():
        raise InputError(f"{y_name} has no known label, in {len(labels)} sample(s)")
    if kept.all():
        return RowExamples(labels, weights, features)
    return RowExamples(labels[kept], weights[kept], take(features, np.flatnonzero(kept)))


def ids_of(X: object) -> list[str] | None:
    """Return what names each row, as in a file: a data frame's `id`, or a picture's path."""
    if is_frame(X):
        table = read_frame(X, "X")
        field = find_id(table, taken=())
        return None if field is None else table.texts(field)
    if isinstance(X, list) and all(isinstance(item, os.PathLike) for item in X):
        return list(map(os.fspath, X))
    return None
