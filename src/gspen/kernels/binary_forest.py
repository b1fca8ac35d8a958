"""Exact inference on a forest of binary nodes, with the examples along the lanes.

The functions, and the algorithm, are those of `gspen.kernels.forest`, but the arrays are flat after
the batch axis: `unary` is `[B, 2N]` and `pairwise` is `[B, 4E]`. A node keeps both of its scores,
not their difference, which could not express that a state is forbidden.
An absent edge scores 0, so that it changes nothing.
"""

import numpy as np

from gspen.kernels.blocks import (
    add_lanes,
    blank_absent,
    blocks_for,
    is_finite,
    masked,
    new_block,
    new_blocks,
    pack,
    pack_problem,
    soften,
    unpack,
)
from gspen.kernels.runtime import Array, kernel, routine, subroutine
from gspen.kernels.vector import (
    LANES,
    Vector,
    cast_for,
    lane_bits,
    load,
    maximum,
    splat,
    store,
    store_first,
    where,
    widen,
)

_BITS = 64


@routine
def _entry(tables: Array, edge: int, flipped: int, child: int, parent: int) -> int:
    """Where a block of tables holds a pair of states."""
    first = 4 * edge if len(tables) > 4 else 0
    return first + (2 * parent + child if flipped else 2 * child + parent)


@routine
def _column(
    tables: Array, present: Array, edge: int, flipped: int, parent: int, below: Array, node: int
) -> Vector:
    """For one state of the parent: the edge's entry plus the child's, for both of its states."""
    off = load(tables, _entry(tables, edge, flipped, 0, parent))
    on = load(tables, _entry(tables, edge, flipped, 1, parent))
    off, on = masked(off, present, edge), masked(on, present, edge)
    return off + load(below, 2 * node), on + load(below, 2 * node + 1)


@routine
def _levelled(off: Vector, on: Vector, like: Array) -> Vector:
    """Shift two scores so that the better is 0. Return them, and the shift."""
    peak = maximum(off, on)
    shift = maximum(peak, np.finfo(like.dtype).min)
    return off - shift, on - shift, peak


@routine
def _absorb(below: Array, node: int, off: Vector, on: Vector) -> Vector:
    """Add to a node's scores, level them, and return the shift."""
    off, on, shift = _levelled(off + load(below, 2 * node), on + load(below, 2 * node + 1), below)
    store(below, 2 * node, off)
    store(below, 2 * node + 1, on)
    return shift


@routine
def _table(tables: Array, present: Array, edge: int, flipped: int) -> Vector:
    """An edge's entries, by the child's state and then the parent's."""
    first = 4 * edge if len(tables) > 4 else 0
    return (
        masked(load(tables, first), present, edge),
        masked(load(tables, first + 1 + flipped), present, edge),
        masked(load(tables, first + 2 - flipped), present, edge),
        masked(load(tables, first + 3), present, edge),
    )


@kernel
def best(
    start: int,
    stop: int,
    tree: Array,
    unary: Array,
    pairwise: Array,
    mask: Array,
    edge_mask: Array,
    check: bool,
    value: Array,
    labels: Array,
) -> bool:
    """Write the best labelling of each example, and its score."""
    blocks = blocks_for(unary, pairwise, mask, edge_mask)
    below, tables, _, linked = blocks
    choices = np.empty((2, len(tree)), np.uint64)
    for group in range(start, stop, _BITS):
        end = min(group + _BITS, stop)
        choices[:] = 0
        for first in range(group, end, LANES):
            if not pack_problem((unary, pairwise, mask, edge_mask), first, blocks) and check:
                return False
            total = _max_product(tree, below, tables, linked, np.uint64(first - group), choices)
            store_first(value, first, stop - first, cast_for(total, value))
        _trace_back(tree, choices, labels[group:end])
    return not check or is_finite(value[start:stop])


