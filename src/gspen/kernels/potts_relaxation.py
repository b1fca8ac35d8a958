"""The best labelling of a Potts model, with time per edge linear in the number of states.

This is TRW-S, as `gspen.kernels.relaxation` states it. A node is visited only if it has heard news
since it last sent in that direction. The bound comes from the sweeps that visit every node.

Where a gap is left, expansion moves improve the labelling. They gain far more there than further
sweeps do, so on a large graph the sweeps end once the bound is falling much too slowly to close it.
"""

import numpy as np

from gspen.kernels.potts_expansion import expand
from gspen.kernels.potts_layout import (
    Batch,
    Model,
    is_state,
    model_of,
    peak_of,
    place_of,
    read_messages,
    row_of,
    write_messages,
    zero_rows,
)
from gspen.kernels.potts_rounding import best_constant, improve, round_off, score
from gspen.kernels.relaxation import BOLD_SWEEPS, GENEROUS, LOOSE, ROUND_EVERY
from gspen.kernels.runtime import Array, kernel, routine, subkernel
from gspen.kernels.vector import (
    LANES,
    any_lane,
    lane_max,
    load,
    magnitude,
    maximum,
    splat,
    store,
    where,
)

EFFORT, HOPELESS = 900_000, 0.25
"""After this many visits, sweeps end if the bound fell by less than this share of the gap."""

Limits = tuple[int, float, bool, bool]
"""The most sweeps, the tolerance, whether to start cold, and whether `EFFORT` holds."""

_TOTAL, _OFFER = 0, 1  # The rows of `room`.
_UP, _DOWN, _BOTH = 1, 2, 3  # The directions in which a node is due.


@routine
def _add_up(model: Model, messages: Array, node: int, room: Array) -> None:
    """Put the sum of a node's scores and messages in `room[_TOTAL]`."""
    for lane in range(0, room.shape[1], LANES):
        total = load(model.scores, (node, lane))
        for link in range(model.starts[node], model.starts[node + 1]):
            total += load(messages, (link, lane))
        store(room, (_TOTAL, lane), total)


@routine
def _send(
    model: Model, messages: Array, link: int, share: float, room: Array, least: float
) -> tuple[float, bool]:
    """Hand a share of the total on over a link. Return what was levelled off, and if it is news."""
    peaks = splat(-np.inf, room)
    for lane in range(0, room.shape[1], LANES):  # NaN, from -inf less -inf, becomes -inf.
        offer = maximum(load(room, (_TOTAL, lane)) * share - load(messages, (link, lane)), -np.inf)
        store(room, (_OFFER, lane), offer)
        peaks = maximum(peaks, offer)
    peak, weight, mirror = lane_max(peaks), model.weights[link], model.mirrors[link]
    change = splat(0.0, room)
    if weight >= 0:
        for lane in range(0, room.shape[1], LANES):
            message = maximum(load(room, (_OFFER, lane)) - peak, -weight)
            change = maximum(magnitude(message - load(messages, (mirror, lane))), change)
            store(messages, (mirror, lane), message)
    else:  # Only the best state loses: it pays the weight, or leaves the far end its second best.
        top = place_of(room, _OFFER, peak)
        peaks = splat(-np.inf, room)
        for lane in range(0, room.shape[1], LANES):
            offer = where(is_state(model, lane, top), -np.inf, load(room, (_OFFER, lane)))
            peaks = maximum(peaks, offer)
        loss = maximum(splat(lane_max(peaks) - peak, room), weight)
        for lane in range(0, room.shape[1], LANES):
            message = where(is_state(model, lane, top), loss, 0.0)
            change = maximum(magnitude(message - load(messages, (mirror, lane))), change)
            store(messages, (mirror, lane), message)
    return peak, any_lane(change > least)


@subkernel
def _sweep(
    model: Model, messages: Array, boldness: float, due: Array, least: float, room: Array
) -> tuple[float, int]:
    """Visit the nodes that are `due`. A change above `least` is news.

    Return the bound, which holds if all were due and `boldness` is 0, and the number of visits.
    """
    starts, splits = model.starts, model.splits
    nodes, bound, visits = len(splits), 0.0, 0
    for step in range(2 * nodes):
        node, direction = (step, _UP) if step < nodes else (2 * nodes - 1 - step, _DOWN)
        if not due[node] & direction:
            continue
        due[node] ^= direction
        visits += 1
        lower, higher = splits[node] - starts[node], starts[node + 1] - splits[node]
        share = boldness + (1 - boldness) / max(lower, higher, 1)
        first, count = (splits[node], higher) if direction == _UP else (starts[node], lower)
        _add_up(model, messages, node, room)
        peaks = 0.0
        for link in range(first, first + count):
            peak, is_news = _send(model, messages, link, share, room, least)
            peaks += peak
            due[model.neighbours[link]] |= _BOTH * is_news
        if direction == _DOWN:
            bound += peaks
            if count < max(higher, 1):
                bound += (1 - count * share) * peak_of(room, _TOTAL)
    return model.constant + bound, visits


@routine
def _wake(due: Array) -> None:
    for node in range(len(due)):
        due[node] = _BOTH


@subkernel
def _keep_if_better(model: Model, trial: Array, labels: Array, value: float, room: Array) -> float:
    """Improve `trial`, and let it replace `labels` if it reaches their `value`. Return the best."""
    improve(model, trial, room)
    reached = score(model, trial)
    if not reached >= value:
        return value
    for node in range(len(trial)):
        labels[node] = trial[node]
    return reached


