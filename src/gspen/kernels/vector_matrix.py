"""A vector times a matrix, by sum-product or by max-sum: the step of every chain and tree.

Four vectors of columns stay in registers, for the even rows and for the odd ones. So an entry of
the vector is read once for all of them, and no operation waits for the one before.

`out` has at least `LANES` columns. They need no padding, as the last two vectors may overlap.
"""

import numpy as np

from gspen.kernels.runtime import Array, routine
from gspen.kernels.vector import LANES, Vector, load, maximum, splat, store, widen

Four = tuple[Vector, Vector, Vector, Vector]


@routine
def sum_product(vector: Array, matrix: Array, out: Array) -> None:
    """`out[j] = Σᵢ vector[i] · matrix[i, j]`."""
    _multiply(False, vector, matrix, out)


@routine
def max_sum(vector: Array, matrix: Array, out: Array) -> None:
    """`out[j] = maxᵢ vector[i] + matrix[i, j]`."""
    _multiply(True, vector, matrix, out)


@routine
def _multiply(is_max: bool, vector: Array, matrix: Array, out: Array) -> None:
    width = len(out)
    for column in range(0, width, 4 * LANES):
        last = min(column + 3 * LANES, width - LANES)
        # A constant count lets LLVM drop the tests of it from the inner loop.
        if last > column + 2 * LANES:
            _columns(is_max, 4, vector, matrix, last, column, out)
        elif last > column + LANES:
            _columns(is_max, 3, vector, matrix, last, column, out)
        elif last > column:
            _columns(is_max, 2, vector, matrix, last, column, out)
        else:
            _columns(is_max, 1, vector, matrix, last, column, out)


@routine
def _columns(
    is_max: bool, count: int, vector: Array, matrix: Array, last: int, first: int, out: Array
) -> None:
    """Write `count` vectors of `out`: the one at column `last`, and the others from `first` on."""
    columns = last, first, first + LANES, first + 2 * LANES
    nothing = splat(-np.inf if is_max else 0.0, matrix)
    even = odd = nothing, nothing, nothing, nothing
    for pair in range(len(matrix) // 2):
        row = 2 * pair
        even = _with_row(is_max, count, even, vector[row], matrix, row, columns)
        odd = _with_row(is_max, count, odd, vector[row + 1], matrix, row + 1, columns)
    if len(matrix) % 2:
        row = len(matrix) - 1
        even = _with_row(is_max, count, even, vector[row], matrix, row, columns)
    for part in range(count):
        both = maximum(even[part], odd[part]) if is_max else even[part] + odd[part]
        store(out, columns[part], both)


@routine
def add_outer_products(left: Array, right: Array, total: Array) -> None:
    """`total[i, j] += Σₜ left[t, i] · right[t, j]`, over the rows of `right`.

    The columns are whole vectors here. `total` is in float64, and has an even number of rows or one
    to spare.
    """
    width = right.shape[1]
    for column in range(0, width, 4 * LANES):
        if width > column + 3 * LANES:
            _add_outer_columns(4, left, right, column, total)
        elif width > column + 2 * LANES:
            _add_outer_columns(3, left, right, column, total)
        elif width > column + LANES:
            _add_outer_columns(2, left, right, column, total)
        else:
            _add_outer_columns(1, left, right, column, total)


@routine
def _add_outer_columns(count: int, left: Array, right: Array, first: int, total: Array) -> None:
    columns = first, first + LANES, first + 2 * LANES, first + 3 * LANES
    zero = splat(0.0, right)
    for pair in range(len(total) // 2):
        even = odd = zero, zero, zero, zero
        for row in range(len(right)):
            even = _with_row(False, count, even, left[row, 2 * pair], right, row, columns)
            odd = _with_row(False, count, odd, left[row, 2 * pair + 1], right, row, columns)
        for part in range(count):
            for row, sums in ((2 * pair, even), (2 * pair + 1, odd)):
                place = row, columns[part]
                store(total, place, load(total, place) + widen(sums[part]))


@routine
def _with_row(
    is_max: bool,
    count: int,
    totals: Four,
    entry: float,
    matrix: Array,
    row: int,
    columns: tuple[int, int, int, int],
) -> Four:
    a, b, c, d = totals
    a = _with_term(is_max, a, entry, load(matrix, (row, columns[0])))
    if count > 1:
        b = _with_term(is_max, b, entry, load(matrix, (row, columns[1])))
    if count > 2:
        c = _with_term(is_max, c, entry, load(matrix, (row, columns[2])))
    if count > 3:
        d = _with_term(is_max, d, entry, load(matrix, (row, columns[3])))
    return a, b, c, d


@routine
def _with_term(is_max: bool, total: Vector, entry: float, row: Vector) -> Vector:
    return maximum(total, row + entry) if is_max else total + row * entry
