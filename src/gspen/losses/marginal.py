"""Cross-entropy of the node beliefs, differentiated through the solver's steps."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gspen.oracles.logspace import soften
from gspen.solvers.objective import Objective
from gspen.solvers.solve import solve

# Below this a belief's reciprocal, which is its gradient, comes too close to overflowing.
_RARE = 1e-25


def marginal(objective: Objective, possible: Tensor) -> Tensor:
    """−Σᵢ log pᵢ(the possible states)."""
    solution = solve(objective)
    likelihood = torch.where(possible.all(2), 1, (solution.beliefs.unary * possible).sum(2))
    rare = likelihood < _RARE
    log_likelihood = torch.where(rare, 1, likelihood).log()
    if rare.any():  # Clamping would leave the worst mistakes without a gradient.
        assert solution.source is not None
        log_unary = replace(objective.oracle, compiled=False).marginals(*solution.source).log_unary
        assert log_unary is not None
        exact = soften(log_unary.where(possible, -math.inf), 1.0)[1]
        if (exact.isneginf() & rare).any():  # Raises the error that names the example.
            objective.given(possible).oracle.best(objective.scores)
        log_likelihood = torch.where(rare, exact, log_likelihood)
    return -log_likelihood.sum(1)
