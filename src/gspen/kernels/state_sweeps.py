"""The sweeps of `gspen.kernels.sweeps`, an example at a time, with the states along the lanes.

The messages come from the same operations in the same order, so both kernels take the same steps.
"""

import numpy as np

from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.state_rows import (
    AHEAD,
    Adjacency,
    Tables,
    copy_rows,
    damp,
    facing,
    level,
    pad_scores,
    padded_rows,
    padding_row,
    part,
    prefetch_end,
    present_ends,
    row_of,
    turn,
)
from gspen.kernels.sweeps import FAR, NO_NEARER, PATIENCE
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    lane_max,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    store,
    store_first,
)

Layout = tuple[Array, Array, Array, float]
"""An example's starts and ends, the edge's weight at each of those `ends`, and the crowding."""


@routine
def _reply(
    width: int, table: Array, message: Array, warmth: Vector, padding: Array, reply: Array
) -> None:
    """Write the soft maximum, over the far states, of a table and the far end's message."""
    coldness = 1.0 / warmth
    for state in range(0, width, LANES):
        peak = splat(-np.inf, reply)
        for other in range(len(table)):
            peak = maximum(peak, part(table[other], state) + message[other])
        total = splat(0.0, reply)
        for other in range(len(table)):
            total += exp((part(table[other], state) + message[other] - peak) * coldness)
        store(reply, state, peak + warmth * log(maximum(total, 1.0)) + load(padding, state))


@routine
def _softmax(width: int, scores: Array, states: int, coldness: Vector, beliefs: Array) -> Vector:
    """Write the beliefs of levelled scores, and return their normaliser."""
    for state in range(0, width, LANES):
        store(beliefs, state, exp(load(scores, state) * coldness))
    total = splat(0.0, beliefs)
    for state in range(states):
        total += beliefs[state]
    total = maximum(total, 1.0)  # It is less only if no state is allowed.
    for state in range(0, width, LANES):
        store(beliefs, state, load(beliefs, state) * (1.0 / total))
    return total


@routine
def _message(total: Array, reply: Array, state: int, share: Vector) -> Vector:
    """Return a node's message to an edge: its share of the node's total, less the edge's reply."""
    return maximum(load(total, state) * share - load(reply, state), -np.inf)  # NaN becomes -inf.


@routine
def _has_moved(
    width: int, total: Array, reply: Array, message: Array, share: Vector, size: Vector
) -> bool:
    """Return whether a message is about to change by more than a rounding error at this size."""
    limits = np.finfo(total.dtype)
    moved = size > size
    for state in range(0, width, LANES):
        old = load(message, state)
        new = _message(total, reply, state, share)
        scale = magnitude(old) - load(reply, state) + size
        moved |= magnitude(new - old) > 4 * limits.eps * scale
        moved |= (old > new) & (new < -limits.max) & (load(reply, state) > -np.inf)
    return any_lane(moved)


@routine
def _distance(
    width: int,
    states: int,
    belief: Array,
    reply: Array,
    message: Array,
    coldness: float,
    former: Array,
) -> float:
    """Return how far an edge's belief about a node, under the old message, is from the node's."""
    for state in range(0, width, LANES):
        store(former, state, load(message, state) + load(reply, state))
    level(former, width)
    _softmax(width, former, states, splat(coldness, former), former)
    distance = splat(0.0, former)
    for state in range(0, width, LANES):
        distance = maximum(distance, magnitude(load(former, state) - load(belief, state)))
    return lane_max(distance)


