"""The derivative of converged message passing.

At a fixed point of `gspen.kernels.sweeps`, a small change of the scores changes the messages by the
fixed point of the same sweeps, linearised: each soft maximum becomes an expectation under the
beliefs. The Hessian of A is symmetric, so this forward derivative is also the backward pass.

Where the forward sweeps found no stable point, these may grow without bound. Such an example gets
the result of a single sweep, which is the derivative with all distant messages held fixed.
"""

import numpy as np

from gspen.kernels.blocks import blocks_for, masked, new_blocks, pack, unpack
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.sweeps import damp, entry_of, watch
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    load,
    magnitude,
    maximum,
    splat,
    store,
    where,
)

DIVERGED = 100.0
"""A change this many times that of the first sweep."""


@routine
def _centre(slopes: Array, first: int, beliefs: Array, first_belief: int, count: int) -> None:
    """Subtract from `count` slopes their mean under the beliefs from `first_belief` on."""
    mean = splat(0.0, slopes)
    for entry in range(count):
        mean += load(beliefs, first_belief + entry) * load(slopes, first + entry)
    for entry in range(first, first + count):
        store(slopes, entry, load(slopes, entry) - mean)


@routine
def _sweep(
    graph: tuple[Array, Array, Array, float],
    blocks: tuple[Array, ...],
    linked: Array,
    active: Vector,
    iterate: tuple[Array, ...],
) -> Vector:
    """Update the `active` lanes. Return the largest change, also as a share of the slopes."""
    starts, ends, weights, crowding = graph
    beliefs, joint, along_nodes, along_edges = blocks
    messages, replies, totals, changes = iterate
    states = len(beliefs) // (len(starts) - 1)
    moved = size = zero = splat(0.0, beliefs)
    for node in range(len(starts) - 1):
        first, degree = node * states, zero
        for entry in range(first, first + states):
            store(totals, entry, load(along_nodes, entry))
        for end in ends[starts[node] : starts[node + 1]]:
            for state in range(states):
                mass = expected = zero
                for other in range(states):
                    belief = load(joint, entry_of(joint, states, end, state, other))
                    slope = load(along_edges, entry_of(along_edges, states, end, state, other))
                    expected += belief * (slope + load(messages, (end ^ 1) * states + other))
                    mass += belief
                store(replies, end * states + state, where(mass > 0.0, expected / mass, 0.0))
            _centre(replies, end * states, beliefs, first, states)
            for state in range(states):
                reply = masked(load(replies, end * states + state), linked, end >> 1)
                store(totals, first + state, load(totals, first + state) + reply)
            degree += masked(zero + 1.0, linked, end >> 1)

        _centre(totals, first, beliefs, first, states)
        share = 1.0 / (1.0 + crowding * degree)
        for state in range(states):
            belief, total = load(beliefs, first + state), load(totals, first + state) * share
            store(
                changes, first + state, where(active, belief * total, load(changes, first + state))
            )
            for end in ends[starts[node] : starts[node + 1]]:
                old, reply = (
                    load(messages, end * states + state),
                    load(replies, end * states + state),
                )
                new = masked(total * weights[end >> 1] - reply, linked, end >> 1)
                store(messages, end * states + state, where(active, new, old))
                moved = maximum(moved, belief * magnitude(new - old))
                size = maximum(size, belief * (magnitude(total) + magnitude(reply)))
    return moved, where(size > 0.0, moved / size, 0.0)


@routine
def _settle(
    graph: tuple[Array, Array, Array, float],
    blocks: tuple[Array, ...],
    linked: Array,
    limits: tuple[int, float],
    iterate: tuple[Array, ...],
    before: Array,
) -> None:
    (max_sweeps, tol), messages, crowding = limits, iterate[0], graph[3]
    left = marked = ceiling = splat(np.inf, messages)
    damped = diverged = left > left
    for entry in range(len(messages)):
        store(messages, entry, splat(0.0, messages))
    for sweep in range(1, max_sweeps + 2):
        active, halved = left > tol, damped
        if last := sweep > max_sweeps or not any_lane(active):
            if not any_lane(diverged):
                return
            active = diverged
            for entry in range(len(messages)):
                store(messages, entry, where(diverged, 0.0, load(messages, entry)))
        elif crowding == 0:
            marked, damped = watch(sweep, left, marked, damped)
            if any_lane(damped & active):
                damp(halved & active, messages, before)
        moved, share = _sweep(graph, blocks, linked, active, iterate)
        if last:
            return
        ceiling = moved * DIVERGED if sweep == 1 else ceiling
        diverged |= active & (moved > ceiling)
        left = where(diverged, 0.0, where(active, share, left))


@kernel
def backward(
    start: int,
    stop: int,
    graph: tuple[Array, Array, Array, float],
    beliefs: Array,
    edge_beliefs: Array,
    edge_mask: Array,
    along_unary: Array,
    along_pairwise: Array,
    max_sweeps: int,
    tol: float,
    out_unary: Array,
    out_pairwise: Array,
) -> None:
    """Write τ·∇²A·along: how the beliefs change as the scores move along a direction."""
    starts, ends, weights, _ = graph
    states = beliefs.shape[1] // (len(starts) - 1)
    inputs = beliefs, edge_beliefs, along_unary, along_pairwise
    blocks = blocks_for(beliefs, edge_beliefs, along_unary, along_pairwise)
    _, joint, _, along_edges = blocks
    totals, changes, edge_changes, linked = blocks_for(beliefs, beliefs, edge_beliefs, edge_mask)
    room = new_blocks(3, len(ends) * states, beliefs)
    messages, iterate = room[0], (room[0], room[1], totals, changes)
    for first in range(start, stop, LANES):
        for which in range(len(inputs)):
            pack(inputs[which], first, blocks[which])
        if len(edge_mask):
            pack(edge_mask, first, linked)
        _settle(graph, blocks, linked, (max_sweeps, tol), iterate, room[2])

        for edge in range(len(weights)):
            table, size = edge * states * states, states * states
            for state in range(states):
                for other in range(states):
                    slope = load(along_edges, entry_of(along_edges, states, 2 * edge, state, other))
                    slope += load(messages, 2 * edge * states + state)
                    slope += load(messages, (2 * edge + 1) * states + other)
                    store(edge_changes, table + state * states + other, slope / weights[edge])
            _centre(edge_changes, table, joint, table, size)
            for entry in range(table, table + size):
                store(edge_changes, entry, load(edge_changes, entry) * load(joint, entry))
        unpack(changes, first, stop, out_unary)
        unpack(edge_changes, first, stop, out_pairwise)
