"""The default solver for τ > 0: a damped search for scores z with z = θ + ∇T(O_τ(z)).

It keeps the shift δ = z − θ. With A the oracle's value and p its beliefs,

    F = A(z) − ⟨δ, p⟩ + T(p)        gap = A(θ + ∇T) − A(z) − ⟨∇T − δ, p⟩

so it needs no entropy, and no edge beliefs unless the energy reads them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gspen.regions import Scores, choose
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping

_FIRST_RATE = 0.5
_GROWTH = 1.5


class _Point(NamedTuple):
    shift: Scores
    pull: Scores  # ∇T
    value: Tensor
    gap: Tensor
    messages: Tensor | None

    @torch.no_grad()
    def overshoots(self, start: "_Point") -> Tensor:
        """Whether the residual ∇T − δ has swung back by over half of what it was at `start`."""
        old, new = (point.pull + point.shift * -1.0 for point in (start, self))
        excess = new + old * 0.5
        total = (excess.unary * old.unary).sum((1, 2))
        if excess.pairwise is not None and old.pairwise is not None:
            total += (excess.pairwise * old.pairwise).sum((1, 2, 3))
        return total < 0

    def where(self, keep: Tensor, other: "_Point") -> "_Point":
        if keep.all():
            return self
        messages = self.messages
        if messages is not None and other.messages is not None:
            messages = choose(keep, messages, other.messages)
        return _Point(
            self.shift.where(keep, other.shift),
            self.pull.where(keep, other.pull),
            choose(keep, self.value, other.value),
            choose(keep, self.gap, other.gap),
            messages,
        )


def fixed_point(objective: Objective, energy: BoundEnergy, stopping: Stopping) -> Solution:
    """Step δ towards ∇T. A step that lowers F is refused and halves the rate; others raise it."""
    scores, oracle, temperature = objective.scores, objective.oracle, objective.settings.temperature

    def visit(shift: Scores, messages: Tensor | None, *, with_gap: bool) -> _Point:
        shifted = scores + shift
        marginals = oracle.marginals(shifted, temperature, messages, edges=energy.reads_edges)
        beliefs = oracle.beliefs(marginals, shifted, temperature, messages)
        height, pull = energy.with_gradient(beliefs)
        messages = marginals.progress and marginals.progress.messages
        rest = marginals.value - shift.dot(beliefs)  # ⟨θ, p⟩ + τ·H(p)
        with torch.no_grad():
            gap = torch.full_like(rest, torch.inf)
            if with_gap:
                best = oracle.marginals(scores + pull, temperature, messages).value
                gap = (best - rest - pull.dot(beliefs)).clamp_min(0)
        return _Point(shift, pull, rest + height, gap, messages)

    point = visit(Scores(torch.zeros_like(scores.unary)), None, with_gap=stopping.least == 0)
    rate = torch.full_like(point.gap, _FIRST_RATE)
    iterations = torch.zeros_like(rate, dtype=torch.long)
    rounding = 4 * torch.finfo(rate.dtype).eps
    for step in range(1, stopping.most + 1):
        active = stopping.unfinished(point.gap, point.value) | (step <= stopping.least)
        if not active.any():
            break
        shift = point.shift.lerp(point.pull, rate)
        trial = visit(shift, point.messages, with_gap=step >= stopping.least)
        noise = rounding * point.value.abs().clamp_min(1)
        rose = trial.value >= point.value - noise
        following = torch.where(rose, rate * _GROWTH, rate / 2).clamp_max(1)
        # Near the optimum F is too flat to show that a rate is unstable, which gradients would
        # suffer. There the rate does not grow, and it halves if the step overshoots.
        if step <= stopping.least and (flat := rose & (trial.value <= point.value + noise)).any():
            held = torch.where(trial.overshoots(point), rate / 2, rate)
            following = torch.where(flat, held, following)
        point, rate = trial.where(active & rose, point), following
        iterations += active

    gap = point.gap
    if gap.isinf().any():  # The point dates from the steps that skip the gap.
        with torch.no_grad():
            gap = choose(gap.isinf(), visit(point.shift, point.messages, with_gap=True).gap, gap)
    shifted = scores + point.shift
    marginals = oracle.marginals(shifted, temperature, point.messages, edges=energy.reads_edges)
    beliefs = oracle.beliefs(marginals, shifted, temperature, point.messages)
    return Solution(
        beliefs, point.value, gap, iterations, scores + point.pull, (shifted, temperature)
    )
