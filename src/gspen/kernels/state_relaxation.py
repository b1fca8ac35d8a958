"""`gspen.kernels.relaxation`, an example at a time, with the states along the lanes.

Ties decide how messages round. So every sum is taken in the same order as there, and both kernels
find the same labelling.
"""

import numpy as np

from gspen.kernels.relaxation import BOLD_SWEEPS, GENEROUS, LOOSE, MODERATE, ROUND_EVERY
from gspen.kernels.rounding import MAX_PASSES
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.state_rows import (
    AHEAD,
    Adjacency,
    Tables,
    copy_rows,
    facing,
    is_worth_prefetching,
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
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    first_lane,
    lane_max,
    load,
    magnitude,
    maximum,
    splat,
    store,
)

Layout = tuple[Array, Array, Array, Array]
"""An example's starts, splits and ends, and the node beyond each of those `ends`."""


@routine
def _split_ends(layout: Layout, node_at: Array, rising: Array) -> None:
    """Put first each node's ends that lead to lower nodes, and fill in the rest of the layout."""
    starts, splits, ends, neighbours = layout
    for node in range(len(splits)):
        split = starts[node]
        count = 0
        for place in range(starts[node], starts[node + 1]):
            end = ends[split] = rising[count] = ends[place]
            falls = node_at[end ^ 1] < node
            split += falls
            count += not falls
        splits[node] = split
        for place in range(count):
            ends[split + place] = rising[place]
        for place in range(starts[node], starts[node + 1]):
            neighbours[place] = node_at[ends[place] ^ 1]


@routine
def _start(tables: Tables, messages: Array) -> None:
    """Begin with each table's means, unless it has large entries."""
    for end in range(len(messages)):
        table = facing(tables, end)
        largest = splat(0.0, messages)
        for state in range(0, len(table), LANES):
            total = splat(0.0, messages)
            for other in range(len(table)):
                total += part(table[other], state)
                largest = maximum(largest, magnitude(part(table[other], state)))
            store(messages, (end, state), total * (1 / len(table)))
        if any_lane(largest >= MODERATE):
            for state in range(0, len(table), LANES):
                store(messages, (end, state), splat(0.0, messages))


@routine
def _sweep(
    width: int,
    layout: Layout,
    scores: Array,
    tables: Tables,
    boldness: float,
    messages: Array,
    scratch: Array,
) -> float:
    """Update the messages. Return the bound, which holds if `boldness` is 0."""
    starts, splits, ends, _ = layout
    nodes = len(splits)
    padding, total, offer = scratch[0], scratch[1], scratch[2]
    bound = 0.0
    for step in range(2 * nodes):
        upward = step < nodes
        node = step if upward else 2 * nodes - 1 - step
        first, split, last = starts[node], splits[node], starts[node + 1]
        share = 1.0 / splat(max(split - first, last - split, 1), total)
        share = share * (1 - boldness) + boldness
        if is_worth_prefetching(ends, first):
            for place in range(first, last):
                prefetch_end(tables, messages, ends, place + (AHEAD if upward else -AHEAD), 1)
        for state in range(0, width, LANES):
            heard = load(scores, (node, state))
            for place in range(first, last):
                heard += load(messages, (ends[place], state))
            store(total, state, heard)
        peaks = level(total, width)

        for place in range(split if upward else first, last if upward else split):
            end = ends[place]
            for state in range(0, width, LANES):  # NaN, from -inf less -inf, becomes -inf.
                rest = share * load(total, state) - load(messages, (end, state))
                store(offer, state, maximum(rest, -np.inf))
            table = facing(tables, end ^ 1)
            reply = messages[end ^ 1]
            for other in range(0, width, LANES):
                best = splat(-np.inf, total)
                for state in range(len(table)):
                    best = maximum(best, part(table[state], other) + offer[state])
                store(reply, other, best + load(padding, other))
            peaks += level(reply, width)
        if not upward:
            bound += peaks
    return bound


@routine
def _best_state(row: Array) -> int:
    """Return the first state with the highest score in a padded row."""
    best = 0
    record = -np.inf
    for state in range(0, len(row), LANES):
        peak = lane_max(load(row, state))
        if peak > record:
            best = state + first_lane(load(row, state) >= peak)
            record = peak
    return best


@routine
def _given(
    layout: Layout, scores: Array, tables: Tables, labels: Array, node: int, stop: int, state: int
) -> Vector:
    """Return a node's scores from `state` on, given its neighbours up to the place `stop`."""
    starts, _, ends, neighbours = layout
    total = load(scores, (node, state))
    for place in range(starts[node], stop):
        total += part(facing(tables, ends[place])[labels[neighbours[place]]], state)
    return total


@routine
def _round(
    layout: Layout, scores: Array, tables: Tables, messages: Array, labels: Array, total: Array
) -> None:
    """Label the nodes in order, each by the labels below it and the messages from above."""
    starts, splits, ends, _ = layout
    for node in range(len(splits)):
        if is_worth_prefetching(ends, starts[node]):
            for place in range(starts[node], starts[node + 1]):
                prefetch_end(tables, messages, ends, place + AHEAD, 0)
        for state in range(0, len(total), LANES):
            heard = _given(layout, scores, tables, labels, node, splits[node], state)
            for place in range(splits[node], starts[node + 1]):
                heard += load(messages, (ends[place], state))
            store(total, state, heard)
        labels[node] = _best_state(total)


