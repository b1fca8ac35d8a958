"""Picks the solver, and decides how gradients pass through it."""

from dataclasses import replace

import torch
from torch import Tensor

from gspen.oracles.derivatives import with_gradient_of
from gspen.regions import Scores
from gspen.solvers.fixed_point import fixed_point
from gspen.solvers.frank_wolfe import frank_wolfe
from gspen.solvers.gradient_ascent import gradient_ascent
from gspen.solvers.linear import linear
from gspen.solvers.mirror_descent import mirror_descent
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping
from gspen.solvers.saddle_point import saddle_point
from gspen.solvers.settings import GRADIENT_ASCENT, SADDLE_POINT

_OTHER_OBJECTIVES = {SADDLE_POINT: saddle_point, GRADIENT_ASCENT: gradient_ascent}
_MAX_STEPS = 100
_MIN_TRACKED_STEPS = 10
_TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-10}


def solve(objective: Objective) -> Solution:
    """Maximise the objective. If gradients are on, they pass through the solver's steps."""
    energy = objective.energy
    settings = objective.settings
    if energy is None:
        return linear(objective)
    if settings.solver in _OTHER_OBJECTIVES:
        return _OTHER_OBJECTIVES[settings.solver](objective)
    tol = _TOLERANCE[objective.scores.unary.dtype] if settings.tol is None else settings.tol
    max_steps = settings.max_iter or _MAX_STEPS
    stopping = Stopping(0, max_steps, tol)
    tracked = _needs_gradients(objective, energy)

    if settings.temperature == 0 and settings.solver != "mirror-descent":
        solution = frank_wolfe(objective, energy, stopping, line_search=settings.solver == "auto")
        return replace(solution, value=_held_value(objective, solution)) if tracked else solution

    # A new energy is a no-op with a gap of 0. Stopping at once would give it no gradient, ever.
    if tracked:
        stopping = replace(stopping, min_steps=settings.max_iter or _MIN_TRACKED_STEPS)
    if tol == 0:
        stopping = replace(stopping, min_steps=max_steps)
    solver = mirror_descent if settings.solver == "mirror-descent" else fixed_point
    with torch.set_grad_enabled(tracked):
        return solver(objective, energy, stopping)


def maximum(objective: Objective) -> Tensor:
    """The largest F that the solver finds, `[B]`. Its gradient holds the maximiser fixed."""
    if objective.energy is None:
        return linear(objective).value
    with torch.no_grad():
        solution = solve(objective)
    return _held_value(objective, solution) if torch.is_grad_enabled() else solution.value


def _needs_gradients(objective: Objective, energy: BoundEnergy) -> bool:
    """Return whether autograd must track the scores or the parameters of the energy."""
    if not torch.is_grad_enabled():
        return False
    if objective.scores.requires_grad:
        return True
    # Only calling a function tells whether it closes over parameters.
    return energy(linear(objective).beliefs).requires_grad


def _held_value(objective: Objective, solution: Solution) -> Tensor:
    """The solution's value, with the gradient that F has at its beliefs."""
    assert objective.energy is not None
    beliefs = solution.beliefs.detach()
    scores = objective.scores
    zeros = scores.map(lambda table: table - table.detach())  # Zero, but with a gradient.
    if not scores.requires_grad:
        surrogate = objective.energy(beliefs)
    elif (
        solution.source is None
        or zeros.pairwise is None
        or objective.energy.reads_edges
        or objective.oracle.approximates  # Another call need not arrive at the same beliefs.
    ):
        surrogate = objective.energy(beliefs) + zeros.dot(beliefs)
    else:  # The gradient of A is the beliefs too, and needs no table per example.
        source, temperature = solution.source
        shifted: Scores = source.map(Tensor.detach) + zeros
        surrogate = (
            objective.energy(beliefs) + objective.oracle.marginals(shifted, temperature).value
        )
    return with_gradient_of(solution.value, surrogate)
