"""Marginals under a weighted entropy, by message passing, with the examples along the lanes.

The entropy is Σₑ cₑ·H(pₑ) + Σᵢ cᵢ·H(pᵢ). `weights` holds cₑ. A node's weight and its edges' add up
to 1 + `crowding` × its degree, so the paper's entropy has weights of 1 and a crowding of 1.

A sweep visits the nodes in turn, and makes all of a node's edges agree with it. Where every cᵢ is
positive this is block coordinate descent on the dual, and converges (Hazan and Shashua 2010).

Edge e has two ends, 2e and 2e + 1. Node i's are `ends[starts[i]:starts[i + 1]]`. Each end holds a
message from its node to its edge, and pₑ ∝ exp((table + both messages) / (τ·cₑ)).

With cycles the other entropies may oscillate. An example that is far from agreement, and no nearer
than it was `PATIENCE` sweeps before, goes only half of the way in each sweep from then on.
"""

import numpy as np

from gspen.kernels.blocks import (
    blank_absent,
    blocks_for,
    masked,
    new_block,
    new_blocks,
    pack,
    pack_problem,
    soften,
    unpack,
)
from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    load,
    magnitude,
    maximum,
    splat,
    store,
    store_first,
    where,
    widen,
)

PATIENCE, FAR, NO_NEARER = 20, 1e-2, 0.9


@routine
def watch(sweep: int, left: Vector, marked: Vector, damped: Vector) -> Vector:
    """The disagreement to compare with next time, and the lanes that are damped."""
    if sweep % PATIENCE:
        return marked, damped
    return left, damped | ((left > FAR) & (left > NO_NEARER * marked))


@routine
def damp(lanes: Vector, messages: Array, before: Array) -> None:
    """In these lanes, take back half of the last sweep. Then note where all of them stand."""
    for entry in range(len(messages)):
        new, old = load(messages, entry), load(before, entry)
        new = where(lanes & (old > -np.inf), 0.5 * new + 0.5 * old, new)
        store(messages, entry, new)
        store(before, entry, new)


@routine
def entry_of(tables: Array, states: int, end: int, state: int, other: int) -> int:
    """Where a block of tables holds `state` at this end, with `other` at the far end."""
    first = (end >> 1) * states * states if len(tables) > states * states else 0
    return first + (other * states + state if end & 1 else state * states + other)


@routine
def level(scores: Array, first: int, count: int) -> Vector:
    """Shift `count` scores from `first` on, so that the best is 0. Return what the best was."""
    peak = load(scores, first)
    for entry in range(first + 1, first + count):
        peak = maximum(peak, load(scores, entry))
    shift = where(peak > -np.inf, peak, 0.0)
    for entry in range(first, first + count):
        store(scores, entry, load(scores, entry) - shift)
    return peak


@routine
def _softmax(scores: Array, count: int, coldness: Vector) -> Vector:
    """Turn the first `count` scores, which are levelled, into beliefs. Return their normaliser."""
    if count == 2:
        odds = exp((load(scores, 0) + load(scores, 1)) * coldness)
        total = 1.0 + odds
        for state in range(2):
            store(scores, state, where(load(scores, state) < 0.0, odds, 1.0) * (1.0 / total))
        return total
    total = splat(0.0, scores)
    for entry in range(count):
        store(scores, entry, exp(load(scores, entry) * coldness))
        total += load(scores, entry)
    total = maximum(total, 1.0)  # It is less only if no state is allowed.
    for entry in range(count):
        store(scores, entry, load(scores, entry) * (1.0 / total))
    return total


@routine
def _reply(
    tables: Array, messages: Array, states: int, end: int, state: int, warmth: Vector
) -> Vector:
    """The soft maximum, over the far end's states, of an edge's table and the far end's message."""
    far, coldness = (end ^ 1) * states, 1.0 / warmth
    if states == 2:
        off = load(tables, entry_of(tables, 2, end, state, 0)) + load(messages, far)
        on = load(tables, entry_of(tables, 2, end, state, 1)) + load(messages, far + 1)
        return soften(off, on, warmth, coldness)[0]
    peak, total = splat(-np.inf, tables), splat(0.0, tables)
    for other in range(states):
        score = load(tables, entry_of(tables, states, end, state, other)) + load(
            messages, far + other
        )
        peak = maximum(peak, score)
    for other in range(states):
        score = load(tables, entry_of(tables, states, end, state, other)) + load(
            messages, far + other
        )
        total += exp((score - peak) * coldness)
    return peak + warmth * log(maximum(total, 1.0))


