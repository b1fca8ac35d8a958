"""The rules as a graph over the labels, whose paths explain a contradiction."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from gspen.decisions.relation import adjacency, transitive_closure
from gspen.decisions.rule_list import EXCLUDES, IMPLIES, Rule
from gspen.errors import InputError

_MAX_RULES_SHOWN = 8
_NO_CAUSE = -1


class RuleGraph:
    """Boolean matrices `[labels, labels]`.

    Attributes:
        implies: What each label implies by one rule.
        consequences: What it implies by any number of them.
        excludes: What it excludes by one rule. This matrix is symmetric.
    """

    def __init__(self, rules: Sequence[Rule], label_names: Sequence[str]) -> None:
        self._rules, self._names = rules, label_names
        self.implies = self._matrix_of(IMPLIES)
        self.consequences = transitive_closure(self.implies)
        as_written = self._matrix_of(EXCLUDES)
        self.excludes = as_written + as_written.T

    def check_every_label_is_allowed(self) -> None:
        """Raise if some label implies two labels that exclude each other."""
        implied = self.consequences + sparse.eye_array(len(self._names), dtype=bool)
        labels, both_implied_and_excluded = (implied @ self.excludes).multiply(implied).nonzero()
        if not len(labels):
            return
        nearest = implied.sum(1)[labels].argmin()  # What implies least is nearest to the fault.
        label, first = labels[nearest], both_implied_and_excluded[nearest]
        _, excluders = implied[[label]].multiply(self.excludes[[first]]).nonzero()
        rules = self._conflict((label, first), (label, excluders[0]))
        raise InputError(
            f"the rules never allow label {self._names[label]!r}, as these contradict each "
            f"other: {self._describe(rules)}"
        )

    def describe_contradiction(self, known: NDArray[np.integer]) -> str:
        """Name two known labels of a row that no legal set agrees with, and the rules between."""
        on = np.flatnonzero(known == 1)
        cause = np.full(len(known), _NO_CAUSE)  # For each label, a known one that implies it.
        for label in on:
            cause[breadth_first_order(self.implies, label, return_predecessors=False)] = label
        cause[on] = on
        is_implied = cause != _NO_CAUSE

        denied = np.flatnonzero(is_implied & (known == 0))
        if len(denied):
            source, target = cause[denied[0]], denied[0]
            facts = f"{self._names[source]!r} is on and {self._names[target]!r} is off"
            return f"{facts}, but {self._describe(self._implications(source, target))}"

        exclusions = zip(*self.excludes.nonzero(), strict=True)
        first, second = next((a, b) for a, b in exclusions if is_implied[a] and is_implied[b])
        facts = f"{self._names[cause[first]]!r} and {self._names[cause[second]]!r} are both on"
        rules = self._conflict((cause[first], first), (cause[second], second))
        return f"{facts}, but {self._describe(rules)}"

    def _matrix_of(self, kind: str) -> sparse.csr_array:
        pairs = [(rule.first, rule.second) for rule in self._rules if rule.kind == kind]
        return adjacency(pairs, len(self._names))

    def _implications(self, source: int, target: int) -> list[Rule]:
        """Return the fewest rules by which `source` implies `target`."""
        _, predecessors = breadth_first_order(self.implies, source)
        path = [target]
        while path[-1] != source:
            path.append(predecessors[path[-1]])
        return [Rule(IMPLIES, first, second) for first, second in pairwise(reversed(path))]

    def _conflict(self, one: tuple[int, int], other: tuple[int, int]) -> list[Rule]:
        """Return the rules along two paths, each a source and a target, whose targets conflict."""
        exclusion = Rule(EXCLUDES, one[1], other[1])
        if exclusion not in self._rules:
            exclusion = Rule(EXCLUDES, other[1], one[1])
        return [*self._implications(*one), *self._implications(*other), exclusion]

    def _describe(self, rules: list[Rule]) -> str:
        texts = [
            f"{self._names[first]!r} {kind} {self._names[second]!r}"
            for kind, first, second in dict.fromkeys(rules)
        ]
        if len(texts) > _MAX_RULES_SHOWN:
            half = _MAX_RULES_SHOWN // 2
            texts = [*texts[:half], f"({len(texts) - _MAX_RULES_SHOWN} more)", *texts[-half:]]
        return ", ".join(texts)
