"""The marginals of a Potts model, with time per edge linear in the number of states.

These are the sweeps of `gspen.kernels.sweeps`, with the same messages. An edge's reply for a state
needs only the far message at that state, and its soft maximum over all the others. A node is
visited only if a reply to it has changed. On a forest, one pass up and one down are exact.

The sum over the other states is the whole sum less one term, except at the best state, where that
would cancel. There the others are added up by themselves.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.blocks import soften
from gspen.kernels.elementary import exp, log
from gspen.kernels.potts_layout import (
    Batch,
    Model,
    is_present,
    level,
    model_of,
    peak_of,
    read_messages,
    row_of,
    write_messages,
    write_row,
    zero_rows,
)
from gspen.kernels.runtime import Array, kernel, routine, subkernel
from gspen.kernels.sweeps import FAR, NO_NEARER, PATIENCE
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    lane_max,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    store,
    where,
)

_MILD = 50.0  # Up to this weight over the warmth, a reply can be summed as probabilities.

MESSAGE, OTHERS, _TOTAL, _FORMER = range(4)
ROOM = 4
"""The rows of `room`, and their number."""


class Entropy(NamedTuple):
    """The entropy's weight, and its edges' weights and crowding as in `gspen.kernels.sweeps`."""

    temperature: float
    weights: Array  # [B or 1, E], or [E] for one example
    crowding: float


class _Iterate(NamedTuple):
    messages: Array  # by link
    replies: Array  # by link: to its node, from the message at the far end; their best is about 0
    beliefs: Array
    values: Array  # each node's part of the value
    due: Array


@routine
def coldness_of(warmth: float, like: Array) -> Vector:
    """1/warmth, short of overflowing."""
    return splat(min(1.0 / warmth, np.finfo(like.dtype).max), like)


@routine
def softmax(rows: Array, row: int, coldness: Vector) -> float:
    """Turn a row, whose best is 0, into probabilities. Return the log of their normaliser."""
    totals = splat(0.0, rows)
    for lane in range(0, rows.shape[1], LANES):
        odds = exp(load(rows, (row, lane)) * coldness)
        store(rows, (row, lane), odds)
        totals += odds
    total = max(lane_sum(totals), 1.0)  # It is less only if no state is allowed.
    for lane in range(0, rows.shape[1], LANES):
        store(rows, (row, lane), load(rows, (row, lane)) * (1.0 / total))
    return np.log(total)


@routine
def _sum_others(messages: Array, link: int, coldness: Vector, room: Array) -> tuple[float, Vector]:
    """Level a message into `room[MESSAGE]`, and put its odds in `room[OTHERS]`.

    Return its peak, and the sum of all the odds but one of the best.
    """
    peak, lesser, ties = peak_of(messages, link), splat(0.0, room), splat(0.0, room)
    for lane in range(0, room.shape[1], LANES):  # NaN, from -inf less -inf, becomes -inf.
        message = maximum(load(messages, (link, lane)) - peak, -np.inf)
        odds = exp(message * coldness)
        store(room, (MESSAGE, lane), message)
        store(room, (OTHERS, lane), odds)
        lesser += where(message < 0.0, odds, 0.0)
        ties += where(message < 0.0, 0.0, splat(1.0, room))
    return peak, splat(lane_sum(lesser), room) + maximum(splat(lane_sum(ties), room) - 1.0, 0.0)


@subkernel
def leave_one_out(messages: Array, link: int, warmth: float, room: Array) -> float:
    """Level a message into `room[MESSAGE]`, and return its peak.

    `room[OTHERS]` gets, for each state, the soft maximum of that row over the other states.
    """
    coldness = coldness_of(warmth, room)
    peak, rest = _sum_others(messages, link, coldness, room)
    seconds, totals = splat(-np.inf, room), splat(0.0, room)
    for lane in range(0, room.shape[1], LANES):
        message = load(room, (MESSAGE, lane))
        seconds = maximum(seconds, where(message < 0.0, message, -np.inf))
    second = lane_max(seconds)
    for lane in range(0, room.shape[1], LANES):
        message = load(room, (MESSAGE, lane))
        totals += where(message < 0.0, exp((message - second) * coldness), 0.0)
    runners_up = second + warmth * log(maximum(splat(lane_sum(totals), room), 1.0))
    at_best = where(rest >= 1.0, warmth * log(maximum(rest, 1.0)), runners_up)
    for lane in range(0, room.shape[1], LANES):
        others = warmth * log(maximum(1.0 + rest - load(room, (OTHERS, lane)), 1.0))
        store(room, (OTHERS, lane), where(load(room, (MESSAGE, lane)) < 0.0, others, at_best))
    return peak


@routine
def split_reply(weight: float, room: Array, lane: int) -> tuple[Vector, Vector]:
    """After `leave_one_out`: a reply if the far end has the same state, and if it has another."""
    same = load(room, (MESSAGE, lane)) + min(weight, 0.0)
    return same, load(room, (OTHERS, lane)) + min(-weight, 0.0)


@routine
def _reply(model: Model, iterate: _Iterate, link: int, warmth: float, room: Array) -> None:
    """Bring up to date the reply that a link's message makes at the far end."""
    weight, mirror = model.weights[link], model.mirrors[link]
    coldness = coldness_of(warmth, room)
    if abs(weight) <= _MILD * warmth:
        rest = _sum_others(iterate.messages, link, coldness, room)[1]
        factor = exp(coldness * -abs(weight))
        same, other = (splat(1.0, room), factor) if weight > 0 else (factor, splat(1.0, room))
        for lane in range(0, room.shape[1], LANES):
            odds = load(room, (OTHERS, lane))
            others = where(load(room, (MESSAGE, lane)) < 0.0, 1.0 + rest - odds, rest)
            total = maximum(same * odds + other * others, factor)
            store(iterate.replies, (mirror, lane), warmth * log(total))
        return
    leave_one_out(iterate.messages, link, warmth, room)
    for lane in range(0, room.shape[1], LANES):
        same, other = split_reply(weight, room, lane)
        store(
            iterate.replies, (mirror, lane), soften(same, other, splat(warmth, room), coldness)[0]
        )


