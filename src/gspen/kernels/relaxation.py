"""The best labelling on any graph, by message passing, with the examples along the lanes.

This is sequential tree-reweighted message passing (Kolmogorov 2006). Like MPLP it is coordinate
descent on the dual of the linear relaxation, so its bound never rises, but it needs fewer sweeps.

Edge e has two ends, 2e and 2e + 1, and each holds a message from the edge to its node. Node i's
ends are `ends[starts[i]:starts[i + 1]]`; those before `splits[i]` lead to lower nodes. A sweep goes
up through the nodes and down again. A node adds up its scores and messages, and hands a share of
that total on over each edge that leads ahead.

Where the relaxation is loose its messages end in ties, which round badly. A cold start therefore
ends with a few bold sweeps, in which the shares grow to 1, as in max-product belief propagation.
"""

import numpy as np

from gspen.kernels.blocks import (
    blocks_for,
    masked,
    new_block,
    new_blocks,
    pack,
    pack_problem,
    unpack,
)
from gspen.kernels.rounding import Layout, improve, round_off, score
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.sweeps import entry_of, level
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

Places = tuple[np.uint64, np.uint64]
"""A range of `ends`. An unsigned index needs no test for a wrap-around."""

BOLD_SWEEPS, LOOSE, GENEROUS = 16, 0.01, 200
"""There are this many, where the relative gap is this large, if that many sweeps are allowed."""

ROUND_EVERY = 16
"""Rounding costs several sweeps, so it comes this seldom, and when an example stops."""

MODERATE = 100.0
"""The mean of a table with larger entries, such as -1e9 for "never", would drown other scores."""


@routine
def _shares(layout: Layout, linked: Array, shares: Array) -> None:
    """The largest share that each node can hand on in both directions."""
    starts, splits, ends, _ = layout
    for node in range(len(splits)):
        lower = higher = splat(0.0, shares)
        for place in range(starts[node], starts[node + 1]):
            present = masked(splat(1.0, shares), linked, ends[place] >> 1)
            if place < splits[node]:
                lower += present
            else:
                higher += present
        store(shares, node, 1.0 / maximum(maximum(lower, higher), 1.0))


@routine
def _start(states: int, layout: Layout, blocks: tuple[Array, ...], messages: Array) -> None:
    """Begin with each table's means. On dense graphs that saves two sweeps in three."""
    _, tables, _, linked = blocks
    for edge in range(len(layout[2]) // 2):
        first = entry_of(tables, states, 2 * edge, 0, 0)
        largest = splat(0.0, tables)
        for entry in range(first, first + states * states):
            largest = maximum(largest, magnitude(load(tables, entry)))
        for end in range(2 * edge, 2 * edge + 2):
            for state in range(states):
                total = splat(0.0, tables)
                for other in range(states):
                    total += load(tables, entry_of(tables, states, end, state, other))
                mean = where(largest < MODERATE, total * (1 / states), 0.0)
                store(messages, end * states + state, masked(mean, linked, edge))


@routine
def _visit(
    states: int,
    blocks: tuple[Array, ...],
    node: int,
    ends: Array,
    around: Places,
    ahead: Places,
    share: Vector,
    active: Vector,
    scratch: tuple[Array, ...],
) -> Vector:
    """Hear from the ends `around` a node, and send on those `ahead`. Return what it bounds."""
    scores, tables, _, linked = blocks
    messages, _, total, offer, reply = scratch
    for state in range(states):
        heard = load(scores, node * states + state)
        for place in range(*around):
            heard += load(messages, ends[place] * states + state)
        store(total, state, heard)
    peaks = level(total, 0, states)
    for place in range(*ahead):
        end = ends[place]
        for state in range(states):  # NaN, from -inf less -inf, becomes -inf.
            rest = share * load(total, state) - load(messages, end * states + state)
            store(offer, state, maximum(rest, -np.inf))
        for other in range(states):
            best = splat(-np.inf, scores)
            for state in range(states):
                entry = entry_of(tables, states, end, state, other)
                best = maximum(best, load(offer, state) + load(tables, entry))
            store(reply, other, masked(best, linked, end >> 1))
        peaks += level(reply, 0, states)
        for other in range(states):
            entry = (end ^ 1) * states + other
            store(messages, entry, where(active, load(reply, other), load(messages, entry)))
    return peaks


@routine
def _visit_binary(
    blocks: tuple[Array, ...],
    node: int,
    ends: Array,
    around: Places,
    ahead: Places,
    share: Vector,
    active: Vector,
    messages: Array,
) -> Vector:
    """`_visit` for two states, which stay in registers."""
    scores, tables, _, linked = blocks
    off, on, lowest = load(scores, 2 * node), load(scores, 2 * node + 1), np.finfo(scores.dtype).min
    for place in range(*around):
        end = ends[place]
        off, on = off + load(messages, 2 * end), on + load(messages, 2 * end + 1)
    peaks = maximum(off, on)
    off, on = (off - maximum(peaks, lowest)) * share, (on - maximum(peaks, lowest)) * share
    for place in range(*ahead):
        end = ends[place]
        if_off = maximum(off - load(messages, 2 * end), -np.inf)
        if_on = maximum(on - load(messages, 2 * end + 1), -np.inf)
        first, far = entry_of(tables, 2, end, 0, 0), 2 * (end ^ 1)
        down, across = 2 - (end & 1), 1 + (end & 1)
        to_off = maximum(if_off + load(tables, first), if_on + load(tables, first + down))
        to_on = maximum(if_off + load(tables, first + across), if_on + load(tables, first + 3))
        to_off, to_on = masked(to_off, linked, end >> 1), masked(to_on, linked, end >> 1)
        peak = maximum(to_off, to_on)
        peaks, shift = peaks + peak, maximum(peak, lowest)
        store(messages, far, where(active, to_off - shift, load(messages, far)))
        store(messages, far + 1, where(active, to_on - shift, load(messages, far + 1)))
    return peaks


@routine
def _sweep(
    states: int,
    layout: Layout,
    blocks: tuple[Array, ...],
    boldness: float,
    active: Vector,
    scratch: tuple[Array, ...],
) -> Vector:
    """Update the `active` lanes' messages. Return the bound, which holds if `boldness` is 0."""
    starts, splits, ends, _ = layout
    nodes, shares, bound = len(splits), scratch[1], widen(splat(0.0, blocks[0]))
    for step in range(2 * nodes):
        node = step if step < nodes else 2 * nodes - 1 - step
        row, share = np.uint64(node), load(shares, node) * (1 - boldness) + boldness
        around = np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])
        split = np.uint64(splits[row])
        ahead = (split, around[1]) if step < nodes else (around[0], split)
        if states == 2:
            peaks = _visit_binary(blocks, node, ends, around, ahead, share, active, scratch[0])
        else:
            peaks = _visit(states, blocks, node, ends, around, ahead, share, active, scratch)
        if step >= nodes:
            bound += widen(peaks)
    return bound


