"""Exact inference on a forest, an example at a time, with the states along the lanes.

`trees` has a tree per example, or one for all. A tree has a row (node, parent, edge, flipped) per
node, children before their parents. A root's parent is -1. `flipped` says that the node is its
edge's second end.

The upward pass works on scores, so nothing overflows, and leaves each edge's conditional
P(child | parent). The downward pass only multiplies those. One `exp` per table entry does for both.

With `check`, the scores have not been looked at yet. A kernel then returns False at the first
example that has one which is not finite, or at the end if a value is not.
"""

import numpy as np

from gspen.kernels.blocks import aligned, is_finite, transpose
from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine, subroutine
from gspen.kernels.vector import (
    LANES,
    cast_for,
    first_lane,
    first_lanes,
    lane_max,
    lane_sum,
    load,
    load_first,
    maximum,
    splat,
    store,
    store_first,
    where,
)
from gspen.kernels.vector_matrix import max_sum

# Conditionals are kept between the passes up to this many entries, and computed twice beyond it.
_MAX_KEPT = 1 << 20


@routine
def is_present(mask: Array, example: int, region: int) -> bool:
    """Return whether an example has this node or edge. An empty mask hides none."""
    return len(mask) == 0 or mask[example, region] != 0


@kernel
def stored_table(tables: Array, example: int, edge: int) -> Array:
    """An edge's table, which examples or edges may share."""
    return tables[min(example, len(tables) - 1), min(edge, tables.shape[1] - 1)]


@kernel
def upright_table(tables: Array, example: int, edge: int, flipped: int, spare: Array) -> Array:
    """An edge's table, with the child's states down the rows."""
    table = stored_table(tables, example, edge)
    if not flipped:
        return table
    transpose(table, spare)
    return spare


@routine
def level_node(scores: Array, node: int) -> float:
    """Shift a node's scores so that the best is 0, and return the shift."""
    peaks = splat(-np.inf, scores)
    for state in range(0, scores.shape[1], LANES):
        peaks = maximum(peaks, load(scores, (node, state)))
    peak = lane_max(peaks)
    if peak > -np.inf:
        for state in range(0, scores.shape[1], LANES):
            store(scores, (node, state), load(scores, (node, state)) - peak)
    return peak


@routine
def start_example(unary: Array, mask: Array, example: int, below: Array) -> float:
    """Fill `below` `[N, padded K]` with the levelled node scores, and return the shift."""
    states, shift = unary.shape[2], 0.0
    for node in range(len(below)):
        if is_present(mask, example, node):
            for state in range(0, states, LANES):
                scores = load_first(unary, (example, node, state), states - state)
                store(below, (node, state), where(first_lanes(states - state), scores, -np.inf))
            shift += level_node(below, node)
    return shift


@subroutine
def _are_finite(unary: Array, pairwise: Array, example: int) -> bool:
    """Check an example's own scores. After the upward pass they are in the cache."""
    is_shared = len(pairwise) == 1
    return is_finite(unary[example].ravel()) and (is_shared or is_finite(pairwise[example].ravel()))


@routine
def _peaks(table: Array, child: Array, column: int) -> Array:
    """The child's best score for each of the parent's states from `column` on."""
    peaks = splat(-np.inf, table)
    for row in range(len(table)):
        peaks = maximum(peaks, load_first(table, (row, column), len(table) - column) + child[row])
    return peaks


