"""How inference converges, as it is allowed more steps."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gspen.report import plots
from gspen.solvers.objective import Objective, Solution
from gspen.solvers.solve import solve
from gspen.training.examples import Batch
from gspen.training.model import StructuredModel
from gspen.training.recipes import BASELINES

_STEPS = (1, 2, 3, 5, 10, 20, 40)


class Convergence(NamedTuple):
    """A plot of how far the beliefs still move and, where there is one, of the gap."""

    plot: plots.Plot
    num_examples: int
    last_step: int
    has_gap: bool
    trained_steps: int | None  # if it was trained through a fixed number, and so stops there


@torch.no_grad()
def measure_convergence(model: StructuredModel[Any], batch: Batch[Any]) -> Convergence | None:
    """Solve the batch with more and more steps. Return None if one pass is exact."""
    objective = model.objective(batch)
    if objective.energy is None and not objective.oracle.iterates:
        return None
    max_iter = objective.settings.max_iter
    steps = sorted({*_STEPS, max_iter or 1})
    solutions = [_solve_in(objective, num_steps) for num_steps in steps]

    beliefs = np.array([solution.beliefs.unary.cpu().numpy() for solution in solutions])
    measures = {"largest change still to come": np.abs(beliefs - beliefs[-1]).max((2, 3))}
    has_gap = model.name not in BASELINES
    if has_gap:
        measures["gap"] = np.array([solution.gap.cpu().numpy() for solution in solutions])
    return Convergence(
        plots.convergence(steps, measures, max_iter),
        num_examples=beliefs.shape[1],
        last_step=steps[-1],
        has_gap=has_gap,
        trained_steps=max_iter if objective.settings.tol == 0 else None,
    )


def _solve_in(objective: Objective, num_steps: int) -> Solution:
    """Solve in at most so many of the solver's steps or, with no energy, of the oracle's sweeps."""
    settings = replace(objective.settings, tol=None, with_gap=True)
    if objective.energy is None:
        settings = replace(settings, sweeps=num_steps)
    else:
        settings = replace(settings, max_iter=num_steps)
    return solve(replace(objective, settings=settings))
