"""A linear-chain CRF, a sequence at a time, with the tags along the lanes.

`emissions` is `[rows, K]`, and `mask` and `tags` are `[rows]`. With `layout` = (length, a, b),
position t of example i is row i·a + t·b, which serves batch-first and time-first data alike. Masked
positions are skipped. `moves` is what `padded_moves` makes of the CRF's parameters.

These kernels take the usual case only, and check for it as they go. For anything else, from a NaN
to scores too far apart, they return False or None, and the caller turns to the general oracles.
"""

import numpy as np

from gspen.kernels.blocks import aligned
from gspen.kernels.elementary import exp
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import (
    LANES,
    Vector,
    any_lane,
    first_lane,
    first_lanes,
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
    with_width,
)
from gspen.kernels.vector_matrix import add_outer_products, max_sum, sum_product

Layout = tuple[int, int, int]

Vectors = tuple[int, ...]
"""As long as a row of `moves` has vectors, or empty. Numba compiles anew for each length."""

# The likelihood multiplies probabilities, and `exp` rounds those under 5e-38 to 0. That is harmless
# while whatever they would have been added to stays above this.
_SAFE = 1e-29

# Sums in float32 are moved to float64, and beliefs renormalised, after about this many positions.
_STRETCH = 64

# The rows of `moves` after the K of the transitions. The last is 0, but for the padding.
_FIRST, _LAST, _REAL = -3, -2, -1


