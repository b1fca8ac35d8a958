"""AdamW and SGD. Torch's classes would import its compiler, which takes over a second."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from gspen.kernels.rmsprop import step_rows

Moments = dict[str, Tensor]
"""What a rule remembers of one parameter's gradients. It starts empty."""

_MOMENTUM = 0.9
_SQUARES_DECAY = 0.999
_EPSILON = 1e-8
_STEPS_BETWEEN_DECAYS = 16


def adam_step(
    parameters: list[nn.Parameter], moments: list[Moments], rate: float, decay: float
) -> None:
    """Take a step of AdamW (Loshchilov and Hutter 2019)."""
    for parameter, own in zip(parameters, moments, strict=True):
        if not own:
            own["mean"], own["squares"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
            own["steps"] = parameter.new_zeros((), dtype=torch.float32)
    adamw(
        list(parameters),
        _gradients(parameters),
        exp_avgs=[own["mean"] for own in moments],
        exp_avg_sqs=[own["squares"] for own in moments],
        max_exp_avg_sqs=[],
        state_steps=[own["steps"] for own in moments],
        fused=True,
        amsgrad=False,
        beta1=_MOMENTUM,
        beta2=_SQUARES_DECAY,
        lr=rate,
        weight_decay=decay,
        eps=_EPSILON,
        maximize=False,
    )


def sgd_step(
    parameters: list[nn.Parameter], moments: list[Moments], rate: float, decay: float
) -> None:
    """Take a step of gradient descent with momentum."""
    for parameter, own in zip(parameters, moments, strict=True):
        if not own:
            own["velocity"] = torch.zeros_like(parameter)
    sgd(
        list(parameters),
        _gradients(parameters),
        [own["velocity"] for own in moments],
        fused=True,
        weight_decay=decay,
        momentum=_MOMENTUM,
        lr=rate,
        dampening=0.0,
        nesterov=False,
        maximize=False,
    )


def sparse_step(
    table: nn.Parameter, moments: Moments, rate: float, decay: float, step: int
) -> None:
    """Take AdamW's step number `step` without momentum, for a sparse gradient with distinct rows.

    Only those rows then move. The decay of weights and squares visits all, and so is done seldom.
    """
    assert table.grad is not None
    if not moments:
        moments["squares"] = torch.zeros_like(table)
    # The squares are summed and not averaged: this is the root of the sum of their weights.
    norm = math.sqrt((1 - _SQUARES_DECAY**step) / (1 - _SQUARES_DECAY))
    # Autograd forgets that the rows are distinct, and the public methods would sort them again.
    rows, gradients = table.grad._indices()[0], table.grad._values()  # noqa: SLF001
    weights, squares = table.detach().numpy(), moments["squares"].numpy()
    step_rows(weights, squares, rows.numpy(), gradients.numpy(), rate * norm, _EPSILON * norm)
    if step % _STEPS_BETWEEN_DECAYS == 0:
        table.mul_((1 - rate * decay) ** _STEPS_BETWEEN_DECAYS)
        moments["squares"].mul_(_SQUARES_DECAY**_STEPS_BETWEEN_DECAYS)


def _gradients(parameters: list[nn.Parameter]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
