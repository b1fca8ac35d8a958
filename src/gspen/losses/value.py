"""A deep value network's loss: regress its value onto the F1 that a sample would get."""

import torch
from torch import Tensor
from torch.nn import functional

from gspen.solvers.gradient_ascent import RATE, ascend, clipped, logit, value_and_grad
from gspen.solvers.objective import Objective

# The shares of the samples. The rest are the truth, from which most is learned early on.
_INFERRED = 0.5
_ADVERSARIAL = 0.05


def relaxed_f1(on: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """2·Σ min(p, y) / (Σp + Σy) over the known labels, or 1 if both are empty."""
    total = ((on + truth) * known).sum(1)
    return torch.where(
        total > 0, 2 * (on.minimum(truth) * known).sum(1) / total.clamp_min(1e-30), 1
    )


def value_regression(objective: Objective, possible: Tensor) -> Tensor:
    """Return the cross-entropy between the value of a sample and its relaxed F1, `[B]`."""
    truth = (~possible[..., 0]).to(objective.scores.unary)
    known = ~possible.all(2)
    with torch.no_grad():
        inferred = ascend(objective, torch.zeros_like(truth))
        complete = torch.where(known, truth, inferred)
        draws = torch.rand_like(truth[:, :1])
        others = torch.where(
            draws < _INFERRED + _ADVERSARIAL,
            _adversarial(objective, complete, truth, known),
            complete,
        )
        samples = torch.where(draws < _INFERRED, inferred, others)
    targets = relaxed_f1(samples, truth, known)
    return functional.binary_cross_entropy_with_logits(
        logit(objective, samples), targets, reduction="none"
    )


def _adversarial(objective: Objective, on: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """From `on` or from zero, a step up the cross-entropy, with its target held fixed."""
    on = on * (torch.rand_like(on[:, :1]) < 0.5)
    value, gradient = value_and_grad(objective, on)
    error = value - relaxed_f1(on, truth, known)[:, None]
    return clipped(objective, on.addcmul(error, gradient, value=RATE))