@routine
def _max_product(
    tree: Array, below: Array, tables: Array, linked: Array, bit: np.uint64, choices: Array
) -> Vector:
    """Return the best score. Note each node's best state, for each of its parent's, in `choices`.

    A lane's choice is a bit. Those of this block start at `bit`.
    """
    sum_0 = sum_1 = splat(0.0, below)
    total, held = widen(sum_0), -1
    for step in range(len(tree)):
        node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
        off, on, shift = _levelled(load(below, 2 * node), load(below, 2 * node + 1), below)
        if parent < 0:
            choices[0, step] |= lane_bits(on > off) << bit
        else:
            off_0, off_1, on_0, on_1 = _table(tables, linked, edge, flipped)
            off_0, off_1, on_0, on_1 = off_0 + off, off_1 + off, on_0 + on, on_1 + on
            choices[0, step] |= lane_bits(on_0 > off_0) << bit
            choices[1, step] |= lane_bits(on_1 > off_1) << bit
            if parent != held:  # Siblings come together, and need not wait for memory.
                held, sum_0, sum_1 = parent, load(below, 2 * parent), load(below, 2 * parent + 1)
            sum_0, sum_1 = sum_0 + maximum(off_0, on_0), sum_1 + maximum(off_1, on_1)
            sum_0, sum_1, peak = _levelled(sum_0, sum_1, below)
            store(below, 2 * parent, sum_0)
            store(below, 2 * parent + 1, sum_1)
            shift += peak
        total += widen(shift)
    return total


@subroutine
def _trace_back(tree: Array, choices: Array, labels: Array) -> None:
    """Write the labels of up to `_BITS` examples, which are a bit each of `choices`."""
    is_on = np.empty(len(tree), np.uint64)
    for step in range(len(tree) - 1, -1, -1):
        node, parent = tree[step, 0], tree[step, 1]
        above = is_on[parent] if parent >= 0 else np.uint64(0)
        is_on[node] = choices[0, step] & ~above | choices[1, step] & above
    for example in range(len(labels)):
        for node in range(len(tree)):
            labels[example, node] = is_on[node] >> np.uint64(example) & np.uint64(1)


@routine
def _ascend(
    tree: Array, below: Array, tables: Array, linked: Array, temperature: float, given: Array
) -> Vector:
    """Return A. Leave the roots' beliefs in `below`, and P(a | b) in `given[node, 2a + b]`."""
    zero, warmth, coldness = (
        splat(0.0, below),
        splat(temperature, below),
        splat(1 / temperature, below),
    )
    total = widen(zero)
    for step in range(len(tree)):
        node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
        if parent < 0:
            off, on = load(below, 2 * node), load(below, 2 * node + 1)
            peak, off, on = soften(off, on, warmth, coldness)
            store(below, 2 * node, off)
            store(below, 2 * node + 1, on)
            total += widen(peak)
            continue
        total += widen(_absorb(below, node, zero, zero))
        off, on = _column(tables, linked, edge, flipped, 0, below, node)
        message_0, off_0, on_0 = soften(off, on, warmth, coldness)
        off, on = _column(tables, linked, edge, flipped, 1, below, node)
        message_1, off_1, on_1 = soften(off, on, warmth, coldness)
        store(given, (node, 0), off_0)
        store(given, (node, 2), on_0)
        store(given, (node, 1), off_1)
        store(given, (node, 3), on_1)
        total += widen(_absorb(below, parent, message_0, message_1))
    return total


@routine
def _descend(tree: Array, given: Array, beliefs: Array, linked: Array, joint: Array) -> None:
    """From the roots' beliefs, write the other nodes' and, if `joint` has rows, the edges'."""
    for step in range(len(tree) - 1, -1, -1):
        node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
        if parent < 0:
            continue
        off, on = load(beliefs, 2 * parent), load(beliefs, 2 * parent + 1)
        scale = 1.0 / (off + on)  # Or rounding would add up along a long chain.
        for state in range(2):
            with_off = load(given, (node, 2 * state)) * (off * scale)
            with_on = load(given, (node, 2 * state + 1)) * (on * scale)
            store(beliefs, 2 * node + state, with_off + with_on)
            if len(joint):
                store(joint, _entry(joint, edge, flipped, state, 0), masked(with_off, linked, edge))
                store(joint, _entry(joint, edge, flipped, state, 1), masked(with_on, linked, edge))


