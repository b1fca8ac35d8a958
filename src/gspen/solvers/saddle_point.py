"""NLStruct's inference (Graber, Meshi and Schwing 2018).

It maximises T(θ⊙p), where T(z) = Σz + energy(z), through a local saddle of

    min over λ of { max over z of [T(z) − λ·z] + max over p of ⟨λ⊙θ, p⟩ }

Where the energy does not read the edges, T is linear in their part of z, whose λ is exactly 1.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gspen.regions import Beliefs, Scores
from gspen.solvers.linear import linear
from gspen.solvers.objective import Objective, Solution
from gspen.solvers.settings import Settings

_RATE = 0.1
_STEPS = 100
_STEPS_PER_ORACLE_CALL = 5


class Saddle(NamedTuple):
    """A saddle point, in the outputs and the multipliers."""

    outputs: Scores  # z
    excess: Scores  # λ − 1


def weighted(scores: Scores, weights: Beliefs, *, edges: bool) -> Scores:
    """θ⊙p."""
    tables = scores.tables * weights.pairwise if edges and scores.tables is not None else None
    return Scores(scores.unary * weights.unary, tables)


def as_beliefs(outputs: Scores, objective: Objective) -> Beliefs:
    """z, in the form that an energy takes."""
    batch, _, states = outputs.unary.shape
    shape = (batch, objective.polytope.graph.num_edges, states, states)
    tables = outputs.tables
    return Beliefs(
        outputs.unary, lambda: outputs.unary.new_zeros(shape) if tables is None else tables
    )


def reweighted(objective: Objective, excess: Scores) -> Scores:
    """λ⊙θ. A margin that was added to the scores is no part of θ, and keeps its weight."""
    assert objective.energy is not None
    theta = objective.energy.scores
    edges = excess.pairwise is not None
    return objective.scores + weighted(theta, as_beliefs(excess, objective), edges=edges)


@torch.no_grad()
def find_saddle(objective: Objective) -> Saddle:
    """The means of the second half of the iterates, from λ = 1 and z = θ⊙p."""
    energy = objective.energy
    steps = objective.settings.max_iter or _STEPS
    assert energy is not None
    scores = energy.scores

    def best(excess: Scores) -> Beliefs:
        return objective.oracle.best(reweighted(objective, excess)).beliefs(
            objective.polytope, scores.unary
        )

    vertex = best(Scores(torch.zeros_like(scores.unary)))
    energy.with_gradient(vertex)
    edges = energy.reads_edges and scores.tables is not None
    outputs = target = weighted(scores, vertex, edges=edges)
    excess = extrapolated = outputs.map(torch.zeros_like)
    total = Saddle(excess, excess)
    for step in range(steps):
        if step and step % _STEPS_PER_ORACLE_CALL == 0:
            target = weighted(scores, best(excess), edges=edges)
        energy_grad = energy.with_gradient(as_beliefs(outputs, objective))[1]
        outputs = _moved(outputs, energy_grad, extrapolated)
        next_excess = _moved(excess, outputs, target)
        extrapolated = _moved(next_excess, next_excess, excess, 1.0)
        excess = next_excess
        if step >= steps // 2:
            total = Saddle(total.outputs + outputs, total.excess + excess)
    return Saddle(*(part * (1 / (steps - steps // 2)) for part in total))


def _moved(start: Scores, plus: Scores, minus: Scores, rate: float = _RATE) -> Scores:
    """Return start + rate·(plus − minus)."""

    def move(table: Tensor, up: Tensor | None, down: Tensor | None) -> Tensor:
        assert up is not None
        assert down is not None
        return table.add(up - down, alpha=rate)

    edges = start.tables
    return Scores(
        move(start.unary, plus.unary, minus.unary),
        None if edges is None else move(edges, plus.tables, minus.tables),
    )


def saddle_point(objective: Objective) -> Solution:
    """Run NLStruct's inference. The labels are O₀(λ⊙θ), and the beliefs O_τ(λ⊙θ)."""
    scores = reweighted(objective, find_saddle(objective).excess)
    solution = linear(
        replace(objective, scores=scores, energy=None, settings=_sweeps_only(objective))
    )
    steps = objective.settings.max_iter or _STEPS
    return replace(solution, iterations=torch.full_like(solution.iterations, steps))


def _sweeps_only(objective: Objective) -> Settings:
    return replace(objective.settings, max_iter=None, tol=None)
