"""The inner loop of the General F-measure Maximizer (Dembczyński et al. 2011)."""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine


@routine
def _sort_descending(order: Array, keys: Array) -> None:
    """An insertion sort, which takes linear time when little has changed since the last."""
    for end in range(1, len(order)):
        item, place = order[end], end
        while place and keys[order[place - 1]] < keys[item]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = item


@kernel
def best_sets(chances: Array, sizes: Array, candidates: Array, chosen: Array) -> Array:
    """Mark each row's best set of its `candidates` in `chosen`, and return its expected F1.

    In a set of k labels, a label adds 2 · its chance / (k + its size). One that adds 0 is left out.
    """
    expected_f1, gains = np.zeros(len(chances)), np.empty(chances.shape[1])
    best = np.empty(candidates.shape[1], np.int64)
    for row, order in enumerate(candidates):
        best_length = 0
        for length in range(1, len(order) + 1):
            bound = 0.0  # No longer set can reach more, as every gain falls with the length.
            for label in order:
                gains[label] = 2 * chances[row, label] / (length + sizes[row, label])
                bound += gains[label]
            if bound <= expected_f1[row]:
                break
            _sort_descending(order, gains)
            f1 = 0.0
            for label in order[:length]:
                f1 += gains[label]
            if f1 > expected_f1[row]:
                expected_f1[row], best_length = f1, length
                for place in range(length):
                    best[place] = order[place]
        for label in best[:best_length]:
            chosen[row, label] = chances[row, label] > 0
    return expected_f1
