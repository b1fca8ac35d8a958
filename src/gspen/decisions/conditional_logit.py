"""McFadden's conditional logit: a softmax over each row's alternatives, with shared parameters."""

from collections.abc import Callable

import numpy as np

from gspen.kernels.softmax import cross_entropy
from gspen.matrices import Doubles, Floats, Indices
from gspen.runtime.blas import one_blas_thread

_MAX_STEPS = 50
_TOLERANCE = 1e-7  # A smaller relative gain is lost in the rounding of float32.


def fit_conditional_logit(
    logits: Callable[[Doubles], Floats],
    pull_back: Callable[[Floats], Doubles],
    chosen: Indices,
    weights: Doubles,
    ridge: Doubles,
) -> Doubles:
    """Return the parameters with the least log loss of the `chosen` alternatives.

    Args:
        logits: An affine function from the parameters to a new array `[alternatives, n]`.
        pull_back: Turns a gradient in the logits into one in the parameters.
        chosen: Each row's true alternative.
        weights: Each row's weight.
        ridge: The penalty on each parameter's square.
    """
    from scipy import optimize  # Slow to import, and prediction needs none.

    row_weights = weights.astype(np.float32)

    def loss_and_gradient(parameters: Doubles) -> tuple[float, Doubles]:
        table = np.ascontiguousarray(logits(parameters))  # It becomes the gradient.
        loss = cross_entropy(table, chosen, row_weights)
        return loss + float(ridge @ parameters**2), pull_back(table) + 2 * ridge * parameters

    start, options = np.zeros(len(ridge)), {"maxiter": _MAX_STEPS, "ftol": _TOLERANCE}
    with one_blas_thread():
        return optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        ).x
