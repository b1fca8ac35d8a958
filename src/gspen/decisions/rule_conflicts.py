"""Finds rules that contradict each other or what is known, and names the few at fault."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gspen.decisions.rule_list import Literal, Rule
from gspen.decisions.rules import Rules, States
from gspen.errors import InputError
from gspen.formats.rules import EXCLUDES, IMPLIES
from gspen.matrices import Flags
from gspen.regions import UNKNOWN

Item = TypeVar("Item")
Namer = Callable[[Literal], str]

_MAX_SHOWN = 8
_MAX_PROBES = 64  # at once


def check_satisfiable(rules: Rules, name_of: Namer) -> None:
    """Raise unless some labelling is legal."""
    if not rules.is_satisfiable(_row(rules, [])):
        at_fault = describe_rules(_rules_against(rules, []), name_of)
        raise InputError(f"the rules can never be kept, as these contradict each other: {at_fault}")


def check_allowed(rules: Rules, literals: Sequence[Literal], name_of: Namer, noun: str) -> None:
    """Raise unless each of the literals holds in some legal labelling. There must be one."""
    literal = _find_never_allowed(rules, literals)
    if literal is None:
        return
    # It may only lead to another that is never allowed, and that is nearer to the fault.
    conflict = _subset(rules, _rules_against(rules, [literal]))
    named = {other for rule in conflict.listed for other in rule.literals}
    others = sorted(named.intersection(literals))[:_MAX_SHOWN]
    conflicts = {
        other: _rules_against(conflict, [other])
        for other in [literal, *others]
        if not conflict.is_satisfiable(_row(rules, [other]))
    }
    literal = min(conflicts, key=lambda other: len(conflicts[other]))
    cause = "as these contradict each other" if len(conflicts[literal]) > 1 else "because of this"
    raise InputError(
        f"the rules never allow {noun} {name_of(literal)}, {cause}: "
        f"{describe_rules(conflicts[literal], name_of)}"
    )


def find_conflict(rules: Rules, known: States) -> tuple[list[Literal], list[Rule]]:
    """Return some facts of an impossible row, and rules, which are all needed to contradict."""
    facts = [Literal(int(node), int(known[node])) for node in rules.nodes if known[node] != UNKNOWN]
    facts = _minimal(facts, lambda some: not rules.is_satisfiable(_row(rules, some)))
    return facts, _rules_against(rules, facts)


def describe_rules(rules: Sequence[Rule], name_of: Namer) -> str:
    """Return the rules in words. Of many, only the first and last few are shown."""
    return ", ".join(abridged([_describe(rule, name_of) for rule in rules]))


def abridged(texts: list[str]) -> list[str]:
    """Return the texts or, of many, the first and last few, and how many lie between."""
    if len(texts) <= _MAX_SHOWN:
        return texts
    half = _MAX_SHOWN // 2
    return [*texts[:half], f"({len(texts) - _MAX_SHOWN:,} more)", *texts[-half:]]


def _describe(rule: Rule, name_of: Namer) -> str:
    names = abridged([name_of(literal) for literal in rule.literals])
    if rule.kind in (IMPLIES, EXCLUDES):
        return f"{names[0]} {rule.kind} {' or '.join(names[1:])}"
    limit = [] if rule.limit is None else [str(rule.limit)]
    return f"{rule.kind}({', '.join([*limit, *names])})"


def _find_never_allowed(rules: Rules, literals: Sequence[Literal]) -> Literal | None:
    """Seek legal labellings in which many unseen literals hold, until all have been seen."""
    unseen = np.array(literals, np.intp).reshape(-1, 2)
    num_probes = 1
    while len(unseen):
        probes = unseen[:: -(-len(unseen) // num_probes)]
        scores = np.zeros((len(probes), rules.num_nodes, rules.num_states))
        scores[:, unseen[:, 0], unseen[:, 1]] = 1
        scores[np.arange(len(probes)), probes[:, 0], probes[:, 1]] += len(unseen)
        labels = rules.best(scores, exact=False)
        is_missed = ~_holds_in_any(probes, labels)
        for node, state in probes[is_missed].tolist():
            if not rules.is_satisfiable(_row(rules, [Literal(node, state)])):
                return Literal(node, state)
        labels[np.arange(len(probes)), probes[:, 0]] = probes[:, 1]  # Each of them is allowed.
        unseen = unseen[~_holds_in_any(unseen, labels)]
        num_probes = min(2 * num_probes, _MAX_PROBES)
    return None


def _holds_in_any(literals: States, labels: States) -> Flags:
    return (labels[:, literals[:, 0]] == literals[:, 1]).any(0)


def _rules_against(rules: Rules, facts: list[Literal]) -> list[Rule]:
    """Return rules that contradict the facts, and of which none can be left out."""
    known = _row(rules, facts)
    return _minimal(rules.listed, lambda some: not _subset(rules, some).is_satisfiable(known))


def _minimal(items: list[Item], conflicts: Callable[[list[Item]], bool]) -> list[Item]:
    """Return a minimal part of the items that still conflicts, by QuickXplain (Junker 2004)."""

    def search(kept: list[Item], candidates: list[Item], has_grown: bool) -> list[Item]:
        if has_grown and conflicts(kept):
            return []
        if len(candidates) <= 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        of_second = search([*kept, *first], second, True)
        return [*search([*kept, *of_second], first, bool(of_second)), *of_second]

    return search([], items, False)


def _subset(rules: Rules, some: list[Rule]) -> Rules:
    return Rules(some, rules.num_nodes, rules.sizes)


def _row(rules: Rules, facts: Sequence[Literal]) -> States:
    """Return `[1, nodes]`, in which only the facts are known."""
    known = np.full((1, rules.num_nodes), UNKNOWN)
    for node, state in facts:
        known[0, node] = state
    return known
