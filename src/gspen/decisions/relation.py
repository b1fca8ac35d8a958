"""Relations between labels, as sparse Boolean matrices, and maxima and minima over them."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

Scalar = TypeVar("Scalar", bound=np.generic)

_MAX_GATHERED = 1 << 21  # entries at once


class Relation:
    """Each label's relatives: the columns that its row of a sparse matrix holds.

    The methods take a value for each row and label, `[n, labels]`, and return the same shape.
    """

    def __init__(self, matrix: sparse.sparray) -> None:
        matrix = sparse.csr_array(matrix)
        self._labels = np.flatnonzero(np.diff(matrix.indptr))  # those that have relatives
        self._starts = matrix.indptr[self._labels].astype(np.intp)
        self._relatives = matrix.indices.astype(np.intp)

    @property
    def is_empty(self) -> bool:
        return not len(self._relatives)

    def max_of_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among each label's relatives, or 0 if it has none."""
        return self._reduce(np.maximum, values, np.zeros_like(values))

    def max_with_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among each label and its relatives."""
        return self._reduce(np.maximum, values, values.copy())

    def min_with_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the smallest value among each label and its relatives."""
        return self._reduce(np.minimum, values, values.copy())

    def _reduce(
        self, reduction: np.ufunc, values: NDArray[Scalar], out: NDArray[Scalar]
    ) -> NDArray[Scalar]:
        """Combine each entry of `out` with the values of its label's relatives, in place."""
        if self.is_empty:
            return out
        rows_at_once = max(1, _MAX_GATHERED // len(self._relatives))
        for start in range(0, len(values), rows_at_once):
            rows = slice(start, start + rows_at_once)
            gathered = values[rows].take(self._relatives, axis=1)
            reduced = reduction.reduceat(gathered, self._starts, axis=1)
            out[rows, self._labels] = reduction(reduced, out[rows].take(self._labels, axis=1))
        return out


def adjacency(pairs: Sequence[tuple[int, int]], num_labels: int) -> sparse.csr_array:
    """Return the Boolean matrix that is true at these pairs."""
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    entries = np.ones(len(pairs), bool)
    return sparse.csr_array((entries, (rows, columns)), shape=(num_labels, num_labels))


def transitive_closure(edges: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix of the other labels that each label leads to."""
    graph = edges.astype(np.float64)  # Or else each search would convert it.
    reached = [np.empty(0, np.int32)] * graph.shape[0]
    for label in np.flatnonzero(np.diff(graph.indptr)):
        reached[label] = breadth_first_order(graph, label, return_predecessors=False)[1:]
    starts = np.cumsum([0, *map(len, reached)])
    entries = np.ones(starts[-1], bool)
    return sparse.csr_array((entries, np.concatenate(reached), starts), shape=graph.shape)
