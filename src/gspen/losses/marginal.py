"""Cross-entropy of the node beliefs, differentiated through the solver's steps."""

from dataclasses import replace

import torch
from torch import Tensor

from gspen.regions import UNKNOWN
from gspen.solvers.objective import Objective
from gspen.solvers.solve import solve

# Below this a belief's reciprocal, which is its gradient, comes too close to overflowing.
_RARE = 1e-25


def marginal(objective: Objective, labels: Tensor) -> Tensor:
    """−Σᵢ log pᵢ(yᵢ), over the nodes whose label is known."""
    solution = solve(objective)
    known, index = labels != UNKNOWN, labels.clamp_min(0)[..., None]
    likelihood = torch.where(known, solution.beliefs.unary.gather(2, index)[..., 0], 1)
    rare = likelihood < _RARE
    log_likelihood = torch.where(rare, 1, likelihood).log()
    if rare.any():  # Clamping would leave the worst mistakes without a gradient.
        assert solution.source is not None
        log_unary = replace(objective.oracle, compiled=False).marginals(*solution.source).log_unary
        assert log_unary is not None
        exact = log_unary.gather(2, index)[..., 0]
        if (exact.isneginf() & rare).any():  # Raises the error that names the example.
            objective.given(labels).oracle.best(objective.scores)
        log_likelihood = torch.where(rare, exact, log_likelihood)
    return -log_likelihood.sum(1)
