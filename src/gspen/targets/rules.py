"""Rules between the classes of different targets."""

import os
from collections.abc import Callable, Hashable
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral

import numpy as np

from gspen.decisions.rule_conflicts import check_satisfiable, describe_rules, find_conflict
from gspen.decisions.rule_list import Literal, parse_rules
from gspen.decisions.rules import Rules
from gspen.errors import InputError, warn
from gspen.formats import read_rules
from gspen.formats.spellings import spelling
from gspen.formats.table import excerpts
from gspen.regions import UNKNOWN
from gspen.targets.coding import Codes, TargetCoding, without_unseen
from gspen.targets.params import RuleList


class TargetRules:
    """Rules that name a class as `(column, value)` or as "column=value".

    Attributes:
        listed: The distinct rules, with each class as `(column, value)`.
        solver: It checks rows of codes, and finds the nearest legal ones.
    """

    def __init__(self, listed: object, coding: TargetCoding) -> None:
        self._coding = coding
        rules = list(parse_rules(listed, self._look_up))
        self.listed: list[tuple[object, ...]] = [
            tuple(rule.written(self._as_pair)) for rule in rules
        ]
        self.solver = Rules(rules, len(coding.targets), coding.num_classes)

    def __bool__(self) -> bool:
        return bool(self.listed)

    def check_satisfiable(self) -> None:
        if self:
            check_satisfiable(self.solver, self._describe)

    def warn_of_broken(self, codes: Codes, use: str) -> None:
        """Warn if some of the rows for this `use` break the rules."""
        if self and (broken := self.solver.close(without_unseen(codes))[1].sum()):
            warn(f"{broken:,} of {len(codes):,} {use} rows break a rule; predictions never will")

    def close(self, known: Codes, place: Callable[[int], str] = "known, row {}".format) -> Codes:
        """Return the known classes, with those that the rules then decide. `place` names a row."""
        if not self:
            return known
        closed, is_impossible = self.solver.close(known)
        if is_impossible.any():
            row = int(is_impossible.argmax())
            facts, rules = find_conflict(self.solver, known[row])
            raise InputError(
                f"{place(row)}: it gives {' and '.join(map(self._describe, facts))}, but "
                f"{describe_rules(rules, self._describe)}"
            )
        return closed

    def close_where_legal(self, known: Codes) -> Codes:
        """Return the same, but with nothing known of the rows that break the rules."""
        if not self:
            return known
        closed, is_impossible = self.solver.close(known)
        return np.where(is_impossible[:, None], UNKNOWN, closed)

    def _look_up(self, name: object) -> Literal:
        if isinstance(name, str) and name in self._by_text:
            return self._by_text[name]
        if isinstance(name, str) and "=" in name:
            column, value = (part.strip() for part in name.split("=", 1))
        elif isinstance(name, tuple | list) and len(name) == 2:
            column, value = name
        else:
            raise InputError(f"a class is (column, value), or 'column=value'; got {name!r}")

        node = self._find_target(column)
        target = self._coding.targets[node]
        if isinstance(value, Hashable) and value in target.code_of:
            return Literal(node, target.code_of[value])
        if (text := f"{target.name}={value}") in self._by_text:
            return self._by_text[text]
        classes = list(map(str, target.classes))
        raise InputError(
            f"the target {target.name!r} has no class {value!r}{_hint(str(value), classes)}"
        )

    def _find_target(self, column: object) -> int:
        names = self._coding.names
        if str(column) in names:
            return names.index(str(column))
        if isinstance(column, Integral) and 0 <= int(column) < len(names):
            return int(column)
        raise InputError(f"there is no target {column!r}{_hint(str(column), names)}")

    @cached_property
    def _by_text(self) -> dict[str, Literal]:
        """Each class as Python writes it, and as a file does: 1.0 is "1" there."""
        return {
            f"{target.name}={write(value)}": Literal(node, state)
            for write in (spelling, str)
            for node, target in enumerate(self._coding.targets)
            for state, value in enumerate(target.classes)
        }

    def _as_pair(self, literal: Literal) -> tuple[object, object]:
        target = self._coding.targets[literal.node]
        return target.label, target.classes[literal.state]

    def _describe(self, literal: Literal) -> str:
        return repr("{}={}".format(*self._as_pair(literal)))


def as_rules(rules: RuleList | None, coding: TargetCoding) -> TargetRules:
    """Return the rules of a list or a file, checked."""
    listed = read_rules(rules) if isinstance(rules, str | os.PathLike) else rules
    checked = TargetRules(() if listed is None else listed, coding)
    checked.check_satisfiable()
    return checked


def _hint(name: str, choices: list[str]) -> str:
    similar = get_close_matches(name, choices, n=1)
    return f"; did you mean {similar[0]!r}?" if similar else f"; there are {excerpts(choices)}"
