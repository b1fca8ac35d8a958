"""The estimators' door: features, labels and weights as users hold them, checked once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.errors import InputError, InputTypeError
from gspen.matrices import Matrix
from gspen.regions import UNKNOWN

_FLAGS = {"0", "1", "0.0", "1.0", "false", "true", "no", "yes"}


def column_names(table: Any) -> list[str] | None:
    """A data frame's column names, unless they are mere numbers."""
    names = list(getattr(table, "columns", ()))
    return None if all(isinstance(name, Integral) for name in names) else list(map(str, names))


def as_features(
    table: Any, name: str, columns: Sequence[str] | None = None, *, gaps: bool = False
) -> Matrix:
    """A finite float32 array or CSR array. A data frame's columns are put in the given order.

    With `gaps`, the table is a data frame whose missing values become NaN.
    """
    table = in_order(table, name, columns, keep_others=False)
    try:
        matrix = _as_float32(table.astype(float) if gaps else table)
    except (TypeError, ValueError) as error:
        kind = InputTypeError if isinstance(error, TypeError) else InputError
        raise kind(f"{name} must be a matrix of numbers, a row per example: {error}") from None
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    is_fault = np.isinf if gaps else lambda values: ~np.isfinite(values)
    if is_fault(matrix.data if sparse.issparse(matrix) else matrix).any():
        entries = sparse.coo_array(matrix)
        first = is_fault(entries.data).argmax()
        found = "NaN" if np.isnan(entries.data[first]) else "infinity, or too large for float32"
        raise InputError(
            f"{name}[{entries.row[first]}, {entries.col[first]}] is {found}; "
            "features must be finite, so fill in missing ones or give a data frame"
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
        if len(lengths := set(map(len, sets))) == 1 and max(lengths) > 1 and _only_flags(sets):
            raise InputError(f"{name} looks like a 0/1 matrix held as text; convert it to numbers")
        order = [*(names or ()), *sorted({x for row in sets for x in row} - set(names or ()))]
        if not order:
            raise InputError(f"{name} names no label at all")
        columns = {label: column for column, label in enumerate(order)}
        matrix = np.zeros((len(sets), len(order)), np.int8)
        for row, chosen in enumerate(sets):
            matrix[row, [columns[label] for label in chosen]] = 1
        return matrix, order

    labels = in_order(labels, name, names, keep_others=True)
    try:
        values = _as_floats(labels)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"{name} must be a 0/1 matrix with a column per label, or a list of label names (text) "
            "per example. Only binary classification is supported. One-hot encode a column of "
            "classes, and threshold a continuous target"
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
    try:
        weights = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be a number per example: {error}") from None
    if weights.shape != (count,):
        raise InputError(f"sample_weight must have shape [{count}]; got {list(weights.shape)}")
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = invalid.argmax()
        raise InputError(
            f"sample_weight[{row}] is {weights[row]}; it must be finite and at least 0"
        )
    if not weights.any():
        raise InputError("every sample_weight is zero")
    weights /= weights.max()
    return (weights / weights[weights > 0].mean()).astype(np.float32)


def _as_float32(table: Any) -> Matrix:
    plain = type(table) in (np.ndarray, sparse.csr_array, sparse.csr_matrix)
    with np.errstate(over="ignore"):
        if plain and table.ndim == 2 and table.shape[1] and table.dtype.kind in "biuf":
            return table.astype(np.float32, copy=False)  # The general way is slow for one row.
        from sklearn.utils import check_array

        return check_array(
            _unmasked(table),
            accept_sparse="csr",
            dtype=np.float32,
            ensure_all_finite=False,
            ensure_min_samples=0,
        )


def _unmasked(table: Any) -> Any:
    """NumPy's conversions drop a mask, and would expose whatever lies under it."""
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(np.float32), np.nan)
    return np.asarray(table) if isinstance(table, np.matrix) else table


def _as_floats(labels: Any) -> NDArray[np.float32]:
    if sparse.issparse(labels):
        labels = labels.toarray()
    elif hasattr(labels, "iloc"):  # pandas has a missing value of its own, which is no number.
        labels = labels.astype(np.float32)
    return np.asarray(_unmasked(labels), np.float32)


def in_order(table: Any, name: str, wanted: Sequence[str] | None, *, keep_others: bool) -> Any:
    if (found := column_names(table)) is None:
        return table
    if len(set(found)) < len(found):
        raise InputError(
            f"{name} has several columns named {Counter(found).most_common(1)[0][0]!r}"
        )
    if wanted is None or found == list(wanted):
        return table
    if missing := sorted(set(wanted) - set(found)):
        raise InputError(
            f"{name} lacks {len(missing)} of the model's columns, such as {missing[0]!r}"
        )
    columns = dict(zip(found, table.columns, strict=True))
    first = [columns.pop(column) for column in wanted]
    return table[[*first, *columns.values()] if keep_others else first]


def _only_flags(sets: list[list[str]]) -> bool:
    return all(label.lower() in _FLAGS for row in sets for label in row)


def _sets_of_names(labels: Any) -> list[list[str]] | None:
    """Each example's label names, or None if `labels` is not in that form."""
    if hasattr(labels, "columns") or sparse.issparse(labels) or not isinstance(labels, Iterable):
        return None
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OU":
        return None
    rows = list(labels)
    collections = (list, tuple, set, frozenset, np.ndarray)
    if all(isinstance(row, collections) and all(isinstance(x, str) for x in row) for row in rows):
        return [list(map(str, row)) for row in rows]
    return None
