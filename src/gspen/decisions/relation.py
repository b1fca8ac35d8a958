"""Relations between labels, and maxima and minima over them, in memory linear in their pairs."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gspen.matrices import chunks

Scalar = TypeVar("Scalar", bound=np.generic)


class Relation:
    """Each label's relatives, from pairs of a label and one of them.

    The methods take a value for each row and label, `[n, labels]`.
    """

    def __init__(self, pairs: ArrayLike) -> None:
        labels, relatives = np.asarray(pairs, np.intp).reshape(-1, 2).T
        order = np.argsort(labels)
        self._labels, self._starts = np.unique(labels[order], return_index=True)
        self._relatives = relatives[order]

    @property
    def is_empty(self) -> bool:
        return not len(self._relatives)

    def max_of_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among each label's relatives, or 0 if it has none."""
        return self.reduce(np.maximum, values, np.zeros_like(values))

    def reduce(
        self, reduction: np.ufunc, values: NDArray[Scalar], out: NDArray[Scalar]
    ) -> NDArray[Scalar]:
        """Combine each entry of `out` with the values of its label's relatives, in place."""
        if self.is_empty:
            return out
        for rows in chunks(values, len(self._relatives)):
            gathered = values[rows].take(self._relatives, axis=1)
            reduced = reduction.reduceat(gathered, self._starts, axis=1)
            out[rows, self._labels] = reduction(reduced, out[rows].take(self._labels, axis=1))
        return out


class Closure:
    """The labels that each label leads to, by any number of edges, together with itself.

    Those pairs are never listed, since a chain has quadratically many. Values are passed along the
    edges instead, in topological order. Labels in a cycle pass theirs through one of them.
    """

    def __init__(self, edges: sparse.sparray) -> None:
        _, components = connected_components(edges, connection="strong")
        leaders = np.unique(components, return_index=True)[1][components]
        followers = np.flatnonzero(leaders != np.arange(len(leaders)))
        cycles = np.column_stack([leaders[followers], followers])
        between_leaders = leaders[np.column_stack(edges.nonzero())]
        steps = [Relation(cycles), *_levels(between_leaders), Relation(cycles[:, ::-1])]
        self._steps = [step for step in steps if not step.is_empty]

    def max_with_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among each label and its relatives."""
        return self.reduce(np.maximum, values)

    def min_with_relatives(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the smallest value among each label and its relatives."""
        return self.reduce(np.minimum, values)

    def reduce(self, reduction: np.ufunc, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Combine each label's value with its relatives'. One may count more than once."""
        combined = values.copy()
        for step in self._steps:
            step.reduce(reduction, combined, combined)
        return combined


def adjacency(pairs: Sequence[tuple[int, int]], num_labels: int) -> sparse.csr_array:
    """Return the Boolean matrix that is true at these pairs."""
    rows, columns = np.array(pairs, np.int32).reshape(-1, 2).T
    entries = np.ones(len(pairs), bool)
    return sparse.csr_array((entries, (rows, columns)), shape=(num_labels, num_labels))


def _levels(pairs: NDArray[np.integer]) -> Iterator[Relation]:
    """Split pairs that have no cycle, so that a label's level comes after its relatives'."""
    relatives: dict[int, set[int]] = {}
    for label, relative in pairs.tolist():
        if label != relative:
            relatives.setdefault(label, set()).add(relative)
    sorter = TopologicalSorter(relatives)
    sorter.prepare()
    while level := sorter.get_ready():
        yield Relation([(label, other) for label in level for other in relatives.get(label, ())])
        sorter.done(*level)
