"""Bucket elimination, an example at a time, in float64 and the log domain.

`gspen.oracles.buckets` defines the plan. All of an example's factors lie in one flat array, each
with its lowest axis varying fastest. Only the messages are kept: the way down builds a step's table
again, and replaces each factor in its bucket by that factor's marginal.

A table is built an axis at a time, and a factor is added as soon as its last axis is there. So a
bucket's edges cost together about as much as one pass over its table.
"""

import math

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine, subkernel

Plan = tuple[Array, Array, Array, Array]

_LOWEST = float(np.finfo(np.float64).min)
"""Stands in for a peak of -inf, so that subtracting it leaves -inf and not NaN."""


@routine
def _lay_out(sizes: Array, steps: Array, states: int, offsets: Array) -> int:
    """Find where each factor starts in the flat array, and return the largest table's size."""
    nodes, edges = sizes[0], sizes[1]
    largest = states
    offsets[0] = 0
    for number in range(nodes + edges):
        offsets[number + 1] = offsets[number] + (states if number < nodes else states * states)
    for step in range(nodes):
        rows = states ** steps[step, 1]
        offsets[nodes + edges + step + 1] = offsets[nodes + edges + step] + rows
        largest = max(largest, rows * states)
    return largest


@subkernel
def _load(unary: Array, pairwise: Array, sizes: Array, flipped: Array, values: Array) -> None:
    """Copy an example's node and edge tables to the start of the flat array."""
    states = unary.shape[1]
    for node in range(sizes[0]):
        for state in range(states):
            values[node * states + state] = unary[node, state]
    for edge in range(sizes[1]):
        table = values[(sizes[0] + edge * states) * states :]
        for first in range(states):
            for second in range(states):
                entry = first * states + second if flipped[edge] else second * states + first
                table[entry] = pairwise[edge, first, second]


@subkernel
def _store(values: Array, sizes: Array, flipped: Array, unary: Array, pairwise: Array) -> None:
    """The inverse of `_load`."""
    states = unary.shape[1]
    for node in range(sizes[0]):
        for state in range(states):
            unary[node, state] = values[node * states + state]
    for edge in range(sizes[1]):
        table = values[(sizes[0] + edge * states) * states :]
        for first in range(states):
            for second in range(states):
                entry = first * states + second if flipped[edge] else second * states + first
                pairwise[edge, first, second] = table[entry]


@routine
def _find_places(axes: int, states: int, places: Array) -> int:
    """Map each entry of a table, up to a factor's last axis, to the factor's. Return how many."""
    places[0] = 0
    size = 1
    stride = 1
    while axes:
        for state in range(1, states):
            block = places[state * size :]
            shift = np.uint32(state * stride * (axes & 1))
            for entry in range(size):
                block[entry] = places[entry] + shift
        if axes & 1:
            stride *= states
        size *= states
        axes >>= 1
    return size


@subkernel
def _combine(
    bucket: Array, offsets: Array, states: int, values: Array, places: Array, table: Array
) -> None:
    """Add up a bucket's factors in `table`."""
    table[0] = 0.0
    size = 1
    for row in range(len(bucket)):
        factor = values[offsets[bucket[row, 0]] :]
        grown = _find_places(bucket[row, 1], states, places)
        for first in range(size, grown, size):
            block, block_places = table[first:], places[first:]
            for entry in range(size):
                block[entry] = table[entry] + factor[block_places[entry]]
        for entry in range(size):
            table[entry] += factor[places[entry]]
        size = grown


@subkernel
def _project(
    bucket: Array, offsets: Array, states: int, values: Array, places: Array, table: Array
) -> None:
    """Replace each of a bucket's factors by the sum of `table` over the axes that it lacks."""
    size = 0
    for row in range(len(bucket) - 1, -1, -1):
        number = bucket[row, 0]
        factor = values[offsets[number] : offsets[number + 1]]
        folded = _find_places(bucket[row, 1], states, places)
        for first in range(folded, size, folded):
            block = table[first:]
            for entry in range(folded):
                table[entry] += block[entry]
        size = folded
        for entry in range(len(factor)):
            factor[entry] = 0.0
        for entry in range(size):
            factor[places[entry]] += table[entry]


@routine
def _peak(scores: Array, first: int, stop: int) -> float:
    peak = scores[np.uint64(first)]
    for entry in range(first + 1, stop):
        peak = max(peak, scores[np.uint64(entry)])
    return peak


