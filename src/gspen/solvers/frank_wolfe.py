"""Frank-Wolfe, for τ = 0: the beliefs are a mixture of labellings."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gspen.oracles import Polytope, Vertex
from gspen.regions import Beliefs, Scores, choose, per_example
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping


@dataclass(frozen=True)
class _Mixture:
    """Beliefs whose edge tables are brought up to date only when they are read."""

    polytope: Polytope
    unary: Tensor
    settled: Tensor | float  # the edge beliefs before the pending steps
    pending: tuple[tuple[Vertex, Tensor], ...]  # each with its step size

    def towards(self, vertex: Vertex, size: Tensor) -> "_Mixture":
        end = vertex.beliefs(self.polytope, self.unary).unary
        unary = self.unary.lerp(end, per_example(size, end))
        step = vertex._replace(progress=None), size  # Its messages would only take up memory.
        if "pairwise" in vars(self):
            return _Mixture(self.polytope, unary, self.pairwise, (step,))
        return _Mixture(self.polytope, unary, self.settled, (*self.pending, step))

    @cached_property
    def pairwise(self) -> Tensor:
        tables = self.settled
        for vertex, size in self.pending:
            end = vertex.beliefs(self.polytope, self.unary).pairwise
            tables = tables + per_example(size, end) * (end - tables)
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
    mixture = _Mixture(polytope, torch.zeros_like(scores.unary), 0.0, ()).towards(vertex, reach)
    height, pull = energy.with_gradient(mixture.beliefs)
    active, iterations = reach > 0, torch.zeros_like(reach, dtype=torch.long)
    compact = torch.uint8 if scores.unary.shape[2] <= 256 else torch.int32
    vertices, gap = [vertex.labels.to(compact)], torch.zeros_like(reach)

    def slope(pull: Scores) -> Tensor:
        """Of F on the way from the mixture to the vertex, where ∇T is `pull`."""
        return gain + vertex.score(polytope, pull) - pull.dot(mixture.beliefs)

    for step in range(1, stopping.most + 2):
        vertex = oracle.best(scores + pull, vertex.progress and vertex.progress.messages)
        vertices.append(choose(active, vertex.labels.to(compact), vertices[-1]))
        reached = linear + pull.dot(mixture.beliefs)
        gap = choose(active, (vertex.bound - reached).clamp_min(0), gap)
        # With cycles the bound may stay above every vertex that the oracle can find.
        active = active & stopping.unfinished(vertex.value - reached, linear + height)
        if step > stopping.most or not active.any():
            break

        gain, size = vertex.score(polytope, scores) - linear, active.to(linear.dtype) / step
        if line_search:
            here = slope(pull).clamp_min(0)
            there = slope(energy.with_gradient(mixture.towards(vertex, reach).beliefs)[1])
            size = active * reach * torch.where(there < 0, here / (here - there), 1)
        new_height, new_pull = energy.with_gradient(mixture.towards(vertex, size).beliefs)
        moves = active
        if line_search:
            rounding = 4 * torch.finfo(height.dtype).eps * (linear.abs() + height.abs())
            moves = active & (size * gain + new_height >= height - rounding)
            reach = torch.where(moves, 1, size / 2)
        mixture, linear = mixture.towards(vertex, size * moves), linear + size * moves * gain
        height, pull = choose(moves, new_height, height), new_pull.where(moves, pull)
        iterations += active

    value, gradient = linear + height, scores + pull
    return Solution(mixture.beliefs, value, gap, iterations, gradient, vertices=tuple(vertices))