@routine
def _try_rounding(
    states: int,
    layout: Layout,
    blocks: tuple[Array, ...],
    messages: Array,
    labellings: Array,
    lanes: Vector,
    value: Vector,
) -> Vector:
    """In these lanes, replace `labellings[0]` if the messages give one above its `value`."""
    best, trial = labellings[0], labellings[1]
    round_off(states, layout, blocks, messages, trial)
    improve(states, layout, blocks, trial, labellings[3, :, 0])
    reached = score(states, layout, blocks, trial)
    better = lanes & (reached >= value)
    for node in range(len(best)):
        store(best, node, where(better, load(trial, node), load(best, node)))
    return where(better, reached, value)


@routine
def _solve(
    states: int,
    layout: Layout,
    blocks: tuple[Array, ...],
    limits: tuple[int, float, bool],
    scratch: tuple[Array, ...],
    labellings: Array,
    spare: Array,
) -> Vector:
    """Leave the best labelling in `labellings[0]`. Return its score, the bound, and the sweeps."""
    (max_sweeps, tol, cold), zero = limits, splat(0.0, spare)
    value, bound = widen(zero - np.inf), widen(zero + np.inf)
    active, count, slack = zero < 1.0, zero, bound
    if cold:
        _start(states, layout, blocks, scratch[0])
    for sweep in range(1, max_sweeps + 1):
        new_bound = _sweep(states, layout, blocks, 0.0, active, scratch)
        slack = where(active, maximum(magnitude(new_bound), 1.0) * tol, slack)
        falling = (new_bound < bound - slack) & (new_bound > value + slack)
        bound, count = (
            where(active & (new_bound < bound), new_bound, bound),
            where(active, count + 1, count),
        )
        due = active if sweep % ROUND_EVERY == 0 or sweep == max_sweeps else active & ~falling
        if any_lane(due):
            value = _try_rounding(states, layout, blocks, scratch[0], labellings, due, value)
        active &= falling & (bound > value + slack)
        if not any_lane(active):
            break

    slack = maximum(slack, magnitude(bound) * LOOSE)
    for step in range(1, BOLD_SWEEPS + 1 if cold and max_sweeps >= GENEROUS else 0):
        active = (bound > value + slack) & (count < max_sweeps)
        if not any_lane(active):
            break
        for entry in range(len(spare) if step == 1 else 0):
            store(spare, entry, load(scratch[0], entry))
        _sweep(states, layout, blocks, step / BOLD_SWEEPS, active, (spare, *scratch[1:]))
        value = _try_rounding(states, layout, blocks, spare, labellings, active, value)
        count = where(active, count + 1, count)
    return value, bound, count


@kernel
def best(
    start: int,
    stop: int,
    layout: Layout,
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    limits: tuple[int, float, bool],
    messages: Array,
    labels: Array,
    outcome: Array,
) -> None:
    """Sweep until each example's bound meets its best labelling, or stops falling.

    `limits` are the most sweeps, the tolerance, and whether to start cold, and not from `messages`
    `[B, 2E·K]`. Those are updated. `labels` gets the best labelling, as floats, and `outcome`
    `[3, B]` its score, the bound and the number of sweeps.
    """
    nodes = len(layout[1])
    states, blocks = unary.shape[1] // nodes, blocks_for(unary, pairwise, mask, edge_mask)
    sent, spare = new_block(messages.shape[1], unary), new_block(messages.shape[1], unary)
    by_node = new_blocks(4, nodes, unary)
    small = new_blocks(3, states, unary)
    scratch = sent, by_node[2], small[0], small[1], small[2]
    for first in range(start, stop, LANES):
        pack_problem((unary, pairwise, mask, edge_mask), first, blocks)
        if not limits[2]:
            pack(messages, first, sent)
        _shares(layout, blocks[3], by_node[2])
        if states == 2:  # A constant here lets LLVM unroll the loops over the states.
            value, bound, count = _solve(2, layout, blocks, limits, scratch, by_node, spare)
        else:
            value, bound, count = _solve(states, layout, blocks, limits, scratch, by_node, spare)
        store_first(outcome, (0, first), stop - first, value)
        store_first(outcome, (1, first), stop - first, bound)
        store_first(outcome, (2, first), stop - first, widen(count))
        unpack(sent, first, stop, messages)
        unpack(by_node[0], first, stop, labels)