@routine
def _distance(iterate: _Iterate, node: int, link: int, warmth: float, room: Array) -> float:
    """How far a link's edge is from agreeing with its node."""
    for lane in range(0, room.shape[1], LANES):
        former = load(iterate.messages, (link, lane)) + load(iterate.replies, (link, lane))
        store(room, (_FORMER, lane), former)
    level(room, _FORMER)
    softmax(room, _FORMER, coldness_of(warmth, room))
    distances = splat(0.0, room)
    for lane in range(0, room.shape[1], LANES):
        difference = load(room, (_FORMER, lane)) - load(iterate.beliefs, (node, lane))
        distances = maximum(distances, magnitude(difference))
    return lane_max(distances)


@routine
def _message(iterate: _Iterate, link: int, lane: int, share: float, room: Array) -> Vector:
    """The message that makes a link's edge agree with its node."""
    total = load(room, (_TOTAL, lane))
    return where(total > -np.inf, total * share - load(iterate.replies, (link, lane)), -np.inf)


@routine
def _has_moved(iterate: _Iterate, link: int, share: float, size: float, room: Array) -> bool:
    """Whether a link's message would change by more than the rounding error of sums of `size`."""
    excess = splat(0.0, room)
    for lane in range(0, room.shape[1], LANES):
        old, new = load(iterate.messages, (link, lane)), _message(iterate, link, lane, share, room)
        reply = load(iterate.replies, (link, lane))
        sizes = where(old > -np.inf, magnitude(old) + magnitude(reply), 0.0) + size
        sizes = where(new > -np.inf, sizes, 0.0)
        excess = maximum(magnitude(new - old) - np.finfo(room.dtype).eps * 4 * sizes, excess)
    return any_lane(excess > 0.0)


@subkernel
def _sweep(
    model: Model, entropy: Entropy, iterate: _Iterate, order: Array, enough: float, room: Array
) -> float:
    """Visit the nodes in `order` that are due. Return how far an edge was from agreeing, at most.

    Measuring that stops once it is above `enough`. If that is negative, every message is sent.
    """
    temperature, disagreement = entropy.temperature, 0.0
    for node in order:
        if not iterate.due[node]:
            continue
        iterate.due[node] = enough < 0
        first, last = model.starts[node], model.starts[node + 1]
        for lane in range(0, room.shape[1], LANES):
            total = load(model.scores, (node, lane))
            for link in range(first, last):
                total += load(iterate.replies, (link, lane))
            store(room, (_TOTAL, lane), total)
        peak = level(room, _TOTAL)
        for lane in range(0, room.shape[1], LANES):
            store(iterate.beliefs, (node, lane), load(room, (_TOTAL, lane)))
        node_weight = whole = 1.0 + entropy.crowding * (last - first)
        spread = softmax(iterate.beliefs, node, coldness_of(temperature * whole, room))
        size = abs(peak) / whole + 2 * temperature
        for link in range(first, last):
            weight = entropy.weights[model.ends[link] >> 1]
            node_weight -= weight
            share, warmth = weight / whole, temperature * weight
            if enough >= 0 and not _has_moved(iterate, link, share, size, room):
                continue
            if disagreement <= enough:
                disagreement = max(disagreement, _distance(iterate, node, link, warmth, room))
            for lane in range(0, room.shape[1], LANES):
                store(iterate.messages, (link, lane), _message(iterate, link, lane, share, room))
            _reply(model, iterate, link, warmth, room)
            iterate.due[model.neighbours[link]] = True
        iterate.values[node] = peak + temperature * node_weight * spread
    return disagreement


@subkernel
def _restart(model: Model, entropy: Entropy, iterate: _Iterate, room: Array) -> None:
    """Work out all replies from the messages, and make all nodes due."""
    for link in range(len(model.ends)):
        warmth = entropy.temperature * entropy.weights[model.ends[link] >> 1]
        _reply(model, iterate, link, warmth, room)
    for node in range(len(model.splits)):
        iterate.due[node] = True


