"""Rules between the labels of a set, and the labels that are derived from them."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.rule_conflicts import (
    abridged,
    check_allowed,
    check_satisfiable,
    describe_rules,
    find_conflict,
)
from gspen.decisions.rule_list import Literal, Rule, parse_rules
from gspen.decisions.rule_pairs import PairRules
from gspen.decisions.rules import Rules, States
from gspen.decisions.set_sizes import SetScores
from gspen.errors import InputError, warn
from gspen.formats.rules import IMPLIES
from gspen.graph import Graph
from gspen.matrices import Doubles, Flags
from gspen.regions import UNKNOWN
from gspen.rows.derived import DerivedLabels


class LabelRules:
    """Makes known labels, probabilities and chosen sets keep the rules.

    The methods take `[n, trained labels]`. What they return, and `known` once it is closed, has a
    further column for each derived label.

    Args:
        listed: The rules, which give labels by name or by column.
        trained_names: A name for each label that the model scores.

    Attributes:
        listed: The distinct rules as lists, with trained labels by column.
        names: Those of the trained labels, and then of the derived.
        pairs: The rules that are pairs of trained labels.
    """

    def __init__(self, listed: object = (), trained_names: Sequence[str] = ()) -> None:
        self.names = list(map(str, trained_names))
        self.num_trained = len(self.names)
        self._columns = {name: column for column, name in enumerate(self.names)}
        written = parse_rules(listed, self._look_up)
        rules = list(written)
        self.listed = [rule.written(self._saved_name) for rule in rules]
        self.derived = DerivedLabels(self._find_children(written), rules, self.names)

        trained = [rule for rule in rules if max(rule.literals).node < self.num_trained]
        self._trained, self.pairs = Rules(trained, self.num_trained, 2), PairRules(trained)
        self._all, self._all_pairs = self._trained, self.pairs
        if self.derived_names:
            self._all = Rules([*rules, *self.derived.definitions()], len(self.names), 2)
            self._all_pairs = PairRules(self._all.listed)
        self.are_pairs = self._trained.are_pairs and not self.derived_names

    def __bool__(self) -> bool:
        return bool(self.listed)

    @property
    def derived_names(self) -> list[str]:
        return self.names[self.num_trained :]

    def check_allow_every_label(self) -> None:
        """Raise if the rules can never be kept, or if no legal set holds some label."""
        if not self:
            return
        check_satisfiable(self._all, self._quoted_name)
        # Most labels are legal with just what they imply, alone or added to some legal set. A
        # derived label is allowed if its children are.
        count = len(self.names)
        doubtful = self._all.nodes[self._all.nodes < self.num_trained]
        for base in (np.zeros((1, count), bool), self._all.best(np.zeros((1, count, 2))) == 1):
            is_allowed = np.zeros(count, bool)
            for sets in self._all_pairs.smallest_sets(doubtful, count):
                is_allowed[sets[self._all.are_kept_with(base, sets)].indices] = True
            doubtful = doubtful[~is_allowed[doubtful]]
        literals = [Literal(label, 1) for label in doubtful.tolist()]
        check_allowed(self._all, literals, self._quoted_name, "label")

    def warn_of_near_misses(self) -> None:
        """Warn of each derived label that has one child, and nearly another label's name."""
        for label, children in self.derived.children.items():
            if len(children) > 1:
                continue
            others = self.names[: self.num_trained]
            similar = get_close_matches(self.names[label], others, n=1, cutoff=0.8)
            if similar and similar[0] != self.names[children[0]]:
                warn(
                    f"only rules name {self.names[label]!r}, so it is a new label, derived from "
                    f"{self.names[children[0]]!r}; did you mean {similar[0]!r}?"
                )

    def find_broken(self, labels: States) -> Flags:
        """Return the rows whose known labels no legal set agrees with."""
        if not self:
            return np.zeros(len(labels), bool)
        return self._all.close(self.derived.pad(labels, UNKNOWN))[1]

    def implied(self, labels: States) -> Flags:
        """Return the trained labels that the known ones turn on."""
        closed, _ = self._all.propagate(self.derived.pad(labels, UNKNOWN))
        return closed[:, : labels.shape[1]] == 1

    def close(self, known: States, locate: Callable[[int], str] = "known, row {}".format) -> States:
        """Return the known labels, with what the rules then decide. `locate` names a row."""
        if not self:
            return known
        known = self.derived.pad(known, UNKNOWN)
        closed, is_impossible = self._all.close(known)
        if is_impossible.any():
            row = int(is_impossible.argmax())
            facts, rules = find_conflict(self._all, known[row])
            at_fault = describe_rules(rules, self._quoted_name)
            raise InputError(f"{locate(row)}: {self._describe_facts(facts)}, but {at_fault}")
        return closed

    def arrange(
        self, truth: NDArray[np.int8], names: Sequence[str]
    ) -> tuple[NDArray[np.int8], list[str]]:
        """Return true labels and their names: the trained, the derived, and then any others.

        `truth` starts with the trained labels, and may go on with any labels in any order.
        """
        if not self.derived_names:
            return truth, list(names)
        own = self.derived.pad(truth[:, : self.num_trained], UNKNOWN)
        others = []
        for column in range(self.num_trained, len(names)):
            if names[column] in self._columns:
                own[:, self._columns[names[column]]] = truth[:, column]
            else:
                others.append(column)
        arranged = np.hstack([self.derived.truth(own), truth[:, others]])
        return arranged, [*self.names, *(names[column] for column in others)]

    def project(self, probabilities: Doubles, known: States | None = None) -> Doubles:
        """Return probabilities that keep to `known`, and to the rules in expectation."""
        trained = None if known is None else known[:, : probabilities.shape[1]]
        probabilities = _project(probabilities, trained, self._trained, self.pairs)
        if not self.derived_names:
            return probabilities
        derived = self.derived.probabilities(probabilities)
        return _project(derived, known, self._all, self._all_pairs)

    def allow(self, chosen: Flags, known: States | None = None) -> Flags:
        """Return which sets keep the rules and `known`. Without rules, that is not checked."""
        if not self:
            return np.ones(len(chosen), bool)
        chosen = self.derived.maxima(chosen)
        agrees = True if known is None else ((chosen == known) | (known == UNKNOWN)).all(1)
        return self._all.are_kept(chosen) & agrees

    def best(self, gains: Doubles, known: States | None = None) -> Flags:
        """Return the trained labels of the legal sets with the highest total gain."""
        chosen = keep_known(gains > 0, known)
        rows = np.flatnonzero(~self.allow(chosen, known))
        if len(rows):
            labels = self._all.best(self._scores(gains[rows]), take_rows(known, rows))
            chosen[rows] = labels[:, : self.num_trained]
        return chosen

    def likeliest(self, scores: SetScores, known: States | None = None) -> Flags:
        """Return the same, where pairs of labels gain too."""
        if not len(scores.pairs):
            return self.best(scores.nodes, known)
        pairwise = np.zeros((*scores.edges.shape, 2, 2))
        pairwise[..., 1, 1] = scores.edges
        graph = Graph(len(self.names), scores.pairs)
        labels = self._all.best_on_graph(graph, self._scores(scores.nodes), pairwise, known)
        return labels[:, : self.num_trained] == 1

    def _scores(self, gains: Doubles) -> Doubles:
        """Return `[n, labels, 2]`. A derived label gains nothing: it only follows its children."""
        gains = self.derived.pad(gains, 0)
        return np.stack([np.zeros_like(gains), gains], 2)

    def _look_up(self, label: object) -> Literal:
        """Return the literal that a label is on. A new name gets a new column."""
        if isinstance(label, str):
            if label not in self._columns:
                self._columns[label] = len(self.names)
                self.names.append(str(label))
            return Literal(self._columns[label], 1)
        if isinstance(label, bool) or not isinstance(label, Integral):
            raise InputError(f"a label is a name or a column number; got {label!r}")
        if not 0 <= int(label) < self.num_trained:
            raise InputError(f"the labels' columns are 0 to {self.num_trained - 1}; got {label}")
        return Literal(int(label), 1)

    def _find_children(self, written: dict[Rule, object]) -> dict[int, list[int]]:
        """Return the labels that imply each new name, and refuse names that look like mistakes."""
        children: dict[int, list[int]] = {
            label: [] for label in range(self.num_trained, len(self.names))
        }
        if not children:
            return children
        for rule in written:
            first, last = rule.literals[0].node, rule.literals[-1].node
            if rule.kind == IMPLIES and rule.is_pair and last in children:
                children[last].append(first)

        trained = self.names[: self.num_trained]
        by_spelling = {_plain(name): name for name in trained}
        are_numbers = all(name.isdecimal() for name in trained)
        for label, found in children.items():
            name = self.names[label]
            twin = by_spelling.get(_plain(name))
            if found and twin is None and name.strip() and not (are_numbers and name.isdecimal()):
                continue
            others = [other for other in self.names if other != name]
            similar = [twin] if twin else get_close_matches(name, others, n=1)
            hint = f"; did you mean {similar[0]!r}?" if similar else ""
            if not found and not similar:
                hint = ", and no label implies it"
            rule = next(rule for rule in written if Literal(label, 1) in rule.literals)
            raise InputError(f"rule {written[rule]!r}: there is no label {name!r}{hint}")
        return children

    def _saved_name(self, literal: Literal) -> str | int:
        return literal.node if literal.node < self.num_trained else self.names[literal.node]

    def _quoted_name(self, literal: Literal) -> str:
        return repr(self.names[literal.node])

    def _describe_facts(self, facts: list[Literal]) -> str:
        parts = []
        for state, word in ((1, "on"), (0, "off")):
            names = abridged([self._quoted_name(fact) for fact in facts if fact.state == state])
            if len(names) == 1:
                parts.append(f"{names[0]} is {word}")
            elif names:
                amount = "both" if len(names) == 2 else "all"
                parts.append(f"{', '.join(names[:-1])} and {names[-1]} are {amount} {word}")
        return " and ".join(parts)


def keep_known(chosen: Flags, known: States | None) -> Flags:
    """Return the chosen labels, with the known ones as they are known."""
    if known is None:
        return chosen
    known = known[:, : chosen.shape[1]]
    return np.where(known == UNKNOWN, chosen, known == 1)


def take_rows(known: States | None, rows: NDArray[np.intp]) -> States | None:
    """Return these rows of the known labels, if there are any."""
    return None if known is None else known[rows]


def _project(
    probabilities: Doubles, known: States | None, rules: Rules, pairs: PairRules
) -> Doubles:
    """Project on the pairs in closed form, and by the solver where that is not enough."""
    if known is not None:
        probabilities = np.where(known == UNKNOWN, probabilities, known)
    if not rules.listed:
        return probabilities
    probabilities = pairs.project(probabilities)
    if rules.are_pairs:
        return probabilities
    beliefs = np.stack([1 - probabilities, probabilities], 2)
    projected = rules.project(beliefs, known)
    # The solver keeps the pairs only to its tolerance.
    return probabilities if projected is beliefs else pairs.project(projected[..., 1].clip(0, 1))


def _plain(name: str) -> str:
    """Return a name without what is easily mistyped: its case, and the spaces around it."""
    return name.strip().casefold()
