"""Cross-entropy of the node beliefs, differentiated through the solver's steps."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gspen.oracles import Limits
from gspen.oracles.logspace import soften
from gspen.solvers.objective import Objective
from gspen.solvers.solve import solve

# Below this a belief's reciprocal, which is its gradient, comes too close to overflowing.
_RARE = 1e-25
_SWEEPS_TO_RESUME = 50  # Sweeps in plain torch are slow, and these start at the answer.


def marginal(objective: Objective, possible: Tensor) -> Tensor:
    """−Σᵢ log pᵢ(the possible states)."""
    solution = solve(objective)
    likelihood = torch.where(possible.all(2), 1, (solution.beliefs.unary * possible).sum(2))
    rare = likelihood < _RARE
    log_likelihood = torch.where(rare, 1, likelihood).log()
    if rare.any():  # Clamping would leave the worst mistakes without a gradient.
        assert solution.source is not None
        oracle = replace(objective.oracle, compiled=False)
        if solution.messages is not None:
            sweeps = min(oracle.limits.max_iter or _SWEEPS_TO_RESUME, _SWEEPS_TO_RESUME)
            oracle = replace(oracle, limits=Limits(sweeps, oracle.limits.tol))
        log_unary = oracle.marginals(*solution.source, solution.messages).log_unary
        assert log_unary is not None
        exact = soften(log_unary.where(possible, -math.inf), 1.0)[1]
        if (exact.isneginf() & rare).any():  # Raises the error that names the example.
            objective.given(possible).oracle.best(objective.scores)
        log_likelihood = torch.where(rare, exact, log_likelihood)
    return -log_likelihood.sum(1)
