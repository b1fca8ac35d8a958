"""Checks features and weights as users hold them, and converts them to arrays."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gspen.errors import InputError, InputTypeError
from gspen.matrices import Floats, Matrix, is_sparse


def column_names(table: object) -> list[str] | None:
    """Return a data frame's column names, or None if it has none or they are mere numbers."""
    names = list(getattr(table, "columns", ()))
    return None if all(isinstance(name, Integral) for name in names) else list(map(str, names))


def in_order(table: Any, name: str, wanted: Sequence[str] | None, *, keep_others: bool) -> Any:
    """Return a data frame with the `wanted` columns first, or alone. Anything else is unchanged.

    `name` is what errors call the table.
    """
    names = column_names(table)
    if names is None:
        return table
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"{name} has several columns named {repeated!r}")
    if wanted is None or names == list(wanted):
        return table
    if missing := sorted(set(wanted) - set(names)):
        raise InputError(
            f"{name} lacks {len(missing)} of the model's columns, such as {missing[0]!r}"
        )
    others = dict(zip(names, table.columns, strict=True))
    first = [others.pop(column) for column in wanted]
    return table[[*first, *others.values()] if keep_others else first]


def as_features(
    table: object, name: str, columns: Sequence[str] | None = None, *, gaps: bool = False
) -> Matrix:
    """Return a finite float32 array or CSR array. A data frame's columns take the given order.

    With `gaps`, the table is a data frame whose missing values become NaN.
    """
    ordered = in_order(table, name, columns, keep_others=False)
    try:
        matrix = _as_float32(ordered.astype(float) if gaps else ordered)
    except (TypeError, ValueError) as error:
        error_type = InputTypeError if isinstance(error, TypeError) else InputError
        message = f"{name} must be a matrix of numbers, a row per example: {error}"
        raise error_type(message) from None
    if is_sparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    _check_finite(matrix, name, allow_nan=gaps)
    return matrix


def as_weights(weights: object, count: int) -> Floats:
    """Return a weight for each of `count` examples, scaled so that the positive ones average 1."""
    if weights is None:
        return np.ones(count, np.float32)
    try:
        weights = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be a number per example: {error}") from None
    if weights.shape != (count,):
        raise InputError(f"sample_weight must have shape [{count}]; got {list(weights.shape)}")
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"sample_weight[{row}] is {weights[row]}; it must be finite and at least 0"
        )
    if not weights.any():
        raise InputError("every sample_weight is zero")
    weights /= weights.max()  # The sum of huge weights would overflow.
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


def unmasked(table: Any) -> Any:
    """Return a masked array with NaN under its mask, which NumPy's conversions would drop."""
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(np.float32), np.nan)
    return np.asarray(table) if isinstance(table, np.matrix) else table


def _as_float32(table: Any) -> Matrix:
    is_plain = type(table) in (np.ndarray, sparse.csr_array, sparse.csr_matrix)
    with np.errstate(over="ignore"):
        if is_plain and table.ndim == 2 and table.shape[1] and table.dtype.kind in "biuf":
            return table.astype(np.float32, copy=False)  # The general way is slow for one row.
        from sklearn.utils import check_array

        return check_array(
            unmasked(table),
            accept_sparse="csr",
            dtype=np.float32,
            ensure_all_finite=False,
            ensure_min_samples=0,
        )


def _check_finite(matrix: Matrix, name: str, *, allow_nan: bool) -> None:
    def is_invalid(values: np.ndarray) -> np.ndarray:
        return np.isinf(values) if allow_nan else ~np.isfinite(values)

    if not is_invalid(matrix.data if is_sparse(matrix) else matrix).any():
        return
    entries = sparse.coo_array(matrix)
    first = is_invalid(entries.data).argmax()
    value = "NaN" if np.isnan(entries.data[first]) else "infinity, or too large for float32"
    raise InputError(
        f"{name}[{entries.row[first]}, {entries.col[first]}] is {value}; "
        "features must be finite, so fill in missing ones or give a data frame"
    )
