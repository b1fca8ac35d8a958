"""From a chain's beliefs about its states to the probabilities of tags, spans and whole paths.

Arrays have a row for the positions of all sentences in turn.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gspen.matrices import Doubles, Flags, Floats, Indices
from gspen.sequence.spans import Spans
from gspen.sequence.tagset import Tagset

_TINY = 1e-300

Step = Callable[[Indices, Doubles], Doubles]
"""From positions, and a mass on each state before them, to the mass on each of their states."""


class Transitions(ABC):
    """The chain as a Markov process: each state's probability, given the state before it."""

    @abstractmethod
    def step(self, allowed: Flags) -> Step:
        """Return the step that takes only the `allowed` moves, `[state before, state]`."""

    @abstractmethod
    def along(self, positions: Indices, before: Indices, states: Indices) -> Doubles:
        """Return the probability of one move at each position."""


@dataclass(frozen=True)
class EdgeTransitions(Transitions):
    """From the joint beliefs `[rows, K, K]` of each position and the one before it."""

    beliefs: Floats

    def step(self, allowed: Flags) -> Step:
        def move(positions: Indices, mass: Doubles) -> Doubles:
            joint = self.beliefs[positions].astype(float)
            return np.einsum("sa,sab->sb", mass / joint.sum(2).clip(min=_TINY), joint * allowed)

        return move

    def along(self, positions: Indices, before: Indices, states: Indices) -> Doubles:
        joint = self.beliefs[positions, before].astype(float)
        return joint[np.arange(len(states)), states] / joint.sum(1).clip(min=_TINY)


class SharedTransitions(Transitions):
    """From one table of weights for all edges, in memory that is linear in the states.

    The probability of a move from a to b is `moves[a, b] · ahead[i, b] / totals[i, a]`, where
    `ahead` is the backward algorithm's message with the position's own potential, at any scale.
    """

    def __init__(self, moves: Doubles, ahead: Doubles) -> None:
        self.moves, self.ahead = moves, ahead
        self.totals = (ahead @ moves.T).clip(min=_TINY)

    @classmethod
    def of_scores(cls, unary: Floats, table: Floats, starts_sentence: Flags) -> Self:
        """Run the backward algorithm."""
        moves = np.exp(table.astype(float) - table.max())
        ahead = np.exp(unary.astype(float) - unary.max(1, keepdims=True))
        positions = np.flatnonzero(np.roll(starts_sentence, -1))
        while len(positions := positions[~starts_sentence[positions]]):
            messages = ahead[positions - 1] * (ahead[positions] @ moves.T)
            positions = positions - 1
            ahead[positions] = messages / messages.max(1, keepdims=True).clip(min=_TINY)
        return cls(moves, ahead)

    def step(self, allowed: Flags) -> Step:
        moves = self.moves * allowed

        def move(positions: Indices, mass: Doubles) -> Doubles:
            return (mass / self.totals[positions]) @ moves * self.ahead[positions]

        return move

    def along(self, positions: Indices, before: Indices, states: Indices) -> Doubles:
        weights = self.moves[before, states] * self.ahead[positions, states]
        return weights / self.totals[positions, before]


def tag_marginals(
    tagset: Tagset, beliefs: Floats, transitions: Transitions | None, starts_sentence: Flags
) -> Floats:
    """Return each tag's probability, `[positions, tags]`. Only IOB1 needs `transitions`."""
    if not tagset.expanded:
        return beliefs

    def by_tag(by_state: np.ndarray, tag_of_state: Indices) -> Floats:
        gives_tag = tag_of_state[:, None] == np.arange(len(tagset.tags))
        return by_state.astype(np.float32, copy=False) @ gives_tag.astype(np.float32)

    usual_tags = tagset.tag_of_state[-1]  # as at a sentence's start
    marginals = by_tag(beliefs, usual_tags)
    if tagset.scheme == "IOB1":  # A span's first tag is another after a span of its own type.
        assert transitions is not None
        differs = tagset.tag_of_state[:-1] != usual_tags
        other_tags = np.where(differs, tagset.tag_of_state[:-1], -1).max(0)
        positions = np.flatnonzero(~starts_sentence)
        moved = transitions.step(differs)(positions, beliefs[positions - 1].astype(float))
        marginals[positions] += by_tag(moved, other_tags) - by_tag(moved, usual_tags)
    return marginals.clip(0, 1)


def span_probabilities(
    tagset: Tagset, spans: Spans, beliefs: Floats, transitions: Transitions, starts_sentence: Flags
) -> Doubles:
    """Return for each span the probability that one of its type begins and ends as it does.

    This is the forward algorithm, over the paths that begin such a span, continue it and then stop.
    """
    starts, stops, types = spans
    forward = beliefs[starts].astype(float)
    later = starts[~starts_sentence[starts]]
    begins = transitions.step(~tagset.continues)(later, beliefs[later - 1].astype(float))
    forward[~starts_sentence[starts]] = begins
    forward *= tagset.field_of_state == np.searchsorted(tagset.fields, types)[:, None]

    has_edge, step = np.append(~starts_sentence, False), transitions.step(tagset.continues)
    probabilities = np.empty(len(starts))
    unfinished = np.arange(len(starts))
    positions = starts + 1
    while len(unfinished):
        continued, goes_on = np.zeros_like(forward), has_edge[positions]
        continued[goes_on] = step(positions[goes_on], forward[goes_on])
        done = positions == stops[unfinished]
        probabilities[unfinished[done]] = (forward.sum(1) - continued.sum(1))[done]
        unfinished = unfinished[~done]
        positions = positions[~done] + 1
        forward = continued[~done]
    return probabilities.clip(0, 1)


def log_conditionals(
    states: Indices, beliefs: Floats, transitions: Transitions | None, starts_sentence: Flags
) -> Doubles:
    """Return each state's log-probability, given the one before it. A path's is their sum.

    Without `transitions`, the positions are independent.
    """
    probabilities = beliefs[np.arange(len(states)), states].astype(float)
    if transitions is not None:
        later = np.flatnonzero(~starts_sentence)
        probabilities[later] = transitions.along(later, states[later - 1], states[later])
    return np.log(probabilities.clip(1e-30, 1))