@subkernel
def _try_rounding(model: Model, messages: Array, labels: Array, value: float, room: Array) -> float:
    """Replace `labels` if the messages give some that reach their `value`. Return the best."""
    trial, order = np.empty(len(model.splits), np.int64), np.empty(len(model.splits), np.int64)
    for node in range(len(order)):
        order[node] = node
    round_off(model, messages, order, trial, room)
    return _keep_if_better(model, trial, labels, value, room)


@routine
def _is_open(value: float, bound: float, tol: float) -> bool:
    """Whether the gap is worth more work. Closing it is cheap, so this is stricter than `tol`."""
    return bound > value + tol * max(abs(bound), 1.0) / 4


@subkernel
def _relax(
    model: Model, limits: Limits, messages: Array, labels: Array, room: Array
) -> tuple[float, float, int, int]:
    """Sweep, and round at each check. Return the score, the bound, the sweeps and the visits."""
    max_sweeps, tol, _, may_give_up = limits
    due = np.empty(len(model.splits), np.uint8)
    value, bound, slack = -np.inf, np.inf, 0.0
    checked = effort = 0
    for sweep in range(1, max_sweeps + 1):
        is_check = sweep in (1, 4, 8) or sweep % ROUND_EVERY == 0 or sweep == max_sweeps
        if is_check:
            _wake(due)
        new_bound, visits = _sweep(model, messages, 0.0, due, slack / np.sqrt(len(due)), room)
        effort += visits
        if not is_check:
            continue
        value = _try_rounding(model, messages, labels, value, room)
        fall, bound = bound - new_bound, min(bound, new_bound)
        slack = tol * max(abs(bound), 1.0)
        is_falling = fall > slack * (sweep - checked)
        is_hopeless = may_give_up and effort > EFFORT and fall < HOPELESS * (bound - value)
        checked = sweep
        if is_hopeless or not (is_falling and _is_open(value, bound, tol)):
            break
    return value, bound, checked, effort


@subkernel
def _solve(
    model: Model, states: int, limits: Limits, messages: Array, labels: Array
) -> tuple[float, float, int]:
    """Find `labels` on a graph with cycles. Return their score, the bound, and the sweeps."""
    max_sweeps, tol, cold, _ = limits
    nodes, room = len(model.splits), zero_rows(2, model.scores)
    value, bound, sweeps, effort = _relax(model, limits, messages, labels, room)
    attracts = repels = False
    for link in range(len(model.ends)):
        attracts |= model.weights[link] > 0
        repels |= model.weights[link] < 0

    if cold and max_sweeps >= GENEROUS and (repels or effort <= EFFORT):
        bold, due = messages, np.empty(nodes, np.uint8)
        for step in range(1, min(BOLD_SWEEPS, max_sweeps - sweeps) + 1):
            if not bound > value + max(tol, LOOSE) * abs(bound):
                break
            bold = messages.copy() if step == 1 else bold
            _wake(due)
            _sweep(model, bold, step / BOLD_SWEEPS, due, 0.0, room)
            value = _try_rounding(model, bold, labels, value, room)
            sweeps += 1

    if attracts and _is_open(value, bound, tol):
        trial = np.empty(nodes, np.int64)
        best_constant(model, trial, room)  # Under strong weights it beats every rounding.
        value = _keep_if_better(model, trial, labels, value, room)
        if value > -np.inf:
            value = expand(model, states, labels, value)
    return value, bound, sweeps


@subkernel
def _solve_forest(model: Model, tree: Array, messages: Array, labels: Array) -> float:
    """Find the best `labels` by max-product, from messages of 0. Return their score."""
    nodes, room = len(model.splits), zero_rows(2, model.scores)
    order = np.empty(nodes, np.int64)
    for place in range(nodes):
        node = order[nodes - 1 - place] = tree[place, 0]
        for link in range(model.starts[node], model.starts[node + 1]):
            if model.neighbours[link] == tree[place, 1]:
                _add_up(model, messages, node, room)
                _send(model, messages, link, 1.0, room, 0.0)
    round_off(model, messages, order, labels, room)
    return score(model, labels)


@kernel
def best(
    start: int,
    stop: int,
    batch: Batch,
    limits: Limits,
    messages: Array,
    labels: Array,
    outcome: Array,
) -> None:
    """Sweep until each example's bound meets its best labelling, or stops falling.

    `messages` `[B, 2E, K]` are updated, but not on a forest. `labels` gets the best labelling, and
    `outcome` `[3, B]` its score, the bound and the number of sweeps.
    """
    for example in range(start, stop):
        model, row = model_of(batch, example), row_of(batch.sizes, example)
        sent = zero_rows(len(model.ends), model.scores)
        if batch.is_forest:
            value = bound = _solve_forest(model, batch.trees[row], sent, labels[example])
            sweeps = 0
        else:
            if not limits[2]:
                read_messages(model, messages[example], sent, 0.0)
            value, bound, sweeps = _solve(
                model, batch.unary.shape[2], limits, sent, labels[example]
            )
            write_messages(model, sent, messages[example])
        outcome[0, example], outcome[1, example], outcome[2, example] = value, bound, sweeps
