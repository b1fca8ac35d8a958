"""Products of sparse matrices that are dense. SciPy would build them as sparse, in two passes."""

from gspen.kernels.runtime import Array, kernel

Csr = tuple[Array, Array, Array]
"""Where each row starts, and the column and the value of each entry."""


@kernel
def add_product(left: Csr, right: Csr, out: Array) -> None:
    """Add `left @ right` to the dense matrix `out`."""
    (starts, middles, factors), (firsts, columns, values) = left, right
    for row in range(len(out)):
        sums = out[row]
        for entry in range(starts[row], starts[row + 1]):
            middle, factor = middles[entry], factors[entry]
            span = slice(firsts[middle], firsts[middle + 1])
            for column, value in zip(columns[span], values[span]):  # noqa: B905 (Numba lacks it)
                sums[column] += factor * value
