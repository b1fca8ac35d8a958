"""Edge scores that tie labels together, and leave each label's own probability as it is."""

import torch
from torch import Tensor, nn

from gspen.graph import Graph

_STRONGEST = 8.0
_SCALE = 4.0  # Odds ratios reach thousands, so they must move faster than other parameters.


class Association(nn.Module):
    """A log odds ratio per edge.

    With the two labels' probabilities it fixes their joint table (Plackett 1965). The edge scores
    log(joint / product). On a forest, the marginals are then exactly those probabilities; with
    cycles, they are a fixed point of belief propagation.
    """

    pairs: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.register_buffer("pairs", graph.edges, persistent=False)
        self.strengths = nn.Parameter(torch.zeros(graph.num_edges))

    def forward(self, log_odds: Tensor) -> Tensor:
        """`[B, E, 2, 2]`, from `[B, L]`."""
        strengths = _STRONGEST * (self.strengths.double() * (_SCALE / _STRONGEST)).tanh()
        signs = strengths.new_tensor([-1.0, 1.0])
        states = (log_odds.double() * signs[:, None, None]).sigmoid()  # [2, B, L]
        first, second = states[:, None, :, self.pairs[:, 0]], states[None, ..., self.pairs[:, 1]]
        ratio = (torch.outer(signs, signs)[..., None, None] * strengths).exp()
        middle = 1 + (first + second) * (ratio - 1)
        root = (middle.square() - first * second * (4 * ratio * (ratio - 1))).sqrt()
        return (2 * ratio / (middle + root)).log().float().permute(2, 3, 0, 1).contiguous()
