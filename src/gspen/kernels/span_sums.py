"""Sum-product over legal spans, in time linear in the states, where no move has a score of its own.

The states are O, and then B, I, E and S of each type. All that a move depends on is whether a span
is open, and of which type. So one number, `closed`, stands for the states O, E and S together.
"""

import numpy as np

from gspen.kernels.elementary import exp
from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, lane_max, load_first, maximum, splat, store_first, where

_B, _I, _E, _S = range(1, 5)
_LOWEST = -80.0  # Below the best state of its position. No legal path then underflows to 0.


@kernel
def exponentiate(scores: Array, allowed: Array, potentials: Array, shifts: Array) -> None:
    """Fill in each row's best allowed score, and exp(score − that) where `allowed` is 1, or else 0.

    `allowed` has a row for each of `scores`, or one for all.
    """
    states = scores.shape[1]
    for row in range(len(scores)):
        flags, peaks = allowed[min(row, len(allowed) - 1)], splat(-np.inf, scores)
        for state in range(0, states, LANES):
            is_allowed = load_first(flags, state, states - state) > 0.0
            values = load_first(scores, (row, state), states - state)
            peaks = maximum(peaks, where(is_allowed, values, -np.inf))
        shifts[row] = peak = lane_max(peaks)
        for state in range(0, states, LANES):
            is_allowed = load_first(flags, state, states - state) > 0.0
            values = maximum(load_first(scores, (row, state), states - state) - peak, _LOWEST)
            weights = where(is_allowed, exp(values), 0.0)
            store_first(potentials, (row, state), states - state, weights)


@kernel
def span_marginals(potentials: Array, lengths: Array, log_z: Array, marginals: Array) -> None:
    """Fill in each sentence's log Z, and `marginals`, which like `potentials` are `[rows, K]`."""
    types = potentials.shape[1] // 4
    longest = lengths.max()
    # Before each position: the scaled mass of the prefixes that are closed, and of each open type.
    closed, opened = np.empty(longest + 1), np.empty((longest + 1, types))
    scales, open_suffixes = np.empty(longest), np.empty(types)
    start = 0
    for sentence, length in enumerate(lengths):
        closed[0], opened[0], log_z[sentence] = 1.0, 0.0, 0.0
        for at in range(length):
            row = potentials[start + at]
            ending, continuing = closed[at] * row[0], 0.0
            for kind in range(types):
                first = 4 * kind
                ending += closed[at] * row[first + _S] + opened[at, kind] * row[first + _E]
                mass = closed[at] * row[first + _B] + opened[at, kind] * row[first + _I]
                opened[at + 1, kind] = mass
                continuing += mass
            scale = 1 / (ending + continuing)
            closed[at + 1], scales[at] = ending * scale, scale
            for kind in range(types):
                opened[at + 1, kind] *= scale
            log_z[sentence] -= np.log(scale)
        log_z[sentence] += np.log(closed[length])

        closed_suffix = 1 / closed[length]
        open_suffixes[:] = 0
        for at in range(length - 1, -1, -1):
            row, out = potentials[start + at], marginals[start + at]
            if_closed = closed_suffix * scales[at]
            closed_suffix = row[0] * if_closed
            out[0] = closed[at] * closed_suffix
            for kind in range(types):
                first, if_open = 4 * kind, open_suffixes[kind] * scales[at]
                begins, is_single = row[first + _B] * if_open, row[first + _S] * if_closed
                is_inside, ends = row[first + _I] * if_open, row[first + _E] * if_closed
                out[first + _B], out[first + _S] = closed[at] * begins, closed[at] * is_single
                out[first + _I] = opened[at, kind] * is_inside
                out[first + _E] = opened[at, kind] * ends
                closed_suffix += begins + is_single
                open_suffixes[kind] = is_inside + ends
        start += length
