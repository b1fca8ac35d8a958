"""The gradient of the document energy, a document at a time."""

import numpy as np

from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, load, load_first, splat, store, store_first


@kernel
def energy_grad(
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
    projected = np.empty((length, width), beliefs.dtype)
    sums, others, part = (
        np.empty_like(projected),
        np.empty(width, beliefs.dtype),
        width // relations,
    )
    for example in range(start, stop):
        sums[:] = 0
        for token in range(length):
            token_class = context[example, token, relations]
            for relation in range(relations):
                first = context[example, token, relation]
                for column in range(relation * part, (relation + 1) * part, LANES):
                    total = splat(0.0, projected)
                    for state in range(states):
                        total += (
                            load(outward, (token_class, state, column))
                            * beliefs[example, token, state]
                        )
                    store(projected, (token, column), total)
                    store(sums, (first, column), load(sums, (first, column)) + total)
        for token in range(length):
            token_class = context[example, token, relations]
            for relation in range(relations):
                first, weight = context[example, token, relation], weights[example, token, relation]
                for column in range(relation * part, (relation + 1) * part, LANES):
                    rest = load(sums, (first, column)) - load(projected, (token, column))
                    store(others, column, rest * weight)
            for state in range(0, states, LANES):
                a = b = c = d = splat(0.0, projected)  # Four sums, so that none waits for the last.
                left = states - state
                for row in range(0, width, 4):
                    a += load_first(inward, (token_class, row, state), left) * others[row]
                    b += load_first(inward, (token_class, row + 1, state), left) * others[row + 1]
                    c += load_first(inward, (token_class, row + 2, state), left) * others[row + 2]
                    d += load_first(inward, (token_class, row + 3, state), left) * others[row + 3]
                store_first(out, (example, token, state), left, a + b + c + d)
