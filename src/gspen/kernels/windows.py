"""A hidden layer that reads a window of tokens."""

import numpy as np

from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, load_first, maximum, splat, store_first

RADIUS = 2
WINDOW = 2 * RADIUS + 1


@kernel
def around(values: Array, sentence_lengths: Array, padding: int) -> Array:
    """The values around each token, `[tokens, window]`, padded past its sentence's ends."""
    windows, start = np.empty((len(values), WINDOW), np.int64), 0
    for length in sentence_lengths:
        for token in range(start, start + length):
            for offset in range(WINDOW):
                neighbour = token + offset - RADIUS
                is_inside = start <= neighbour < start + length
                windows[token, offset] = values[neighbour] if is_inside else padding
        start += length
    return windows


@kernel
def activate(terms: Array, windows: Array, bias: Array, hidden: Array) -> None:
    """Fill `hidden` with ReLU(bias + Σ over the offsets of `terms[neighbour, offset]`)."""
    units = hidden.shape[1]
    for token in range(len(hidden)):
        for unit in range(0, units, LANES):
            total = load_first(bias, unit, units - unit)
            for offset in range(WINDOW):
                total += load_first(terms, (windows[token, offset], offset, unit), units - unit)
            store_first(hidden, (token, unit), units - unit, maximum(splat(0.0, total), total))
