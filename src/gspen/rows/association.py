"""Edge scores that tie labels together, and leave each label's own probability as it is."""

import numpy as np
import torch
from torch import Tensor, nn

from gspen.graph import Graph
from gspen.kernels import plackett
from gspen.matrices import Floats

_MAX_LOG_ODDS_RATIO = 8.0
_SCALE = 4.0  # Odds ratios reach thousands, so they must move faster than other parameters.


class Association(nn.Module):
    """Scores each edge by a learned log odds ratio.

    With the two labels' probabilities, the ratio fixes their joint table (Plackett 1965). The
    edge's scores are log(joint / product). On a forest, the marginals are then exactly those
    probabilities; with cycles, they are a fixed point of belief propagation.
    """

    pairs: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.register_buffer("pairs", graph.edges, persistent=False)
        self.strengths = nn.Parameter(torch.zeros(graph.num_edges))

    def forward(self, log_odds: Tensor) -> Tensor:
        """Return the edges' scores `[B, E, 2, 2]`, given the labels' log-odds `[B, L]`."""
        by_kernel = log_odds.is_cpu and not log_odds.requires_grad
        compute = _by_kernel if by_kernel else _in_plain_torch
        return compute(log_odds, self.pairs, self._log_ratios())

    def lifts(self, log_odds: Floats) -> Floats:
        """Return the exponentials of the edges' scores, `[B, E, 4]`."""
        pairs, log_ratios = self.pairs.numpy(), self._log_ratios().numpy(force=True)
        lifts = np.empty((len(log_odds), len(pairs), 4), np.float32)
        plackett.tables(log_odds, pairs, log_ratios, lifts, lifts[:0])
        return lifts

    def _log_ratios(self) -> Tensor:
        unbounded = self.strengths.double() * (_SCALE / _MAX_LOG_ODDS_RATIO)
        return _MAX_LOG_ODDS_RATIO * unbounded.tanh()


def _by_kernel(log_odds: Tensor, pairs: Tensor, log_ratios: Tensor) -> Tensor:
    """Return the scores with a gradient in the ratios alone."""
    shape, fixed = (len(log_odds), len(pairs)), log_ratios.detach()
    lifts = np.empty((*shape, 4), np.float32)
    slopes = np.empty_like(lifts if log_ratios.requires_grad else lifts[:0])
    plackett.tables(log_odds.contiguous().numpy(), pairs.numpy(), fixed.numpy(), lifts, slopes)
    scores = torch.from_numpy(lifts).log_()
    if log_ratios.requires_grad:
        zeros = (log_ratios - fixed).float()  # Zero, but with a gradient.
        scores = scores + torch.from_numpy(slopes) * zeros.repeat_interleave(4).view(-1, 4)
    return scores.view(*shape, 2, 2)


def _in_plain_torch(log_odds: Tensor, pairs: Tensor, log_ratios: Tensor) -> Tensor:
    signs = log_ratios.new_tensor([-1.0, 1.0])  # of a label that is off, and of one that is on
    probabilities = (log_odds.double() * signs[:, None, None]).sigmoid()  # [2, B, L]
    first = probabilities[:, None, :, pairs[:, 0]]  # [2, 1, B, E]
    second = probabilities[None, :, :, pairs[:, 1]]  # [1, 2, B, E]
    # Seen from a cell in which the labels differ, the odds ratio is the inverse.
    odds_ratios = (torch.outer(signs, signs)[..., None, None] * log_ratios).exp()
    scores = _joint_over_product(first, second, odds_ratios).log().float()
    return scores.permute(2, 3, 0, 1).contiguous()


def _joint_over_product(first: Tensor, second: Tensor, odds_ratio: Tensor) -> Tensor:
    """Return P(a and b) / (P(a) P(b)) for two events of these probabilities and this odds ratio.

    P(a and b) is the root of a quadratic. This form of it does not cancel near a ratio of 1.
    """
    linear_term = 1 + (first + second) * (odds_ratio - 1)
    discriminant = linear_term.square() - first * second * (4 * odds_ratio * (odds_ratio - 1))
    return 2 * odds_ratio / (linear_term + discriminant.sqrt())
