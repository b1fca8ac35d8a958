"""The choice of loss."""

from dataclasses import dataclass

from torch import Tensor

from gspen.errors import InputError, check_choice, check_non_negative
from gspen.losses.marginal import marginal
from gspen.losses.ssvm import ssvm
from gspen.solvers.objective import Objective


@dataclass(frozen=True)
class Loss:
    name: str = "ssvm"
    margin: float = 0.0

    def check(self, temperature: float) -> None:
        check_choice("loss", self.name, ("ssvm", "marginal"))
        check_non_negative("margin", self.margin)
        if self.name == "marginal" and temperature == 0:
            raise InputError("loss 'marginal' needs a temperature above 0")
        if self.name == "marginal" and self.margin:
            raise InputError(f"loss 'marginal' has no margin; got margin={self.margin}")

    @property
    def is_likelihood(self) -> bool:
        """Whether, with no energy and τ = 1, this is the negative log-likelihood."""
        return self.name == "ssvm" and not self.margin

    def __call__(self, objective: Objective, possible: Tensor) -> Tensor:
        if self.name == "marginal":
            return marginal(objective, possible)
        return ssvm(objective, possible, self.margin)
