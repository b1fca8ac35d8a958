"""A step of RMSProp on some rows of a table."""

import numpy as np

from gspen.kernels.runtime import Array, kernel


@kernel
def step_rows(
    table: Array, squares: Array, rows: Array, gradients: Array, rate: float, epsilon: float
) -> None:
    """Add each gradient's square to `squares`, and step by `rate` · gradient / (√squares + ε)."""
    size, floor = np.float32(rate), np.float32(epsilon)
    for place in range(len(rows)):
        weights, sums, gradient = table[rows[place]], squares[rows[place]], gradients[place]
        for column in range(len(gradient)):
            total = sums[column] + gradient[column] * gradient[column]
            weights[column] -= size * gradient[column] / (np.sqrt(total) + floor)
            sums[column] = total
