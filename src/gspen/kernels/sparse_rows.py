"""Sparse matrices of a training step, which are so small that SciPy's checks would take longer."""

import numpy as np

from gspen.kernels.draws import uniform
from gspen.kernels.products import Csr
from gspen.kernels.runtime import Array, kernel
from gspen.kernels.vector import LANES, load, store

KEEP_ALL = np.empty(0, np.float32)
"""As the `keep_probabilities` of `take`."""


@kernel
def distinct(values: Array, limit: int) -> tuple[Array, Array]:
    """The distinct `values`, all below `limit`, in order of first use, and each one's number."""
    ranks, count = np.zeros(limit, np.uint32), 0  # from 1
    firsts, numbers = np.empty(len(values) + 1, np.int64), np.empty(len(values), np.uint32)
    for place in range(len(values)):
        value = values[place]
        firsts[count] = value
        count += ranks[value] == 0
        ranks[value] = ranks[value] or count
        numbers[place] = ranks[value] - 1
    return firsts[:count], numbers


@kernel
def take(matrix: Csr, rows: Array, keep_probabilities: Array, seed: int) -> Csr:
    """These rows and then an empty one. Any `keep_probabilities`, by column, thin their entries."""
    starts, columns, values = matrix
    size = 0
    for row in rows:
        size += starts[row + 1] - starts[row]
    new_starts, count = np.zeros(len(rows) + 2, np.int64), 0
    new_columns, new_values = np.empty(size, np.uint32), np.empty(size, values.dtype)
    keeps_all = len(keep_probabilities) == 0
    for place in range(len(rows)):
        for entry in range(starts[rows[place]], starts[rows[place] + 1]):
            new_columns[count], new_values[count] = columns[entry], values[entry]
            count += keeps_all or uniform(seed, entry) < keep_probabilities[columns[entry]]
        new_starts[place + 1] = count
    new_starts[-1] = count
    return new_starts, new_columns[:count], new_values[:count]


@kernel
def transposed_product(left: Csr, num_columns: int, right: Array) -> Array:
    """`left.T @ right`, where the width of `right` is a multiple of the lanes."""
    starts, columns, values = left
    out = np.zeros((num_columns, right.shape[1]), right.dtype)
    for row in range(len(right)):
        # An unsigned index needs no test for whether it counts from the end.
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, value = columns[entry], values[entry]
            for first in range(0, out.shape[1], LANES):
                term = load(right, (row, first)) * value
                store(out, (column, first), load(out, (column, first)) + term)
    return out
