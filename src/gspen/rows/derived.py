"""Labels that only rules name. Each is on just when one of the labels that imply it is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.rule_list import Literal, Rule
from gspen.errors import InputError
from gspen.formats.rules import IMPLIES
from gspen.matrices import Doubles, Flags, Indices
from gspen.regions import UNKNOWN


class _Level(NamedTuple):
    """Derived labels whose children are trained, or lie in earlier levels."""

    labels: Indices
    children: Indices
    starts: Indices  # of each label's children
    are_exclusive: Flags  # whether a rule lets at most one of a label's children be on

    def reduce(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values.take(self.children, axis=1), self.starts, axis=1)


class DerivedLabels:
    """Extends `[n, trained labels]` by a column for each derived label.

    Args:
        children: For each derived label, by column, the labels that imply it.
        rules: All rules.
        names: Those of the trained labels, and then of the derived.
    """

    def __init__(
        self, children: Mapping[int, list[int]], rules: Sequence[Rule], names: Sequence[str]
    ) -> None:
        self.children = children
        self._num_labels = len(names)
        self._levels: list[_Level] = []
        sorter = TopologicalSorter(children)
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = " implies ".join(repr(names[label]) for label in error.args[1])
            raise InputError(f"labels that only rules name cannot form a cycle: {cycle}") from None
        groups = _exclusive_groups(rules) if children else {}
        while sorter.is_active():
            ready = sorter.get_ready()
            sorter.done(*ready)
            labels = [label for label in ready if label in children]
            if not labels:
                continue
            shared = [
                set.intersection(*(groups[child] for child in children[label])) for label in labels
            ]
            for label, inherited in zip(labels, shared, strict=True):
                groups[label] |= inherited
            level = _Level(
                np.array(labels),
                np.concatenate([children[label] for label in labels]),
                np.cumsum([0, *(len(children[label]) for label in labels[:-1])]),
                np.array(list(map(bool, shared))),
            )
            self._levels.append(level)

    def definitions(self) -> list[Rule]:
        """Return the rules by which each derived label needs one of its children."""
        return [
            Rule(IMPLIES, tuple(Literal(label, 1) for label in [parent, *children]))
            for parent, children in self.children.items()
        ]

    def pad(self, values: np.ndarray, filler: float) -> np.ndarray:
        """Return a copy, with `filler` in the columns that `values` lacks."""
        padded = np.full((len(values), self._num_labels), filler, values.dtype)
        padded[:, : values.shape[1]] = values
        return padded

    def maxima(self, values: np.ndarray) -> np.ndarray:
        """Give each derived label the largest of its children's values: for flags, their union."""
        if not self._levels:
            return values
        values = self.pad(values, 0)
        for level in self._levels:
            values[:, level.labels] = level.reduce(np.maximum, values)
        return values

    def truth(self, labels: NDArray[np.int8]) -> NDArray[np.int8]:
        """Derive 0, 1 and UNKNOWN. A derived label's given value holds unless a child is on.

        A list of names that leaves out a parent would otherwise deny it.
        """
        labels = self.pad(labels, UNKNOWN)
        for level in self._levels:
            given = labels[:, level.labels]
            are_all_off = level.reduce(np.logical_and, labels == 0)
            given[(given == UNKNOWN) & are_all_off] = 0
            given[level.reduce(np.logical_or, labels == 1)] = 1
            labels[:, level.labels] = given
        return labels

    def probabilities(self, probabilities: Doubles) -> Doubles:
        """Take children as independent (a noisy or), unless a rule makes them exclusive."""
        probabilities = self.pad(probabilities, 0)
        for level in self._levels:
            most = level.reduce(np.add, probabilities).clip(max=1)
            if_independent = 1 - level.reduce(np.multiply, 1 - probabilities)
            if_independent = if_independent.clip(level.reduce(np.maximum, probabilities), most)
            probabilities[:, level.labels] = np.where(level.are_exclusive, most, if_independent)
        return probabilities


def _exclusive_groups(rules: Sequence[Rule]) -> dict[int, set[int]]:
    """Return for each label the numbers of its rules that let at most one label be on."""
    groups = defaultdict(set)
    for number, rule in enumerate(rules):
        literals, _, at_most = rule.as_count(2)
        if at_most == 1:
            for literal in literals:
                groups[literal.node].add(number)
    return groups
