"""The gradient of the document energy, and its backward pass, a document at a time.

A row is a token, and document d has the rows from `bounds[d]` to `bounds[d + 1]`. `context` has the
first row of a token's group under each relation, and then its class. `outward` and `inward` are
`[classes, K, relations, part]`, where a part is a multiple of the lanes.
"""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import LANES, Vector, lane_sum, load, splat, store

NUM_RELATIONS = 5


@routine
def _project(beliefs: Array, context: Array, table: Array, low: int, high: int, out: Array) -> None:
    """Write each token's projection to `out[0]`, and each group's sum at its first in `out[1]`."""
    for token in range(high - low):
        row = low + token
        token_class = context[row, NUM_RELATIONS]
        for column in range(0, table.shape[3], LANES):
            a = b = c = d = e = splat(0.0, table)
            for state in range(table.shape[1]):
                belief = beliefs[row, state]
                a += load(table, (token_class, state, 0, column)) * belief
                b += load(table, (token_class, state, 1, column)) * belief
                c += load(table, (token_class, state, 2, column)) * belief
                d += load(table, (token_class, state, 3, column)) * belief
                e += load(table, (token_class, state, 4, column)) * belief
            for relation, projection in enumerate((a, b, c, d, e)):
                group = 1, context[row, relation] - low, relation, column
                store(out, (0, token, relation, column), projection)
                store(out, (1, token, relation, column), splat(0.0, table))
                store(out, group, load(out, group) + projection)


@routine
def _others(projected: Array, token: int, first: int, relation: int, column: int) -> Vector:
    """The sum of the projections of the rest of a token's group."""
    own = load(projected, (0, token, relation, column))
    return load(projected, (1, first, relation, column)) - own


@kernel
def energy_grad(
    start: int,
    stop: int,
    bounds: Array,
    context: Array,
    beliefs: Array,
    weights: Array,
    outward: Array,
    inward: Array,
    room: Array,
    out: Array,
) -> None:
    """Project each token's beliefs, sum over the rest of its groups, and project the sums back.

    `room` is `[2, the longest document, relations, part]`.
    """
    totals = np.empty((inward.shape[1], LANES), inward.dtype)
    for document in range(start, stop):
        low, high = bounds[document], bounds[document + 1]
        _project(beliefs, context, outward, low, high, room)
        for row in range(low, high):
            token, token_class = row - low, context[row, NUM_RELATIONS]
            firsts, weight = context[row], weights[row]
            for column in range(0, inward.shape[3], LANES):
                a = _others(room, token, firsts[0] - low, 0, column) * weight[0]
                b = _others(room, token, firsts[1] - low, 1, column) * weight[1]
                c = _others(room, token, firsts[2] - low, 2, column) * weight[2]
                d = _others(room, token, firsts[3] - low, 3, column) * weight[3]
                e = _others(room, token, firsts[4] - low, 4, column) * weight[4]
                for state in range(len(totals)):
                    total = load(totals, state) if column else splat(0.0, inward)
                    total += load(inward, (token_class, state, 0, column)) * a
                    total += load(inward, (token_class, state, 1, column)) * b
                    total += load(inward, (token_class, state, 2, column)) * c
                    total += load(inward, (token_class, state, 3, column)) * d
                    total += load(inward, (token_class, state, 4, column)) * e
                    store(totals, state, total)
            for state in range(len(totals)):
                out[row, state] = lane_sum(load(totals, state))


@kernel
def backward(
    start: int,
    stop: int,
    bounds: Array,
    context: Array,
    beliefs: Array,
    weights: Array,
    outward: Array,
    inward: Array,
    seed: Array,
    rooms: Array,
    by_weight: Array,
    by_table: Array,
) -> None:
    """Write the gradient of ⟨seed, `energy_grad`⟩ in the weights, which are equal within a group.

    Those in `outward` and `inward` are added to `by_table`. `rooms` is two of `energy_grad`'s.
    """
    of_beliefs, of_seed = rooms[0], rooms[1]
    for document in range(start, stop):
        low, high = bounds[document], bounds[document + 1]
        _project(beliefs, context, outward, low, high, of_beliefs)
        _project(seed, context, inward, low, high, of_seed)
        for row in range(low, high):
            token, token_class = row - low, context[row, NUM_RELATIONS]
            for relation in range(NUM_RELATIONS):
                first, weight = context[row, relation] - low, weights[row, relation]
                total = splat(0.0, inward)
                for column in range(0, inward.shape[3], LANES):
                    heard = _others(of_beliefs, token, first, relation, column)
                    total += heard * load(of_seed, (0, token, relation, column))
                    heard *= weight
                    echo = _others(of_seed, token, first, relation, column) * weight
                    for state in range(inward.shape[1]):
                        place = 0, token_class, state, relation, column
                        store(by_table, place, load(by_table, place) + echo * beliefs[row, state])
                        place = 1, token_class, state, relation, column
                        store(by_table, place, load(by_table, place) + heard * seed[row, state])
                by_weight[row, relation] = lane_sum(total)
