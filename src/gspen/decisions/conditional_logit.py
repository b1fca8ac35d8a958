"""McFadden's conditional logit: a softmax over each row's alternatives, with shared parameters."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gspen.matrices import Doubles, Indices

_MAX_STEPS = 50


def fit_conditional_logit(
    logits: Callable[[Doubles], Doubles],
    pull_back: Callable[[Doubles], Doubles],
    chosen: Indices,
    weights: Doubles,
    ridge: Doubles,
) -> Doubles:
    """Return the parameters with the least log loss of the `chosen` alternatives.

    Args:
        logits: An affine function from the parameters to `[n, alternatives]`.
        pull_back: Turns a gradient in the logits into one in the parameters.
        chosen: Each row's true alternative.
        weights: Each row's weight.
        ridge: The penalty on each parameter's square.
    """
    from scipy import optimize  # Slow to import, and prediction needs none.

    rows = np.arange(len(chosen))

    def loss_and_gradient(parameters: Doubles) -> tuple[float, Doubles]:
        log_chances = special.log_softmax(logits(parameters), axis=1)
        loss = ridge @ parameters**2 - weights @ log_chances[rows, chosen]
        errors = np.exp(log_chances)
        errors[rows, chosen] -= 1
        return loss, 2 * ridge * parameters + pull_back(errors * weights[:, None])

    start, options = np.zeros(len(ridge)), {"maxiter": _MAX_STEPS}
    return optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    ).x
