"""From the messages of `gspen.kernels.relaxation` to a labelling, held as floats `[N, LANES]`."""

import numpy as np

from gspen.kernels.blocks import masked
from gspen.kernels.runtime import Array, routine
from gspen.kernels.sweeps import entry_of
from gspen.kernels.vector import Vector, any_lane, load, splat, store, where, widen

Layout = tuple[Array, Array, Array, Array]
"""starts, splits, ends, and the node at each end."""

MAX_PASSES = 20
"""Of local search. It usually ends after three or four, but rounding could make it cycle."""


@routine
def _given(states: int, blocks: tuple[Array, ...], end: int, state: int, far: Vector) -> Vector:
    """An edge's score for `state` at this end, with the labels `far` at the other."""
    _, tables, _, linked = blocks
    chosen = load(tables, entry_of(tables, states, end, state, 0))
    for other in range(1, states):
        chosen = where(
            far >= other, load(tables, entry_of(tables, states, end, state, other)), chosen
        )
    return masked(chosen, linked, end >> 1)


@routine
def round_off(
    states: int, layout: Layout, blocks: tuple[Array, ...], messages: Array, labels: Array
) -> None:
    """Label the nodes in order, each by the labels below it and the messages from above."""
    starts, splits, ends, node_at = layout
    for node in range(len(splits)):
        peak, label = splat(-np.inf, labels), splat(0.0, labels)
        for state in range(states):
            total = load(blocks[0], node * states + state)
            for place in range(starts[node], splits[node]):
                end = ends[place]
                total += _given(states, blocks, end, state, load(labels, node_at[end ^ 1]))
            for place in range(splits[node], starts[node + 1]):
                total += load(messages, ends[place] * states + state)
            label, peak = where(total > peak, state, label), where(total > peak, total, peak)
        store(labels, node, label)


@routine
def improve(
    states: int, layout: Layout, blocks: tuple[Array, ...], labels: Array, is_due: Array
) -> None:
    """Give each node in turn its best state given its neighbours, until none changes.

    `is_due` is room for a flag per node: whether a neighbour has changed since its turn.
    """
    starts, splits, ends, node_at = layout
    for node in range(len(splits)):
        is_due[node] = True
    for _ in range(MAX_PASSES):
        changed = False
        for node in range(len(splits)):
            if not is_due[node]:
                continue
            is_due[node] = False
            peak = held = splat(-np.inf, labels)
            label = former = load(labels, node)
            for state in range(states):
                total = load(blocks[0], node * states + state)
                for place in range(starts[node], starts[node + 1]):
                    end = ends[place]
                    total += _given(states, blocks, end, state, load(labels, node_at[end ^ 1]))
                label, peak = where(total > peak, state, label), where(total > peak, total, peak)
                held = where(former >= state, total, held)
            if any_lane(peak > held):
                store(labels, node, where(peak > held, label, former))
                changed = True
                for place in range(starts[node], starts[node + 1]):
                    is_due[node_at[ends[place] ^ 1]] = True
        if not changed:
            break


@routine
def score(states: int, layout: Layout, blocks: tuple[Array, ...], labels: Array) -> Vector:
    """What the labelling scores, in float64."""
    starts, splits, ends, node_at = layout
    value = widen(splat(0.0, labels))
    for node in range(len(splits)):
        held = splat(0.0, labels)
        for state in range(states):
            total = load(blocks[0], node * states + state)
            for place in range(starts[node], splits[node]):
                end = ends[place]
                total += _given(states, blocks, end, state, load(labels, node_at[end ^ 1]))
            held = where(load(labels, node) >= state, total, held)
        value += widen(held)
    return value
