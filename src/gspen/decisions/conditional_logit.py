"""McFadden's conditional logit: a softmax over each row's alternatives, with shared parameters."""

from collections.abc import Callable

import numpy as np

from gspen.matrices import Doubles, Floats, Indices

_MAX_STEPS = 50
_TOLERANCE = 1e-7  # A smaller relative gain is lost in the rounding of float32.
_NEGLIGIBLE = -60.0  # Below this, a logit's exponential is slow to compute and to multiply.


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

    rows = np.arange(len(chosen))

    def loss_and_gradient(parameters: Doubles) -> tuple[float, Doubles]:
        scores = logits(parameters)
        scores -= scores.max(0)
        of_chosen = scores[chosen, rows]
        odds = np.exp(np.maximum(scores, _NEGLIGIBLE, out=scores), out=scores)
        totals = odds.sum(0)
        loss = ridge @ parameters**2 + weights @ (np.log(totals) - of_chosen)
        errors = np.multiply(odds, (weights / totals).astype(np.float32), out=odds)
        errors[chosen, rows] -= weights
        return loss, 2 * ridge * parameters + pull_back(errors)

    start, options = np.zeros(len(ridge)), {"maxiter": _MAX_STEPS, "ftol": _TOLERANCE}
    return optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    ).x
