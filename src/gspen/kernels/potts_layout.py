"""One example of a Potts model, as its kernels hold it: with the states along the lanes.

A row holds a number per state, and is padded to whole vectors. A link is one end of an edge that
is present. Links are numbered node by node, so that a node's rows lie together in memory.

A weight w scores max(w, 0), which is a constant, plus min(w, 0) where the states are equal, and
less max(w, 0) where they differ. A strong weight thus never adds to the scores that matter. A
weight of +inf says that the states must be equal, and has no constant.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.blocks import aligned
from gspen.kernels.runtime import Array, routine, subkernel
from gspen.kernels.vector import (
    LANES,
    Vector,
    first_lane,
    lane_max,
    load,
    load_first,
    magnitude,
    maximum,
    splat,
    store,
    store_first,
    where,
)


class Batch(NamedTuple):
    """The problems of a batch. A mask that is empty is true throughout."""

    sizes: Array  # This and the next three are the graphs' `Adjacency`.
    starts: Array
    ends: Array
    node_at: Array
    trees: Array  # [B or 1, N, 5]: as `Topology.tree`; it is read only if `is_forest` holds
    is_forest: bool  # whether two passes along the trees give the exact answer
    unary: Array  # [B, N, K]
    weights: Array  # [B or 1, E or 1]
    mask: Array
    edge_mask: Array


class Model(NamedTuple):
    """One example. Node i has the links from `starts[i]`; before `splits[i]` they lead downward."""

    starts: Array
    splits: Array
    ends: Array  # for each link, its end's number in the graph
    neighbours: Array  # the node at the far end
    mirrors: Array  # the link at the far end
    weights: Array
    scores: Array  # a row per node, whose best is 0, padded with -inf
    states: Array  # one row: 0, 1, 2, ...
    constant: float  # what the scores and the weights leave out


@routine
def row_of(array: Array, example: int) -> int:
    """The number of an example's row, or of the one that all share."""
    return min(example, len(array) - 1)


@routine
def is_present(mask: Array, example: int, index: int) -> bool:
    return mask.size == 0 or mask[example, index] != 0


@routine
def is_state(model: Model, lane: int, state: int) -> Vector:
    """Flag `state` among the states from `lane` on."""
    return magnitude(load(model.states, lane) - state) < 0.5


@routine
def peak_of(rows: Array, row: int) -> float:
    """The largest number in a row."""
    peaks = load(rows, (row, 0))
    for lane in range(LANES, rows.shape[1], LANES):
        peaks = maximum(peaks, load(rows, (row, lane)))
    return lane_max(peaks)


@routine
def place_of(rows: Array, row: int, peak: float) -> int:
    """The first state at which a row reaches its `peak`."""
    state = 0
    for lane in range(rows.shape[1] - LANES, -1, -LANES):
        found = first_lane(load(rows, (row, lane)) >= peak)
        state = lane + found if found < LANES else state
    return state


@routine
def level(rows: Array, row: int) -> float:
    """Shift a row so that its best is 0. Return what the best was."""
    peak = peak_of(rows, row)
    for lane in range(0, rows.shape[1], LANES):  # NaN, from -inf less -inf, becomes -inf.
        store(rows, (row, lane), maximum(load(rows, (row, lane)) - peak, -np.inf))
    return peak


@routine
def read_row(model: Model, source: Array, rows: Array, row: int, padding: float) -> None:
    """Fill a row from `source` `[K]`."""
    for lane in range(0, rows.shape[1], LANES):
        values = load_first(source, lane, len(source) - lane)
        store(rows, (row, lane), where(load(model.states, lane) < len(source), values, padding))


@routine
def write_row(rows: Array, row: int, target: Array) -> None:
    """Copy a row, without its padding, into `target` `[K]`."""
    for lane in range(0, rows.shape[1], LANES):
        store_first(target, lane, len(target) - lane, load(rows, (row, lane)))


@subkernel
def read_messages(model: Model, source: Array, rows: Array, padding: float) -> None:
    """Fill each link's row from `source` `[2E, K]`."""
    for link in range(len(model.ends)):
        read_row(model, source[model.ends[link]], rows, link, padding)


@subkernel
def write_messages(model: Model, rows: Array, target: Array) -> None:
    """Copy each link's row into `target` `[2E, K]`."""
    for link in range(len(model.ends)):
        write_row(rows, link, target[model.ends[link]])


@subkernel
def zero_rows(count: int, like: Array) -> Array:
    """Return `count` rows of zeros, as wide as those of `like`."""
    rows = aligned(count, like.shape[1], like)
    for row in range(count):
        for lane in range(0, rows.shape[1], LANES):
            store(rows, (row, lane), splat(0.0, like))
    return rows


@subkernel
def model_of(batch: Batch, example: int) -> Model:
    """Lay out one example. An absent node has state 0 alone, at a score of 0."""
    row = row_of(batch.sizes, example)
    nodes, edges = batch.sizes[row, 0], batch.sizes[row, 1]
    first_ends, all_ends, node_at = batch.starts[row], batch.ends[row], batch.node_at[row]
    by_edge = batch.weights[row_of(batch.weights, example)]
    starts, splits = np.empty(nodes + 1, np.int64), np.empty(nodes, np.int64)
    ends, neighbours = np.empty(2 * edges, np.int64), np.empty(2 * edges, np.int64)
    mirrors, link_at = np.empty(2 * edges, np.int64), np.empty(2 * edges, np.int64)
    weights = np.empty(2 * edges, by_edge.dtype)
    links, constant = 0, 0.0
    for node in range(nodes):
        starts[node] = links
        for rising in range(2):
            splits[node] = links
            for place in range(first_ends[node], first_ends[node + 1]):
                end = all_ends[place]
                is_rising = node_at[end ^ 1] > node
                if is_rising == rising and is_present(batch.edge_mask, example, end >> 1):
                    ends[links], neighbours[links], link_at[end] = end, node_at[end ^ 1], links
                    weights[links] = by_edge[row_of(by_edge, end >> 1)]
                    if is_rising and 0 < weights[links] < np.inf:
                        constant += weights[links]
                    links += 1
    starts[nodes] = links
    for link in range(links):
        mirrors[link] = link_at[ends[link] ^ 1]

    width = -(-batch.unary.shape[2] // LANES) * LANES
    scores = aligned(nodes, width, batch.unary[example])
    states = np.empty(width, by_edge.dtype)
    for state in range(width):
        states[state] = state
    layout = starts, splits, ends[:links], neighbours, mirrors, weights, scores, states
    model = Model(*layout, 0.0)
    for node in range(nodes):
        read_row(model, batch.unary[example, node], scores, node, -np.inf)
        if not is_present(batch.mask, example, node):
            for state in range(width):
                scores[node, state] = -np.inf if state else 0.0
        constant += level(scores, node)
    return Model(*layout, constant)
