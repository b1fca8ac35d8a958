"""Losses for spans: a quick one for node scores alone, and one for incomplete annotation."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels.span_sums import span_marginals
from gspen.matrices import Indices

_RATIO_WEIGHT = 1.0  # per sentence
_RATIO_MARGIN = 0.1  # of the ratio
_STEP = 0.05
_LOWEST = -80.0  # Below the best state of its position. No legal path then underflows to 0.


class _LogZ(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, allowed: Tensor, lengths: Indices) -> Tensor:
        highest = scores.where(allowed, -torch.inf).amax(1, keepdim=True)
        potentials = (scores - highest).clamp_(_LOWEST, 0).exp_().mul_(allowed)
        log_z, marginals = np.empty(len(lengths)), torch.empty_like(potentials)
        span_marginals(potentials.numpy(), lengths, log_z, marginals.numpy())
        log_z += np.add.reduceat(highest.numpy()[:, 0], lengths.cumsum() - lengths, dtype=float)
        ctx.marginals, ctx.lengths = marginals, torch.from_numpy(lengths)
        return torch.from_numpy(log_z)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor, None, None]:
        seeds = seed.to(ctx.marginals).repeat_interleave(ctx.lengths)
        return seeds[:, None] * ctx.marginals, None, None


def span_log_z(scores: Tensor, allowed: Tensor, lengths: Indices) -> Tensor:
    """Return each sentence's log Z in float64, over the legal paths of `allowed` BIOES states.

    `scores` is `[rows, K]`, on the CPU, and `allowed` broadcasts to it.
    """
    log_z: Tensor = _LogZ.apply(scores.contiguous(), allowed, lengths)
    return log_z


def expected_in_spans(scores: Tensor, allowed: Tensor, lengths: Indices) -> Tensor:
    """Return how many positions lie in spans, in expectation.

    It is the slope of log Z in the score of all spans' states. As a central difference, its own
    gradient needs only marginals.
    """
    step = _STEP * (torch.arange(scores.shape[1]) > 0)
    raised, lowered = (span_log_z(scores + sign * step, allowed, lengths) for sign in (1, -1))
    return (raised - lowered).sum() / (2 * _STEP)


class Annotation(NamedTuple):
    """How incomplete the training tags are.

    Two things tell a model what the unmarked positions are. Each span that it puts there had to be
    overlooked, which has a probability of 1 − `recall` (Elkan and Noto 2008). And its share of
    positions in spans should be near the `entity_ratio` (Effland and Collins 2021).
    """

    entity_ratio: float
    recall: float  # the share of the spans that are marked

    def ratio_penalty(self, share: Tensor) -> Tensor:
        """Return a sentence's penalty, for a batch's expected share of positions in spans."""
        excess = (share - self.entity_ratio).abs() - _RATIO_MARGIN * self.entity_ratio
        return _RATIO_WEIGHT * excess.relu()
