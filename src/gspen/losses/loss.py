"""The choice of loss."""

from dataclasses import dataclass

from torch import Tensor

from gspen.errors import InputError, check_choice, check_non_negative
from gspen.losses.marginal import marginal
from gspen.losses.saddle import saddle_hinge
from gspen.losses.ssvm import ssvm
from gspen.losses.value import value_regression
from gspen.solvers.objective import Objective
from gspen.solvers.settings import GRADIENT_ASCENT, SADDLE_POINT


@dataclass(frozen=True)
class Loss:
    """A loss by name. The solvers of NLStruct and DVN bring their own in its place."""

    name: str = "ssvm"
    margin: float = 0.0

    def check(self, temperature: float) -> None:
        """Raise an `InputError` unless this loss exists, and suits the temperature."""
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
        """Return each example's loss `[B]`, given the `possible` states `[B, N, K]`."""
        if objective.energy is not None and objective.settings.solver == SADDLE_POINT:
            return saddle_hinge(objective, possible, self.margin)
        if objective.energy is not None and objective.settings.solver == GRADIENT_ASCENT:
            return value_regression(objective, possible)
        if self.name == "marginal":
            return marginal(objective, possible)
        return ssvm(objective, possible, self.margin)
