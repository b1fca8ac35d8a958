"""Frank-Wolfe, for τ = 0: the beliefs are a mixture of labellings."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gspen.oracles import Polytope
from gspen.regions import Beliefs, Scores, choose, per_example
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping


@dataclass(frozen=True)
class _Mixture:
    """Beliefs whose edge tables are brought up to date only when they are read."""

    polytope: Polytope
    unary: Tensor
    settled: Tensor | float  # the edge beliefs before the pending steps
    pending: tuple[tuple[Tensor, Tensor], ...]  # (labels, step size)

    def towards(self, labels: Tensor, size: Tensor) -> "_Mixture":
        vertex = self.polytope.vertex(labels, self.unary)
        unary = self.unary.lerp(vertex.unary, per_example(size, self.unary))
        if "pairwise" in vars(self):
            return _Mixture(self.polytope, unary, self.pairwise, ((labels, size),))
        return _Mixture(self.polytope, unary, self.settled, (*self.pending, (labels, size)))

    @cached_property
    def pairwise(self) -> Tensor:
        tables = self.settled
        for labels, size in self.pending:
            vertex = self.polytope.vertex(labels, self.unary).pairwise
            tables = tables + per_example(size, vertex) * (vertex - tables)
        assert isinstance(tables, Tensor)
        return tables

    @property
    def beliefs(self) -> Beliefs:
        return Beliefs(self.unary, lambda: self.pairwise)


@torch.no_grad()
def frank_wolfe(
    objective: Objective, energy: BoundEnergy, stopping: Stopping, *, line_search: bool
) -> Solution:
    """From p = O₀(θ), repeat p ← p + s·(O₀(g) − p) (Graber and Schwing 2019, Algorithm 1).

    The paper's step is s = 1/t. The line search takes the secant step, which is exact for a
    quadratic energy. If that lowers F, it stays put, and searches half as far the next time.
    """
    scores, oracle, polytope = objective.scores, objective.oracle, objective.polytope
    vertex = oracle.best(scores)
    linear, reach = vertex.value, torch.ones_like(vertex.value)  # `linear` is ⟨θ, p⟩.
    mixture = _Mixture(polytope, torch.zeros_like(scores.unary), 0.0, ()).towards(
        vertex.labels, reach
    )
    height, pull = energy.with_gradient(mixture.beliefs)
    active, iterations = reach > 0, torch.zeros_like(reach, dtype=torch.long)
    labels, gap = vertex.labels, torch.zeros_like(reach)

    def slope(pull: Scores) -> Tensor:
        """Of F on the way from the mixture to the vertex, where ∇T is `pull`."""
        return gain + polytope.score(pull, labels) - pull.dot(mixture.beliefs)

    for step in range(1, stopping.most + 2):
        vertex = oracle.best(scores + pull, vertex.progress and vertex.progress.messages)
        labels = choose(active, vertex.labels, labels)
        gap = choose(active, (vertex.bound - linear - pull.dot(mixture.beliefs)).clamp_min(0), gap)
        active = active & stopping.unfinished(gap, linear + height)
        if step > stopping.most or not active.any():
            break

        gain, size = polytope.score(scores, labels) - linear, active.to(linear.dtype) / step
        if line_search:
            here = slope(pull).clamp_min(0)
            there = slope(energy.with_gradient(mixture.towards(labels, reach).beliefs)[1])
            size = active * reach * torch.where(there < 0, here / (here - there), 1)
        new_height, new_pull = energy.with_gradient(mixture.towards(labels, size).beliefs)
        moves = active
        if line_search:
            rounding = 4 * torch.finfo(height.dtype).eps * (linear.abs() + height.abs())
            moves = active & (size * gain + new_height >= height - rounding)
            reach = torch.where(moves, 1, size / 2)
        mixture, linear = mixture.towards(labels, size * moves), linear + size * moves * gain
        height, pull = choose(moves, new_height, height), new_pull.where(moves, pull)
        iterations += active

    return Solution(mixture.beliefs, linear + height, gap, iterations, scores + pull, labels=labels)