@routine
def _improve(
    layout: Layout, scores: Array, tables: Tables, labels: Array, stale: Array, total: Array
) -> float:
    """Give each node in turn its best state, until none changes. Return the labelling's score.

    Only a node that is `stale`, as a neighbour has changed since its last turn, can change.
    """
    starts, splits, ends, neighbours = layout
    for node in range(len(splits)):
        stale[node] = True
    for _ in range(MAX_PASSES):
        changed = False
        for node in range(len(splits)):
            if not stale[node]:
                continue
            stale[node] = False
            for state in range(0, len(total), LANES):
                heard = _given(layout, scores, tables, labels, node, starts[node + 1], state)
                store(total, state, heard)
            state = _best_state(total)
            if total[state] > total[labels[node]]:
                labels[node] = state
                changed = True
                for place in range(starts[node], starts[node + 1]):
                    stale[neighbours[place]] = True
        if not changed:
            break

    value = 0.0
    for node in range(len(splits)):
        held = scores[node, labels[node]]
        for place in range(starts[node], splits[node]):
            held += facing(tables, ends[place])[labels[neighbours[place]], labels[node]]
        value += held
    return value


@kernel
def _solve(
    layout: Layout,
    scores: Array,
    tables: Tables,
    limits: tuple[int, float, bool],
    messages: Array,
    spare: Array,
    labels: Array,
    scratch: Array,
) -> tuple[float, float, int]:
    """Write the best labelling that is found. Return its score, the bound, and the sweeps."""
    max_sweeps, tol, cold = limits
    trial = np.empty(len(layout[1]), np.int64)
    stale = np.empty(len(trial), np.bool_)
    width = scores.shape[1]
    value = -np.inf
    bound = slack = np.inf
    settled = False
    bold_steps = 0
    for sweep in range(1, max_sweeps + 1):
        if settled:
            if not bold_steps:  # The caller gets the messages as they were before these sweeps.
                copy_rows(messages, spare)
                messages = spare
            bold_steps += 1
        boldness = bold_steps / BOLD_SWEEPS
        if width == LANES:  # A constant here lets LLVM keep a row in a register.
            new_bound = _sweep(LANES, layout, scores, tables, boldness, messages, scratch)
        else:
            new_bound = _sweep(width, layout, scores, tables, boldness, messages, scratch)
        if not settled:
            slack = max(abs(new_bound), 1.0) * tol
            settled = not (value + slack < new_bound < bound - slack)
            bound = new_bound if new_bound < bound else bound

        if settled or sweep % ROUND_EVERY == 0 or sweep == max_sweeps:
            _round(layout, scores, tables, messages, trial, scratch[1])
            reached = _improve(layout, scores, tables, trial, stale, scratch[1])
            if reached >= value:
                value = reached
                for node in range(len(trial)):
                    labels[node] = trial[node]
        if not bound > value + slack:
            break
        may_be_bold = cold and max_sweeps >= GENEROUS and bold_steps < BOLD_SWEEPS
        if settled and not (may_be_bold and bound > value + abs(bound) * LOOSE):
            break
    return value, bound, sweep


@kernel
def best(
    start: int,
    stop: int,
    room: Array,
    adjacency: Adjacency,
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
    `[B, 2E, K]`. Those are updated. `labels`, which must hold zeros, gets the best labelling, and
    `outcome` `[3, B]` its score, the bound and the number of sweeps.
    """
    starts = np.empty(unary.shape[1] + 1, np.int64)
    splits = np.empty(unary.shape[1], np.int64)
    ends = np.empty(messages.shape[1], np.int64)
    neighbours = np.empty(len(ends), np.int64)
    rising = np.empty(unary.shape[1], np.int64)
    scores = padded_rows(unary.shape[1], unary)
    turned = np.empty_like(pairwise[0])
    padding = padding_row(unary)
    scratch = padded_rows(3, unary)
    for state in range(len(padding)):
        scratch[0, state] = padding[state]
    for example in range(start, stop):
        nodes = row_of(adjacency[0], example)[0]
        edges = row_of(adjacency[0], example)[1]
        present_ends(adjacency, edge_mask, example, starts[: nodes + 1], ends)
        layout = starts, splits[:nodes], ends[: starts[nodes]], neighbours
        _split_ends(layout, row_of(adjacency[3], example), rising)
        pad_scores(unary, mask, example, padding, scores[:nodes])
        tables = row_of(pairwise, example), turned
        turn(tables[0], edges, turned)
        sent = room[0, : 2 * edges]
        if limits[2]:
            _start(tables, sent)
        else:
            copy_rows(messages[example, : 2 * edges], sent)
        value, bound, sweeps = _solve(
            layout, scores, tables, limits, sent, room[1, : 2 * edges], labels[example], scratch
        )
        copy_rows(sent, messages[example])
        outcome[0, example] = value
        outcome[1, example] = bound
        outcome[2, example] = sweeps
