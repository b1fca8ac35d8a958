"""Arithmetic on matrices with a row per example, whether they are dense or sparse."""

from collections.abc import Iterator
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.kernels.products import add_product

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

Matrix: TypeAlias = Floats | sparse.csr_array

_CHUNK = 1 << 22


def is_sparse(matrix: object) -> TypeGuard[sparse.csr_array]:
    return sparse.issparse(matrix)


def count_nonzero(matrix: Matrix) -> int:
    return int(matrix.count_nonzero() if is_sparse(matrix) else np.count_nonzero(matrix))


def chunks(rows: np.ndarray | Matrix, width: int | None = None) -> Iterator[slice]:
    """Runs of rows that take little memory when each has `width` numbers."""
    size = max(1, _CHUNK // max(1, width or rows.shape[1]))
    return (slice(start, start + size) for start in range(0, rows.shape[0], size))


def row_slice(matrix: Matrix, rows: slice) -> Matrix:
    """Slicing a sparse matrix is slow, even to take all of it."""
    return matrix if rows.start == 0 and rows.stop >= matrix.shape[0] else matrix[rows]


def product(left: Matrix, right: Matrix) -> Floats:
    """Dense. Where both are, it is by torch, whose threads the caller controls."""
    if not (is_sparse(left) or is_sparse(right)):
        return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
    if not (is_sparse(left) and is_sparse(right)):
        return left @ right
    if left.shape[1] != right.shape[0]:  # The kernel would read past the end.
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    out = np.zeros((left.shape[0], right.shape[1]), np.float32)
    own = left.indptr.astype(np.int64), left.indices.astype(np.int64), left.data
    add_product(own, (right.indptr, right.indices, right.data), out)
    return out


def transposed(matrix: Matrix) -> Matrix:
    return sparse.csr_array(matrix.T) if is_sparse(matrix) else matrix.T.copy()


def squared_norms(matrix: Matrix) -> Floats:
    if not is_sparse(matrix):
        return np.square(matrix).sum(1)
    return _row_sums(matrix, np.square(matrix.data))


def unit_rows(matrix: Matrix, idf: Floats | None = None) -> Matrix:
    """Rows of length 1, once a sparse matrix's columns are multiplied by `idf`."""
    if not is_sparse(matrix):
        return matrix / np.maximum(np.sqrt(squared_norms(matrix)), np.float32(1e-20))[:, None]
    values = matrix.data if idf is None else matrix.data * idf[matrix.indices]
    lengths = np.repeat(np.sqrt(_row_sums(matrix, np.square(values))), np.diff(matrix.indptr))
    values = values / np.maximum(lengths, np.float32(1e-20))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _row_sums(matrix: sparse.csr_array, values: Floats) -> Floats:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.bincount(rows, values, matrix.shape[0]).astype(np.float32)


def take(table: Any, indices: Any, axis: int = 0) -> Any:
    """Rows or a column of whatever scikit-learn can index: also a list, or a data frame."""
    from sklearn.utils import _safe_indexing  # Slow to import.

    return _safe_indexing(table, indices, axis=axis)


def count_rows(table: Matrix | list[Any]) -> int:
    return len(table) if isinstance(table, list) else table.shape[0]
