"""The default solver for τ > 0: a damped search for scores z with z = θ + ∇T(O_τ(z)).

It keeps the shift δ = z − θ. With A the oracle's value and p its beliefs,

    F = A(z) − ⟨δ, p⟩ + T(p)        gap = A(θ + ∇T) − A(z) − ⟨∇T − δ, p⟩

so it needs no entropy, and no edge beliefs unless the energy reads them.

With cycles the oracle's sweeps may end before they converge, and F is then known only roughly.
A step that F cannot judge is taken, and the rate halves if it overshoots.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gspen.oracles import Marginals, Oracle
from gspen.oracles.topology import topology
from gspen.regions import Scores, choose
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping

_FIRST_RATE = 0.5
_MAX_RATE = 4.0  # Past a rate of 1, a step crosses a plateau of F that would take many.
_GROWTH = 1.5
_FLAT_GROWTH = 1.1


class _Point(NamedTuple):
    """An iterate of the solver, and what is known there."""

    shift: Scores
    energy_grad: Scores  # ∇T
    value: Tensor
    gap: Tensor
    messages: Tensor | None
    value_error: Tensor | None  # with cycles, how far `value` may be off
    exact: Marginals | None = None  # the oracle's answer at `shift`, if it would repeat it

    @torch.no_grad()
    def overshoots(self, start: "_Point") -> Tensor:
        """Whether the residual ∇T − δ has swung back by over half of what it was at `start`."""
        old, new = (point.energy_grad + point.shift * -1.0 for point in (start, self))
        excess = new + old * 0.5
        total = (excess.unary * old.unary).sum((1, 2))
        if excess.tables is not None and old.tables is not None:
            total += (excess.tables * old.tables).sum((1, 2, 3))
        return total < 0

    def where(self, keep: Tensor, other: "_Point") -> "_Point":
        """Return this point for the examples in `keep` `[B]`, and `other` for the rest."""
        if keep.all():
            return self
        messages = self.messages
        if messages is not None and other.messages is not None:
            messages = choose(keep, messages, other.messages)
        value_error = self.value_error
        if value_error is not None and other.value_error is not None:
            value_error = choose(keep, value_error, other.value_error)
        return _Point(
            self.shift.where(keep, other.shift),
            self.energy_grad.where(keep, other.energy_grad),
            choose(keep, self.value, other.value),
            choose(keep, self.gap, other.gap),
            messages,
            value_error,
        )


@torch.no_grad()
def _value_error(oracle: Oracle, marginals: Marginals, shift: Scores, temperature: float) -> Tensor:
    """How far F could drift in as many sweeps again, if each moved every belief like the last."""
    assert marginals.progress is not None
    _, sweeps, messages = marginals.progress
    ends = 2 * topology(oracle.polytope.graph).adjacency.sizes[:, 1]
    size = shift.unary.abs().sum((1, 2)) + temperature * messages.new_tensor(ends)
    if shift.tables is not None:
        size = size + shift.tables.abs().sum((1, 2, 3))
    return oracle.unsettled(marginals) * sweeps * size


def fixed_point(objective: Objective, energy: BoundEnergy, stopping: Stopping) -> Solution:
    """Step δ towards ∇T. A step that lowers F is refused and halves the rate; others raise it."""
    scores = objective.scores
    oracle = objective.oracle
    temperature = objective.settings.temperature

    def visit(shift: Scores, messages: Tensor | None, *, with_gap: bool) -> _Point:
        shifted = scores + shift
        marginals = oracle.marginals(shifted, temperature, messages, edges=energy.reads_edges)
        beliefs = oracle.beliefs(marginals, shifted, temperature, messages)
        energy_value, energy_grad = energy.with_gradient(beliefs)
        messages = marginals.progress and marginals.progress.messages
        linear_value = marginals.value - shift.dot(beliefs)  # ⟨θ, p⟩ + τ·H(p)
        value = linear_value + energy_value
        with torch.no_grad():
            gap = torch.full_like(linear_value, torch.inf)
            if with_gap:
                best = oracle.marginals(scores + energy_grad, temperature, messages)
                gap = best.value - linear_value - energy_grad.dot(beliefs)
                gap = oracle.safe_gap(gap, value, marginals, best)
        error = _value_error(oracle, marginals, shift, temperature) if oracle.approximates else None
        exact = marginals if messages is None else None
        return _Point(shift, energy_grad, value, gap, messages, error, exact)

    point = visit(Scores(torch.zeros_like(scores.unary)), None, with_gap=stopping.min_steps == 0)
    rate = torch.full_like(point.gap, _FIRST_RATE)
    iterations = torch.zeros_like(rate, dtype=torch.long)
    active = torch.ones_like(rate, dtype=torch.bool)
    approximated = oracle.approximated(rate.device)
    rounding = 4 * torch.finfo(rate.dtype).eps
    for step in range(1, stopping.max_steps + 1):
        if step > stopping.min_steps:
            active = stopping.unfinished(point.gap, point.value)
            if not active.any():
                break
        shift = point.shift.lerp(point.energy_grad, rate)
        is_last = step == stopping.max_steps
        needs_gap = step >= stopping.min_steps and (not is_last or objective.settings.with_gap)
        trial = visit(shift, point.messages, with_gap=needs_gap)
        noise = rounding * point.value.abs().clamp_min(1)
        if point.value_error is not None and trial.value_error is not None:
            noise = noise + point.value_error + trial.value_error
        rose = trial.value >= point.value - noise
        iterations += active
        if is_last:
            point = trial.where(active & rose, point)
            break
        next_rate = torch.where(rose, rate * _GROWTH, rate / 2)
        if step <= stopping.min_steps:
            next_rate.clamp_max_(1)
        else:  # A rate of 1 is tried on the way up: it is exact where the energy is linear.
            next_rate.clamp_max_(torch.where((rate < 1) | approximated, 1, _MAX_RATE))
        # Near the optimum F is too flat to show that a rate is unstable. There the rate halves if
        # the step overshoots, and grows slowly or, where gradients would suffer, not at all.
        if (flat := active & rose & (trial.value <= point.value + noise)).any():
            steady = rate if step <= stopping.min_steps else next_rate.minimum(rate * _FLAT_GROWTH)
            held = torch.where(trial.overshoots(point), rate / 2, steady)
            next_rate = torch.where(flat, held, next_rate)
        point = trial.where(active & rose, point)
        rate = next_rate

    gap = point.gap
    if objective.settings.with_gap and gap.isinf().any():  # It dates from a step that skipped it.
        with torch.no_grad():
            gap = choose(gap.isinf(), visit(point.shift, point.messages, with_gap=True).gap, gap)
    shifted = scores + point.shift
    marginals = point.exact or oracle.marginals(
        shifted, temperature, point.messages, edges=energy.reads_edges
    )
    beliefs = oracle.beliefs(marginals, shifted, temperature, point.messages)
    source = (shifted, temperature)
    messages = oracle.resumable(marginals)
    gradient = scores + point.energy_grad
    return Solution(beliefs, point.value, gap, iterations, gradient, source, messages=messages)
