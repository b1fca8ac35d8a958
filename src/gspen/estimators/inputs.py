"""The estimators' door: features, labels and weights as users hold them, checked once."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from gspen.encoders.features import Matrix
from gspen.errors import InputError
from gspen.regions import UNKNOWN


def column_names(table: Any) -> list[str] | None:
    """A data frame's column names, if they are all text."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_features(table: Any, name: str, columns: Sequence[str] | None = None) -> Matrix:
    """A finite float32 array or CSR array. A data frame's columns are put in the given order."""
    table = _in_order(table, name, columns)
    try:
        with np.errstate(over="ignore"):
            matrix = check_array(
                table,
                accept_sparse="csr",
                dtype=np.float32,
                ensure_all_finite=False,
                ensure_min_samples=0,
            )
    except ValueError as error:
        raise InputError(
            f"{name} must be a matrix of numbers, a row per example: {error}"
        ) from None
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        entries = sparse.coo_array(matrix)
        first = np.isfinite(entries.data).argmin()
        found = "NaN" if np.isnan(entries.data[first]) else "infinity, or too large for float32"
        raise InputError(
            f"{name}[{entries.row[first]}, {entries.col[first]}] is {found}; "
            "features must be finite, so fill in missing ones first"
        )
    return matrix


def as_label_sets(
    labels: Any, name: str, names: Sequence[str] | None = None
) -> tuple[NDArray[np.int8], list[str] | None]:
    """0, 1 and UNKNOWN `[n, L]`, and the labels' names if the input has any.

    Where `names` are given they are the first columns. Any others follow them.
    """
    if labels is None:
        raise InputError(f"fitting requires {name} to be passed, but the target {name} is None")
    if (sets := _sets_of_names(labels)) is not None:
        order = [*(names or ()), *sorted(set().union(*sets) - set(names or ()))]
        if not order:
            raise InputError(f"{name} names no label at all")
        columns = {label: column for column, label in enumerate(order)}
        matrix = np.zeros((len(sets), len(order)), np.int8)
        for row, chosen in enumerate(sets):
            matrix[row, [columns[label] for label in chosen]] = 1
        return matrix, order

    labels = _in_order(labels, name, names)
    try:
        values = np.asarray(labels.toarray() if sparse.issparse(labels) else labels, np.float32)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"{name} must be a 0/1 matrix with a column per label, or a list of label names (text) "
            "per example"
        )
    unknown = np.isnan(values)
    if (invalid := (values != 0) & (values != 1) & ~unknown).any():
        row, column = np.argwhere(invalid)[0]
        raise InputError(
            f"{name}[{row}, {column}] is {values[row, column]:g}; a label is 0, 1 or NaN (unknown)"
        )
    return np.where(unknown, UNKNOWN, values).astype(np.int8), column_names(labels)


def as_weights(weights: Any, count: int) -> NDArray[np.float32]:
    if weights is None:
        return np.ones(count, np.float32)
    weights = np.array(weights, np.float64)
    if weights.shape != (count,):
        raise InputError(f"sample_weight must have shape [{count}]; got {list(weights.shape)}")
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = invalid.argmax()
        raise InputError(
            f"sample_weight[{row}] is {weights[row]}; it must be finite and at least 0"
        )
    if not weights.any():
        raise InputError("every sample_weight is zero")
    return (weights / weights[weights > 0].mean()).astype(np.float32)


def _in_order(table: Any, name: str, wanted: Sequence[str] | None) -> Any:
    if wanted is None or (found := column_names(table)) is None or found == list(wanted):
        return table
    if missing := sorted(set(wanted) - set(found)):
        raise InputError(
            f"{name} lacks {len(missing)} of the model's columns, such as {missing[0]!r}"
        )
    return table[list(wanted)]


def _sets_of_names(labels: Any) -> list[set[str]] | None:
    """Each example's label names, or None if `labels` is not in that form."""
    if hasattr(labels, "columns") or sparse.issparse(labels) or not isinstance(labels, Iterable):
        return None
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OU":
        return None
    rows = list(labels)
    collections = (list, tuple, set, frozenset, np.ndarray)
    if all(isinstance(row, collections) and all(isinstance(x, str) for x in row) for row in rows):
        return [set(map(str, row)) for row in rows]
    return None
