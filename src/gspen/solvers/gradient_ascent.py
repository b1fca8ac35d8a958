"""A deep value network's inference (Gygli, Norouzi and Angelova 2017), for binary nodes.

Its value is v = sigmoid(⟨θ, p⟩ + T(p)). Here p `[B, N]` is each label's belief in being on.
"""

import torch
from torch import Tensor

from gspen.regions import Beliefs, Scores
from gspen.solvers.objective import Objective, Solution

RATE = 0.5
_STEPS = 20


def as_beliefs(on: Tensor) -> Beliefs:
    """Return p `[B, N]` as beliefs over two states, on a graph with no edges."""
    return Beliefs(torch.stack([1 - on, on], 2), lambda: on.new_zeros(len(on), 0, 2, 2))


def logit(objective: Objective, on: Tensor) -> Tensor:
    """Return ⟨θ, p⟩ + T(p), `[B]`."""
    assert objective.energy is not None
    beliefs = as_beliefs(on)
    return objective.scores.dot(beliefs) + objective.energy(beliefs)


def value_and_grad(objective: Objective, on: Tensor) -> tuple[Tensor, Tensor]:
    """Return v `[B, 1]`, and the gradient of its logit `[B, N]`."""
    assert objective.energy is not None
    beliefs = as_beliefs(on)
    energy_value, energy_grad = objective.energy.with_gradient(beliefs)
    value = (objective.scores.dot(beliefs) + energy_value).sigmoid()
    gradient = objective.scores.unary + energy_grad.unary
    return value[:, None], gradient[..., 1] - gradient[..., 0]


def clipped(objective: Objective, on: Tensor) -> Tensor:
    """Clip p into [0, 1], and to the labels that are known."""
    if (allowed := objective.polytope.allowed_states) is None:
        return on.clamp(0, 1)
    return on.clamp((~allowed[..., 0]).to(on), allowed[..., 1].to(on))


@torch.no_grad()
def ascend(objective: Objective, on: Tensor, steps: int | None = None) -> Tensor:
    """Take clipped gradient steps up v, from `on`."""
    on = clipped(objective, on)
    for _ in range(steps or objective.settings.max_iter or _STEPS):
        value, slope = value_and_grad(objective, on)
        on = clipped(objective, on.addcmul(value * (1 - value), slope, value=RATE))
    return on


def gradient_ascent(objective: Objective) -> Solution:
    """Clipped steps up v from p = 0. The gap is Frank-Wolfe's, of the logit."""
    on = ascend(objective, torch.zeros_like(objective.scores.unary[..., 0]))
    slope = value_and_grad(objective, on)[1]
    gap = (slope * (clipped(objective, (slope > 0).to(on)) - on)).sum(1)
    steps = torch.full_like(gap, objective.settings.max_iter or _STEPS, dtype=torch.long)
    gradient = Scores(torch.stack([torch.zeros_like(slope), slope], 2))
    return Solution(
        as_beliefs(on), logit(objective, on), gap, steps, gradient, labels=(on > 0.5).long()
    )
