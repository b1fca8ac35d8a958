"""A linear-chain CRF, a sequence at a time, with the tags along the lanes.

`emissions` is `[rows, K]`, and `mask` and `tags` are `[rows]`. With `layout` = (length, a, b),
position t of example i is row i·a + t·b, which serves batch-first and time-first data alike. Masked
positions are skipped.

These kernels take the usual case only, and check for it as they go. They report anything else, from
a NaN to scores too far apart, and the caller then turns to the general oracles.
"""

import numpy as np

from gspen.kernels.blocks import aligned
from gspen.kernels.elementary import exp
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    first_lane,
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
    widen,
)

Layout = tuple[int, int, int]

# The likelihood multiplies probabilities, and `exp` rounds those under 5e-38 to 0. That is harmless
# while whatever they would have been added to stays above this.
_SAFE = 1e-29

# Sums in float32 are moved to float64, and beliefs renormalised, after this many positions.
_STRETCH = 64


@kernel
def _padded(table: Array, fill: float) -> Array:
    padded = aligned(len(table), -(-table.shape[1] // LANES) * LANES, table)
    for row in range(padded.shape[0]):
        for column in range(padded.shape[1]):
            padded[row, column] = table[row, column] if column < table.shape[1] else fill
    return padded


@kernel
def _rows(mask: Array, layout: Layout, example: int, rows: Array) -> int:
    """Write the rows of an example's unmasked positions, and return how many there are."""
    count = 0
    for step in range(layout[0]):
        rows[count] = example * layout[1] + step * layout[2]
        count += len(mask) == 0 or mask[rows[count]] != 0
    return count


@routine
def _first_best(scores: Array, row: int, bonus: Array, which: int) -> int:
    """The first tag with the highest `scores[row] + bonus[which]`."""
    peaks, best_tag = splat(-np.inf, scores), 0
    for tag in range(0, scores.shape[1], LANES):
        peaks = maximum(load(scores, (row, tag)) + load(bonus, (which, tag)), peaks)
    peak = lane_max(peaks)
    for tag in range(scores.shape[1] - LANES, -1, -LANES):
        lane = first_lane(load(scores, (row, tag)) + load(bonus, (which, tag)) >= peak)
        best_tag = tag + lane if lane < LANES else best_tag
    return best_tag


@routine
def _flaw(scores: Vector) -> Vector:
    """1 in the lanes that hold NaN or +inf."""
    return where(scores < np.inf, 0.0, splat(1.0, scores))


@kernel
def decode(
    start: int,
    stop: int,
    emissions: Array,
    mask: Array,
    layout: Layout,
    first: Array,
    between: Array,
    last: Array,
    tags: Array,
    ends: Array,
) -> bool:
    """Write the examples' best tags one after another, and where each example's tags end."""
    size, rows = len(first), np.empty(layout[0] + 1, np.int64)
    onward, inward = _padded(between, -np.inf), _padded(between.T, -np.inf)
    opening, closing = _padded(first[None], -np.inf), _padded(last[None], -np.inf)
    width, flaws, written = onward.shape[1], splat(0.0, first), 0
    best = aligned(layout[0], width, first)
    for column in range(0, width, LANES):
        flaws += _flaw(load(opening, (0, column))) + _flaw(load(closing, (0, column)))
        for tag in range(size):
            flaws += _flaw(load(onward, (tag, column)))

    for example in range(start, stop):
        length = _rows(mask, layout, example, rows)
        for step in range(length):
            peaks = splat(-np.inf, first)
            for column in range(0, width, LANES):
                even = odd = load(opening, (0, column))
                if step:  # Two running maxima halve the wait for each.
                    even = odd = load(onward, (size - 1, column)) + best[step - 1, size - 1]
                    for tag in range(0, size - 1, 2):
                        even = maximum(even, load(onward, (tag, column)) + best[step - 1, tag])
                        odd = maximum(
                            odd, load(onward, (tag + 1, column)) + best[step - 1, tag + 1]
                        )
                scores = load_first(emissions, (rows[step], column), size - column)
                flaws += _flaw(scores)
                scores += maximum(even, odd)
                store(best, (step, column), scores)
                peaks = maximum(peaks, scores)
            peak = lane_max(peaks)
            if not abs(peak) < np.inf:
                return False
            if abs(peak) > 64:  # Scores that kept growing would lose their precision.
                for column in range(0, width, LANES):
                    store(best, (step, column), load(best, (step, column)) - peak)
        if length:
            tag = tags[written + length - 1] = _first_best(best, length - 1, closing, 0)
            if not (0 <= tag < size and best[length - 1, tag] + last[tag] > -np.inf):
                return False
            for step in range(length - 2, -1, -1):
                tag = _first_best(best, step, inward, min(tag, size - 1))
                tags[written + step] = tag
        written += length
        ends[example - start] = written
    return lane_max(flaws) == 0


@kernel
def _weights(table: Array) -> tuple[Array, float]:
    """exp(table − shift), padded with zeros, and the shift, which is NaN if the table is flawed."""
    weights = _padded(table, -np.inf)
    peaks, flaws = splat(-np.inf, table), splat(0.0, table)
    for row in range(len(weights)):
        for column in range(0, weights.shape[1], LANES):
            peaks = maximum(peaks, load(weights, (row, column)))
            flaws += _flaw(load(weights, (row, column)))
    shift = lane_max(peaks)
    for row in range(len(weights)):
        for column in range(0, weights.shape[1], LANES):
            store(weights, (row, column), exp(load(weights, (row, column)) - shift))
    return weights, shift if lane_max(flaws) == 0 else np.nan


@routine
def _product(vectors: Array, row: int, matrix: Array, column: int) -> Vector:
    """`vectors[row] @ matrix`, from `column` on."""
    size, even, odd = len(matrix), splat(0.0, matrix), splat(0.0, matrix)
    for tag in range(0, size - 1, 2):
        even += load(matrix, (tag, column)) * vectors[row, tag]
        odd += load(matrix, (tag + 1, column)) * vectors[row, tag + 1]
    if size % 2:
        odd += load(matrix, (size - 1, column)) * vectors[row, size - 1]
    return even + odd


@routine
def _scale(vectors: Array, row: int, factor: float) -> None:
    for column in range(0, vectors.shape[1], LANES):
        store(vectors, (row, column), load(vectors, (row, column)) * factor)


@kernel
def log_likelihood(
    start: int,
    stop: int,
    emissions: Array,
    mask: Array,
    layout: Layout,
    first: Array,
    between: Array,
    last: Array,
    tags: Array,
    out: Array,
    filtered: Array,
    predicted: Array,
) -> bool:
    """Write each example's log-likelihood to `out`, by the scaled forward algorithm.

    For `backward`, `filtered` `[rows, padded K]` gets P(tag | the positions so far), and
    `predicted` the weight of each tag before its own emission.
    """
    size, rows = len(first), np.empty(layout[0] + 1, np.int64)
    onward, step_shift = _weights(between)
    closing, last_shift = _weights(last[None])
    opening, real = _padded(first[None], -np.inf), _padded(np.zeros_like(first[None]), -np.inf)
    width, flaws = onward.shape[1], splat(0.0, first)
    for example in range(start, stop):
        length = _rows(mask, layout, example, rows)
        total, product, mass = 0.0, 1.0, 1.0
        for step in range(length):
            row, tag, peaks = rows[step], tags[rows[step]], splat(-np.inf, first)
            if not 0 <= tag < size:
                return False
            for column in range(0, width, LANES):
                scores = load_first(emissions, (row, column), size - column)
                scores += load(real if step else opening, (0, column))
                store(filtered, (row, column), scores)
                peaks, flaws = maximum(peaks, scores), flaws + _flaw(scores)
            peak = lane_max(peaks)
            total += np.float64(filtered[row, tag]) - peak
            if step:
                total += np.float64(between[tags[rows[step - 1]], tag]) - step_shift

            sums, least = splat(0.0, first), splat(1.0, first)
            for column in range(0, width, LANES):
                weights = exp(load(filtered, (row, column)) - peak)
                if step:
                    prior = _product(filtered, rows[step - 1], onward, column)
                    prior = where(load(real, (0, column)) < 0.0, 1.0, prior)
                    store(predicted, (row, column), prior)
                    weights, least = weights * prior, where(prior < least, prior, least)
                store(filtered, (row, column), weights)
                sums += weights
            if not lane_min(least) * mass > _SAFE:
                return False
            mass = lane_sum(sums)
            _scale(filtered, row, 1 / mass)
            product *= mass
            if not 1e-200 < product < 1e200:
                total, product = total - np.log(product), 1.0

        if length:
            sums = splat(0.0, first)
            for column in range(0, width, LANES):
                sums += load(filtered, (rows[length - 1], column)) * load(closing, (0, column))
            if not lane_sum(sums) * mass > _SAFE:
                return False
            total += np.float64(last[tags[rows[length - 1]]]) - last_shift
            total -= np.log(product * lane_sum(sums))
        out[example] = min(total, 0.0)
        if not (abs(total) < np.inf and out[example] > -np.inf):
            return False
    return lane_max(flaws) == 0 and step_shift < np.inf


@kernel
def backward(
    start: int,
    stop: int,
    mask: Array,
    layout: Layout,
    between: Array,
    last: Array,
    tags: Array,
    filtered: Array,
    predicted: Array,
    seed: Array,
    by_emission: Array,
    by_parameter: Array,
) -> None:
    """The gradient of Σ seed·log-likelihood: the true counts less the expected ones.

    It is written to the unmasked rows of `by_emission`, and to `by_parameter` `[K + 2, K]`, whose
    rows are those of `between`, then `first`, then `last`.
    """
    size, rows = len(last), np.empty(layout[0] + 1, np.int64)
    inward, closing = _weights(between.T)[0], _weights(last[None])[0]
    width = inward.shape[1]
    counts, pairs = np.zeros((size + 2, width)), np.zeros((size, width))
    beliefs, ratios = aligned(1, width, last), aligned(_STRETCH, width, last)
    sources, held = np.empty(_STRETCH, np.int64), 0
    seeds = np.empty(_STRETCH, last.dtype)
    for example in range(start, stop):
        length, weight = _rows(mask, layout, example, rows), seed[example]
        for step in range(length - 1, -1, -1):
            row, tag, sums = rows[step], tags[rows[step]], splat(0.0, last)
            for column in range(0, width, LANES):
                if step == length - 1:
                    future = load(closing, (0, column))
                else:
                    future = _product(ratios, held - 1, inward, column)
                store(beliefs, (0, column), load(filtered, (row, column)) * future)
                sums += load(beliefs, (0, column))
            if step == length - 1 or held == _STRETCH:
                _scale(beliefs, 0, 1 / lane_sum(sums))
            if held == _STRETCH:
                held = _add_pairs(filtered, sources, seeds, ratios, held, pairs)

            for column in range(0, width, LANES):
                change = load(beliefs, (0, column)) * -weight
                store_first(by_emission, (row, column), size - column, change)
                for end, reached in ((size, step == 0), (size + 1, step == length - 1)):
                    if reached:
                        store(counts, (end, column), load(counts, (end, column)) + widen(change))
                if step:
                    ratio = load(beliefs, (0, column)) / load(predicted, (row, column))
                    store(ratios, (held, column), ratio)
            by_emission[row, tag] += weight
            counts[tags[rows[step - 1]] if step else size, tag] += weight
            if step == length - 1:
                counts[size + 1, tag] += weight
            if step:
                sources[held], seeds[held], held = rows[step - 1], weight, held + 1

    _add_pairs(filtered, sources, seeds, ratios, held, pairs)
    for tag in range(size):
        for before in range(size + 2):
            expected = pairs[before, tag] * inward[tag, before] if before < size else 0.0
            by_parameter[before, tag] = counts[before, tag] - expected


@routine
def _add_pairs(
    filtered: Array, sources: Array, seeds: Array, ratios: Array, count: int, pairs: Array
) -> int:
    """Add Σ seed · filtered[source] ⊗ ratio over `count` steps to `pairs`. Return 0."""
    for column in range(0, pairs.shape[1], LANES):
        for step in range(count):
            store(ratios, (step, column), load(ratios, (step, column)) * seeds[step])
        for tag in range(len(pairs)):
            total = splat(0.0, ratios)
            for step in range(count):
                total += load(ratios, (step, column)) * filtered[sources[step], tag]
            store(pairs, (tag, column), load(pairs, (tag, column)) + widen(total))
    return 0