@subkernel
def _maximise(table: Array, states: int, message: Array) -> None:
    """Write the peak of each of a table's rows."""
    for row in range(len(message)):
        message[row] = _peak(table, row * states, (row + 1) * states)


@routine
def _condition_pair(table: Array, row: int, temperature: float) -> tuple[float, float]:
    """`_condition_row` for two states, with one `exp` and no branch that depends on the data."""
    pair = table[2 * row :]
    peak = max(pair[0], pair[1])
    shortfall = min(pair[0], pair[1]) - max(peak, _LOWEST)
    weight = math.exp(shortfall / temperature)
    total = 1.0 + weight
    likelier = int(pair[1] > pair[0])
    pair[likelier] = 1.0 / total
    pair[1 - likelier] = weight / total
    return peak, total


@routine
def _condition_row(table: Array, row: int, states: int, temperature: float) -> tuple[float, float]:
    """Replace a row by its softmax. Return its peak, and its total weight if the peak's is 1."""
    if states == 2:
        return _condition_pair(table, row, temperature)
    peak = _peak(table, row * states, (row + 1) * states)
    scores = table[row * states :]
    total = 0.0
    for state in range(states):
        scores[state] = math.exp((scores[state] - max(peak, _LOWEST)) / temperature)
        total += scores[state]
    total = max(total, 1.0)
    for state in range(states):
        scores[state] /= total
    return peak, total


@subkernel
def _soften(table: Array, states: int, temperature: float, message: Array) -> None:
    """Turn a table into its node's conditionals, and write each row's soft maximum."""
    for row in range(len(message)):
        peak, total = _condition_row(table, row, states, temperature)
        message[row] = peak + temperature * math.log(total)


@subkernel
def _condition(table: Array, states: int, temperature: float, rows: int) -> None:
    """Turn a table into its node's conditionals."""
    for row in range(rows):
        _condition_row(table, row, states, temperature)


@subkernel
def _level(message: Array) -> float:
    """Subtract a message's peak, so that rounding does not grow with the graph, and return it."""
    peak = _peak(message, 0, len(message))
    for row in range(len(message)):
        message[row] -= max(peak, _LOWEST)
    return peak


@subkernel
def _weigh(table: Array, states: int, beliefs: Array) -> None:
    """Turn conditionals into the joint beliefs, given the separator's."""
    for row in range(len(beliefs)):
        for state in range(states):
            table[np.uint64(row * states + state)] *= beliefs[row]


@routine
def _mean(conditionals: Array, slopes: Array, row: int, states: int) -> float:
    mean = 0.0
    for entry in range(row * states, (row + 1) * states):
        mean += conditionals[np.uint64(entry)] * slopes[np.uint64(entry)]
    return mean


@subkernel
def _workspace(sizes: Array, steps: Array, states: int) -> tuple[Array, Array, Array, Array]:
    """Return the factors' offsets, and room for the factors, a table's places and a table."""
    offsets = np.empty(2 * sizes[0] + sizes[1] + 1, np.int64)
    largest = _lay_out(sizes, steps, states, offsets)
    return offsets, np.empty(offsets[-1]), np.empty(largest, np.uint32), np.empty(largest)


@subkernel
def _example_plan(plan: Plan, example: int) -> Plan:
    sizes, steps, factors, flipped = plan
    graph = example if len(sizes) > 1 else 0
    return sizes[graph], steps[graph], factors[graph], flipped[graph]


@routine
def _factor_entry(entry: int, axes: int, states: int) -> int:
    """Return the entry of a factor that goes with one entry of its bucket's table."""
    place = 0
    stride = 1
    while axes:
        if axes & 1:
            place += entry % states * stride
            stride *= states
        entry //= states
        axes >>= 1
    return place


