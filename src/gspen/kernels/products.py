"""Products of a sparse matrix that are dense."""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine
from gspen.kernels.vector import LANES, load, load_first, splat, store_first

STRIP = 4 * LANES
"""The sums of this many columns stay in registers, and hide each other's latency."""

Csr = tuple[Array, Array, Array]
"""Where each row starts, and the column and the value of each entry."""


@kernel
def add_product(left: Csr, right: Csr, out: Array) -> None:
    """Add `left @ right` to the dense matrix `out`. SciPy would build it sparse, in two passes."""
    (starts, middles, factors), (firsts, columns, values) = left, right
    for row in range(len(out)):
        sums = out[row]
        for entry in range(starts[row], starts[row + 1]):
            middle, factor = middles[entry], factors[entry]
            span = slice(firsts[middle], firsts[middle + 1])
            for column, value in zip(columns[span], values[span]):  # noqa: B905 (Numba lacks it)
                sums[column] += factor * value


@kernel
def row_squares(starts: Array, values: Array) -> Array:
    """Return each row's product with itself."""
    squares = np.empty(len(starts) - 1, np.float32)
    for row in range(len(squares)):
        total = 0.0
        for value in values[starts[row] : starts[row + 1]]:
            total += value * value
        squares[row] = total
    return squares


@routine
def combine_rows(matrix: Array, rows: Array, factors: Array, out: Array) -> None:
    """Write `factors @ matrix[rows]` to `out`."""
    for start in range(0, len(out), STRIP):
        left = len(out) - start
        first = second = third = fourth = splat(0.0, out)
        if left >= STRIP:  # Masked loads are slower.
            for entry in range(len(rows)):
                row, factor = rows[entry], factors[entry]
                first += load(matrix, (row, start)) * factor
                second += load(matrix, (row, start + LANES)) * factor
                third += load(matrix, (row, start + 2 * LANES)) * factor
                fourth += load(matrix, (row, start + 3 * LANES)) * factor
        else:
            for entry in range(len(rows)):
                row, factor = rows[entry], factors[entry]
                first += load_first(matrix, (row, start), left) * factor
                second += load_first(matrix, (row, start + LANES), left - LANES) * factor
                third += load_first(matrix, (row, start + 2 * LANES), left - 2 * LANES) * factor
                fourth += load_first(matrix, (row, start + 3 * LANES), left - 3 * LANES) * factor
        store_first(out, start, left, first)
        store_first(out, start + LANES, left - LANES, second)
        store_first(out, start + 2 * LANES, left - 2 * LANES, third)
        store_first(out, start + 3 * LANES, left - 3 * LANES, fourth)


@kernel
def times_dense(left: Csr, right: Array, out: Array) -> None:
    """Write `left @ right` to `out`, where `right` is dense too."""
    starts, columns, values = left
    for row in range(len(out)):
        entries = slice(starts[row], starts[row + 1])
        combine_rows(right, columns[entries], values[entries], out[row])
