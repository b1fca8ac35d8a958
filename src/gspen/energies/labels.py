"""The default energy for label sets, whose scores are calibrated log-odds."""

import torch
from torch import nn

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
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
        log_odds = scores.unary[..., 1] - scores.unary[..., 0]
        probabilities = log_odds.sigmoid()
        total = probabilities.sum(1, keepdim=True)
        likeliest = probabilities.amax(1, keepdim=True)
        features = (
            log_odds.clamp(-15, 15) / 4 + 1,
            probabilities,
            ((total - probabilities).clamp_min(0) + 0.05).log(),
            probabilities / (total + 1e-3),
            likeliest,
            torch.ones_like(total),
        )
        shift = (probabilities * _MIXING_SCALE) @ self.mixing
        for weight, feature in zip(self.shared.unbind(), features, strict=True):
            shift = torch.addcmul(shift, weight, feature)
        centre = (log_odds + shift).sigmoid()
        minus_diagonal = -self.coupling.diagonal()
        halves = [self.coupling, self.coupling.T]
        if len(log_odds) > _FEW_ROWS:
            halves = [self.coupling + self.coupling.T]

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            on = beliefs.unary[..., 1]
            residual = on - centre
            coupled = residual * minus_diagonal
            for half in halves:
                coupled = torch.addmm(coupled, residual, half, alpha=0.5)
            value = torch.addcmul(on * shift, residual, coupled, value=0.5).sum(1)
            return value, lambda: Scores(torch.stack([torch.zeros_like(on), shift + coupled], 2))

        return value_and_grad