@kernel
def best(
    start: int, stop: int, plan: Plan, unary: Array, pairwise: Array, value: Array, labels: Array
) -> None:
    """Add the best score to `value`, and write its labelling. Ties go to the lower state."""
    states = unary.shape[2]
    for example in range(start, stop):
        sizes, steps, factors, flipped = _example_plan(plan, example)
        offsets, values, places, table = _workspace(sizes, steps, states)
        _load(unary[example], pairwise[example], sizes, flipped, values)
        messages = offsets[sizes[0] + sizes[1] :]
        for step in range(sizes[0]):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            _combine(bucket, offsets, states, values, places, table)
            message = values[messages[step] : messages[step + 1]]
            _maximise(table, states, message)
            value[example] += _level(message)

        # Each factor's entry under the labels so far. A message's is the row of its step's table.
        chosen = np.zeros(len(offsets), np.int64)
        scores = table[:states]
        for step in range(sizes[0] - 1, -1, -1):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            first = chosen[sizes[0] + sizes[1] + step] * states
            for state in range(states):
                scores[state] = 0.0
            for row in range(len(bucket)):
                number = bucket[row, 0]
                chosen[number] = _factor_entry(first, bucket[row, 1], states)
                for state in range(states):
                    scores[state] += values[offsets[number] + chosen[number] + state]
            label = 0
            for state in range(1, states):
                label = state if scores[state] > scores[label] else label
            labels[example, steps[step, 0]] = label
            for row in range(len(bucket)):
                chosen[bucket[row, 0]] += label


@kernel
def marginals(
    start: int,
    stop: int,
    plan: Plan,
    unary: Array,
    pairwise: Array,
    temperature: float,
    value: Array,
    out_unary: Array,
    out_pairwise: Array,
) -> None:
    """Add τ·log Z to `value`, and write the marginals."""
    states = unary.shape[2]
    for example in range(start, stop):
        sizes, steps, factors, flipped = _example_plan(plan, example)
        offsets, values, places, table = _workspace(sizes, steps, states)
        _load(unary[example], pairwise[example], sizes, flipped, values)
        messages = offsets[sizes[0] + sizes[1] :]
        for step in range(sizes[0]):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            _combine(bucket, offsets, states, values, places, table)
            message = values[messages[step] : messages[step + 1]]
            _soften(table, states, temperature, message)
            value[example] += _level(message)

        for step in range(sizes[0] - 1, -1, -1):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            _combine(bucket, offsets, states, values, places, table)
            beliefs = values[messages[step] : messages[step + 1]]
            if steps[step, 1] == 0:
                beliefs[0] = 1.0
            _condition(table, states, temperature, len(beliefs))
            _weigh(table, states, beliefs)
            _project(bucket, offsets, states, values, places, table)
        _store(values, sizes, flipped, out_unary[example], out_pairwise[example])


@kernel
def covariances(
    start: int,
    stop: int,
    plan: Plan,
    unary: Array,
    pairwise: Array,
    temperature: float,
    along_unary: Array,
    along_pairwise: Array,
) -> None:
    """Replace a direction by its score's covariance with each state and each pair.

    That is τ times the marginals' derivative in that direction and, as the Hessian of log Z is
    symmetric, also their backward pass. It is `marginals`, with a slope carried beside each number.
    """
    states = unary.shape[2]
    for example in range(start, stop):
        sizes, steps, factors, flipped = _example_plan(plan, example)
        offsets, values, places, table = _workspace(sizes, steps, states)
        slopes, slope_table = np.empty(len(values)), np.empty(len(table))
        _load(unary[example], pairwise[example], sizes, flipped, values)
        _load(along_unary[example], along_pairwise[example], sizes, flipped, slopes)
        messages = offsets[sizes[0] + sizes[1] :]
        for step in range(sizes[0]):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            _combine(bucket, offsets, states, values, places, table)
            _combine(bucket, offsets, states, slopes, places, slope_table)
            message = values[messages[step] : messages[step + 1]]
            _soften(table, states, temperature, message)
            for row in range(len(message)):
                slopes[messages[step] + row] = _mean(table, slope_table, row, states)
            _level(message)

        for step in range(sizes[0] - 1, -1, -1):
            bucket = factors[steps[step, 2] : steps[step, 3]]
            _combine(bucket, offsets, states, values, places, table)
            _combine(bucket, offsets, states, slopes, places, slope_table)
            beliefs = values[messages[step] : messages[step + 1]]
            belief_slopes = slopes[messages[step] :]
            if steps[step, 1] == 0:
                beliefs[0] = 1.0
                belief_slopes[0] = 0.0
            _condition(table, states, temperature, len(beliefs))
            for row in range(len(beliefs)):
                mean = _mean(table, slope_table, row, states)
                for entry in range(row * states, (row + 1) * states):
                    slope = belief_slopes[row] + beliefs[row] * (slope_table[entry] - mean)
                    slope_table[entry] = table[entry] * slope
            _weigh(table, states, beliefs)
            _project(bucket, offsets, states, values, places, table)
            _project(bucket, offsets, states, slopes, places, slope_table)
        _store(slopes, sizes, flipped, along_unary[example], along_pairwise[example])
