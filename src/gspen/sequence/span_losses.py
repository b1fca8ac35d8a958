"""Losses for spans: a quick one for node scores alone, and one for incomplete annotation."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels.span_sums import exponentiate, span_marginals
from gspen.matrices import Flags, Indices
from gspen.oracles.bridge import array

_RATIO_WEIGHT = 1.0  # per sentence
_RATIO_MARGIN = 0.1  # of the ratio
_STEP = 0.05


class _LogZ(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, allowed: Flags, lengths: Indices, path: Indices | None
    ) -> Tensor:
        values = array(scores)
        potentials, marginals = np.empty_like(values), np.empty_like(values)
        shifts, log_z = np.empty(len(values)), np.empty(len(lengths))
        exponentiate(values, np.atleast_2d(allowed).astype(values.dtype), potentials, shifts)
        span_marginals(potentials, lengths, log_z, marginals)
        if path is not None:
            on_path = np.arange(0, values.size, values.shape[1]) + path
            shifts -= values.ravel()[on_path]
            marginals.ravel()[on_path] -= 1
        ctx.slopes, ctx.lengths = marginals, lengths
        return torch.from_numpy(log_z + np.add.reduceat(shifts, lengths.cumsum() - lengths))

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor, None, None, None]:
        seeds = array(seed).astype(ctx.slopes.dtype).repeat(ctx.lengths)
        return torch.from_numpy(seeds[:, None] * ctx.slopes), None, None, None


def span_log_z(
    scores: Tensor, allowed: Flags, lengths: Indices, *, less: Indices | None = None
) -> Tensor:
    """Return each sentence's log Z in float64, over the legal paths of `allowed` BIOES states.

    `scores` is `[rows, K]`, on the CPU, and `allowed` broadcasts to it. `less` is a path of states
    whose score is subtracted, which gives its negative log-likelihood.
    """
    log_z: Tensor = _LogZ.apply(scores, allowed, lengths, less)
    return log_z


def expected_in_spans(scores: Tensor, allowed: Flags, lengths: Indices) -> Tensor:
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