@routine
def _sweep(
    width: int,
    layout: Layout,
    tables: Tables,
    temperature: float,
    enough: float,
    messages: Array,
    by_node: tuple[Array, Array, Array],
    scratch: tuple[Array, Array, Array, Array],
) -> float:
    """Update the messages. Return how far an edge was, at most, from agreeing with a node.

    That is costly to measure, so the measuring ends once it is known to be more than `enough`.
    """
    starts, ends, weights, crowding = layout
    scores, totals, peaks = by_node
    replies, belief, former, padding = scratch
    states = tables[0].shape[1]
    disagreement = 0.0
    for node in range(len(starts) - 1):
        first = starts[node]
        degree = starts[node + 1] - first
        total = totals[node]
        for state in range(0, width, LANES):
            store(total, state, load(scores, (node, state)))
        size = splat(0.0, total)
        for slot in range(degree):
            prefetch_end(tables, messages, ends, first + slot + AHEAD, 0)
            end = ends[first + slot]
            warmth = splat(temperature * weights[first + slot], total)
            _reply(width, facing(tables, end), messages[end ^ 1], warmth, padding, replies[slot])
            size = maximum(size, abs(level(replies[slot], width)))
            for state in range(0, width, LANES):
                store(total, state, load(total, state) + load(replies, (slot, state)))
        peaks[node] = level(total, width)
        share = 1.0 / splat(1.0 + crowding * degree, total)

        if disagreement <= enough:
            _softmax(width, total, states, share / temperature, belief)
            size += share * abs(peaks[node]) + temperature
            for slot in range(degree):
                message = messages[ends[first + slot]]
                weight = weights[first + slot]
                if _has_moved(width, total, replies[slot], message, share * weight, size):
                    coldness = 1 / (temperature * weight)
                    distance = _distance(
                        width, states, belief, replies[slot], message, coldness, former
                    )
                    disagreement = max(disagreement, distance)

        for slot in range(degree):
            end = ends[first + slot]
            for state in range(0, width, LANES):
                new = _message(total, replies[slot], state, share * weights[first + slot])
                store(messages, (end, state), new)
    return disagreement


@kernel
def _settle(
    layout: Layout,
    tables: Tables,
    temperature: float,
    limits: tuple[int, float],
    messages: Array,
    before: Array,
    by_node: tuple[Array, Array, Array],
    scratch: tuple[Array, Array, Array, Array],
) -> tuple[float, int]:
    """Sweep until the beliefs agree. Return the disagreement that is left, and the sweeps."""
    max_sweeps, tol = limits
    width = by_node[0].shape[1]
    left = marked = np.inf
    damped = False
    for sweep in range(1, max_sweeps + 1):
        halve = damped
        if layout[3] == 0 and sweep % PATIENCE == 0:
            damped |= left > FAR and left > NO_NEARER * marked
            marked = left
        if damped:
            damp(halve, messages, before)
        enough = np.inf if sweep == max_sweeps or (sweep + 1) % PATIENCE == 0 else tol
        if width == LANES:  # A constant here lets LLVM keep a row in a register.
            left = _sweep(LANES, layout, tables, temperature, enough, messages, by_node, scratch)
        else:
            left = _sweep(width, layout, tables, temperature, enough, messages, by_node, scratch)
        if not left > tol:
            break
    return left, sweep


@routine
def _read_node(
    layout: Layout, node: int, temperature: float, total: Array, beliefs: Array
) -> float:
    """Write a node's beliefs from its levelled total. Return its part of the entropy's term."""
    starts, _, weights, crowding = layout
    weight = 1.0 + crowding * (starts[node + 1] - starts[node])
    coldness = 1.0 / splat(weight, total) / temperature
    normaliser = _softmax(len(total), total, len(beliefs), coldness, total)
    for state in range(0, len(beliefs), LANES):
        store_first(beliefs, state, len(beliefs) - state, load(total, state))
    for place in range(starts[node], starts[node + 1]):
        weight -= weights[place]
    return temperature * weight * lane_max(log(normaliser))