@subkernel
def damp(messages: Array, before: Array, halve: bool) -> None:
    """Take back half of the last sweep, if `halve`. Then note where the messages stand."""
    for link in range(len(messages)):
        for lane in range(0, messages.shape[1], LANES):
            new, old = load(messages, (link, lane)), load(before, (link, lane))
            if halve:
                new = where(old > -np.inf, 0.5 * new + 0.5 * old, new)
            store(messages, (link, lane), new)
            store(before, (link, lane), new)


@subkernel
def visiting_order(batch: Batch, example: int) -> Array:
    """The nodes of a sweep: in order or, on a forest, from the leaves up and down again."""
    row = row_of(batch.sizes, example)
    nodes = batch.sizes[row, 0]
    order = np.empty(2 * nodes if batch.is_forest else nodes, np.int64)
    for place in range(nodes):
        if batch.is_forest:
            order[place] = order[2 * nodes - 1 - place] = batch.trees[row, place, 0]
        else:
            order[place] = place
    return order


@subkernel
def _settle(
    model: Model,
    entropy: Entropy,
    iterate: _Iterate,
    order: Array,
    limits: tuple[int, float],
    room: Array,
) -> tuple[float, int]:
    """Sweep until the beliefs agree. Return the disagreement that is left, and the sweeps."""
    max_sweeps, tol = limits
    left = marked = np.inf
    before, is_damped = iterate.messages, False
    for sweep in range(1, max_sweeps + 1):
        if is_damped:
            damp(iterate.messages, before, True)
            _restart(model, entropy, iterate, room)
        elif entropy.crowding == 0 and sweep % PATIENCE == 0:
            is_damped, marked = left > FAR and left > NO_NEARER * marked, left
            before = iterate.messages.copy() if is_damped else before
        is_read = sweep == max_sweeps or (sweep + 1) % PATIENCE == 0
        left = _sweep(model, entropy, iterate, order, np.inf if is_read else tol, room)
        if left <= tol:
            return left, sweep
    return left, max_sweeps


@subkernel
def _read_edges(model: Model, entropy: Entropy, messages: Array, same: Array, room: Array) -> float:
    """Write each edge's belief in equal states to `same` `[E]`. Return the edges' value."""
    value = 0.0
    for link in range(len(model.ends)):
        if model.ends[link] & 1:
            continue
        warmth = entropy.temperature * entropy.weights[model.ends[link] >> 1]
        coldness = coldness_of(warmth, room)
        value += leave_one_out(messages, model.mirrors[link], warmth, room)
        for lane in range(0, room.shape[1], LANES):
            if_same, if_other = split_reply(model.weights[link], room, lane)
            store(room, (MESSAGE, lane), if_same + load(messages, (link, lane)))
            store(room, (OTHERS, lane), if_other + load(messages, (link, lane)))
        peak = max(peak_of(room, MESSAGE), peak_of(room, OTHERS))
        sames, others = splat(0.0, room), splat(0.0, room)
        for lane in range(0, room.shape[1], LANES):
            sames += exp((load(room, (MESSAGE, lane)) - peak) * coldness)
            others += exp((load(room, (OTHERS, lane)) - peak) * coldness)
        total = max(np.float64(lane_sum(sames)) + lane_sum(others), 1.0)
        same[model.ends[link] >> 1] = lane_sum(sames) / total
        value += peak + warmth * np.log(total)
    return value


@kernel
def marginals(
    start: int,
    stop: int,
    batch: Batch,
    entropies: Entropy,
    limits: tuple[int, float],
    messages: Array,
    beliefs: Array,
    same: Array,
    outcome: Array,
) -> None:
    """Sweep from `messages` `[B, 2E, K]`, which are updated, until the beliefs agree.

    `limits` are the most sweeps and the tolerance. `beliefs` `[B, N, K]` and `same` `[B, E]` are
    written where present. `outcome` `[3, B]` gets the value, the disagreement and the sweeps.
    """
    for example in range(start, stop):
        model, order = model_of(batch, example), visiting_order(batch, example)
        weights = entropies.weights[row_of(entropies.weights, example)]
        entropy = Entropy(entropies.temperature, weights, entropies.crowding)
        nodes, links, like = len(model.splits), len(model.ends), model.scores
        rows = zero_rows(links, like), zero_rows(links, like), zero_rows(nodes, like)
        iterate = _Iterate(*rows, np.empty(nodes), np.empty(nodes, np.bool_))
        room = zero_rows(ROOM, like)
        read_messages(model, messages[example], iterate.messages, -np.inf)
        _restart(model, entropy, iterate, room)
        if batch.is_forest:
            left, sweeps = _sweep(model, entropy, iterate, order, -1.0, room), 0
        else:
            left, sweeps = _settle(model, entropy, iterate, order, limits, room)

        value = model.constant + _read_edges(model, entropy, iterate.messages, same[example], room)
        for node in range(nodes):
            value += iterate.values[node]
            if is_present(batch.mask, example, node):
                write_row(iterate.beliefs, node, beliefs[example, node])
        write_messages(model, iterate.messages, messages[example])
        outcome[0, example], outcome[1, example], outcome[2, example] = value, left, sweeps
