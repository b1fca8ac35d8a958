"""The derivative of `gspen.kernels.potts_sweeps`, as `gspen.kernels.sweeps_backward` states it.

A linearised reply is a mean over the far end's states, given the state at this end. With some
probability the far end *stays* in that state. Otherwise it has another, in proportion to its
message. That mean leaves one term out, so the message's best state is again kept apart.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.blocks import soften
from gspen.kernels.elementary import exp
from gspen.kernels.potts_layout import (
    Batch,
    Model,
    is_state,
    level,
    model_of,
    place_of,
    read_messages,
    read_row,
    row_of,
    write_row,
    zero_rows,
)
from gspen.kernels.potts_sweeps import (
    MESSAGE,
    ROOM,
    Entropy,
    coldness_of,
    damp,
    leave_one_out,
    softmax,
    split_reply,
    visiting_order,
)
from gspen.kernels.runtime import Array, kernel, routine, subkernel
from gspen.kernels.sweeps import FAR, NO_NEARER, PATIENCE
from gspen.kernels.sweeps_backward import DIVERGED
from gspen.kernels.vector import (
    LANES,
    lane_max,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    store,
    where,
)


class _Linearised(NamedTuple):
    """What a link needs to know of the far end, and the direction in which the scores move."""

    stays: Array  # for each state here, the probability that the far end has it too
    rivals: Array  # the far message's probabilities, if its best state is left out
    tops: Array  # that state
    odds: Array  # of all other states against it
    beliefs: Array  # by node
    along_nodes: Array
    along_edges: Array  # by edge
    weights: Array  # the entropy's, by edge
    crowding: float


@subkernel
def _condition(model: Model, messages: Array, temperature: float, point: _Linearised) -> None:
    """Fill in what `point` knows of the far ends, from the messages at the fixed point."""
    room = zero_rows(ROOM, messages)
    for link in range(len(model.ends)):
        warmth = temperature * point.weights[model.ends[link] >> 1]
        coldness = coldness_of(warmth, room)
        leave_one_out(messages, model.mirrors[link], warmth, room)
        top = point.tops[link] = place_of(room, MESSAGE, 0.0)
        odds = splat(0.0, room)
        for lane in range(0, room.shape[1], LANES):
            same, other = split_reply(model.weights[link], room, lane)
            store(point.stays, (link, lane), soften(other, same, splat(warmth, room), coldness)[2])
            rivals = where(is_state(model, lane, top), -np.inf, load(room, (MESSAGE, lane)))
            store(point.rivals, (link, lane), rivals)
            odds += exp(rivals * coldness)
        point.odds[link] = lane_sum(odds)
        level(point.rivals, link)
        softmax(point.rivals, link, coldness)


@routine
def _mean(weights: Array, row: int, values: Array, value_row: int) -> float:
    total = splat(0.0, values)
    for lane in range(0, values.shape[1], LANES):
        total += load(weights, (row, lane)) * load(values, (value_row, lane))
    return lane_sum(total)


@routine
def _reply(
    model: Model, point: _Linearised, messages: Array, link: int, out: Array, row: int
) -> None:
    """Put in `out[row]` how the reply over a link changes."""
    mirror, top, odds = model.mirrors[link], point.tops[link], point.odds[link]
    at_top, mean = messages[mirror, top], _mean(point.rivals, link, messages, mirror)
    along = point.along_edges[model.ends[link] >> 1]
    for lane in range(0, out.shape[1], LANES):
        message, rivals = load(messages, (mirror, lane)), load(point.rivals, (link, lane))
        others = (at_top + odds * (mean - rivals * message)) / (1.0 + odds * (1.0 - rivals))
        others = where(is_state(model, lane, top), mean, others)
        stays = load(point.stays, (link, lane))
        store(out, (row, lane), others + stays * (message + along - others))


@subkernel
def _sweep(
    model: Model, point: _Linearised, order: Array, messages: Array, changes: Array, replies: Array
) -> tuple[float, float]:
    """Update the messages and the beliefs' `changes`. Return the largest move, and the slopes'."""
    moved = size = splat(0.0, messages)
    for node in order:
        first, degree = model.starts[node], model.starts[node + 1] - model.starts[node]
        for lane in range(0, messages.shape[1], LANES):
            store(changes, (node, lane), load(point.along_nodes, (node, lane)))
        for row in range(degree):
            _reply(model, point, messages, first + row, replies, row)
            mean = _mean(point.beliefs, node, replies, row)
            for lane in range(0, messages.shape[1], LANES):
                reply = load(replies, (row, lane)) - mean
                store(replies, (row, lane), reply)
                store(changes, (node, lane), load(changes, (node, lane)) + reply)
        mean = _mean(point.beliefs, node, point.along_nodes, node)
        for lane in range(0, messages.shape[1], LANES):
            belief = load(point.beliefs, (node, lane))
            total = (load(changes, (node, lane)) - mean) * (1 / (1 + point.crowding * degree))
            store(changes, (node, lane), belief * total)
            for row in range(degree):
                link, reply = first + row, load(replies, (row, lane))
                new = total * point.weights[model.ends[link] >> 1] - reply
                moved = maximum(moved, belief * magnitude(new - load(messages, (link, lane))))
                size = maximum(size, belief * (magnitude(total) + magnitude(reply)))
                store(messages, (link, lane), new)
    return np.float64(lane_max(moved)), np.float64(lane_max(size))


@subkernel
def _settle(
    model: Model,
    point: _Linearised,
    order: Array,
    limits: tuple[int, float],
    changes: Array,
    replies: Array,
) -> Array:
    """Return the messages at the fixed point or, if they diverge, after a single sweep."""
    max_sweeps, tol = limits
    before = messages = zero_rows(len(model.ends), changes)
    left = marked = ceiling = np.inf
    is_damped = False
    for sweep in range(1, max_sweeps + 1):
        if is_damped:
            damp(messages, before, True)
        elif point.crowding == 0 and sweep % PATIENCE == 0:
            is_damped, marked = left > FAR and left > NO_NEARER * marked, left
            before = messages.copy() if is_damped else before
        moved, size = _sweep(model, point, order, messages, changes, replies)
        ceiling = moved * DIVERGED if sweep == 1 else ceiling
        if moved > ceiling:
            messages = zero_rows(len(model.ends), changes)
            _sweep(model, point, order, messages, changes, replies)
            break
        left = moved / size if size > 0 else 0.0
        if left <= tol:
            break
    return messages


@subkernel
def _read_edges(
    model: Model, point: _Linearised, messages: Array, replies: Array, out: Array
) -> None:
    """Write to `out` `[E]` how each edge's belief in equal states changes."""
    for node in range(len(model.splits)):
        for link in range(model.starts[node], model.splits[node]):
            edge = model.ends[link] >> 1
            _reply(model, point, messages, link, replies, 0)
            mean = _mean(point.beliefs, node, replies, 0) + _mean(
                point.beliefs, node, messages, link
            )
            total = splat(0.0, messages)
            for lane in range(0, messages.shape[1], LANES):
                slopes = load(messages, (link, lane)) + load(messages, (model.mirrors[link], lane))
                both = load(point.beliefs, (node, lane)) * load(point.stays, (link, lane))
                total += both * (slopes + (point.along_edges[edge] - mean))
            out[edge] = lane_sum(total) / point.weights[edge]


