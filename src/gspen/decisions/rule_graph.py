"""The rules as a graph over the labels, whose paths explain a contradiction."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from gspen.decisions.relation import Closure, Relation, adjacency
from gspen.decisions.rule_list import EXCLUDES, IMPLIES, Rule
from gspen.errors import InputError
from gspen.matrices import Flags

_MAX_RULES_SHOWN = 8
_NO_CAUSE = -1
_WORD_BITS = 64
_WORDS_AT_ONCE = 16


class RuleGraph:
    """The rules as sparse Boolean matrices `[labels, labels]`, and as relations.

    Attributes:
        implies: What each label implies by one rule.
        excludes: What it excludes by one rule. This matrix is symmetric.
        consequences: What it implies by any number of rules.
        causes: What implies it by any number of rules.
        excluded: The pairs of `excludes`.
    """

    def __init__(self, rules: Sequence[Rule], label_names: Sequence[str]) -> None:
        self._rules, self._names = rules, label_names
        self.implies = self._matrix_of(IMPLIES)
        as_written = self._matrix_of(EXCLUDES)
        self.excludes = as_written + as_written.T
        self.consequences, self.causes = Closure(self.implies), Closure(self.implies.T)
        self.excluded = Relation(np.column_stack(self.excludes.nonzero()))

    def check_every_label_is_allowed(self) -> None:
        """Raise if some label implies two labels that exclude each other."""
        if self.excluded.is_empty or not (is_impossible := self._impossible_labels()).any():
            return
        # The one that is nearest to the fault implies no other, unless they form a cycle.
        is_nearest = is_impossible & ~(self.implies @ is_impossible)
        label = int((is_nearest if is_nearest.any() else is_impossible).argmax())
        is_implied = self.causes.max_with_relatives(np.arange(len(self._names))[None] == label)[0]
        first, second = self._broken_exclusion(is_implied)
        rules = self._conflict((label, first), (label, second))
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

        first, second = self._broken_exclusion(is_implied)
        facts = f"{self._names[cause[first]]!r} and {self._names[cause[second]]!r} are both on"
        rules = self._conflict((cause[first], first), (cause[second], second))
        return f"{facts}, but {self._describe(rules)}"

    def _impossible_labels(self) -> Flags:
        """Turn on each label alone, as one bit of a word, and see whether an exclusion breaks."""
        count, step = len(self._names), _WORDS_AT_ONCE * _WORD_BITS
        is_impossible = np.zeros(count, bool)
        for start in range(0, count, step):
            labels = np.arange(start, min(start + step, count))
            words, places = np.divmod(labels - start, _WORD_BITS)
            bits = np.uint64(1) << places.astype(np.uint64)
            alone = np.zeros((words[-1] + 1, count), np.uint64)
            alone[words, labels] = bits
            on = self.causes.reduce(np.bitwise_or, alone)
            off = self.excluded.reduce(np.bitwise_or, on, np.zeros_like(on))
            is_impossible[labels] = np.bitwise_or.reduce(on & off, axis=1)[words] & bits
        return is_impossible

    def _broken_exclusion(self, is_on: Flags) -> tuple[int, int]:
        exclusions = zip(*self.excludes.nonzero(), strict=True)
        return next((a, b) for a, b in exclusions if is_on[a] and is_on[b])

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
