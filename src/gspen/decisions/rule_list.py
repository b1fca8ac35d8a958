"""A list of rules as the user wrote it, checked and resolved to the states of nodes."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import NamedTuple, TypeVar

import numpy as np

from gspen.errors import InputError
from gspen.formats.rules import AT_MOST, EXCLUDES, IMPLIES, KINDS, ONE_OF

Name = TypeVar("Name")

_FORMS = (
    'a rule is ("implies", a, b, ...), ("excludes", a, b), ("any_of", a, b, ...), '
    '("one_of", a, b, ...) or ("at_most", k, a, b, ...)'
)


class Literal(NamedTuple):
    """The statement that a node is in a state."""

    node: int
    state: int


class Rule(NamedTuple):
    """A rule of one of the `KINDS`. Only "at_most" has a `limit`."""

    kind: str
    literals: tuple[Literal, ...]
    limit: int | None = None

    @property
    def is_pair(self) -> bool:
        """Whether it is "a implies b" or "a excludes b"."""
        return self.kind in (IMPLIES, EXCLUDES) and len(self.literals) == 2

    def as_count(self, num_states: int) -> tuple[list[Literal], int, int]:
        """Return distinct literals, and the least and the most of them that may hold."""
        literals = list(dict.fromkeys(self.literals))
        if self.kind == EXCLUDES:
            return literals, 0, len(literals) - 1
        if self.kind == ONE_OF:
            return literals, 1, 1
        if self.limit is not None:
            return literals, 0, min(self.limit, len(literals))
        if self.kind == IMPLIES:  # The first fails, or one of the rest holds.
            first, *rest = self.literals
            failures = [Literal(first.node, state) for state in range(num_states)]
            failures.remove(first)
            literals = list(dict.fromkeys([*failures, *rest]))
        return literals, 1, len(literals)

    def written(self, name_of: Callable[[Literal], Name]) -> list[str | int | Name]:
        """Return the rule as `parse_rules` takes it."""
        limit = [] if self.limit is None else [self.limit]
        return [self.kind, *limit, *map(name_of, self.literals)]


def parse_rules(listed: object, lookup: Callable[[object], Literal]) -> dict[Rule, object]:
    """Return the distinct rules in order, each with what the user wrote for it.

    Args:
        listed: For each rule its kind, its limit if it has one, and names.
        lookup: Gives what a name stands for, or raises an `InputError` with the cause.
    """
    if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
        raise InputError(f"rules must be a list, in which {_FORMS}; got {listed!r}")
    return {_parse_rule(written, lookup): written for written in listed}


def _parse_rule(written: object, lookup: Callable[[object], Literal]) -> Rule:
    parts = list(written) if isinstance(written, tuple | list | np.ndarray) else []
    if not parts or not isinstance(parts[0], str) or parts[0] not in KINDS:
        raise InputError(f"rule {written!r} is malformed; {_FORMS}")
    kind, names, limit = str(parts[0]), parts[1:], None
    if kind == AT_MOST and names:
        limit, *names = names
        if isinstance(limit, bool) or not isinstance(limit, Integral) or limit < 0:
            raise InputError(f"rule {written!r}: k must be a whole number, at least 0")
        limit = int(limit)
    if not KINDS[kind].takes(len(names)):
        raise InputError(f"rule {written!r} is malformed; {_FORMS}")
    try:
        literals = tuple(map(lookup, names))
    except InputError as error:
        raise InputError(f"rule {written!r}: {error}") from None
    if kind in (ONE_OF, AT_MOST) and len(set(literals)) < len(literals):
        repeated = next(at for at, literal in enumerate(literals) if literal in literals[:at])
        raise InputError(f"rule {written!r} names {names[repeated]!r} twice")
    return Rule(kind, literals, limit)