@kernel
def backward(
    start: int,
    stop: int,
    batch: Batch,
    entropies: Entropy,
    limits: tuple[int, float],
    fixed_point: tuple[Array, Array],
    along: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    """Write τ·∇²A·along, for the nodes `[B, N, K]` and the weights `[B, E]` that are present.

    `fixed_point` is the messages and the node beliefs of the forward pass.
    """
    for example in range(start, stop):
        model, order = model_of(batch, example), visiting_order(batch, example)
        nodes, links, like = len(model.splits), len(model.ends), model.scores
        point = _Linearised(
            zero_rows(links, like),
            zero_rows(links, like),
            np.empty(links, np.int64),
            np.empty(links, like.dtype),
            zero_rows(nodes, like),
            zero_rows(nodes, like),
            along[1][example],
            entropies.weights[row_of(entropies.weights, example)],
            entropies.crowding,
        )
        degree = 1
        for node in range(nodes):
            read_row(model, fixed_point[1][example, node], point.beliefs, node, 0.0)
            read_row(model, along[0][example, node], point.along_nodes, node, 0.0)
            degree = max(degree, model.starts[node + 1] - model.starts[node])
        messages = zero_rows(links, like)
        read_messages(model, fixed_point[0][example], messages, -np.inf)
        _condition(model, messages, entropies.temperature, point)

        changes, replies = zero_rows(nodes, like), zero_rows(degree, like)
        max_sweeps = 1 if batch.is_forest else limits[0]
        messages = _settle(model, point, order, (max_sweeps, limits[1]), changes, replies)
        _read_edges(model, point, messages, replies, out[1][example])
        for node in range(nodes):
            write_row(changes, node, out[0][example, node])
