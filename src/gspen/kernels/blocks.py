"""Blocks of `LANES` examples, with the examples along the lanes.

A batch-first array `[B, M]` becomes a block `[M, LANES]`, and back. The other axes are flattened
into M: node i's state a is entry `i * K + a`.
"""

import numpy as np

from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    store,
    transpose_tile,
    where,
)


@kernel
def aligned(rows: int, columns: int, like: Array) -> Array:
    """An empty matrix that starts on a cache line. A vector that straddles two is far slower."""
    room = np.empty(rows * columns + 16, like.dtype)
    skip = (64 - np.int64(room.ctypes.data) % 64) % 64 // room.itemsize
    return room[skip : skip + rows * columns].reshape(rows, columns)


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
def pack(batch: Array, start: int, block: Array) -> None:
    """Fill `block` `[M, LANES]` from `batch[start:]`. Spare lanes repeat the last example."""
    last, entries = len(batch) - 1, len(block)
    if start >= last:  # A shared table serves every block.
        for entry in range(entries):
            store(block, entry, splat(batch[last, entry], block))
    elif entries >= LANES:
        for entry in range(0, entries, LANES):
            transpose_tile(batch[start:], block, 0, min(entry, entries - LANES))
    else:
        for entry in range(entries):
            for lane in range(LANES):
                block[entry, lane] = batch[min(start + lane, last), entry]


@kernel
def unpack(block: Array, start: int, stop: int, batch: Array) -> None:
    """Write the lanes of `block` `[M, LANES]` to `batch[start:stop]`."""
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
    real = load(np.arange(LANES).astype(block.dtype), 0) < count
    for entry in range(len(block)):
        total[entry] += lane_sum(where(real, load(block, entry), 0.0))


@kernel
def blocks_for(first: Array, second: Array, third: Array, fourth: Array) -> tuple[Array, ...]:
    """Room for a block of each."""
    return (
        aligned(first.shape[1], LANES, first),
        aligned(second.shape[1], LANES, first),
        aligned(third.shape[1], LANES, first),
        aligned(fourth.shape[1], LANES, first),
    )


@kernel
def pack_problem(inputs: tuple[Array, ...], start: int, blocks: tuple[Array, ...]) -> None:
    """Pack (unary, pairwise, mask, edge_mask). An absent node is pinned to state 0, at score 0."""
    for which in range(len(inputs)):
        if len(inputs[which]):
            pack(inputs[which], start, blocks[which])
    scores, _, present, _ = blocks
    for node in range(len(present)):
        states = len(scores) // len(present)
        for state in range(states):
            entry, pinned = node * states + state, -np.inf if state else 0.0
            store(scores, entry, where(load(present, node) > 0.0, load(scores, entry), pinned))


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
