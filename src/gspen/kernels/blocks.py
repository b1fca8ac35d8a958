"""Blocks of `LANES` examples, with the examples along the lanes.

A batch-first array `[B, M]` becomes a block `[M, LANES]`, and back. The other axes are flattened
into M: node i's state a is entry `i * K + a`.
"""

import numpy as np

from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine, subroutine
from gspen.kernels.vector import (
    LANES,
    Vector,
    first_lanes,
    lane_sum,
    load,
    load_first,
    magnitude,
    maximum,
    splat,
    store,
    transpose_tile,
    where,
    with_width,
)


@kernel
def aligned(rows: int, columns: int, like: Array) -> Array:
    """An empty matrix that starts on a cache line. A vector that straddles two is far slower."""
    room = np.empty(rows * columns + 16, like.dtype)
    skip = (64 - np.int64(room.ctypes.data) % 64) % 64 // room.itemsize
    return room[skip : skip + rows * columns].reshape(rows, columns)


@routine
def is_finite(values: Array) -> bool:
    """Whether the sum of a row of numbers is finite."""
    sums, whole = splat(0.0, values), len(values) // (8 * LANES) * 8 * LANES
    for first in range(0, whole, 8 * LANES):
        part = load(values, first)
        for entry in range(LANES, 8 * LANES, LANES):
            part += load(values, first + entry)
        sums += part  # Only this addition waits for the last part.
    for entry in range(whole, len(values), LANES):
        sums += load_first(values, entry, len(values) - entry)
    return abs(lane_sum(sums)) < np.inf


@kernel
def transpose(source: Array, target: Array) -> None:
    """Copy `source.T` into `target`."""
    rows, columns = source.shape
    if rows < LANES or columns < LANES:
        for row in range(rows):
            for column in range(columns):
                target[column, row] = source[row, column]
        return
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):  # The last tiles overlap their neighbours.
            transpose_tile(source, target, min(row, rows - LANES), min(column, columns - LANES))


@kernel
def pack(batch: Array, start: int, block: Array) -> bool:
    """Fill `block` `[M, LANES]` from `batch[start:]`. Spare lanes repeat the last example.

    Return whether the numbers' sum is finite.
    """
    block = with_width(block, LANES)
    last, entries, sums = len(batch) - 1, len(block), splat(0.0, block)
    if start < last and entries >= LANES:
        source = batch[start:]
        for entry in range(0, entries, LANES):
            sums += transpose_tile(source, block, 0, min(entry, entries - LANES))
        return abs(lane_sum(sums)) < np.inf
    for entry in range(entries):
        store(block, entry, splat(batch[last, entry], block))  # A shared table serves every block.
        for lane in range(min(last - start, LANES)):
            block[entry, lane] = batch[start + lane, entry]
        sums += load(block, entry)
    return abs(lane_sum(sums)) < np.inf


@kernel
def unpack(block: Array, start: int, stop: int, batch: Array) -> None:
    """Write the lanes of `block` `[M, LANES]` to `batch[start:stop]`."""
    block = with_width(block, LANES)
    target, entries = batch[start : min(stop, start + LANES)], len(block)
    if entries >= LANES:
        for entry in range(0, entries, LANES):
            transpose_tile(block, target, min(entry, entries - LANES), 0)
    else:
        for lane in range(len(target)):
            for entry in range(entries):
                target[lane, entry] = block[entry, lane]


@kernel
def add_lanes(block: Array, count: int, total: Array) -> None:
    """Add the first `count` lanes of `block` `[M, LANES]` to `total` `[M]`."""
    real = first_lanes(count)
    for entry in range(len(block)):
        total[entry] += lane_sum(where(real, load(block, entry), 0.0))


@subroutine
def new_block(entries: int, like: Array) -> Array:
    """An empty block `[entries, LANES]`."""
    return with_width(aligned(entries, LANES, like), LANES)


@subroutine
def new_blocks(count: int, entries: int, like: Array) -> Array:
    """`count` empty blocks, `[count, entries, LANES]`."""
    return with_width(aligned(count * entries, LANES, like).reshape(count, entries, LANES), LANES)


@subroutine
def blocks_for(first: Array, second: Array, third: Array, fourth: Array) -> tuple[Array, ...]:
    """Room for a block of each."""
    return (
        new_block(first.shape[1], first),
        new_block(second.shape[1], first),
        new_block(third.shape[1], first),
        new_block(fourth.shape[1], first),
    )


@routine
def pack_problem(inputs: tuple[Array, ...], start: int, blocks: tuple[Array, ...]) -> bool:
    """Pack (unary, pairwise, mask, edge_mask). An absent node is pinned to state 0, at score 0.

    Return whether the scores are finite, but for tables that the examples share.
    """
    are_finite = True
    for which in range(len(inputs)):
        if len(inputs[which]):
            is_shared = which == 1 and len(inputs[which]) == 1
            are_finite &= pack(inputs[which], start, blocks[which]) or is_shared
    scores, _, present, _ = blocks
    for node in range(len(present)):
        states = len(scores) // len(present)
        for state in range(states):
            entry, pinned = node * states + state, -np.inf if state else 0.0
            store(scores, entry, where(load(present, node) > 0.0, load(scores, entry), pinned))
    return are_finite


@routine
def masked(vector: Vector, present: Array, region: int) -> Vector:
    """`vector`, with 0 in the lanes where the region is absent."""
    return where(load(present, region) > 0.0, vector, 0.0) if len(present) else vector


@kernel
def blank_absent(block: Array, present: Array) -> None:
    """Zero the tables of absent regions."""
    for region in range(len(present)):
        size = len(block) // len(present)
        for entry in range(region * size, (region + 1) * size):
            store(block, entry, masked(load(block, entry), present, region))


@routine
def soften(first: Vector, second: Vector, temperature: Vector, coldness: Vector) -> Vector:
    """The soft maximum of two scores, and the probability of each. `coldness` is 1/temperature."""
    odds = exp(0.0 - magnitude(first - second) * coldness)
    likelier = 1.0 / (1.0 + odds)
    rarer = odds * likelier
    second_wins = second > first
    return (
        maximum(first, second) + temperature * log(1.0 + odds),
        where(second_wins, rarer, likelier),
        where(second_wins, likelier, rarer),
    )
