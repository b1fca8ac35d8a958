"""What the kernels share that take an example at a time, with the states along the lanes.

They serve a graph per example, and batches too small to fill the lanes. Their scratch arrays have
rows that are padded to whole vectors. So have their messages: loads stall behind masked stores.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

from gspen.kernels.blocks import aligned
from gspen.kernels.runtime import Array, kernel, routine, subroutine
from gspen.kernels.vector import (
    INT32,
    LANES,
    Builder,
    Context,
    Lowering,
    Type,
    Value,
    Values,
    Vector,
    lane_max,
    load,
    load_first,
    maximum,
    splat,
    store,
    store_first,
)

Adjacency = tuple[Array, Array, Array, Array]
"""sizes, starts, ends and node_at, each with a row per example or a single row for all."""

Tables = tuple[Array, Array]
"""An example's tables `[E or 1, K, K]`, and their transposes."""

AHEAD = 12
"""Asking for an edge this many ends early hides the wait for memory."""

_CACHE_LINE = 64
_CACHED_ENDS = 1 << 12  # A graph up to this size stays in the processor's cache between sweeps.


@intrinsic
def _prefetch(typing: object, address: Type) -> Lowering:
    """Ask the processor to bring the memory at `address` into its cache. It cannot fault."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(prefetch, [pointer, INT32(0), INT32(3), INT32(1)])

    return types.none(types.intp), emit


@routine
def prefetch_rows(array: Array, row: int, count: int) -> None:
    """Prefetch `array[row : row + count]`."""
    first = np.int64(array.ctypes.data) + row * array.strides[0]
    for address in range(first & -_CACHE_LINE, first + count * array.strides[0], _CACHE_LINE):
        _prefetch(address)


@subroutine
def row_of(array: Array, example: int) -> Array:
    """Return an example's part of an array, which all examples may share."""
    return array[min(example, len(array) - 1)]


@subroutine
def facing(tables: Tables, end: int) -> Array:
    """Return the table of an end's edge, with the far states down and the end's own across."""
    return row_of(tables[0] if end & 1 else tables[1], end >> 1)


@routine
def is_worth_prefetching(ends: Array, place: int) -> bool:
    """Return whether there is an end at this place, in a graph too large for the cache."""
    return len(ends) > _CACHED_ENDS and 0 <= place < len(ends)


@routine
def prefetch_end(tables: Tables, messages: Array, ends: Array, place: int, side: int) -> None:
    """For `end = ends[place]`, prefetch its edge's messages and `facing(tables, end ^ side)`."""
    if is_worth_prefetching(ends, place):
        prefetch_rows(messages, ends[place] & -2, 2)
        prefetch_rows(facing(tables, ends[place] ^ side), 0, tables[0].shape[1] + 1)


@kernel
def padded_rows(count: int, like: Array) -> Array:
    """Return room for `count` rows of as many states as `like` `[B, N, K]` has."""
    return aligned(count, -(-like.shape[2] // LANES) * LANES, like)


@kernel
def padding_row(like: Array) -> Array:
    """Return a row that holds 0 for each state, and -inf in the padding."""
    padding = padded_rows(1, like)[0]
    for state in range(len(padding)):
        padding[state] = 0 if state < like.shape[2] else -np.inf
    return padding


@routine
def turn(tables: Array, count: int, turned: Array) -> None:
    """Transpose the first `count` of `tables` `[E or 1, K, K]` into `turned`."""
    for edge in range(min(count, len(tables))):
        for state in range(tables.shape[1]):
            for other in range(tables.shape[1]):
                turned[edge, state, other] = tables[edge, other, state]


@routine
def present_ends(
    adjacency: Adjacency, edge_mask: Array, example: int, starts: Array, ends: Array
) -> None:
    """Write an example's `starts` and `ends`, less the edges that are masked."""
    all_starts = row_of(adjacency[1], example)
    all_ends = row_of(adjacency[2], example)
    count = starts[0] = 0
    for node in range(len(starts) - 1):
        for place in range(all_starts[node], all_starts[node + 1]):
            ends[count] = all_ends[place]
            count += len(edge_mask) == 0 or edge_mask[example, all_ends[place] >> 1] != 0
        starts[node + 1] = count


@routine
def pad_scores(unary: Array, mask: Array, example: int, padding: Array, scores: Array) -> None:
    """Copy an example's node scores. An absent node is pinned to state 0, at a score of 0."""
    for node in range(len(scores)):
        present = len(mask) == 0 or mask[example, node] != 0
        for state in range(0, len(padding), LANES):
            row = load_first(unary, (example, node, state), unary.shape[2] - state)
            row = row + load(padding, state) if present else splat(-np.inf, scores)
            store(scores, (node, state), row)
        if not present:
            scores[node, 0] = 0


@routine
def copy_rows(source: Array, target: Array) -> None:
    """Copy between rows that are padded and rows that are not. The padding becomes 0."""
    for row in range(len(source)):
        for state in range(0, target.shape[1], LANES):
            values = load_first(source, (row, state), source.shape[1] - state)
            store_first(target, (row, state), target.shape[1] - state, values)


@routine
def level(row: Array, width: int) -> float:
    """Shift a padded row of scores so that the best is 0. Return what the best was."""
    peaks = load(row, 0)
    for state in range(LANES, width, LANES):
        peaks = maximum(peaks, load(row, state))
    peak = lane_max(peaks)
    shift = maximum(splat(peak, row), np.finfo(row.dtype).min)
    for state in range(0, width, LANES):
        store(row, state, load(row, state) - shift)
    return peak


@routine
def part(row: Array, state: int) -> Vector:
    """Return the vector from `state` on of a row with no padding. Lanes past its end are 0."""
    return load_first(row, state, len(row) - state)


@routine
def damp(halve: bool, messages: Array, before: Array) -> None:
    """Take back half of the last sweep if `halve`. Then note where the messages stand."""
    for end in range(len(messages)):
        for state in range(messages.shape[1]):
            if halve and before[end, state] > -np.inf:
                messages[end, state] = 0.5 * messages[end, state] + 0.5 * before[end, state]
            before[end, state] = messages[end, state]
