"""The gradient of the document energy, a document at a time."""

import numpy as np

from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, load, load_first, splat, store, store_first


@kernel
def pull(
    start: int,
    stop: int,
    beliefs: Array,
    context: Array,
    weights: Array,
    outward: Array,
    inward: Array,
    out: Array,
) -> None:
    """Project each token's beliefs, sum over the rest of its groups, and project the sums back.

    `outward` is `[classes, K, width]` and `inward` `[classes, width, K]`. Each relation has an
    equal part of the width, which is a multiple of the lanes. `weights` is 0 under the mask.
    """
    (_, length, states), relations, width = beliefs.shape, weights.shape[2], outward.shape[2]
    own = np.empty((length, width), beliefs.dtype)
    sums, others, part = np.empty_like(own), np.empty(width, beliefs.dtype), width // relations
    for example in range(start, stop):
        sums[:] = 0
        for at in range(length):
            kind = context[example, at, relations]
            for relation in range(relations):
                first = context[example, at, relation]
                for column in range(relation * part, (relation + 1) * part, LANES):
                    total = splat(0.0, own)
                    for state in range(states):
                        total += load(outward, (kind, state, column)) * beliefs[example, at, state]
                    store(own, (at, column), total)
                    store(sums, (first, column), load(sums, (first, column)) + total)
        for at in range(length):
            kind = context[example, at, relations]
            for relation in range(relations):
                first, weight = context[example, at, relation], weights[example, at, relation]
                for column in range(relation * part, (relation + 1) * part, LANES):
                    rest = load(sums, (first, column)) - load(own, (at, column))
                    store(others, column, rest * weight)
            for state in range(0, states, LANES):
                a = b = c = d = splat(0.0, own)  # Four sums, so that none waits for the last.
                left = states - state
                for row in range(0, width, 4):
                    a += load_first(inward, (kind, row, state), left) * others[row]
                    b += load_first(inward, (kind, row + 1, state), left) * others[row + 1]
                    c += load_first(inward, (kind, row + 2, state), left) * others[row + 2]
                    d += load_first(inward, (kind, row + 3, state), left) * others[row + 3]
                store_first(out, (example, at, state), left, a + b + c + d)
