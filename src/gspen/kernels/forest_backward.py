"""The backward pass of `gspen.kernels.forest.marginals`: the same two passes, with slopes."""

import numpy as np

from gspen.kernels.blocks import aligned, transpose
from gspen.kernels.forest import (
    add,
    clear,
    condition,
    copy,
    descend,
    is_present,
    level_node,
    softmax,
    start_example,
    stored_table,
    upright_table,
    workspace,
)
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import LANES, lane_sum, load, load_first, splat, store, store_first


@routine
def _expect(weights: Array, along: Array, slope: Array, sums: Array) -> None:
    """Put in `sums[2]` the expected direction of an edge and all below it, given the parent."""
    states = len(weights)
    for column in range(0, states, LANES):
        total = splat(0.0, weights)
        for row in range(states):
            direction = load_first(along, (row, column), states - column) + slope[row]
            total += load(weights, (row, column)) * direction
        store(sums, (2, column), total * load(sums, (0, column)))


@routine
def _centre(slope: Array, below: Array, states: int) -> None:
    """Shift a node's slopes, which would otherwise grow with the size of its subtree.

    The shift is the smallest slope: the largest may be a very rare state's, and swamp the rest.
    """
    least = np.inf
    for state in range(states):
        if below[state] > -np.inf and abs(slope[state]) < abs(least):
            least = slope[state]
    for state in range(states):
        slope[state] = slope[state] - least if below[state] > -np.inf else 0.0


@routine
def _descend_change(
    weights: Array,
    sums: Array,
    along: Array,
    slope: Array,
    above: Array,
    child: Array,
    joint: Array,
) -> None:
    """As `descend`, which must come first, for the change in the beliefs along a direction."""
    states = len(weights)
    store(child, len(child) - LANES, splat(0.0, child))
    for row in range(states):
        total = splat(0.0, child)
        for column in range(0, states, LANES):
            direction = load_first(along, (row, column), states - column) + slope[row]
            surprise = (direction - load(sums, (2, column))) * load(sums, (1, column))
            inherited = load(above, column) * load(sums, (0, column))
            change = load(weights, (row, column)) * (inherited + surprise)
            store_first(joint, (row, column), states - column, change)
            total += change
        child[row] = lane_sum(total)


@kernel
def backward(
    start: int,
    stop: int,
    trees: Array,
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    temperature: float,
    seed: Array,
    along_unary: Array,
    along_pairwise: Array,
    out_unary: Array,
    out_pairwise: Array,
) -> None:
    """Compute seed·∇A + τ·∇²A·along: seed·p, plus the regions' covariance with `along`.

    It is written to `out_unary`, and added to `out_pairwise`, which may be shared or not given,
    and may be float64 whatever the scores are.
    """
    _, nodes, states = unary.shape
    below, weights, sums = workspace(unary)
    slope, change = aligned(nodes, below.shape[1], unary), aligned(nodes, below.shape[1], unary)
    spare, spare_along, joint = np.empty((3, states, states), unary.dtype)
    for example in range(start, stop):
        tree = trees[min(example, len(trees) - 1)]
        start_example(unary, mask, example, below)
        clear(slope)
        for node in range(nodes):
            copy(along_unary[example, node], slope[node], states)
        for step in range(nodes):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            if parent >= 0 and is_present(edge_mask, example, edge):
                slot = min(node, len(weights) - 1)
                table = upright_table(pairwise, example, edge, flipped, spare)
                along = upright_table(along_pairwise, example, edge, flipped, spare_along)
                _centre(slope[node], below[node], states)
                condition(table, below[node], temperature, weights[slot], sums[slot])
                _expect(weights[slot], along, slope[node], sums[slot])
                add(sums[slot, 1], below[parent])
                add(sums[slot, 2], slope[parent])
                level_node(below, parent)

        for step in range(nodes - 1, -1, -1):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            if parent >= 0 and is_present(edge_mask, example, edge):
                slot = min(node, len(weights) - 1)
                kept, summed = weights[slot], sums[slot]
                along = upright_table(along_pairwise, example, edge, flipped, spare_along)
                if len(weights) < nodes:
                    table = upright_table(pairwise, example, edge, flipped, spare)
                    condition(table, below[node], temperature, kept, summed)
                    _expect(kept, along, slope[node], summed)
                descend(kept, summed, below[parent], below[node], spare[:0])
                _descend_change(
                    kept, summed, along, slope[node], change[parent], change[node], joint
                )
                if len(out_pairwise):
                    if flipped:
                        transpose(joint, spare)
                    total = stored_table(out_pairwise, example, edge)
                    for row in range(states):
                        add(spare[row] if flipped else joint[row], total[row])
            elif is_present(mask, example, node):
                softmax(below[node], temperature)
                mean = 0.0
                for state in range(states):
                    mean += below[node, state] * slope[node, state]
                for state in range(0, states, LANES):
                    surprise = load(slope, (node, state)) - mean + seed[example]
                    store(change, (node, state), load(below, (node, state)) * surprise)
            else:
                clear(change[node : node + 1])
            copy(change[node], out_unary[example, node], states)
