"""Features and weights as users hold them, checked once."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from gspen.errors import InputError, InputTypeError
from gspen.matrices import Matrix, is_sparse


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
    if is_sparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    is_fault = np.isinf if gaps else lambda values: ~np.isfinite(values)
    if is_fault(matrix.data if is_sparse(matrix) else matrix).any():
        entries = sparse.coo_array(matrix)
        first = is_fault(entries.data).argmax()
        found = "NaN" if np.isnan(entries.data[first]) else "infinity, or too large for float32"
        raise InputError(
            f"{name}[{entries.row[first]}, {entries.col[first]}] is {found}; "
            "features must be finite, so fill in missing ones or give a data frame"
        )
    return matrix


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


def scored_weights(weights: ArrayLike | None, scored: np.ndarray) -> np.ndarray:
    """Return each example's weight in a metric, which is 0 unless it is `scored`."""
    if weights is None:
        return scored.astype(float)
    weights = np.asarray(weights, dtype=float)
    if weights.shape != scored.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"weights must be {len(scored)} finite numbers, each at least 0")
    if not weights[scored].any():
        raise InputError("every example with a known label has weight 0")
    return weights * scored


def _as_float32(table: Any) -> Matrix:
    plain = type(table) in (np.ndarray, sparse.csr_array, sparse.csr_matrix)
    with np.errstate(over="ignore"):
        if plain and table.ndim == 2 and table.shape[1] and table.dtype.kind in "biuf":
            return table.astype(np.float32, copy=False)  # The general way is slow for one row.
        from sklearn.utils import check_array

        return check_array(
            unmasked(table),
            accept_sparse="csr",
            dtype=np.float32,
            ensure_all_finite=False,
            ensure_min_samples=0,
        )


def unmasked(table: Any) -> Any:
    """NumPy's conversions drop a mask, and would expose whatever lies under it."""
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(np.float32), np.nan)
    return np.asarray(table) if isinstance(table, np.matrix) else table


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
