"""The default energy for label sets, whose scores are calibrated log-odds."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.matrices import Floats
from gspen.regions import Scores, View

# Under one ridge penalty, this holds `mixing` about six times as tightly as `coupling`.
_MIXING_SCALE = 0.4
_FEW_ROWS = 16  # For these, two products cost less than making W symmetric.
_FACTOR_SCALE = 0.5  # A step in a factor moves many pairs at once, so it must be smaller.

_Product = Callable[[Tensor], Tensor]


class _LabelEnergy(BuiltInEnergy):
    """`Cooccurrence`'s formula. A subclass holds its two matrices over pairs of labels."""

    needs = "log-odds"

    shared: nn.Parameter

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
        shift = self._mix(probabilities * _MIXING_SCALE)
        for weight, feature in zip(self.shared.unbind(), features, strict=True):
            shift = torch.addcmul(shift, weight, feature)
        centre = (log_odds + shift).sigmoid()
        couple = self._bind_coupling(len(log_odds))

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            on = beliefs.unary[..., 1]
            residual = on - centre
            coupled = couple(residual)
            value = torch.addcmul(on * shift, residual, coupled, value=0.5).sum(1)
            return value, lambda: Scores(torch.stack([torch.zeros_like(on), shift + coupled], 2))

        return value_and_grad

    def _mix(self, probabilities: Tensor) -> Tensor:
        """Return what the labels' probabilities add to each label's shift."""
        raise NotImplementedError

    def _bind_coupling(self, num_rows: int) -> _Product:
        """Return the product of so many rows with W, which is symmetric and 0 on its diagonal."""
        raise NotImplementedError


class Cooccurrence(_LabelEnergy):
    """T = s·p + ½ (p − p₁)·W·(p − p₁), where p is each label's belief in being on.

    The shift s corrects each label's log-odds from the other labels' scores, and p₁ are the
    probabilities after it. W is the coupling of two labels. It is centred on p₁, so it responds to
    what the scores did not foresee, such as a known label, and does not count them twice.
    """

    name = "cooccurrence"

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.coupling = nn.Parameter(torch.zeros(num_nodes, num_nodes))
        self.mixing = nn.Parameter(torch.zeros(num_nodes, num_nodes))
        self.shared = nn.Parameter(torch.zeros(6))

    @property
    def num_nodes(self) -> int:
        return len(self.mixing)

    def as_arrays(self) -> tuple[Floats, Floats, Floats]:
        """Return the parameters for `gspen.kernels.cooccurrence`, which has the formula too."""
        shared, mixing, coupling = (
            parameter.numpy(force=True) for parameter in (self.shared, self.mixing, self.coupling)
        )
        symmetric = np.add(coupling, coupling.T, order="C") / 2
        np.fill_diagonal(symmetric, 0)
        return shared, np.multiply(mixing, _MIXING_SCALE, order="C"), symmetric

    def _mix(self, probabilities: Tensor) -> Tensor:
        return probabilities @ self.mixing

    def _bind_coupling(self, num_rows: int) -> _Product:
        minus_diagonal = -self.coupling.diagonal()
        halves = [self.coupling, self.coupling.T]
        if num_rows > _FEW_ROWS:
            halves = [self.coupling + self.coupling.T]

        def couple(residual: Tensor) -> Tensor:
            coupled = residual * minus_diagonal
            for half in halves:
                coupled = torch.addmm(coupled, residual, half, alpha=0.5)
            return coupled

        return couple


class LowRankCooccurrence(_LabelEnergy):
    """`Cooccurrence` in memory that is linear in the labels: its matrices have low rank.

    Each is a product with one learned embedding of the labels, of `hidden` numbers for each.
    """

    name = "low-rank-cooccurrence"

    def __init__(self, num_nodes: int, hidden: int = 64) -> None:
        super().__init__()
        self.num_nodes, self.hidden = num_nodes, hidden
        self.embedding = nn.Parameter(torch.randn(num_nodes, hidden) / hidden**0.5)
        self.coupling = nn.Parameter(torch.zeros(hidden, num_nodes))
        self.mixing = nn.Parameter(torch.zeros(hidden, num_nodes))
        self.shared = nn.Parameter(torch.zeros(6))

    def _mix(self, probabilities: Tensor) -> Tensor:
        return (probabilities @ self.embedding * _FACTOR_SCALE) @ self.mixing

    def _bind_coupling(self, num_rows: int) -> _Product:
        embedding = self.embedding * _FACTOR_SCALE
        left = torch.cat([embedding, self.coupling.T], 1) / 2
        right = torch.cat([self.coupling, embedding.T])
        minus_diagonal = -(embedding * self.coupling.T).sum(1)
        return lambda residual: torch.addmm(residual * minus_diagonal, residual @ left, right)
