"""The rules "a implies b" and "a excludes b" between labels, which need no solver."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.decisions.rule_list import Rule
from gspen.decisions.set_sizes import label_ranks
from gspen.formats.rules import EXCLUDES, IMPLIES
from gspen.matrices import Doubles, Flags, Indices, chunks

Scalar = TypeVar("Scalar", bound=np.generic)

_SETS_AT_ONCE = 256


class PairRules:
    """Those of the rules that are pairs. All arrays are `[n, labels]`."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        pairs = [(r.kind, r.literals[0].node, r.literals[1].node) for r in rules if r.is_pair]
        implies = [(a, b) for kind, a, b in pairs if kind == IMPLIES]
        excludes = [(a, b) for kind, a, b in pairs if kind == EXCLUDES]
        self._implies = np.array(implies, np.intp).reshape(-1, 2)
        self._consequences = _Relation(implies)
        self._causes = _Relation([(b, a) for a, b in implies])
        self._excluded = _Relation([*excludes, *((b, a) for a, b in excludes)])

    def project(self, probabilities: Doubles) -> Doubles:
        """Return probabilities that obey the rules exactly, with the least largest change.

        Each is midway between the floor and the ceiling that the others set for it, as in
        isotonic regression under the maximum norm.
        """
        floor = self._causes.spread(np.maximum, probabilities)
        middle = (floor + self._ceiling(probabilities, floor)) / 2
        if self._excluded.is_empty:
            return middle
        # Rounding can leave the sum of an exclusive pair just above 1.
        return self._ceiling(middle, middle)

    def smallest_sets(self, labels: Indices, num_labels: int) -> Iterator[sparse.csr_array]:
        """Yield, in batches, a set for each of the labels: itself, and all that it implies."""
        entries = np.ones(len(self._implies), bool), tuple(self._implies.T)
        implies = sparse.csr_array(entries, (num_labels, num_labels))
        alone = sparse.eye_array(num_labels, dtype=bool, format="csr")
        for start in range(0, len(labels), _SETS_AT_ONCE):
            sets = latest = alone[labels[start : start + _SETS_AT_ONCE]]
            while latest.nnz:
                latest = (latest @ implies) > sets
                sets = sets + latest
            yield sets

    def drop_conflicts(self, candidates: Flags, probabilities: Doubles) -> Flags:
        """Return the candidates, less each that conflicts with a likelier one that is kept."""
        priority = (probabilities.shape[1] - label_ranks(probabilities)) * candidates
        kept = np.zeros_like(candidates)
        # Keeping at once all that beat their remaining rivals is the same as going one by one.
        while priority.any():
            winners = priority > self._max_of_rivals(priority)
            kept |= winners
            priority[winners | self._max_of_rivals(winners) | ~winners.any(1, keepdims=True)] = 0
        return kept

    def add_implied(self, chosen: Flags) -> Flags:
        """Return the chosen labels and all that they imply."""
        return self._causes.spread(np.maximum, chosen)

    def _max_of_rivals(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among the labels that cannot be on together with each label."""
        excluded = self._excluded.maximum(self._causes.spread(np.maximum, values))
        return self._consequences.spread(np.maximum, excluded)

    def _ceiling(self, probabilities: Doubles, floor: Doubles) -> Doubles:
        """Lower each probability as far as the rules require, if the others are at `floor`."""
        rival = self._excluded.maximum(floor)
        # Not a minimum: 0.1 + 0.9 is legal in floating point, although 1 − 0.9 is less than 0.1.
        capped = np.where(probabilities + rival > 1, 1 - rival, probabilities)
        return self._consequences.spread(np.minimum, capped)


class _Relation:
    """Pairs of a label and one of its relatives."""

    def __init__(self, pairs: Sequence[tuple[int, int]]) -> None:
        labels, self._relatives = np.array(sorted(pairs), np.intp).reshape(-1, 2).T
        self._labels, self._starts = np.unique(labels, return_index=True)
        self.is_empty = not pairs

    def maximum(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among each label's relatives, or 0 if it has none."""
        largest = np.zeros_like(values)
        for rows in self._chunks(values):
            largest[rows, self._labels] = self._reduce(np.maximum, values[rows])
        return largest

    def spread(self, extreme: np.ufunc, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the extreme among each label, its relatives, theirs, and so on."""
        values = values.copy()
        for rows in self._chunks(values):
            while True:
                before = values[rows].take(self._labels, axis=1)
                after = extreme(before, self._reduce(extreme, values[rows]))
                if np.array_equal(before, after, equal_nan=True):
                    break
                values[rows, self._labels] = after
        return values

    def _reduce(self, extreme: np.ufunc, values: NDArray[Scalar]) -> NDArray[Scalar]:
        return extreme.reduceat(values.take(self._relatives, axis=1), self._starts, axis=1)

    def _chunks(self, values: NDArray[Scalar]) -> list[slice]:
        return [] if self.is_empty else list(chunks(values, len(self._relatives)))
