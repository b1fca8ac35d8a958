"""Statistics of columns that no outlier spoils, and that give no training row back."""

import math

import numpy as np
from scipy import sparse

from gspen.matrices import Flags, Floats, Matrix, count_nonzero, is_sparse

MAX_SCALED = 20.0
"""Where scaled values are clipped. No value of training reaches it, unless it is an outlier."""

_SPARSE_BELOW = 0.1
_BULK = 0.9
_MANY_VALUES = 20
_OUTLIER_FACTOR = 15
_ENTRIES_PER_BLOCK = 2**20


def is_mostly_zero(matrix: Matrix) -> bool:
    """Return whether a matrix is computed as sparse, however the caller stored it."""
    return count_nonzero(matrix) < _SPARSE_BELOW * math.prod(matrix.shape)


def without_outliers(matrix: Matrix) -> Matrix:
    """Return the matrix with each outlier replaced by its column's median. A clean one is the same.

    An outlier is over 15 times as far from the median as nine in ten of the values that differ from
    the median. In a matrix that is mostly zero, 0 stands for the median.
    """
    if is_mostly_zero(matrix):
        return _without_sparse_outliers(matrix)
    dense = matrix.toarray() if is_sparse(matrix) else matrix
    cleaned = matrix
    width = max(1, _ENTRIES_PER_BLOCK // max(1, len(dense)))
    for start in range(0, dense.shape[1] if len(dense) else 0, width):
        columns = np.ascontiguousarray(dense[:, start : start + width].T, float)
        medians = np.sort(columns)[:, len(dense) // 2, None]
        distances = np.abs(columns - medians)
        counts = np.count_nonzero(distances, axis=1)
        ranks = len(dense) - counts + _end_of_bulk(counts)
        ordered = np.sort(distances)
        # Among many values one that keeps recurring, as a code for "missing" does, counts once.
        num_distinct = (np.diff(ordered, prepend=0) > 0).cumsum(1)
        distinct_ranks = (num_distinct > _end_of_bulk(num_distinct[:, -1:])).argmax(1)
        ranks = np.where(num_distinct[:, -1] > _MANY_VALUES, ranks.clip(max=distinct_ranks), ranks)
        reaches = np.take_along_axis(ordered, ranks[:, None], axis=1)
        is_outlier = distances > _OUTLIER_FACTOR * reaches
        if is_outlier.any():
            cleaned = dense.copy() if cleaned is matrix else cleaned
            cleaned[:, start : start + width] = np.where(is_outlier, medians, columns).T
    return cleaned


def without_lone_columns(matrix: Matrix) -> Matrix:
    """Return the matrix with 0 in each column where only one row, or copies of it, has a value.

    A flag that several rows have stays, as in a table whose only feature is a category.
    """
    weights = np.random.default_rng(0).random(matrix.shape[1])
    # Unlike BLAS, both of these round equal rows alike.
    signatures = matrix @ weights if is_sparse(matrix) else np.einsum("ij,j", matrix, weights)
    _, distinct_rows = np.unique(signatures, return_index=True)
    is_lone = np.ravel((matrix != 0)[distinct_rows].sum(0)) == 1
    is_lone &= np.ravel((matrix == 1).sum(0)) < 2
    if not is_lone.any():
        return matrix
    return sparse.csr_array(matrix.multiply(~is_lone)) if is_sparse(matrix) else matrix * ~is_lone


def typical_values(matrix: Matrix) -> Floats:
    """Return each column's mean, without outliers; or 0 if that would be a share of one cell."""
    usual = without_lone_columns(without_outliers(matrix))
    if is_sparse(usual):
        sums = np.bincount(usual.indices, usual.data, usual.shape[1])
    else:
        sums = usual.sum(0, dtype=float)
    return (sums / max(usual.shape[0], 1)).astype(np.float32)


def magnitudes(matrix: Matrix) -> Floats:
    """Return each column's largest magnitude, without outliers, rounded up to a power of two.

    That of a column of zeros is 0.
    """
    entries = sparse.csr_array(matrix)
    is_usual = ~_are_outlying_entries(entries)
    largest = np.zeros(matrix.shape[1], np.float32)
    np.maximum.at(largest, entries.indices[is_usual], np.abs(entries.data[is_usual]))
    fractions, exponents = np.frexp(largest)
    exponents = (exponents - (fractions == 0.5)).clip(max=np.finfo(np.float32).maxexp - 1)
    return np.ldexp(np.sign(largest), exponents)


def _without_sparse_outliers(matrix: Matrix) -> Matrix:
    entries = sparse.csr_array(matrix)
    is_outlier = _are_outlying_entries(entries)
    if not is_outlier.any():
        return matrix
    values = entries.data * ~is_outlier
    return sparse.csr_array((values, entries.indices, entries.indptr), entries.shape)


def _are_outlying_entries(matrix: sparse.csr_array) -> Flags:
    """Return which stored entries are far larger than most of their column's that are not 0."""
    sizes = np.abs(matrix.data, dtype=float)
    present = np.flatnonzero(sizes)
    if not len(present) or sizes.max() <= _OUTLIER_FACTOR * sizes[present].min():
        return np.zeros(len(sizes), bool)
    columns = matrix.indices[present]
    # Positive floats sort as their bits do, and one sort of integers is far quicker than `lexsort`.
    bits = sizes[present].astype(np.float32).view(np.uint32)
    keys = np.sort(columns.astype(np.uint64) << np.uint64(32) | bits)
    counts = np.bincount(columns, minlength=matrix.shape[1])
    ends = keys[counts.cumsum() - counts + _end_of_bulk(counts)]
    reaches = ends.astype(np.uint32).view(np.float32).astype(float)
    return sizes > _OUTLIER_FACTOR * reaches[matrix.indices]


def _end_of_bulk(counts: np.ndarray) -> np.ndarray:
    """Return a rank, from 0, that leaves out the top tenth: at least one value, but never all."""
    return np.floor(_BULK * (counts - 1)).astype(np.int64)
