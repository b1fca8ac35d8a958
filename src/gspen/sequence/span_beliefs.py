"""From a chain's beliefs about its states to the probabilities of tags, spans and whole paths.

`node_beliefs[i]` is for position i, and `edge_beliefs[i]` for positions i − 1 and i.
"""

from collections.abc import Sequence

import numpy as np

from gspen.matrices import Doubles, Flags, Floats, Indices
from gspen.sequence.spans import Spans, SpanTags, Strings
from gspen.sequence.tagset import Tag, Tagset


def tag_marginals(
    tagset: Tagset, node_beliefs: Floats, edge_beliefs: Floats | None, starts_sentence: Flags
) -> Floats:
    """Return each tag's probability, `[positions, tags]`. Only IOB1 needs `edge_beliefs`."""
    if not tagset.expanded:
        return node_beliefs
    # [state before, state, tag]. The last row is for a sentence's first position.
    gives_tag = (tagset.tag_of_state[..., None] == np.arange(len(tagset.tags))).astype(np.float32)
    marginals = node_beliefs @ gives_tag[-1]
    if edge_beliefs is not None:
        by_edges = edge_beliefs.reshape(len(edge_beliefs), -1) @ np.concatenate(gives_tag[:-1])
        marginals[~starts_sentence] = by_edges[~starts_sentence]
    return marginals.clip(max=1)


def span_probabilities(
    tagset: Tagset, spans: Spans, node_beliefs: Floats, edge_beliefs: Floats, starts_sentence: Flags
) -> Doubles:
    """Return for each span the probability that one of its type begins and ends as it does.

    This is the forward algorithm, over the paths that begin such a span, continue it and then stop.
    """
    starts, stops, types = spans
    state_types, in_span, continues = _span_structure(tagset.states)
    begins_here = (edge_beliefs[starts] * ~continues).sum(1, dtype=float)
    forward = np.where(starts_sentence[starts, None], node_beliefs[starts], begins_here)
    forward *= in_span & (state_types == types[:, None])

    has_edge = np.append(~starts_sentence, False)
    probabilities = np.empty(len(starts))
    unfinished = np.arange(len(starts))
    positions = starts + 1
    while len(unfinished):
        transitions = edge_beliefs[positions.clip(max=len(edge_beliefs) - 1)].astype(float)
        transitions /= transitions.sum(2, keepdims=True).clip(min=1e-300)
        continued = np.einsum("sa,sab->sb", forward, transitions * continues)
        continued *= has_edge[positions, None]
        done = positions == stops[unfinished]
        probabilities[unfinished[done]] = (forward.sum(1) - continued.sum(1))[done]
        unfinished = unfinished[~done]
        positions = positions[~done] + 1
        forward = continued[~done]
    return probabilities.clip(0, 1)


def log_conditionals(
    states: Indices, node_beliefs: Floats, edge_beliefs: Floats | None, starts_sentence: Flags
) -> Doubles:
    """Return each state's log-probability, given the one before it. A path's is their sum.

    Without `edge_beliefs`, the positions are independent.
    """
    positions = np.arange(len(states))
    probabilities = node_beliefs[positions, states].astype(float)
    if edge_beliefs is not None:
        transitions = edge_beliefs[positions, np.roll(states, 1)].astype(float)
        conditionals = transitions[positions, states] / transitions.sum(1).clip(min=1e-300)
        probabilities = np.where(starts_sentence, probabilities, conditionals)
    return np.log(probabilities.clip(1e-30, 1))


def _span_structure(states: Sequence[Tag]) -> tuple[Strings, Flags, Flags]:
    """Return each state's type, whether it lies in a span, and which pairs continue one.

    The last is `[state before, state]`. All is read from a sentence for each pair of states.
    """
    shape = len(states), len(states)
    pairs = np.indices(shape).reshape(2, -1).T.ravel()
    span_tags = SpanTags.of(pairs, states, np.arange(len(pairs)) % 2 == 0)

    def of_second(values: np.ndarray) -> np.ndarray:
        return values[1::2].reshape(shape)

    in_span = of_second(span_tags.roles != "O")
    return of_second(span_tags.types)[0], in_span[0], in_span & ~of_second(span_tags.begins)
