"""A user's tags, and the states that a model has for them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from gspen.regions import UNKNOWN
from gspen.schemes import SCHEMES, Moves, legal_moves
from gspen.sequence.spans import Codes, Flags, Marks, parse
from gspen.storage.checks import check_names, require
from gspen.storage.state import Saveable, State

Tag = str | int

# What a position of a span may be, by whether it begins the span and whether it ends it: no, yes
# or not known.
_ROLES = ("I", "E", "IE", "B", "S", "BS", "BI", "ES", "BIES")


@dataclass(frozen=True)
class Tagset(Saveable):
    """If `expanded`, the states are those of BIOES whatever the scheme, as a model learns more
    from them. Otherwise they are the tags. No legal path needs a tag that is not among `tags`.
    """

    kind = "tagset"

    tags: tuple[Tag, ...]
    scheme: str | None = None
    expanded: bool = False

    @cached_property
    def states(self) -> tuple[Tag, ...]:
        if not self.expanded:
            return self.tags
        return ("O", *(_join(*each[::-1]) for each in product(self._kinds, "BIES")))

    @cached_property
    def written(self) -> Codes:
        """The tag for a state, by the state before it; the last row is for none. -1 is no tag."""
        count = len(self.states)
        if not self.expanded:
            return np.tile(np.arange(count), (count + 1, 1))
        codes, parsed = self._codes, [_parsed(state) for state in self.states]

        def tag(before: tuple[str, str], prefix: str, kind: str) -> int:
            if prefix != "O" and self.scheme != "BIOES":
                parts = self.scheme == "BIO" or (before[0] != "O" and before[1] == kind)
                prefix = "B" if prefix in "BS" and parts else "I"
            return codes.get(_join(prefix, kind), -1)

        return np.array(
            [[tag(before, *each) for each in parsed] for before in [*parsed, ("O", "")]]
        )

    @cached_property
    def legal(self) -> Moves | None:
        if self.scheme is None:
            return None
        moves = legal_moves(list(map(str, self.states)), "BIOES" if self.expanded else self.scheme)
        exists = self.written >= 0
        return Moves(moves.first & exists[-1], moves.between & exists[:-1], moves.last)

    @cached_property
    def possible(self) -> Flags:
        """For each label, the states that it allows. The first labels are the states."""
        rows = list(np.eye(len(self.states), dtype=bool))
        for kind, role in product(self._kinds if self.expanded else (), _ROLES):
            rows.append(np.isin(self.states, [_join(prefix, kind) for prefix in role]))
        return np.array(rows)

    def labels(self, codes: Codes, opens: Flags) -> Codes:
        """Rows of `possible`, or UNKNOWN, for legal tags. Beside an unknown tag, several fit."""
        if not self.expanded:
            return np.where(codes < 0, UNKNOWN, codes)
        marks = Marks.of(codes, self.tags, opens)
        begins, ends = marks.begins.astype(int), marks.ends.astype(int)
        goes_on = marks.after_unknown & np.isin(marks.prefixes, ("I", "E"))
        begins[goes_on] = 2 if self.scheme == "IOB1" else 0
        left_open = marks.before_unknown & np.isin(marks.prefixes, ("B", "I"))
        ends[left_open] = 0 if self.scheme == "BIOES" else 2
        kinds = np.searchsorted(self._kinds, marks.kinds)
        labels = len(self.states) + len(_ROLES) * kinds + 3 * begins + ends
        labels = np.where(marks.prefixes == "O", 0, np.where(codes < 0, 0, labels))
        single = self.possible.sum(1) == 1
        simplest = np.where(single, self.possible.argmax(1), np.arange(len(single)))
        return np.where(codes < 0, UNKNOWN, simplest[labels])

    def codes(self, states: Codes, opens: Flags) -> Codes:
        """The tags of a legal path."""
        return self.written[np.where(opens, -1, np.roll(states, 1)), states]

    def get_state(self) -> State:
        return {"tags": self.tags, "scheme": self.scheme, "expanded": self.expanded}

    @classmethod
    def from_state(cls, state: State) -> Self:
        check_names("tags", state["tags"], None, str | int)
        return cls(tuple(state["tags"]), state["scheme"], state["expanded"])

    def check(self) -> None:
        require(self.tags and len(set(self.tags)) == len(self.tags), "the tags are not distinct")
        require(isinstance(self.expanded, bool), "expanded is not true or false")
        if self.scheme is None:
            require(not self.expanded, "the states are those of spans, but there is no scheme")
        else:
            require(self.scheme in SCHEMES, f"the scheme is {self.scheme!r:.40}")
            require(all(map(parse, self.tags)), f"not every tag is one of {self.scheme}")

    @cached_property
    def _codes(self) -> dict[Tag, int]:
        return {tag: code for code, tag in enumerate(self.tags)}

    @cached_property
    def _kinds(self) -> list[str]:
        return sorted({_parsed(tag)[1] for tag in self.tags if tag != "O"})


def with_needed_tags(tags: set[str], scheme: str) -> set[str]:
    """With the tags that a legal path may need, to reach these and to leave them."""
    needed = {"BIO": {"I": "B"}, "IOB1": {"B": "I"}, "BIOES": dict.fromkeys("BIE", "BE")}[scheme]
    parsed = map(_parsed, tags)
    return {"O", *tags, *(_join(p, kind) for own, kind in parsed for p in needed.get(own, ""))}


def _parsed(tag: Tag) -> tuple[str, str]:
    parsed = parse(tag)
    assert parsed is not None
    return parsed


def _join(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix
