"""Logistic regression with an elastic-net penalty, with `LANES` labels along the lanes.

This is glmnet's method (Friedman, Hastie and Tibshirani 2010): coordinate descent on a quadratic
model of the loss, which is rebuilt in each round. The features are the columns of a CSC matrix.
"""

from gspen.kernels.blocks import aligned
from gspen.kernels.elementary import exp, log
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    load,
    magnitude,
    maximum,
    splat,
    store,
    where,
    widen,
)

Columns = tuple[Array, Array, Array]
"""Where each column starts, and the row and the value of each entry."""

_PASSES = 3  # Per round. All but the first visit only the columns that are in use.
_HALVINGS = 8


@routine
def _derivatives(rows: Array, values: Array, state: Array) -> tuple[Vector, Vector]:
    """The loss's slope and curvature in the weight of a column with these entries."""
    slope = curvature = other_slope = other_curvature = splat(0.0, state)
    for entry in range(len(rows)):
        value = splat(values[entry], state)
        slope += load(state, (rows[entry], 0)) * value
        curvature += load(state, (rows[entry], 1)) * (value * value)
        # Two sums take turns, so that no addition waits for the last.
        slope, other_slope, curvature, other_curvature = (
            other_slope,
            slope,
            other_curvature,
            curvature,
        )
    return slope + other_slope, curvature + other_curvature


@routine
def _move(rows: Array, values: Array, change: Vector, state: Array) -> None:
    for entry in range(len(rows)):
        moved = load(state, (rows[entry], 1)) * (change * values[entry])
        store(state, (rows[entry], 0), load(state, (rows[entry], 0)) + moved)


@routine
def _pass(
    columns: Columns, l1: float, l2: float, whole: bool, weights: Array, state: Array
) -> None:
    """`state[row]` is the slope and the curvature of the loss in that row's score."""
    starts, rows, values = columns
    zero = splat(0.0, weights)
    for column in range(len(starts) - 1):
        old = load(weights, column)
        if not (whole or any_lane(magnitude(old) > 0.0)):
            continue
        entries = slice(starts[column], starts[column + 1])
        slope, curvature = _derivatives(rows[entries], values[entries], state)
        unshrunk = curvature * old - slope
        size = maximum(magnitude(unshrunk) - l1, 0.0) / (curvature + l2)
        change = where(unshrunk > 0.0, size, zero - size) - old
        if any_lane(magnitude(change) > 0.0):
            store(weights, column, old + change)
            _move(rows[entries], values[entries], change, state)


@routine
def _refit_bias(weights: Array, state: Array) -> None:
    slope, curvature = splat(0.0, weights), splat(1e-3, weights)
    for row in range(len(state)):
        slope, curvature = slope + load(state, (row, 0)), curvature + load(state, (row, 1))
    change = 0.0 - slope / curvature
    store(weights, len(weights) - 1, load(weights, len(weights) - 1) + change)
    for row in range(len(state)):
        store(state, (row, 0), load(state, (row, 0)) + load(state, (row, 1)) * change)


@routine
def _rescore(columns: Columns, weights: Array, scores: Array) -> None:
    starts, rows, values = columns
    for row in range(len(scores)):
        store(scores, row, load(weights, len(weights) - 1))
    for column in range(len(starts) - 1):
        if any_lane(magnitude(load(weights, column)) > 0.0):
            for entry in range(starts[column], starts[column + 1]):
                addend = load(weights, column) * values[entry]
                store(scores, rows[entry], load(scores, rows[entry]) + addend)


@routine
def _objective(
    truth: Array, counts: Array, l1: float, l2: float, weights: Array, scores: Array, state: Array
) -> Vector:
    """The penalised loss. It also builds the quadratic model at these scores."""
    total = widen(splat(0.0, weights))
    for row in range(len(scores)):
        score, target, count = load(scores, row), load(truth, row), load(counts, row)
        odds = exp(0.0 - magnitude(score))
        likelier = 1.0 / (1.0 + odds)
        total += widen(count * (maximum(score, 0.0) - target * score + log(1.0 + odds)))
        store(state, (row, 0), count * (where(score > 0.0, likelier, odds * likelier) - target))
        store(state, (row, 1), count * maximum(odds * likelier * likelier, 1e-4))
    for column in range(len(weights) - 1):
        size = magnitude(load(weights, column))
        total += widen(size * (size * (l2 / 2) + l1))
    return total


@kernel
def fit(
    columns: Columns,
    truth: Array,
    counts: Array,
    penalty: tuple[float, float],
    limits: tuple[int, float],
    weights: Array,
    scores: Array,
) -> None:
    """Minimise Σ counts·loss + l1·|w| + l2·w²/2, from `weights` `[columns + 1, LANES]`.

    The last weight is the bias. `truth` and `counts` are `[rows, LANES]`, and so is `scores`, which
    gets the log-odds of every row, even one that counts 0. `limits` are the most rounds, and the
    relative gain that a round must make.
    """
    (l1, l2), (rounds, tol), size = penalty, limits, len(weights)
    state = aligned(len(truth), 2 * LANES, weights).reshape(len(truth), 2, LANES)
    before = aligned(size, LANES, weights)
    _rescore(columns, weights, scores)
    value = _objective(truth, counts, l1, l2, weights, scores, state)
    for _ in range(rounds):
        for column in range(size):
            store(before, column, load(weights, column))
        for count in range(_PASSES):
            _pass(columns, l1, l2, count == 0, weights, state)
            _refit_bias(weights, state)
        reached = value
        for halving in range(_HALVINGS + 2):  # Newton's step overshoots for rare labels.
            _rescore(columns, weights, scores)
            reached = _objective(truth, counts, l1, l2, weights, scores, state)
            worse = ~(value * (1 + 1e-5) + 1e-9 >= reached)
            if not any_lane(worse):
                break
            for column in range(size):
                old, new = load(before, column), load(weights, column)
                back = (old + new) * 0.5 if halving < _HALVINGS else old
                store(weights, column, where(worse, back, new))
        if not any_lane(value - reached > value * tol):
            break
        value = reached