@routine
def _sweep(
    states: int,
    graph: tuple[Array, Array, Array, float],
    blocks: tuple[Array, ...],
    temperature: float,
    active: Vector,
    iterate: tuple[Array, Array, Array],
    scratch: tuple[Array, ...],
) -> Vector:
    """Update the `active` lanes. Return how far an edge was, at most, from agreeing with a node."""
    starts, ends, weights, crowding = graph
    scores, tables, _, linked = blocks
    messages, beliefs, node_values = iterate
    replies, total, belief, former = scratch
    rounding = 4 * np.finfo(scores.dtype).eps
    disagreement = zero = splat(0.0, scores)
    for node in range(len(starts) - 1):
        degree = edge_weight = size = zero
        for state in range(states):
            store(total, state, load(scores, node * states + state))
        for end in ends[starts[node] : starts[node + 1]]:
            warmth = splat(temperature * weights[end >> 1], scores)
            for state in range(states):
                reply = _reply(tables, messages, states, end, state, warmth)
                store(replies, end * states + state, masked(reply, linked, end >> 1))
            size = maximum(size, magnitude(level(replies, end * states, states)))
            for state in range(states):
                store(total, state, load(total, state) + load(replies, end * states + state))
            degree += masked(zero + 1.0, linked, end >> 1)
            edge_weight += masked(zero + weights[end >> 1], linked, end >> 1)

        peak, share = level(total, 0, states), 1.0 / (1.0 + crowding * degree)
        for state in range(states):
            store(belief, state, load(total, state))
        spread = log(_softmax(belief, states, share / temperature))
        size += magnitude(peak) * share + temperature
        node_value = peak + temperature * (1.0 + crowding * degree - edge_weight) * spread
        store(node_values, node, where(active, node_value, load(node_values, node)))
        for state in range(states):
            entry = node * states + state
            store(beliefs, entry, where(active, load(belief, state), load(beliefs, entry)))

        for end in ends[starts[node] : starts[node + 1]]:
            weight, moved = weights[end >> 1], zero > zero
            for state in range(states):
                old, reply = (
                    load(messages, end * states + state),
                    load(replies, end * states + state),
                )
                new = load(total, state) * (share * weight) - reply
                new = where(load(total, state) > -np.inf, new, -np.inf)
                store(messages, end * states + state, where(active, new, old))
                store(former, state, old + reply)
                # A change within rounding error is none: tolerances may be finer than the scores.
                moved |= magnitude(new - old) > rounding * (magnitude(old) - reply + size)
                moved |= (old > new) & (new < -np.finfo(scores.dtype).max) & (reply > -np.inf)
            level(former, 0, states)
            _softmax(former, states, splat(1 / (temperature * weight), scores))
            for state in range(states):
                distance = where(moved, magnitude(load(former, state) - load(belief, state)), 0.0)
                disagreement = maximum(disagreement, masked(distance, linked, end >> 1))
    return disagreement


@kernel
def marginals(
    start: int,
    stop: int,
    graph: tuple[Array, Array, Array, float],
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
    """Sweep from `messages` `[B, 2E·K]`, which are updated, until the beliefs agree within `tol`.

    `graph` is (starts, ends, weights, crowding). `gap` gets the disagreement that is left.
    """
    starts, _, weights, crowding = graph
    nodes = len(starts) - 1
    states = unary.shape[1] // nodes
    blocks = blocks_for(unary, pairwise, mask, edge_mask)
    _, tables, present, linked = blocks
    sent, replies, believed, joint = blocks_for(messages, messages, unary, edge_beliefs)
    node_values, before = new_block(nodes, unary), new_block(len(sent), unary)
    small = new_blocks(3, states * states, unary)
    iterate, scratch = (sent, believed, node_values), (replies, small[0], small[1], small[2])
    for first in range(start, stop, LANES):
        pack_problem((unary, pairwise, mask, edge_mask), first, blocks)
        pack(messages, first, sent)
        left, count = splat(np.inf, unary), splat(0.0, unary)
        marked, damped = left, count > count
        for sweep in range(1, max_sweeps + 1):
            active, halved = left > tol, damped
            if crowding == 0:
                marked, damped = watch(sweep, left, marked, damped)
            if any_lane(damped & active):
                damp(halved & active, sent, before)
            if states == 2:  # A constant here lets LLVM unroll the loops over the states.
                disagreement = _sweep(2, graph, blocks, temperature, active, iterate, scratch)
            else:
                disagreement = _sweep(states, graph, blocks, temperature, active, iterate, scratch)
            left, count = where(active, disagreement, left), where(active, count + 1.0, count)
            if not any_lane(left > tol):
                break

        total, table = widen(splat(0.0, unary)), small[0]
        for node in range(nodes):
            total += widen(load(node_values, node))
        for edge in range(len(weights)):
            for state in range(states):
                for other in range(states):
                    score = load(tables, entry_of(tables, states, 2 * edge, state, other))
                    score += load(sent, 2 * edge * states + state)
                    score += load(sent, (2 * edge + 1) * states + other)
                    store(table, state * states + other, score)
            warmth, peak = splat(temperature * weights[edge], unary), level(table, 0, len(table))
            spread = log(_softmax(table, len(table), 1.0 / warmth))
            total += widen(masked(peak + warmth * spread, linked, edge))
            for entry in range(len(table) if len(joint) else 0):
                store(joint, edge * len(table) + entry, masked(load(table, entry), linked, edge))

        blank_absent(believed, present)
        store_first(value, first, stop - first, total)
        store_first(gap, first, stop - first, left)
        store_first(sweeps, first, stop - first, count)
        unpack(sent, first, stop, messages)
        unpack(believed, first, stop, beliefs)
        if len(joint):
            unpack(joint, first, stop, edge_beliefs)
