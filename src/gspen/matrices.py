"""Arithmetic on matrices with a row per example, whether they are dense or sparse."""

import copy
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from gspen.kernels.products import Csr, add_product, row_squares, times_dense

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

Matrix: TypeAlias = Floats | sparse.csr_array

_ENTRIES_PER_CHUNK = 1 << 22
_TOO_SMALL_FOR_THREADS = 1 << 16  # multiplications
_MIN_LENGTH = np.float32(1e-20)  # So a row of zeros stays one.


def is_sparse(matrix: object) -> TypeGuard[sparse.csr_array]:
    return sparse.issparse(matrix)


def count_nonzero(matrix: Matrix) -> int:
    return int(matrix.count_nonzero() if is_sparse(matrix) else np.count_nonzero(matrix))


def count_rows(table: Matrix | list[Any]) -> int:
    return len(table) if isinstance(table, list) else table.shape[0]


def chunks(matrix: np.ndarray | Matrix, width: int | None = None) -> Iterator[slice]:
    """Return runs of rows that take little memory, when each row has `width` numbers.

    By default that is the matrix's width.
    """
    size = max(1, _ENTRIES_PER_CHUNK // max(1, width or matrix.shape[1]))
    return (slice(start, start + size) for start in range(0, matrix.shape[0], size))


def row_slice(matrix: Matrix, rows: slice) -> Matrix:
    """Return `matrix[rows]`."""
    # Slicing a sparse matrix is slow, even to take all of it.
    is_whole = rows.start == 0 and rows.stop >= matrix.shape[0]
    return matrix if is_whole else matrix[rows]


def take(table: object, indices: ArrayLike, axis: int = 0) -> Any:
    """Return rows or a column of whatever scikit-learn can index: also a list, or a data frame."""
    from sklearn.utils import _safe_indexing  # It is in the public API, and slow to import.

    return _safe_indexing(table, indices, axis=axis)


def product(left: Matrix, right: Matrix) -> Floats:
    """Return the matrix product as a dense array."""
    if is_sparse(left):
        return _sparse_product(left, right)
    if is_sparse(right) or left.size * right.shape[1] <= _TOO_SMALL_FOR_THREADS:
        return left @ right
    # The caller controls torch's threads, and not NumPy's.
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def product_by_lookup(left: sparse.csr_array, rows: Indices, right: Floats) -> Floats:
    """Return the product with the matrix whose row i is `right[rows[i]]`, or 0 where that is -1."""
    found = rows[left.indices]
    entries = np.flatnonzero(found >= 0)
    starts = entries.searchsorted(left.indptr).astype(left.indptr.dtype)
    columns = found[entries].astype(left.indices.dtype)
    out = np.empty((left.shape[0], right.shape[1]), np.float32)
    times_dense((starts, columns, left.data[entries]), np.ascontiguousarray(right, np.float32), out)
    return out


def transposed(matrix: Matrix) -> Matrix:
    """Return the transpose as a copy that is stored by rows."""
    return sparse.csr_array(matrix.T) if is_sparse(matrix) else matrix.T.copy()


def squared_norms(matrix: Matrix) -> Floats:
    """Return each row's squared length."""
    if is_sparse(matrix):
        return row_squares(matrix.indptr, matrix.data)
    return np.square(matrix).sum(1)


def unit_rows(matrix: Matrix, idf: Floats | None = None) -> Matrix:
    """Scale each row to length 1. A sparse matrix's columns are first multiplied by `idf`."""
    if not is_sparse(matrix):
        lengths = np.sqrt(squared_norms(matrix))
        return matrix / np.maximum(lengths, _MIN_LENGTH)[:, None]
    values = matrix.data if idf is None else matrix.data * idf[matrix.indices]
    lengths = np.sqrt(row_squares(matrix.indptr, values))
    divisors = np.maximum(lengths, _MIN_LENGTH).repeat(matrix.indptr[1:] - matrix.indptr[:-1])
    return with_values(matrix, values / divisors)


def with_values(matrix: sparse.csr_array, values: Floats) -> sparse.csr_array:
    """Return a matrix with other values in the same places, without SciPy's slow checks."""
    changed = copy.copy(matrix)
    changed.data = values
    return changed


def csr_arrays(matrix: sparse.csr_array) -> Csr:
    """Return a sparse matrix as the kernels take it."""
    return matrix.indptr, matrix.indices, matrix.data


def _sparse_product(left: sparse.csr_array, right: Matrix) -> Floats:
    if left.shape[1] != right.shape[0]:  # The kernels would read past the end.
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    out = np.zeros((left.shape[0], right.shape[1]), np.float32)
    if is_sparse(right):
        add_product(csr_arrays(left), csr_arrays(right), out)
    else:
        times_dense(csr_arrays(left), np.ascontiguousarray(right, np.float32), out)
    return out
