"""Chains that lie one after another, with no padding, and share one table of moves.

Chain c has the rows from `bounds[c]` to `bounds[c + 1]`. Work arrays and tables are padded to whole
vectors. `onward` has the weight of each move, and `inward` is its transpose. `padding` is 0 for a
state that can start a chain, in its first row, or follow another, in its second; else it is -inf.
"""

import numpy as np

from gspen.kernels.elementary import exp
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    lane_max,
    lane_min,
    lane_sum,
    load,
    load_first,
    maximum,
    splat,
    store,
    store_first,
    where,
)

_SAFE = 1e-29  # In a sum that is above this, the terms that underflow do not matter.
_STRETCH = 64  # Beliefs are normalised after this many positions, before rounding adds up.


@routine
def _times(vectors: Array, row: int, table: Array, column: int) -> Vector:
    """`vectors[row] @ table`, from `column` on. The table has an even number of rows."""
    even = odd = splat(0.0, table)
    for state in range(0, len(table), 2):
        even += load(table, (state, column)) * vectors[np.uint64(row), np.uint64(state)]
        odd += load(table, (state + 1, column)) * vectors[np.uint64(row), np.uint64(state + 1)]
    return even + odd


@kernel
def marginals(
    start: int,
    stop: int,
    bounds: Array,
    scores: Array,
    onward: Array,
    inward: Array,
    padding: Array,
    forward: Array,
    priors: Array,
    log_z: Array,
    beliefs: Array,
) -> bool:
    """Run the scaled forward-backward algorithm. Return False if probabilities were too small.

    `forward` gets the forward messages, and `priors` the same before a position's own scores.
    """
    states, width = scores.shape[1], onward.shape[1]
    ratios, least = np.empty((2, width), scores.dtype), splat(1.0, scores)
    for chain in range(start, stop):
        low, high = bounds[chain], bounds[chain + 1]
        total, product, scale = 0.0, 1.0, splat(1.0, scores)
        for row in range(low, high):
            peaks, sums = splat(-np.inf, scores), splat(0.0, scores)
            for column in range(0, width, LANES):
                values = load_first(scores, (row, column), states - column)
                values += load(padding, (min(row - low, 1), column))
                store(forward, (row, column), values)
                peaks = maximum(peaks, values)
            peak = lane_max(peaks)
            for column in range(0, width, LANES):
                weights = exp(load(forward, (row, column)) - peak)
                prior = _times(forward, row - 1, onward, column) if row > low else scale
                weights, least = weights * (prior * scale), where(prior > least, least, prior)
                store(priors, (row, column), prior)
                store(forward, (row, column), weights)
                sums += weights
            mass = lane_sum(sums)
            total, product, scale = total + peak, product * mass, 1.0 / splat(mass, scores)
            if not 1e-200 < product < 1e200:
                total, product = total + np.log(product), 1.0
        log_z[chain] = total + np.log(product)
        if not (lane_min(least) > _SAFE and np.isfinite(log_z[chain])):
            return False

        for row in range(high - 1, low - 1, -1):
            sums = splat(0.0, scores)
            for column in range(0, width, LANES):
                belief = load(forward, (row, column)) * scale
                if row < high - 1:
                    belief *= _times(ratios, (row + 1) & 1, inward, column)
                store_first(beliefs, (row, column), states - column, belief)
                store(ratios, (row & 1, column), belief / load(priors, (row, column)))
                sums += belief
            scale = splat(1.0 if (high - row) % _STRETCH else 1 / lane_sum(sums), scores)
    return True


@kernel
def covariances(
    start: int,
    stop: int,
    bounds: Array,
    onward: Array,
    inward: Array,
    forward: Array,
    priors: Array,
    beliefs: Array,
    seed: Array,
    out: Array,
) -> None:
    """Write each state's covariance with a path's sum of `seed`: the backward pass of `marginals`.

    Each row of `seed` must have a mean of 0 under the beliefs.
    """
    states, width = seed.shape[1], onward.shape[1]
    carried = np.empty((2, width), seed.dtype)
    for chain in range(start, stop):
        low, high = bounds[chain], bounds[chain + 1]
        for row in range(low, high):  # The expected sum up to a position, given its state.
            for column in range(0, width, LANES):
                left = states - column
                past = splat(0.0, seed)
                if row > low:
                    past = _times(carried, (row - 1) & 1, onward, column)
                    past = past / load(priors, (row, column))
                past += load_first(seed, (row, column), left)
                store(carried, (row & 1, column), past * load(forward, (row, column)))
                belief = load_first(beliefs, (row, column), left)
                store_first(out, (row, column), left, past * belief)
        for row in range(high - 1, low, -1):  # The same after it, times the state's belief.
            for column in range(0, width, LANES):
                left = states - column
                future = load_first(seed, (row, column), left)
                future *= load_first(beliefs, (row, column), left)
                if row < high - 1:
                    future += load(carried, (1, column))
                store(carried, (0, column), future / load(priors, (row, column)))
            for column in range(0, width, LANES):
                left, place = states - column, (row - 1, column)
                future = _times(carried, 0, inward, column) * load(forward, place)
                store(carried, (1, column), future)
                store_first(out, place, left, load_first(out, place, left) + future)


@kernel
def best_paths(
    start: int,
    stop: int,
    bounds: Array,
    scores: Array,
    table: Array,
    inward: Array,
    ahead: Array,
    path: Array,
) -> bool:
    """Run the Viterbi algorithm from each chain's end. Return False if one has no legal path.

    Here `inward` has the moves' scores, padded with -inf. Ties go to the lower state.
    """
    states, width = scores.shape[1], inward.shape[1]
    for chain in range(start, stop):
        low, high, level = bounds[chain], bounds[chain + 1], splat(0.0, scores)
        for row in range(high - 1, low - 1, -1):
            peaks = splat(-np.inf, scores)
            for column in range(0, width, LANES):
                best = splat(0.0, scores)
                if row < high - 1:
                    best = splat(-np.inf, scores)
                    for state in range(states):
                        move = load(inward, (state, column))
                        best = maximum(best, move + ahead[np.uint64(row + 1), state])
                best += load_first(scores, (row, column), states - column) - level
                store(ahead, (row, column), best)
                peaks = maximum(peaks, best)
            level = splat(lane_max(peaks), scores)  # Growing sums would lose their precision.
        for row in range(low, high):
            chosen, peak = 0, -np.inf
            for state in range(states):
                value = ahead[row, state]
                if row > low:
                    value += table[path[row - 1], state]
                if value > peak:
                    chosen, peak = state, value
            if peak == -np.inf:
                return False
            path[row] = chosen
    return True
