"""A user's tags, and the states that a model has for them.

A *code* is a tag's index in `tags`, and a *state* an index in `states`. Training is given *labels*,
each of which stands for a set of states: beside an unknown tag, B-PER may be a B or an S of BIOES.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from gspen.matrices import Flags, Indices
from gspen.regions import UNKNOWN
from gspen.schemes import SCHEMES, Moves, legal_moves
from gspen.sequence.spans import SpanTags, format_tag, parse_tag
from gspen.storage.checks import check_names, require
from gspen.storage.state import Saveable, State

Tag = str | int

_NO, _YES, _MAYBE = range(3)
# The prefixes of BIOES that fit a position, at 3 × (it begins its span) + (it ends its span).
_PREFIX_SETS = ("I", "E", "IE", "B", "S", "BS", "BI", "ES", "BIES")
# For each scheme, the prefixes without which no legal path may reach or leave a prefix.
_NEEDED_PREFIXES = {"BIO": {"I": "B"}, "IOB1": {"B": "I"}, "BIOES": dict.fromkeys("BIE", "BE")}


@dataclass(frozen=True)
class Tagset(Saveable):
    """The tags that a model predicts, and how its states stand for them.

    Attributes:
        tags: Sorted. No legal path needs a tag that is not among them.
        scheme: "BIO", "BIOES", "IOB1", or None if the tags mark no spans.
        expanded: Whether the states are those of BIOES whatever the scheme, as a model learns more
            from them. Otherwise the states are the tags.
    """

    kind = "tagset"

    tags: tuple[Tag, ...]
    scheme: str | None = None
    expanded: bool = False

    @cached_property
    def states(self) -> tuple[Tag, ...]:
        """The name of each state."""
        if not self.expanded:
            return self.tags
        pairs = product(self._entity_types, "BIES")
        return ("O", *(format_tag(prefix, entity_type) for entity_type, prefix in pairs))

    @cached_property
    def tag_of_state(self) -> Indices:
        """The code for `[state before, state]`, or -1 if there is no such tag.

        The last row is for a sentence's first position.
        """
        count = len(self.states)
        if not self.expanded:
            return np.tile(np.arange(count), (count + 1, 1))
        code_of_tag = {tag: code for code, tag in enumerate(self.tags)}
        return np.array(
            [
                [code_of_tag.get(self._tag_for(before, state), -1) for state in self.states]
                for before in (*self.states, "O")
            ]
        )

    @cached_property
    def legal(self) -> Moves | None:
        """The moves between states that the scheme allows, and for which there is a tag."""
        if self.scheme is None:
            return None
        moves = legal_moves(list(map(str, self.states)), "BIOES" if self.expanded else self.scheme)
        has_tag = self.tag_of_state >= 0
        return Moves(moves.first & has_tag[-1], moves.between & has_tag[:-1], moves.last)

    @cached_property
    def states_of_label(self) -> Flags:
        """The states that each label allows, `[labels, states]`. The states are the first."""
        rows = list(np.eye(len(self.states), dtype=bool))
        if self.expanded:
            for entity_type, prefixes in product(self._entity_types, _PREFIX_SETS):
                allowed = [format_tag(prefix, entity_type) for prefix in prefixes]
                rows.append(np.isin(self.states, allowed))
        return np.array(rows)

    def labels(self, codes: Indices, starts_sentence: Flags) -> Indices:
        """Return the label for each of these legal tags, or UNKNOWN where its code is negative."""
        if not self.expanded:
            return np.where(codes < 0, UNKNOWN, codes)
        span_tags = SpanTags.of(codes, self.tags, starts_sentence)
        begins = np.where(span_tags.begins, _YES, _NO)
        begins[span_tags.continues_unknown] = _MAYBE if self.scheme == "IOB1" else _NO
        ends = np.where(span_tags.ends, _YES, _NO)
        ends[span_tags.runs_into_unknown] = _NO if self.scheme == "BIOES" else _MAYBE

        type_indices = np.searchsorted(self._entity_types, span_tags.types)
        labels = len(self.states) + len(_PREFIX_SETS) * type_indices + 3 * begins + ends
        labels[(span_tags.prefixes == "O") | (codes < 0)] = self.states.index("O")

        # A label that allows just one state is written as that state.
        allowed = self.states_of_label
        simplest = np.where(allowed.sum(1) == 1, allowed.argmax(1), np.arange(len(allowed)))
        return np.where(codes < 0, UNKNOWN, simplest[labels])

    def codes(self, states: Indices, starts_sentence: Flags) -> Indices:
        """Return the codes of the tags for a legal path of states."""
        states_before = np.where(starts_sentence, -1, np.roll(states, 1))
        return self.tag_of_state[states_before, states]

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
            require(all(map(parse_tag, self.tags)), f"not every tag is one of {self.scheme}")

    @cached_property
    def _entity_types(self) -> list[str]:
        return sorted({_prefix_and_type(tag)[1] for tag in self.tags if tag != "O"})

    def _tag_for(self, state_before: Tag, state: Tag) -> Tag:
        """Return how this scheme writes a state of BIOES."""
        if state == "O" or self.scheme == "BIOES":
            return state
        prefix, entity_type = _prefix_and_type(state)
        after_same_type = state_before != "O" and _prefix_and_type(state_before)[1] == entity_type
        is_marked = prefix in "BS" and (self.scheme == "BIO" or after_same_type)
        return format_tag("B" if is_marked else "I", entity_type)


def with_needed_tags(tags: set[Tag], scheme: str) -> set[Tag]:
    """Return the tags, with O and any that a legal path may need to reach them or leave them."""
    needed: set[Tag] = {"O"}
    for prefix, entity_type in map(_prefix_and_type, tags):
        for needed_prefix in _NEEDED_PREFIXES[scheme].get(prefix, ""):
            needed.add(format_tag(needed_prefix, entity_type))
    return tags | needed


def _prefix_and_type(tag: Tag) -> tuple[str, str]:
    """Parse a tag that is known to belong to a scheme."""
    parsed = parse_tag(tag)
    assert parsed is not None
    return parsed
