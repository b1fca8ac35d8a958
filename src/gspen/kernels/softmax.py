"""The cross-entropy of a softmax, with the examples along the lanes."""

import numpy as np

from gspen.kernels.elementary import exp
from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, load_first, maximum, splat, store, store_first

_NEGLIGIBLE = -60.0  # A smaller logit would lead to subnormal numbers, which are slow.


@kernel
def cross_entropy(logits: Array, chosen: Array, weights: Array) -> float:
    """Return the weighted loss, and replace `logits` `[alternatives, n]` by its gradient."""
    loss, peaks, totals = 0.0, np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for start in range(0, len(chosen), LANES):
        count = min(LANES, len(chosen) - start)
        peak, total = splat(-np.inf, logits), splat(0.0, logits)
        for alternative in range(len(logits)):
            peak = maximum(load_first(logits, (alternative, start), count), peak)
        store(peaks, 0, peak)
        for row in range(start, start + count):
            loss += weights[row] * (peaks[row - start] - logits[chosen[row], row])
        for alternative in range(len(logits)):
            odds = exp(maximum(load_first(logits, (alternative, start), count) - peak, _NEGLIGIBLE))
            store_first(logits, (alternative, start), count, odds)
            total += odds
        store(totals, 0, total)
        scale = load_first(weights, start, count) / total
        for alternative in range(len(logits)):
            odds = load_first(logits, (alternative, start), count)
            store_first(logits, (alternative, start), count, odds * scale)
        for row in range(start, start + count):
            loss += weights[row] * np.log(np.float64(totals[row - start]))
            logits[chosen[row], row] -= weights[row]
    return loss
