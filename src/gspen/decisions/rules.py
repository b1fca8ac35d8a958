"""Hard rules between labels: "a implies b", and "a excludes b".

No rule turns a label on because another is off. So the smallest legal set that holds some labels
is just what they imply, and a set can be made legal if each pair in it can.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.relation import Scalar
from gspen.decisions.rule_graph import RuleGraph
from gspen.decisions.rule_list import resolve_rules
from gspen.errors import InputError
from gspen.matrices import Doubles, Flags, chunks
from gspen.regions import UNKNOWN


class Rules:
    """Makes known labels, probabilities and chosen labels obey the rules. All are `[n, labels]`.

    Args:
        listed: `(kind, a, b)` for each rule, with the labels' names or column numbers.
        label_names: A name for each column.

    Attributes:
        listed: `[kind, a, b]` for each distinct rule, with column numbers.
    """

    def __init__(self, listed: object, label_names: Sequence[str]) -> None:
        names = list(map(str, label_names))
        rules = resolve_rules(listed, names)
        self.listed: list[list[str | int]] = [[*rule] for rule in rules]
        if not rules:
            return
        self._graph = RuleGraph(rules, names)
        self._graph.check_every_label_is_allowed()
        self._consequences = self._graph.consequences
        self._causes = self._graph.causes
        self._excluded = self._graph.excluded

    def __bool__(self) -> bool:
        return bool(self.listed)

    def count_broken(self, labels: NDArray[np.integer]) -> int:
        """Count the rows whose known labels no legal set agrees with."""
        if not self:
            return 0
        forced = (self._forced(labels[rows]) for rows in chunks(labels))
        return sum(int((on & off).any(1).sum()) for on, off in forced)

    def close(
        self, known: NDArray[np.integer], place: Callable[[int], str] = "known, row {}".format
    ) -> NDArray[np.integer]:
        """Return the known labels, together with all that the rules then decide.

        `place` names a row that breaks a rule.
        """
        if not self:
            return known
        on, off = self._forced(known)
        is_broken = (on & off).any(1)
        if is_broken.any():
            row = int(is_broken.argmax())
            raise InputError(f"{place(row)}: {self._graph.describe_contradiction(known[row])}")
        return np.where(on | off, on, np.int8(UNKNOWN))

    def project(self, probabilities: Doubles, known: NDArray[np.integer] | None = None) -> Doubles:
        """Return probabilities that obey the rules, with the least possible largest change.

        Each is midway between the floor and the ceiling that the others set for it, as in
        isotonic regression under the maximum norm.
        """
        probabilities = np.asarray(probabilities, np.float64)
        if known is not None:
            known = self.close(known)
            probabilities = np.where(known == UNKNOWN, probabilities, known)
        if not self:
            return probabilities
        floor = self._causes.max_with_relatives(probabilities)
        middle = (floor + self._ceiling(probabilities, floor)) / 2
        if self._excluded.is_empty:
            return middle
        # Rounding can leave the sum of an exclusive pair just above 1.
        return self._ceiling(middle, middle)

    def eligible(self, candidates: Flags, probabilities: Doubles) -> Flags:
        """Return the candidates, less each that conflicts with a likelier one that is kept.

        Of two that are equally likely, the earlier column counts as the likelier.
        """
        if not self or self._excluded.is_empty:
            return candidates
        contested = candidates & self._max_of_rivals(candidates)
        kept = candidates & ~contested
        rows = np.flatnonzero(contested.any(1))
        priority = _priorities(probabilities[rows]) * contested[rows]  # 0 once a label is decided
        # Keeping at once all that beat their remaining rivals is the same as going one by one.
        while len(rows):
            winners = priority > self._max_of_rivals(priority)
            losers = self._max_of_rivals(winners)
            kept[rows] |= winners
            priority[winners | losers] = 0
            undecided = priority.any(1)
            rows, priority = rows[undecided], priority[undecided]
        return kept

    def complete(self, chosen: Flags) -> Flags:
        """Return the chosen labels and all that they imply."""
        return self._causes.max_with_relatives(chosen) if self else chosen

    def _forced(self, known: NDArray[np.integer]) -> tuple[Flags, Flags]:
        """Return the labels that must be on, and those that must be off."""
        on = self._causes.max_with_relatives(known == 1)
        denied = (known == 0) | self._excluded.max_of_relatives(on)
        return on, self._consequences.max_with_relatives(denied)

    def _max_of_rivals(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the largest value among the labels that cannot be on together with each label."""
        implied = self._causes.max_with_relatives(values)
        excluded = self._excluded.max_of_relatives(implied)
        return self._consequences.max_with_relatives(excluded)

    def _ceiling(self, probabilities: Doubles, floor: Doubles) -> Doubles:
        """Lower each probability as far as the rules require, if the others are at `floor`."""
        rival = self._excluded.max_of_relatives(floor)
        # Not a minimum: 0.1 + 0.9 is legal in floating point, although 1 − 0.9 is less than 0.1.
        capped = np.where(probabilities + rival > 1, 1 - rival, probabilities)
        return self._consequences.min_with_relatives(capped)


def _priorities(probabilities: Doubles) -> NDArray[np.int32]:
    """Rank each row's labels from 1, for the least likely. Ties go to the earlier column."""
    likeliest_first = np.argsort(-probabilities, axis=1, kind="stable")
    ranks = np.empty(probabilities.shape, np.int32)
    descending = np.arange(probabilities.shape[1], 0, -1)
    np.put_along_axis(ranks, likeliest_first, descending, axis=1)
    return ranks