@routine
def _read_edge(
    table: Array, messages: Array, warmth: float, padding: Array, odds: Array
) -> tuple[float, Vector]:
    """Return an edge's soft maximum, and the factor that turns the `odds` written into beliefs."""
    peaks = splat(-np.inf, odds)
    for other in range(0, len(table), LANES):
        across = load(messages, (1, other)) + load(padding, other)
        for state in range(len(table)):
            scores = part(table[state], other) + messages[0, state] + across
            store(odds, (state, other), scores)
            peaks = maximum(peaks, scores)
    peak = lane_max(peaks)
    coldness = 1.0 / splat(warmth, odds)
    totals = splat(0.0, odds)
    for other in range(0, len(table), LANES):
        for state in range(len(table)):
            store(odds, (state, other), exp((load(odds, (state, other)) - peak) * coldness))
            totals += load(odds, (state, other))
    total = maximum(splat(lane_sum(totals), odds), 1.0)
    return peak + warmth * lane_max(log(total)), 1.0 / total


@kernel
def marginals(
    start: int,
    stop: int,
    room: Array,
    graph: tuple[Adjacency, Array, float],
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    temperature: float,
    max_sweeps: int,
    tol: float,
    messages: Array,
    value: Array,
    beliefs: Array,
    edge_beliefs: Array,
    gap: Array,
    sweeps: Array,
) -> None:
    """Sweep from `messages` `[B, 2E, K]`, which are updated, until the beliefs agree.

    `graph` is the adjacency, the edges' weights `[B or 1, E]`, and the crowding. The beliefs must
    hold zeros. `gap` gets the disagreement that is left.
    """
    adjacency, weights, crowding = graph
    _, most_nodes, states = unary.shape
    starts = np.empty(most_nodes + 1, np.int64)
    ends = np.empty(messages.shape[1], np.int64)
    end_weights = np.empty(len(ends))
    scores = padded_rows(most_nodes, unary)
    totals = padded_rows(most_nodes, unary)
    peaks = np.empty(most_nodes, unary.dtype)
    padding = padding_row(unary)
    small = padded_rows(max(states, 2), unary)
    spare = np.empty((0 if len(edge_beliefs) else pairwise.shape[1], states, states), unary.dtype)
    for example in range(start, stop):
        nodes = row_of(adjacency[0], example)[0]
        edges = row_of(adjacency[0], example)[1]
        present_ends(adjacency, edge_mask, example, starts[: nodes + 1], ends)
        pad_scores(unary, mask, example, padding, scores[:nodes])
        upright = row_of(pairwise, example)
        # The transposes borrow the room of the edge beliefs, which are written after the sweeps.
        turned = edge_beliefs[example, : len(upright)] if len(edge_beliefs) else spare
        turn(upright, edges, turned)
        degree = 0
        for node in range(nodes):
            degree = max(degree, starts[node + 1] - starts[node])
        edge_weights = row_of(weights, example)
        for place in range(starts[nodes]):
            end_weights[place] = edge_weights[ends[place] >> 1]

        layout = starts[: nodes + 1], ends[: starts[nodes]], end_weights, crowding
        scratch = padded_rows(degree, unary), small[0], small[1], padding
        sent = room[0, : 2 * edges]
        copy_rows(messages[example, : 2 * edges], sent)
        tables = upright, turned
        by_node = scores, totals, peaks
        gap[example], count = _settle(
            layout, tables, temperature, (max_sweeps, tol), sent, room[1], by_node, scratch
        )
        sweeps[example] = count if edges else 0
        copy_rows(sent, messages[example])

        total = 0.0
        for node in range(nodes):
            if len(mask) == 0 or mask[example, node] != 0:
                spread = _read_node(layout, node, temperature, totals[node], beliefs[example, node])
                total += peaks[node] + spread
        for edge in range(edges):
            pair = sent[2 * edge : 2 * edge + 2]
            warmth = temperature * edge_weights[edge]
            best, scale = _read_edge(row_of(upright, edge), pair, warmth, padding, small)
            present = len(edge_mask) == 0 or edge_mask[example, edge] != 0
            total += best if present else 0.0
            for state in range(states if len(edge_beliefs) else 0):
                for other in range(0, states, LANES):
                    row = load(small, (state, other)) * scale * (1.0 if present else 0.0)
                    store_first(edge_beliefs, (example, edge, state, other), states - other, row)
        value[example] = total
