"""A user's tags, and the states that a model has for them.

A *code* is a tag's index in `tags`, and a *state* an index in `states`. Training is given *labels*,
each of which stands for a set of states: beside an unknown tag, B-PER may be a B or an S of BIOES.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from gspen.errors import InputError
from gspen.matrices import Flags, Indices
from gspen.regions import UNKNOWN
from gspen.schemes import ROLES, SCHEMES, Moves, Spelling, grammar_of, legal_moves, spelling_of
from gspen.sequence.spans import SpanTags
from gspen.storage.checks import check_names, require
from gspen.storage.state import Saveable, State

Tag = str | int

_NO, _YES, _MAYBE = range(3)
# The roles of BIOES that fit a position, at 3 × (it begins its span) + (it ends its span).
_ROLE_SETS = ("I", "E", "IE", "B", "S", "BS", "BI", "ES", "BIES")
# For each grammar, the roles without which no legal path may reach or leave a role.
_NEEDED_ROLES = {
    "BIO": {"I": "B"},
    "IOB1": {"B": "I"},
    "IOE": {"I": "E"},
    "IOE1": {"E": "I"},
    "BIOES": dict.fromkeys("BIE", "BE"),
}


@dataclass(frozen=True)
class Tagset(Saveable):
    """The tags that a model predicts, and how its states stand for them.

    Attributes:
        tags: Sorted. No legal path needs a tag that is not among them.
        scheme: One of `SCHEMES`, or None if the tags mark no spans.
        expanded: Whether the states are those of BIOES whatever the scheme, as a model learns more
            from them. Otherwise the states are the tags. It is never so under IOE1, where a
            tag would depend on the next state.
    """

    kind = "tagset"

    tags: tuple[Tag, ...]
    scheme: str | None = None
    expanded: bool = False

    @cached_property
    def spelling(self) -> Spelling:
        return spelling_of(self.tags, self.scheme)

    @cached_property
    def states(self) -> tuple[Tag, ...]:
        """The name of each state."""
        if not self.expanded:
            return self.tags
        pairs = product(self._entity_types, ROLES)
        in_spans = [self.spelling.format(role, entity_type) for entity_type, role in pairs]
        return (self.spelling.outside, *in_spans)

    @cached_property
    def tag_of_state(self) -> Indices:
        """The code for `[state before, state]`, or -1 if there is no such tag.

        The last row is for a sentence's first position.
        """
        count = len(self.states)
        if not self.expanded:
            return np.tile(np.arange(count), (count + 1, 1))
        code_of_tag = {tag: code for code, tag in enumerate(self.tags)}

        def codes_after(before: list[Tag]) -> list[int]:
            tags = map(self._tag_for, before, self.states)
            return [code_of_tag.get(tag, -1) for tag in tags]

        # All that matters of the state before is whether it lies in a span of the same type.
        after_outside = codes_after([self.spelling.outside] * count)
        within = np.where(self._have_same_field, codes_after(list(self.states)), after_outside)
        return np.vstack([within, after_outside])

    @cached_property
    def fields(self) -> list[str]:
        """The types of span, sorted. With no scheme, a run of one tag counts as a field."""
        return self._entity_types if self.scheme else list(map(str, self.tags))

    @cached_property
    def field_of_state(self) -> Indices:
        """Each state's index in `fields`, or -1 for the outside."""
        if self.scheme is None:
            return np.arange(len(self.states))
        roles, types = self.roles_and_types
        return np.where(roles == "O", -1, np.searchsorted(self.fields, types))

    @cached_property
    def continues(self) -> Flags:
        """Whether `[state before, state]` lie in one field."""
        if self.scheme is None:
            return self._have_same_field
        roles, _ = self.roles_and_types
        goes_on = np.isin(roles, ("B", "I"))[:, None] & np.isin(roles, ("I", "E"))
        return self._have_same_field & goes_on

    @cached_property
    def counted_states(self) -> Flags:
        """The states of which every span has exactly one: its first, or else its last."""
        assert self.legal is not None
        in_span, is_legal = self.field_of_state >= 0, self.legal.between
        for axis, at_edge in ((0, self.legal.first), (1, self.legal.last)):
            is_inner = (self.continues & is_legal).any(axis)
            is_outer = (~self.continues & is_legal).any(axis) | at_edge
            if not (in_span & is_inner & is_outer).any():
                return in_span & ~is_inner
        raise InputError(
            f"rules and entity_ratio count the tags that begin or end spans, which this model of "
            f"{self.scheme} lacks; write the tags in BIO"
        )

    @cached_property
    def legal(self) -> Moves | None:
        """The moves between states that the scheme allows, and for which there is a tag."""
        if self.scheme is None:
            return None
        scheme = "BIOES" if self.expanded and self._grammar != "BIOES" else self.scheme
        moves = legal_moves(list(map(str, self.states)), scheme)
        has_tag = self.tag_of_state >= 0
        return Moves(moves.first & has_tag[-1], moves.between & has_tag[:-1], moves.last)

    @cached_property
    def states_of_label(self) -> Flags:
        """The states that each label allows, `[labels, states]`. The states are the first."""
        rows = list(np.eye(len(self.states), dtype=bool))
        if self.expanded:
            states = np.array(self.states)
            for entity_type, roles in product(self._entity_types, _ROLE_SETS):
                allowed = [self.spelling.format(role, entity_type) for role in roles]
                rows.append(np.isin(states, allowed))
        return np.array(rows)

    def labels(self, codes: Indices, starts_sentence: Flags) -> Indices:
        """Return the label for each of these legal tags, or UNKNOWN where its code is negative."""
        if not self.expanded:
            return np.where(codes < 0, UNKNOWN, codes)
        span_tags = SpanTags.of(codes, self.tags, starts_sentence)
        begins = np.where(span_tags.begins, _YES, _NO)
        begins[span_tags.continues_unknown] = _MAYBE if self.scheme in ("IOB1", "IOE") else _NO
        ends = np.where(span_tags.ends, _YES, _NO)
        ends[span_tags.runs_into_unknown] = _NO if self._grammar in ("BIOES", "IOE") else _MAYBE

        type_indices = np.searchsorted(self._entity_types, span_tags.types)
        labels = len(self.states) + len(_ROLE_SETS) * type_indices + 3 * begins + ends
        labels[(span_tags.roles == "O") | (codes < 0)] = self.states.index(self.spelling.outside)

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
            is_spelt = all(map(self.spelling.parse, self.tags))
            require(is_spelt, f"not every tag is one of {self.scheme}")
            require(not self.expanded or self.scheme != "IOE1", "the states of IOE1 are its tags")

    @cached_property
    def _grammar(self) -> str | None:
        return self.scheme and grammar_of(self.scheme)

    @cached_property
    def _entity_types(self) -> list[str]:
        return sorted(self.spelling.letters_by_type(self.tags))

    @cached_property
    def roles_and_types(self) -> np.ndarray:
        """`[2, states]`, under a scheme."""
        return np.array([_role_and_type(state, self.spelling) for state in self.states]).T

    @cached_property
    def _have_same_field(self) -> Flags:
        fields = self.field_of_state
        return (fields[:, None] == fields) & (fields >= 0)

    def _tag_for(self, state_before: Tag, state: Tag) -> Tag:
        """Return how this scheme writes a state of BIOES."""
        role, entity_type = _role_and_type(state, self.spelling)
        if role == "O" or self._grammar == "BIOES":
            return state
        if self.scheme == "IOE":
            return self.spelling.format("E" if role in "ES" else "I", entity_type)
        role_before, type_before = _role_and_type(state_before, self.spelling)
        after_same_type = role_before != "O" and type_before == entity_type
        is_marked = role in "BS" and (self.scheme == "BIO" or after_same_type)
        return self.spelling.format("B" if is_marked else "I", entity_type)


def with_needed_tags(tags: set[Tag], scheme: str, *, has_unknown: bool = True) -> set[Tag]:
    """Return the tags, with any that a legal path may need to reach them or leave them.

    The outside is one, unless every tag is known and spans of any length can fill a sequence, as
    they do where the spans are words.
    """
    spelling, grammar = spelling_of(tags, scheme), grammar_of(scheme)
    parsed = [_role_and_type(tag, spelling) for tag in tags]
    needed: set[Tag] = set()
    for role, entity_type in parsed:
        for needed_role in _NEEDED_ROLES[grammar].get(role, ""):
            needed.add(spelling.format(needed_role, entity_type))
    if has_unknown or (grammar == "BIOES" and all(role != "S" for role, _ in parsed)):
        needed.add(spelling.outside)
    return tags | needed


def _role_and_type(tag: Tag, spelling: Spelling) -> tuple[str, str]:
    """Parse a tag that is known to belong to a scheme."""
    parsed = spelling.parse(tag)
    assert parsed is not None
    return parsed
