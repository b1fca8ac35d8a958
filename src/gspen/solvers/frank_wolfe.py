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
        """Move each example towards the vertex by its step `size` `[B]`."""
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

    def _same(self) -> Tensor:
        """`Beliefs.same`, while all steps are still pending."""
        same = self.unary.new_zeros(())
        for vertex, size in self.pending:
            same = same + size[:, None] * (vertex.beliefs(self.polytope, self.unary).same - same)
        return same

    @property
    def beliefs(self) -> Beliefs:
        has_tables = isinstance(self.settled, Tensor)
        return Beliefs(self.unary, lambda: self.pairwise, None if has_tables else self._same)


@torch.no_grad()
def frank_wolfe(
    objective: Objective, energy: BoundEnergy, stopping: Stopping, *, line_search: bool
) -> Solution:
    """From p = O₀(θ), repeat p ← p + s·(O₀(g) − p) (Graber and Schwing 2019, Algorithm 1).

    The paper's step is s = 1/t. The line search takes the secant step, which is exact for a
    quadratic energy. If that lowers F, it stays put, and searches half as far the next time.
    """
    scores = objective.scores
    oracle = objective.oracle
    polytope = objective.polytope
    vertex = oracle.best(scores)
    linear_value = vertex.value  # ⟨θ, p⟩
    max_size = torch.ones_like(vertex.value)
    mixture = _Mixture(polytope, torch.zeros_like(scores.unary), 0.0, ()).towards(vertex, max_size)
    energy_value, energy_grad = energy.with_gradient(mixture.beliefs)
    active = max_size > 0
    iterations = torch.zeros_like(max_size, dtype=torch.long)
    compact = torch.uint8 if scores.unary.shape[2] <= 256 else torch.int32
    vertices = [vertex.labels.to(compact)]
    gap = torch.zeros_like(max_size)

    def slope(energy_grad: Scores) -> Tensor:
        """Return the slope of F from the mixture towards the vertex, given ∇T."""
        return gain + vertex.score(polytope, energy_grad) - energy_grad.dot(mixture.beliefs)

    for step in range(1, stopping.max_steps + 2):
        vertex = oracle.best(scores + energy_grad, vertex.progress and vertex.progress.messages)
        vertices.append(choose(active, vertex.labels.to(compact), vertices[-1]))
        reached = linear_value + energy_grad.dot(mixture.beliefs)
        gap = choose(active, (vertex.bound - reached).clamp_min(0), gap)
        # With cycles the bound may stay above every vertex that the oracle can find.
        active = active & stopping.unfinished(vertex.value - reached, linear_value + energy_value)
        if step > stopping.max_steps or not active.any():
            break

        gain = vertex.score(polytope, scores) - linear_value
        size = active.to(linear_value.dtype) / step
        if line_search:
            slope_here = slope(energy_grad).clamp_min(0)
            slope_there = slope(energy.with_gradient(mixture.towards(vertex, max_size).beliefs)[1])
            secant = torch.where(slope_there < 0, slope_here / (slope_here - slope_there), 1)
            size = active * max_size * secant
        new_value, new_grad = energy.with_gradient(mixture.towards(vertex, size).beliefs)
        accepted = active
        if line_search:
            magnitude = linear_value.abs() + energy_value.abs()
            rounding = 4 * torch.finfo(magnitude.dtype).eps * magnitude
            accepted = active & (size * gain + new_value >= energy_value - rounding)
            max_size = torch.where(accepted, 1, size / 2)
        mixture = mixture.towards(vertex, size * accepted)
        linear_value = linear_value + size * accepted * gain
        energy_value = choose(accepted, new_value, energy_value)
        energy_grad = new_grad.where(accepted, energy_grad)
        iterations += active

    value = linear_value + energy_value
    gradient = scores + energy_grad
    return Solution(mixture.beliefs, value, gap, iterations, gradient, vertices=tuple(vertices))
