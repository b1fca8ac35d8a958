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
def transpose(source: Array, target: Array) -> None:
    """Copy `source.T` into the upper left corner of `target`, as far as both reach."""
    rows, columns = min(source.shape[0], target.shape[1]), source.shape[1]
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
    start = min(start, len(batch) - 1)  # A shared table serves every block.
    count = min(LANES, len(batch) - start)
    if count < LANES:
        for entry in range(len(block)):
            store(block, entry, splat(batch[start + count - 1, entry], block))
    if count > 1:
        transpose(batch[start : start + count], block)


@kernel
def unpack(block: Array, start: int, stop: int, batch: Array) -> None:
    """Write the lanes of `block` `[M, LANES]` to `batch[start:stop]`."""
    if stop - start >= LANES:
        transpose(block, batch[start : start + LANES])
        return
    for lane in range(stop - start):
        for entry in range(len(block)):
            batch[start + lane, entry] = block[entry, lane]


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
        np.empty((first.shape[1], LANES), first.dtype),
        np.empty((second.shape[1], LANES), first.dtype),
        np.empty((third.shape[1], LANES), first.dtype),
        np.empty((fourth.shape[1], LANES), first.dtype),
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
