"""The KL projection of independent nodes' beliefs on counts, by ascent on one multiplier at a time.

These are Bregman's cyclic projections (1967). A count's multiplier scales its cells, where a cell
is node · K + state.
"""

import math

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine

_MAX_SWEEPS = 3000


@routine
def _shares(beliefs: Array, cells: Array, entry: int) -> tuple[float, float, int]:
    """Return an entry's node's belief inside and outside the count, and the next node's entry."""
    states = beliefs.shape[1]
    node = cells[entry] // states
    inside = outside = 0.0
    for state in range(states):
        if entry < len(cells) and cells[entry] == node * states + state:
            inside += beliefs[node, state]
            entry += 1
        else:
            outside += beliefs[node, state]
    return inside, outside, entry


@routine
def _moments(beliefs: Array, cells: Array) -> tuple[float, float]:
    """Return the count's mean and variance."""
    mean = variance = 0.0
    entry = 0
    while entry < len(cells):
        inside, outside, entry = _shares(beliefs, cells, entry)
        mean += inside
        variance += inside * outside
    return mean, variance


@routine
def _scale(beliefs: Array, cells: Array, factor: float) -> None:
    """Multiply the count's cells by a factor, and normalise their nodes."""
    states = beliefs.shape[1]
    entry = 0
    while entry < len(cells):
        node = cells[entry] // states
        inside, outside, following = _shares(beliefs, cells, entry)
        for place in range(entry, following):
            beliefs[node, cells[place] % states] *= factor
        for state in range(states):
            beliefs[node, state] /= inside * factor + outside
        entry = following


@kernel
def project(
    beliefs: Array,
    starts: Array,
    cells: Array,
    lower: Array,
    upper: Array,
    tol: float,
    errors: Array,
) -> None:
    """Project `beliefs` `[B, N, K]` in place, and write how far each example's counts are off.

    Count c has the sorted `cells[starts[c]:starts[c + 1]]`.
    """
    multipliers = np.empty(len(lower))
    for example in range(len(beliefs)):
        multipliers[:] = 0
        for _ in range(_MAX_SWEEPS):
            errors[example] = 0
            for count in range(len(lower)):
                members = cells[starts[count] : starts[count + 1]]
                mean, variance = _moments(beliefs[example], members)
                multiplier = multipliers[count]
                least = upper[count] if multiplier < 0 else lower[count]
                most = lower[count] if multiplier > 0 else upper[count]
                miss = min(max(mean, least), most) - mean
                errors[example] = max(errors[example], abs(miss))
                if abs(miss) <= tol or variance < 1e-200:
                    continue
                # The variance grows at most as exp(step), so this Newton step cannot overshoot.
                step = math.copysign(math.log1p(abs(miss) / variance), miss)
                if multiplier * (multiplier + step) < 0:
                    step = -multiplier
                multipliers[count] += step
                _scale(beliefs[example], members, math.exp(step))
            if errors[example] <= tol:
                break
