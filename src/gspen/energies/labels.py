"""The default energy for label sets, whose scores are calibrated log-odds."""

from typing import Any

import torch
from torch import nn

from gspen.energies.base import Bound, BuiltInEnergy
from gspen.regions import Scores, View

# Under one ridge penalty, this holds `mixing` about six times as tightly as `coupling`.
_MIXING_SCALE = 0.4
_FEW_ROWS = 16  # For these, two products cost less than making W symmetric.


class Cooccurrence(BuiltInEnergy):
    """T = s·p + ½ (p − p₁)·W·(p − p₁), where p is each label's belief in being on.

    The shift s corrects each label's log-odds from the other labels' scores, and p₁ are the
    probabilities after it. W is the coupling of two labels. It is centred on p₁, so it responds to
    what the scores did not foresee, such as a known label, and does not count them twice.
    """

    name = "cooccurrence"
    needs = "log-odds"

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.coupling = nn.Parameter(torch.zeros(num_nodes, num_nodes))
        self.mixing = nn.Parameter(torch.zeros(num_nodes, num_nodes))
        self.shared = nn.Parameter(torch.zeros(6))

    @property
    def num_nodes(self) -> int:
        return len(self.mixing)

    def bind(self, scores: View) -> Bound:
        odds = scores.unary[..., 1] - scores.unary[..., 0]
        alone = odds.sigmoid()
        total, likeliest = alone.sum(1, keepdim=True), alone.amax(1, keepdim=True)
        clues = (
            odds.clamp(-15, 15) / 4 + 1,
            alone,
            ((total - alone).clamp_min(0) + 0.05).log(),
            alone / (total + 1e-3),
            likeliest,
            torch.ones_like(total),
        )
        shift = (alone * _MIXING_SCALE) @ self.mixing
        for weight, clue in zip(self.shared.unbind(), clues, strict=True):
            shift = torch.addcmul(shift, weight, clue)
        centre, less_own = (odds + shift).sigmoid(), -self.coupling.diagonal()
        halves = [self.coupling, self.coupling.T]
        if len(odds) > _FEW_ROWS:
            halves = [self.coupling + self.coupling.T]

        def bound(beliefs: View) -> Any:
            on = beliefs.unary[..., 1]
            surprise = on - centre
            pull = surprise * less_own
            for half in halves:
                pull = torch.addmm(pull, surprise, half, alpha=0.5)
            value = torch.addcmul(on * shift, surprise, pull, value=0.5).sum(1)
            return value, lambda: Scores(torch.stack([torch.zeros_like(on), shift + pull], 2))

        return bound