@kernel
def marginals(
    start: int,
    stop: int,
    tree: Array,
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
    blocks = blocks_for(unary, pairwise, mask, edge_mask)
    below, tables, present, linked = blocks
    given = new_blocks(len(tree), 4, unary)
    joint = new_block(edge_beliefs.shape[1], unary)
    for first in range(start, stop, LANES):
        if not pack_problem((unary, pairwise, mask, edge_mask), first, blocks) and check:
            return False
        total = _ascend(tree, below, tables, linked, temperature, given)
        _descend(tree, given, below, linked, joint)
        blank_absent(below, present)
        store_first(value, first, stop - first, cast_for(total, value))
        unpack(below, first, stop, beliefs)
        if len(joint):
            unpack(joint, first, stop, edge_beliefs)
    return not check or is_finite(value[start:stop])


@kernel
def backward(
    start: int,
    stop: int,
    tree: Array,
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
    """Compute seed·∇A + τ·∇²A·along. See `gspen.kernels.forest_backward`."""
    blocks = blocks_for(unary, pairwise, mask, edge_mask)
    beliefs, tables, present, linked = blocks
    slope, along, seeds, _ = blocks_for(along_unary, along_pairwise, seed, edge_mask)
    change = new_block(len(beliefs), unary)
    joint = new_block(out_pairwise.shape[1], out_pairwise)
    given = new_blocks(len(tree), 4, unary)
    for first in range(start, stop, LANES):
        pack_problem((unary, pairwise, mask, edge_mask), first, blocks)
        _ascend(tree, beliefs, tables, linked, temperature, given)
        _descend(tree, given, beliefs, linked, change[:0])
        pack(along_unary, first, slope)
        pack(along_pairwise, first, along)
        pack(seed, first, seeds)

        for step in range(len(tree)):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            _centre(slope, beliefs, node)
            for above in range(2 if parent >= 0 else 0):
                off, on = _column(along, linked, edge, flipped, above, slope, node)
                mean = load(given, (node, above)) * off + load(given, (node, 2 + above)) * on
                store(slope, 2 * parent + above, load(slope, 2 * parent + above) + mean)

        joint[:] = 0
        for step in range(len(tree) - 1, -1, -1):
            node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
            if parent < 0:
                off, on = load(beliefs, 2 * node), load(beliefs, 2 * node + 1)
                moved = off * on * (load(slope, 2 * node + 1) - load(slope, 2 * node))
                store(change, 2 * node, load(seeds, 0) * off - moved)
                store(change, 2 * node + 1, load(seeds, 0) * on + moved)
                continue
            total_off = total_on = splat(0.0, unary)
            for above in range(2):
                slope_off, slope_on = _column(along, linked, edge, flipped, above, slope, node)
                off, on = load(given, (node, above)), load(given, (node, 2 + above))
                moved = load(beliefs, 2 * parent + above) * off * on * (slope_on - slope_off)
                inherited = load(change, 2 * parent + above)
                off, on = inherited * off - moved, inherited * on + moved
                total_off, total_on = total_off + off, total_on + on
                if len(joint):
                    for state, part in enumerate((off, on)):
                        entry = _entry(joint, edge, flipped, state, above)
                        addend = cast_for(masked(part, linked, edge), joint)
                        store(joint, entry, load(joint, entry) + addend)
            store(change, 2 * node, total_off)
            store(change, 2 * node + 1, total_on)

        blank_absent(change, present)
        unpack(change, first, stop, out_unary)
        if len(out_pairwise) == 1:
            add_lanes(joint, stop - first, out_pairwise[0])
        elif len(out_pairwise):
            unpack(joint, first, stop, out_pairwise)


@routine
def _centre(slope: Array, beliefs: Array, node: int) -> None:
    """Take the likelier state's slope from both, or they would grow with the subtree."""
    off, on = load(slope, 2 * node), load(slope, 2 * node + 1)
    shift = where(load(beliefs, 2 * node + 1) > load(beliefs, 2 * node), on, off)
    store(slope, 2 * node, off - shift)
    store(slope, 2 * node + 1, on - shift)
