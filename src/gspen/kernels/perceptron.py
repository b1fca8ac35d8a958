"""Training a network with one hidden layer of ReLUs on sparse rows.

After ReLU and dropout most hidden units are 0 too, so both layers read only some rows of their
weights. A layer is `[inputs + 1, outputs]`: its last row is the bias, and its outputs are padded
to whole strips with weights of 0, which stay 0.
"""

import numpy as np

from gspen.kernels.draws import uniform
from gspen.kernels.elementary import exp
from gspen.kernels.hashing import mixed
from gspen.kernels.products import STRIP, Csr, combine_rows
from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import LANES, lane_sum, load, magnitude, splat, store, where

Layers = tuple[Array, Array]

_Entries = tuple[Array, Array]  # The positions and the values of a sparse vector.


@routine
def _dropout(entries: _Entries, rate: float, key: np.uint64, bias_row: int, out: _Entries) -> int:
    """Write the entries that survive, scaled up, and then a 1 for the bias. Return how many."""
    (positions, values), (kept_positions, kept_values) = entries, out
    seed, scale, count = int(key >> np.uint64(33)), np.float32(1 / (1 - rate)), 0
    for entry in range(len(values)):
        kept_positions[count], kept_values[count] = positions[entry], values[entry] * scale
        count += (uniform(seed, entry) >= rate) & (values[entry] != 0)
    kept_positions[count], kept_values[count] = bias_row, 1
    return count + 1


@routine
def _to_slopes(log_odds: Array, labels: Array, weight: float) -> None:
    """Replace log-odds by the slopes of their weighted cross-entropy: 0 for an unknown label."""
    for start in range(0, len(log_odds), LANES):
        scores = load(log_odds, start)
        odds = exp(0.0 - magnitude(scores))
        store(log_odds, start, where(scores > 0.0, 1.0, odds) / (1.0 + odds))
    for label in range(len(labels)):
        slope = (log_odds[label] - np.float32(labels[label])) * weight
        log_odds[label] = slope if labels[label] >= 0 else 0
    for padding in range(len(labels), len(log_odds)):
        log_odds[padding] = 0


@routine
def _add_outer(entries: _Entries, slopes: Array, gradient: Array) -> None:
    """Add the outer product of a layer's inputs and its outputs' slopes to its gradient."""
    rows, values = entries
    for entry in range(len(rows)):
        row, value = rows[entry], values[entry]
        for strip in range(0, len(slopes), STRIP):
            for offset in range(0, STRIP, LANES):
                cell = row, strip + offset
                store(gradient, cell, load(gradient, cell) + load(slopes, strip + offset) * value)


@routine
def _dot(matrix: Array, row: int, vector: Array) -> float:
    first = second = third = fourth = splat(0.0, vector)
    for start in range(0, len(vector), STRIP):
        first += load(matrix, (row, start)) * load(vector, start)
        second += load(matrix, (row, start + LANES)) * load(vector, start + LANES)
        third += load(matrix, (row, start + 2 * LANES)) * load(vector, start + 2 * LANES)
        fourth += load(matrix, (row, start + 3 * LANES)) * load(vector, start + 3 * LANES)
    return lane_sum(first + second + third + fourth)


@kernel
def add_gradient(
    examples: tuple[Csr, Array, Array],
    batch: Array,
    dropouts: tuple[float, float],
    key: np.uint64,
    layers: Layers,
    gradients: Layers,
) -> None:
    """Add the gradient of the weighted cross-entropy, summed over the examples in `batch`.

    `examples` are features, labels (0, 1, or negative if unknown) and weights. `dropouts` are the
    rates of the features and of the hidden units. `key` and an example's number decide its draws.
    """
    (starts, columns, values), labels, weights = examples
    (first, second), (input_dropout, dropout) = layers, dropouts
    num_features, num_units = len(first) - 1, len(second) - 1
    longest = 0
    for example in batch:
        longest = max(longest, starts[example + 1] - starts[example])
    kept = np.empty(longest + 1, np.int32), np.empty(longest + 1, np.float32)
    alive = np.empty(num_units + 1, np.int32), np.empty(num_units + 1, np.float32)
    hidden, outputs = np.empty(first.shape[1], np.float32), np.empty(second.shape[1], np.float32)
    for example in batch:
        own_key = mixed(key, example)
        row = slice(starts[example], starts[example + 1])
        features = columns[row], values[row]
        count = _dropout(features, input_dropout, mixed(own_key, 1), num_features, kept)
        inputs = kept[0][:count], kept[1][:count]
        combine_rows(first, inputs[0], inputs[1], hidden)
        for unit in range(num_units):
            alive[0][unit], alive[1][unit] = unit, max(hidden[unit], 0)
        units = alive[0][:num_units], alive[1][:num_units]
        count = _dropout(units, dropout, mixed(own_key, 2), num_units, alive)
        active = alive[0][:count], alive[1][:count]
        combine_rows(second, active[0], active[1], outputs)

        # From here on, `outputs` and `hidden` hold the loss's slopes.
        _to_slopes(outputs, labels[example], weights[example])
        _add_outer(active, outputs, gradients[1])
        hidden[:] = 0
        for unit in active[0][:-1]:
            hidden[unit] = _dot(second, unit, outputs) / (1 - dropout)
        _add_outer(inputs, hidden, gradients[0])