@kernel
def padded_moves(size: int, first: Array, between: Array, last: Array) -> Array | None:
    """Stack the parameters as `[K + 3, padded K]`, padded with -inf, if their shapes fit."""
    if not size == len(first) == len(last) == between.shape[0] == between.shape[1]:
        return None
    moves = aligned(size + 3, -(-size // LANES) * LANES, first)
    for row in range(size + 3):
        store(moves, (row, moves.shape[1] - LANES), splat(-np.inf, first))
    for tag in range(size):
        moves[_FIRST, tag], moves[_LAST, tag], moves[_REAL, tag] = first[tag], last[tag], 0
        for following in range(size):
            moves[tag, following] = between[tag, following]
    return moves


@kernel
def forbid(moves: Array, first: Array, between: Array, last: Array) -> None:
    """Write -inf to `moves` where these flags are False."""
    for tag in range(len(first)):
        for row, legal in ((_FIRST, first), (_LAST, last)):
            moves[row, tag] = moves[row, tag] if legal[tag] else -np.inf
        for following in range(len(first)):
            moves[tag, following] = moves[tag, following] if between[tag, following] else -np.inf


def vectors_of(moves: Array) -> Vectors:
    """Short rows of float32 are faster with a constant width. All others share one kernel."""
    count = moves.shape[1] // LANES
    return (0,) * count if count <= 4 and moves.itemsize == 4 else ()


@routine
def _transposed(source: Array, fill: float, target: Array) -> None:
    """Transpose the K × K table of `source` into `target` `[K, padded K]`."""
    for row in range(len(target)):
        store(target, (row, target.shape[1] - LANES), splat(fill, target))
        for column in range(len(target)):
            target[row, column] = source[column, row]


@routine
def _rows(mask: Array, layout: Layout, example: int, rows: Array) -> int:
    """Write the rows of an example's unmasked positions, and return how many there are."""
    count = np.uint64(0)  # Unsigned, or each index would be tested for a wrap-around.
    for step in range(layout[0]):
        rows[count] = row = np.uint64(example * layout[1] + step * layout[2])
        count += np.uint64(len(mask) == 0 or mask[row] != 0)
    return int(np.int64(count))


@routine
def _is_flawed(scores: Vector) -> Vector:
    """The lanes that hold NaN or +inf."""
    return ~(scores < np.inf)


@routine
def _has_flaw(moves: Array) -> bool:
    flaws = _is_flawed(splat(0.0, moves))
    for row in range(len(moves)):
        for column in range(0, moves.shape[1], LANES):
            flaws |= _is_flawed(load(moves, (row, column)))
    return any_lane(flaws)


@kernel
def decode(
    start: int,
    stop: int,
    emissions: Array,
    mask: Array,
    layout: Layout,
    moves: Array,
    vectors: Vectors,
    paths: Array,
) -> bool:
    """Find the best tags by the Viterbi algorithm. Ties go to the lower tag.

    A row of `paths` `[B, length + 1]` gets the unmasked positions' tags, and last their number.
    """
    size, width, longest = emissions.shape[1], len(vectors) * LANES or moves.shape[1], layout[0]
    room, moves = (
        with_width(aligned(size + 2 * longest, width, moves), width),
        with_width(moves, width),
    )
    inward, best, arriving = room[:size], room[size : size + longest], room[size + longest :]
    rows = np.empty(longest + 1, np.uint64)
    _transposed(moves, -np.inf, inward)
    if _has_flaw(moves):
        return False
    for example in range(start, stop):
        length = paths[example, -1] = _rows(mask, layout, example, rows)
        if length and not (
            _best_prefixes(emissions, rows[:length], moves, inward, arriving, best)
            and _trace_back(moves, inward, arriving, best, paths[example, :length])
        ):
            return False
    return True


@kernel
def unpack_paths(paths: Array, mask: Array, layout: Layout, tags: Array) -> None:
    """Write what `decode` found to the unmasked rows of `tags`."""
    rows = np.empty(layout[0] + 1, np.uint64)
    for example in range(len(paths)):
        for step in range(_rows(mask, layout, example, rows)):
            tags[rows[step]] = paths[example, step]


@routine
def _best_prefixes(
    emissions: Array, rows: Array, moves: Array, inward: Array, arriving: Array, best: Array
) -> bool:
    """Write the best score of a path to each tag, before its emission and after it."""
    size, width = emissions.shape[1], moves.shape[1]
    flaws = _is_flawed(splat(0.0, moves))
    for column in range(0, width, LANES):
        store(arriving, (0, column), load(moves[_FIRST], column))
    for step in range(len(rows)):
        if step:
            _max_step(best[step - 1], moves[:size], inward, arriving[step])
        given, peaks = emissions[rows[step]], splat(-np.inf, moves)
        for column in range(0, width, LANES):
            scores = load_first(given, column, size - column)
            flaws |= _is_flawed(scores)
            scores += load(arriving, (step, column))
            store(best, (step, column), scores)
            peaks = maximum(peaks, scores)
        if any_lane(peaks > 64.0) or not any_lane(peaks > -64.0):
            peak = lane_max(peaks)  # Scores that kept growing would lose their precision.
            if not abs(peak) < np.inf:
                return False
            for column in range(0, width, LANES):
                store(best, (step, column), load(best, (step, column)) - peak)
    return not any_lane(flaws)


@routine
def _max_step(scores: Array, table: Array, transposed: Array, out: Array) -> None:
    """`max_sum`, but for a last tag that is alone in its vector, which is quicker by itself.

    That is common, as a scheme has two or four tags for each type, and an O.
    """
    last = len(out) - LANES
    if last and len(table) == last + 1:
        max_sum(scores, table, out[:last])
        peak = splat(_max_of_sums(scores, transposed[last]), out)
        store(out, last, where(first_lanes(1), peak, -np.inf))
    else:
        max_sum(scores, table, out)


@routine
def _max_of_sums(left: Array, right: Array) -> float:
    peaks = splat(-np.inf, left)
    for column in range(0, len(left), LANES):
        peaks = maximum(peaks, load(left, column) + load(right, column))
    return lane_max(peaks)


@routine
def _trace_back(moves: Array, inward: Array, arriving: Array, best: Array, path: Array) -> bool:
    """Find again which tag each maximum came from: that is quicker than noting it each time."""
    final = len(path) - 1
    peak = _max_of_sums(best[final], moves[_LAST])
    if not abs(peak) < np.inf:
        return False
    tag = path[final] = _first_to_reach(peak, best[final], moves[_LAST])
    for step in range(final, 0, -1):
        tag = path[step - 1] = _first_to_reach(arriving[step, tag], best[step - 1], inward[tag])
    return True


@routine
def _first_to_reach(peak: float, scores: Array, bonus: Array) -> np.uint64:
    """The first tag whose `scores + bonus` is `peak`, which is the highest."""
    tag = 0
    for column in range(len(scores) - LANES, -1, -LANES):
        lane = first_lane(load(scores, column) + load(bonus, column) >= peak)
        tag = column + lane if lane < LANES else tag
    return np.uint64(tag)


@routine
def _exponentiate(table: Array, weights: Array) -> float:
    """Write exp(table − shift), whose largest entry is 1, and return the shift."""
    peaks = splat(-np.inf, table)
    for row in range(len(table)):
        for column in range(0, table.shape[1], LANES):
            peaks = maximum(peaks, load(table, (row, column)))
    shift = lane_max(peaks)
    for row in range(len(table)):
        for column in range(0, table.shape[1], LANES):
            store(weights, (row, column), exp(load(table, (row, column)) - shift))
    return shift


@routine
def _dot(left: Array, right: Array) -> float:
    sums = splat(0.0, left)
    for column in range(0, len(left), LANES):
        sums += load(left, column) * load(right, column)
    return lane_sum(sums)


@kernel
def log_likelihood(
    start: int,
    stop: int,
    emissions: Array,
    mask: Array,
    layout: Layout,
    moves: Array,
    vectors: Vectors,
    tags: Array,
    is_summed: bool,
    out: Array,
    by_emission: Array,
) -> Array | None:
    """Write each example's log-likelihood to `out`, by the scaled forward-backward algorithm.

    If `by_emission` has rows, the unmasked ones get the gradient: the true counts less the expected
    ones. Return that in the parameters, with the rows of `moves`: `[stop − start, K + 2, K]`, or
    its sum `[1, K + 2, K]`.
    """
    size, width, longest = emissions.shape[1], len(vectors) * LANES or moves.shape[1], layout[0]
    room = with_width(aligned(2 * size + 2, width, moves), width)
    onward, inward, closing, message = room[:size], room[size:-2], room[-2], room[-1]
    shifts = _exponentiate(moves[:size], onward), _exponentiate(moves[_LAST:_REAL], room[-2:])
    _transposed(onward, 0.0, inward)
    onward[:, size:] = 1  # Then the padding's prior is never the least.
    if _has_flaw(moves):
        return None
    indices = np.empty((2, longest + 1), np.uint64)
    # The rows of several examples wait here, to be added to `pairs` together.
    waiting = aligned(2 * (_STRETCH + longest), width, moves).reshape(2, _STRETCH + longest, width)
    waiting, moves = with_width(waiting, width), with_width(moves, width)
    counts, pairs = np.zeros((size + 2, width)), np.zeros((size + 1, width))
    count = 0 if len(by_emission) == 0 else 1 if is_summed else stop - start
    by_parameter, held = np.zeros((count, size + 2, size), moves.dtype), 0

    for example in range(start, stop):
        length, total = _rows(mask, layout, example, indices[0]), 0.0
        rows, path = indices[0, :length], indices[1, :length]
        filtered, gains = waiting[0, held:], waiting[1, held:]
        if length:
            total = _score_moves(rows, tags, moves, shifts, path)
            if not total > -np.inf:
                return None
            total += _forward(
                emissions, rows, path, moves, onward, closing, message, filtered, gains
            )
        out[example] = min(total, 0.0)
        if not (abs(total) < np.inf and out[example] > -np.inf):
            return None
        if count == 0:
            continue
        if length:
            _backward(rows, inward, closing, message, filtered, gains, by_emission)
            _count_true_tags(rows, path, by_emission, counts)
        held += length
        is_due = not is_summed or example == stop - 1
        if is_due or held >= _STRETCH:
            _add_pairs(waiting[0, :held], waiting[1, :held], pairs)
            held = 0
        if is_due:
            _collect(counts, pairs, onward, by_parameter[min(example - start, count - 1)])
    return by_parameter


@routine
def _score_moves(
    rows: Array, tags: Array, moves: Array, shifts: tuple[float, float], path: Array
) -> float:
    """Copy the true tags to `path`, and return the shifted scores of their moves and of the last.

    It is NaN if one is not a tag.
    """
    total = 0.0
    for step in range(len(rows)):
        path[step] = tags[rows[step]]
        if path[step] >= np.uint64(len(moves) + _FIRST):
            return np.nan
        if step:
            total += np.float64(moves[path[step - 1], path[step]]) - shifts[0]
    return total + (np.float64(moves[_LAST, path[-1]]) - shifts[1])


@routine
def _forward(
    emissions: Array,
    rows: Array,
    path: Array,
    moves: Array,
    onward: Array,
    closing: Array,
    prior: Array,
    filtered: Array,
    gains: Array,
) -> float:
    """Return the true tags' emissions less log Z; or NaN, for a flaw or if a term may be lost.

    `filtered[t]` is `gains[t] · (filtered[t − 1] @ onward)`. A gain is exp(emission − the peak),
    over the sum of `filtered[t − 1]`. That sum is taken during the product, where the sum of
    `filtered[t]` would hold up the next one.
    """
    size, width = onward.shape
    flaws, least = _is_flawed(splat(0.0, moves)), splat(1.0, moves)
    total, product, mass = 0.0, 1.0, moves.dtype.type(1)
    for column in range(0, width, LANES):
        store(prior, column, splat(1.0, moves))
    for step in range(len(rows)):
        given, bonus = emissions[rows[step]], moves[_REAL if step else _FIRST]
        peaks = splat(-np.inf, moves)
        for column in range(0, width, LANES):
            scores = load_first(given, column, size - column) + load(bonus, column)
            store(gains, (step, column), scores)
            peaks, flaws = maximum(peaks, scores), flaws | _is_flawed(scores)
        peak = lane_max(peaks)
        total += np.float64(gains[step, path[step]]) - peak
        if step:
            sum_product(filtered[step - 1], onward, prior)
        scale, sums = 1.0 / splat(mass, moves), splat(0.0, moves)
        for column in range(0, width, LANES):
            gain, weights = exp(load(gains, (step, column)) - peak) * scale, load(prior, column)
            store(gains, (step, column), gain)
            store(filtered, (step, column), gain * weights)
            sums, least = sums + gain * weights, where(weights < least, weights, least)
        product, mass = product * mass, lane_sum(sums)
        if not 1e-200 < product < 1e200:
            total, product = total - np.log(product), 1.0
    mass = _dot(filtered[len(rows) - 1], closing)
    is_safe = lane_min(least) > _SAFE and mass > _SAFE and not any_lane(flaws)
    return total - np.log(product * mass) if is_safe else np.nan


@routine
def _backward(
    rows: Array,
    inward: Array,
    closing: Array,
    future: Array,
    filtered: Array,
    gains: Array,
    by_emission: Array,
) -> None:
    """Write minus the marginals to `by_emission`, and multiply each gain by its tag's future.

    The marginals of a move are then `filtered[t − 1] ⊗ gains[t]`, times the move's weight.
    """
    (size, width), change = inward.shape, splat(0.0, future)
    for column in range(0, width, LANES):
        store(future, column, load(closing, column))
    for step in range(len(rows) - 1, -1, -1):
        if step == len(rows) - 1 or step % _STRETCH == _STRETCH - 1:
            scale = 1.0 / splat(_dot(filtered[step], future), future)
            for column in range(0, width, LANES):
                store(future, column, load(future, column) * scale)
        out = by_emission[rows[step]]
        for column in range(0, width, LANES):
            ahead = load(future, column)
            store(gains, (step, column), load(gains, (step, column)) * ahead)
            change = 0.0 - load(filtered, (step, column)) * ahead
            if column < width - LANES:
                store(out, column, change)
        store_first(out, width - LANES, size - (width - LANES), change)
        if step:
            sum_product(gains[step], inward, future)
    for column in range(0, width, LANES):
        store(gains, (0, column), splat(0.0, gains))  # No move leads here.


@routine
def _count_true_tags(rows: Array, path: Array, by_emission: Array, counts: Array) -> None:
    """Add a sequence's true tags and moves. Its ends' gradients are those of their emissions."""
    size = by_emission.shape[1]
    for step in range(len(rows)):
        by_emission[rows[step], path[step]] += 1
        if step:
            counts[path[step - 1], path[step]] += 1
    for end, row in ((size, rows[0]), (size + 1, rows[-1])):
        for column in range(0, size, LANES):
            change = widen(load_first(by_emission, (row, column), size - column))
            store(counts, (end, column), load(counts, (end, column)) + change)


@routine
def _add_pairs(filtered: Array, gains: Array, pairs: Array) -> None:
    for first in range(1, len(gains), 2 * _STRETCH):
        add_outer_products(filtered[first - 1 :], gains[first : first + 2 * _STRETCH], pairs)


@routine
def _collect(counts: Array, pairs: Array, onward: Array, by_parameter: Array) -> None:
    """Write the counts less the expected moves, and start both sums anew."""
    size = len(onward)
    for row in range(size + 2):
        for tag in range(size):
            expected = pairs[row, tag] * onward[row, tag] if row < size else 0.0
            by_parameter[row, tag] = counts[row, tag] - expected
    counts[:], pairs[:] = 0, 0
