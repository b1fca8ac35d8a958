"""`gspen.kernels.sweeps_backward`, an example at a time, with the states along the lanes."""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.state_rows import (
    AHEAD,
    Adjacency,
    Tables,
    damp,
    facing,
    padded_rows,
    part,
    prefetch_end,
    present_ends,
    row_of,
    turn,
)
from gspen.kernels.sweeps import FAR, NO_NEARER, PATIENCE
from gspen.kernels.sweeps_backward import DIVERGED
from gspen.kernels.vector import (
    LANES,
    lane_max,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    store,
    store_first,
    where,
)

Layout = tuple[Array, Array, Array, float]
"""An example's starts and ends, the edge's weight at each of those `ends`, and the crowding."""


@routine
def _centre(slopes: Array, beliefs: Array) -> None:
    """Subtract from a padded row of slopes their mean under the beliefs."""
    weighted = splat(0.0, slopes)
    for state in range(0, len(beliefs), LANES):
        weighted += part(beliefs, state) * load(slopes, state)
    mean = lane_sum(weighted)
    for state in range(0, len(beliefs), LANES):
        store(slopes, state, load(slopes, state) - mean)


@routine
def _reply(joint: Array, along: Array, message: Array, reply: Array) -> None:
    """Write the expected slope of a table and the far end's message, given each state."""
    for state in range(0, len(joint), LANES):
        mass = expected = splat(0.0, reply)
        for other in range(len(joint)):
            belief = part(joint[other], state)
            expected += belief * (part(along[other], state) + message[other])
            mass += belief
        store(reply, state, where(mass > 0.0, expected / mass, 0.0))


@routine
def _sweep(
    layout: Layout,
    beliefs: tuple[Array, Tables],
    along: tuple[Array, Tables],
    messages: Array,
    changes: Array,
    scratch: tuple[Array, Array],
) -> tuple[float, float]:
    """Update the messages and the node beliefs' changes.

    Return the largest change of a message, and that as a share of the slopes.
    """
    starts, ends, weights, crowding = layout
    replies, total = scratch
    states = changes.shape[1]
    moved = size = splat(0.0, total)
    for node in range(len(starts) - 1):
        first = starts[node]
        degree = starts[node + 1] - first
        for state in range(0, states, LANES):
            store(total, state, part(along[0][node], state))
        for slot in range(degree):
            prefetch_end(beliefs[1], messages, ends, first + slot + AHEAD, 0)
            end = ends[first + slot]
            _reply(facing(beliefs[1], end), facing(along[1], end), messages[end ^ 1], replies[slot])
            _centre(replies[slot], beliefs[0][node])
            for state in range(0, states, LANES):
                store(total, state, load(total, state) + load(replies, (slot, state)))
        _centre(total, beliefs[0][node])

        for state in range(0, states, LANES):
            belief = part(beliefs[0][node], state)
            slope = load(total, state) * (1.0 / (1.0 + crowding * degree))
            store_first(changes, (node, state), states - state, belief * slope)
            for slot in range(degree):
                end = ends[first + slot]
                reply = load(replies, (slot, state))
                new = slope * weights[first + slot] - reply
                moved = maximum(moved, belief * magnitude(new - load(messages, (end, state))))
                size = maximum(size, belief * (magnitude(slope) + magnitude(reply)))
                store(messages, (end, state), new)
    largest = lane_max(moved)
    return largest, largest / lane_max(size) if lane_max(size) > 0 else 0.0


@routine
def _clear(messages: Array) -> None:
    for end in range(len(messages)):
        for state in range(0, messages.shape[1], LANES):
            store(messages, (end, state), splat(0.0, messages))


@routine
def _edge_gradient(
    joint: Array, along: Array, messages: Array, weight: float, seed: float, out: Array
) -> None:
    """Write `seed` times an edge's beliefs, plus their change along the slopes."""
    states = len(joint)
    weighted = splat(0.0, out)
    for other in range(0, states, LANES):
        for state in range(states):
            slope = part(along[state], other) + messages[0, state] + part(messages[1], other)
            weighted += part(joint[state], other) * slope
    mean = lane_sum(weighted)
    for other in range(0, states, LANES):
        for state in range(states):
            slope = part(along[state], other) + messages[0, state] + part(messages[1], other)
            change = part(joint[state], other) * ((slope - mean) * (1 / weight) + seed)
            store_first(out, (state, other), states - other, change)


@kernel
def backward(
    start: int,
    stop: int,
    room: Array,
    graph: tuple[Adjacency, Array, float],
    beliefs: Array,
    edge_beliefs: Array,
    edge_mask: Array,
    along_unary: Array,
    along_pairwise: Array,
    seed: Array,
    max_sweeps: int,
    tol: float,
    out_unary: Array,
    out_pairwise: Array,
) -> None:
    """Write seed·∇A + τ·∇²A·along: seed·p, plus the change in p as the scores move along.

    `graph` is as for `gspen.kernels.state_sweeps`. The outputs must hold zeros.
    """
    adjacency, weights, crowding = graph
    _, most_nodes, states = beliefs.shape
    starts = np.empty(most_nodes + 1, np.int64)
    ends = np.empty(2 * edge_beliefs.shape[1], np.int64)
    end_weights = np.empty(len(ends))
    turned_along = np.empty_like(along_pairwise[0])
    total = padded_rows(1, beliefs)[0]
    for example in range(start, stop):
        nodes = row_of(adjacency[0], example)[0]
        edges = row_of(adjacency[0], example)[1]
        present_ends(adjacency, edge_mask, example, starts[: nodes + 1], ends)
        joint = edge_beliefs[example]
        along_edges = row_of(along_pairwise, example)
        turn(joint, edges, out_pairwise[example])  # That room is free until the sweeps have ended.
        turn(along_edges, edges, turned_along)
        degree = 0
        for node in range(nodes):
            degree = max(degree, starts[node + 1] - starts[node])
        edge_weights = row_of(weights, example)
        for place in range(starts[nodes]):
            end_weights[place] = edge_weights[ends[place] >> 1]

        layout = starts[: nodes + 1], ends[: starts[nodes]], end_weights, crowding
        believed = beliefs[example], (joint, out_pairwise[example])
        along = along_unary[example], (along_edges, turned_along)
        scratch = padded_rows(degree, beliefs), total
        messages = room[0, : 2 * edges]
        changes = out_unary[example]
        _clear(messages)
        left = marked = ceiling = np.inf
        damped = False
        for sweep in range(1, max_sweeps + 1):
            halve = damped
            if crowding == 0 and sweep % PATIENCE == 0:
                damped |= left > FAR and left > NO_NEARER * marked
                marked = left
            if damped:
                damp(halve, messages, room[1])
            moved, left = _sweep(layout, believed, along, messages, changes, scratch)
            ceiling = moved * DIVERGED if sweep == 1 else ceiling
            if moved > ceiling:
                _clear(messages)
                _sweep(layout, believed, along, messages, changes, scratch)
            if moved > ceiling or not left > tol:
                break

        for node in range(nodes):
            for state in range(states):
                changes[node, state] += seed[example] * beliefs[example, node, state]
        for edge in range(edges):
            pair = messages[2 * edge : 2 * edge + 2]
            out = out_pairwise[example, edge]
            slopes = row_of(along_edges, edge)
            _edge_gradient(joint[edge], slopes, pair, edge_weights[edge], seed[example], out)
