"""Lagrange multipliers on counts, which reach an oracle as a shift of its node scores.

For lower ≤ A·p ≤ upper, any λ bounds the constrained value by the *dual*

    O_τ(θ − Aᵀλ) + Σ (λ·upper where λ > 0, and λ·lower where λ < 0)

which is convex in λ.
"""

import math

import torch
from torch import Tensor

from gspen.counts import CountMatrix
from gspen.kernels.count_multipliers import PENALTY
from gspen.regions import Scores


def shifted(scores: Scores, counts: CountMatrix, multipliers: Tensor) -> Scores:
    """θ − Aᵀλ."""
    return Scores(scores.unary - counts.spread(multipliers).to(scores.unary), scores.pairwise)


def bound_term(counts: CountMatrix, multipliers: Tensor) -> Tensor:
    """What the dual adds to the oracle's value, `[B]`."""
    lower, upper = counts.bounds(multipliers)
    return (multipliers * torch.where(multipliers > 0, upper, lower)).sum(1)


def subgradient(counts: CountMatrix, multipliers: Tensor, totals: Tensor) -> Tensor:
    """The dual's least subgradient `[B, C]`, where the oracle's answer has these `totals`."""
    lower, upper = counts.bounds(totals)
    binding = torch.where(multipliers > 0, upper, lower)
    return torch.where(multipliers == 0, totals.clamp(lower, upper), binding) - totals


def crosses_zero(
    counts: CountMatrix, multipliers: Tensor, gradient: Tensor, step: Tensor
) -> Tensor:
    """Where a step would pass the kink that the dual has at 0, unless the count is an equality."""
    lower, upper = counts.bounds(multipliers)
    side = torch.where(multipliers == 0, -gradient, multipliers).sign()
    return ((multipliers + step) * side < 0) & (lower < upper)


def typical_spread(unary: Tensor) -> Tensor:
    """The median range of a node's scores, penalties aside, or 1 where they have none: `[B, 1]`."""
    ranges = unary.amax(2, keepdim=True) - unary
    spreads = ranges.where(ranges < PENALTY, 0).amax(2)
    return spreads.where(spreads > 0, math.nan).nanmedian(1, keepdim=True)[0].nan_to_num(1)


def pack(messages: Tensor | None, multipliers: Tensor, like: Tensor) -> Tensor:
    """Append the multipliers to the oracle's messages `[B, M, K]`, so that solvers carry both."""
    rows = multipliers.to(like)[..., None]
    if messages is None or messages.numel() == 0:
        return rows
    return torch.cat([messages, rows.expand(-1, -1, messages.shape[2])], 1)


def unpack(
    packed: Tensor | None, counts: CountMatrix, like: Tensor
) -> tuple[Tensor | None, Tensor]:
    """Return the oracle's messages and the multipliers. With nothing packed, None and zeros."""
    dtype = torch.float32 if like.device.type == "mps" else torch.float64
    if packed is None or packed.shape[1] < len(counts):
        return None, like.new_zeros(len(like), len(counts), dtype=dtype)
    messages, rows = packed.tensor_split([packed.shape[1] - len(counts)], 1)
    return messages if messages.numel() else None, rows[..., 0].to(dtype)