@kernel
def best(
    start: int,
    stop: int,
    trees: Array,
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    check: bool,
    value: Array,
    labels: Array,
) -> bool:
    """Write the best labelling of each example, and its score. Ties go to the lower state."""
    _, nodes, states = unary.shape
    room = aligned(nodes + 1, -(-states // LANES) * LANES, unary)
    below, message = room[:nodes], room[nodes]
    message[:] = 0
    spare = np.empty((states, states), unary.dtype)
    for example in range(start, stop):
        tree = trees[min(example, len(trees) - 1)]
        total = start_example(unary, mask, example, below)
        for step in range(nodes):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            if parent >= 0 and is_present(edge_mask, example, edge):
                table = upright_table(pairwise, example, edge, flipped, spare)
                if states < LANES:
                    store(message, 0, _peaks(table, below[node], 0))
                else:
                    max_sum(below[node], table, message[:states])
                for column in range(0, states, LANES):
                    store(
                        below,
                        (parent, column),
                        load(below, (parent, column)) + load(message, column),
                    )
                total += level_node(below, parent)
        value[example] = total
        if check and not _are_finite(unary, pairwise, example):
            return False

        for step in range(nodes - 1, -1, -1):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            label = 0
            if is_present(mask, example, node):
                if parent >= 0 and is_present(edge_mask, example, edge):
                    table = stored_table(pairwise, example, edge)
                    _add_given(table, flipped, labels[example, parent], below[node])
                label = _first_best(below[node])
            labels[example, node] = label
    return not check or is_finite(value[start:stop])


@routine
def _add_given(table: Array, flipped: int, above: int, scores: Array) -> None:
    """Add an edge's scores for each of the child's states, given the parent's."""
    given = np.uint64(above)  # Unsigned, or each use would be tested for a wrap-around.
    for state in range(len(table)):
        scores[state] += table[given, state] if flipped else table[state, given]


@routine
def _first_best(scores: Array) -> int:
    peaks, best_state = splat(-np.inf, scores), 0
    for state in range(0, len(scores), LANES):
        peaks = maximum(load(scores, state), peaks)
    peak = lane_max(peaks)
    for state in range(len(scores) - LANES, -1, -LANES):
        lane = first_lane(load(scores, state) >= peak)
        best_state = state + lane if lane < LANES else best_state
    return best_state


@routine
def condition(table: Array, child: Array, temperature: float, weights: Array, sums: Array) -> None:
    """Sum the child out of an edge.

    Afterwards P(child = r | parent = c) is `weights[r, c] * sums[0, c]`, and `sums[1]` is the
    message to the parent.
    """
    states, coldness = len(table), splat(1 / temperature, table)
    for column in range(0, states, LANES):
        peaks, total = _peaks(table, child, column), splat(0.0, table)
        for row in range(states):
            scores = load_first(table, (row, column), states - column) + child[row]
            weight = exp((scores - peaks) * coldness)
            store(weights, (row, column), weight)
            total += weight
        total = maximum(total, 1.0)  # It is less only for an unreachable state.
        store(sums, (0, column), 1.0 / total)
        store(sums, (1, column), peaks + temperature * log(total))


@routine
def _normalise(beliefs: Array) -> float:
    totals = splat(0.0, beliefs)
    for state in range(0, len(beliefs), LANES):
        totals += load(beliefs, state)
    total = lane_sum(totals)
    for state in range(0, len(beliefs), LANES):
        store(beliefs, state, load(beliefs, state) * (1.0 / splat(total, beliefs)))
    return total


@routine
def descend(weights: Array, sums: Array, above: Array, child: Array, joint: Array) -> None:
    """From the parent's beliefs, write the child's and, if `joint` has rows, the edge's."""
    states = len(weights)
    for column in range(0, states, LANES):
        store(sums, (1, column), load(above, column) * load(sums, (0, column)))
    store(child, len(child) - LANES, splat(0.0, child))
    for row in range(states):
        total = splat(0.0, child)
        for column in range(0, states, LANES):
            belief = load(weights, (row, column)) * load(sums, (1, column))
            if len(joint):
                store_first(joint, (row, column), states - column, belief)
            total += belief
        child[row] = lane_sum(total)
    _normalise(child)


@kernel
def marginals(
    start: int,
    stop: int,
    trees: Array,
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    check: bool,
    temperature: float,
    value: Array,
    beliefs: Array,
    edge_beliefs: Array,
) -> bool:
    """Write A = τ log Σ exp(score / τ), the node beliefs and, if asked for, the edge beliefs."""
    _, nodes, states = unary.shape
    below, weights, sums = workspace(unary)
    spare = np.empty((states, states), unary.dtype)
    for example in range(start, stop):
        tree = trees[min(example, len(trees) - 1)]
        total = start_example(unary, mask, example, below)
        for step in range(nodes):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            if parent >= 0 and is_present(edge_mask, example, edge):
                slot = min(node, len(weights) - 1)
                table = upright_table(pairwise, example, edge, flipped, spare)
                condition(table, below[node], temperature, weights[slot], sums[slot])
                add(sums[slot, 1], below[parent])
                total += level_node(below, parent)
        if check and not _are_finite(unary, pairwise, example):
            return False

        for step in range(nodes - 1, -1, -1):  # From here on `below` turns into the beliefs.
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            joint = edge_beliefs[example, edge] if len(edge_beliefs) and parent >= 0 else spare[:0]
            if parent >= 0 and is_present(edge_mask, example, edge):
                slot = min(node, len(weights) - 1)
                if len(weights) < nodes:
                    table = upright_table(pairwise, example, edge, flipped, spare)
                    condition(table, below[node], temperature, weights[slot], sums[slot])
                turn = flipped and len(joint) > 0
                upright = spare if turn else joint
                descend(weights[slot], sums[slot], below[parent], below[node], upright)
                if turn:
                    transpose(spare, joint)
            else:
                clear(joint)
                if is_present(mask, example, node):
                    total += softmax(below[node], temperature)
                else:
                    clear(below[node : node + 1])
            copy(below[node], beliefs[example, node], states)
        value[example] = total
    return not check or is_finite(value[start:stop])


@kernel
def workspace(unary: Array) -> tuple[Array, Array, Array]:
    """Room for each node's scores from below, and for each edge's conditionals and sums."""
    _, nodes, states = unary.shape
    padded = -(-states // LANES) * LANES
    slots = nodes if nodes * states * padded <= _MAX_KEPT else 1
    weights, sums = aligned(slots * states, padded, unary), aligned(slots * 3, padded, unary)
    clear(sums)
    return (
        aligned(nodes, padded, unary),
        weights.reshape(slots, states, padded),
        sums.reshape(slots, 3, padded),
    )


@routine
def softmax(scores: Array, temperature: float) -> float:
    """Turn levelled scores into beliefs, and return their soft maximum."""
    for state in range(0, len(scores), LANES):
        store(scores, state, exp(load(scores, state) * (1 / temperature)))
    return temperature * np.log(max(_normalise(scores), 1.0))


@routine
def add(source: Array, target: Array) -> None:
    """Add `source` to `target`, whose type may be wider."""
    for state in range(0, len(target), LANES):
        count = len(target) - state
        addend = cast_for(load_first(source, state, count), target)
        store_first(target, state, count, load_first(target, state, count) + addend)


@routine
def copy(source: Array, target: Array, count: int) -> None:
    """Copy the first `count` entries of `source` to `target`."""
    for state in range(0, count, LANES):
        store_first(target, state, count - state, load_first(source, state, count - state))


@routine
def clear(table: Array) -> None:
    """Fill a matrix with zeros."""
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            table[row, column] = 0
