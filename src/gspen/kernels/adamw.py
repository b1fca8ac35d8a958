"""AdamW (Loshchilov and Hutter 2019) and a moving average of the weights, in one pass over them."""

import numpy as np

from gspen.kernels.runtime import Array, kernel

WEIGHTS, AVERAGES, GRADIENT, _MEANS, _SQUARES = range(NUM_ROWS := 5)
"""The rows of the optimiser's state."""

_MEAN_RATE, _SQUARE_RATE, _EPSILON = np.float32(0.1), np.float32(1e-3), np.float32(1e-8)


@kernel
def step(
    state: Array, count: int, learning_rate: float, weight_decay: float, average_rate: float
) -> None:
    """Take step number `count`, from 1, as torch does by default, and zero the gradient."""
    weights, averages, gradient = state[WEIGHTS], state[AVERAGES], state[GRADIENT]
    means, squares = state[_MEANS], state[_SQUARES]
    step_size = np.float32(learning_rate / (1 - (1.0 - _MEAN_RATE) ** count))
    correction = np.float32((1 - (1.0 - _SQUARE_RATE) ** count) ** -0.5)
    decay, rate = np.float32(1 - learning_rate * weight_decay), np.float32(average_rate)
    for index in range(len(weights)):
        slope = gradient[index]
        mean = means[index] + (slope - means[index]) * _MEAN_RATE
        square = squares[index] + (slope * slope - squares[index]) * _SQUARE_RATE
        change = step_size * mean / (np.sqrt(square) * correction + _EPSILON)
        weight = weights[index] * decay - change
        averages[index] += (weight - averages[index]) * rate
        weights[index], means[index], squares[index], gradient[index] = weight, mean, square, 0
