"""Steps that the plain-torch algorithms share. Their gradients stay finite at -inf."""

import math

import torch
from torch import Tensor

from gspen.oracles.polytope import Polytope


def level(scores: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """The scores less their best along `dim`, and that best. The shift carries no gradient."""
    peak = scores.detach().amax(dim, keepdim=True)
    return scores - torch.where(peak > -math.inf, peak, 0), peak.squeeze(dim)


def soften(scores: Tensor, temperature: Tensor | float, dim: int = -1) -> tuple[Tensor, Tensor]:
    """The log of the softmax along `dim`, and the soft maximum.

    A tensor `temperature` has size 1 along `dim`.
    """
    levelled, peak = level(scores, dim)
    levelled = levelled / temperature
    total = levelled.exp().sum(dim, keepdim=True)
    spread = torch.where(total > 0, total, 1).log()
    return levelled - spread, peak + (temperature * spread).squeeze(dim)


def pin_absent(polytope: Polytope, unary: Tensor) -> Tensor:
    """Allow absent nodes state 0 alone, at a score of 0, so that they add nothing."""
    if polytope.mask is None:
        return unary
    pinned = unary.new_full(unary.shape[2:], -math.inf)
    pinned[0] = 0
    return torch.where(polytope.mask[..., None], unary, pinned)
