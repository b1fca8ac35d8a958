"""What a built-in energy provides. Any module of this package that defines one is found."""

import inspect
import pkgutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from gspen.regions import Scores, View

ValueAndGrad = tuple[Tensor, Callable[[], Scores]]
"""The energy `[B]`, and a function that computes its gradient in the beliefs."""

Bound = Callable[[View], ValueAndGrad]
"""An energy that is bound to one batch's scores, and so is a function of the beliefs alone."""


class BuiltInEnergy(nn.Module):
    """An energy that recipes can name, that model files can hold, and that knows its gradient.

    A subclass sets `name`, defines `bind`, and starts as a no-op. Its constructor may take any of
    `num_nodes`, `num_states`, `num_edges`, `hidden`, `width` and `with_scores`, which a recipe's
    stage supplies, and keeps each argument as an attribute of the same name. `hidden` needs a
    default, as a stage may give none.
    """

    name: ClassVar[str]
    """As in `Stage(network=name)`. Model files hold it too."""

    needs: ClassVar[Literal["log-odds", "mentions"] | None] = None
    """What only one task gives: the calibrated scores of label sets, or the context of tokens."""

    def bind(self, scores: View) -> Bound:
        """Do, once, the work that does not depend on the beliefs."""
        raise NotImplementedError

    def forward(self, beliefs: View, scores: View) -> Tensor:
        """Return the energy of each example, `[B]`."""
        with full_precision(scores.unary.device):
            return self.bind(scores)(beliefs)[0]

    def reset_parameters(self) -> None:
        """Make the energy a no-op again, as a new one is."""
        new = self._named_class()(**self.arguments())
        self.load_state_dict(new.state_dict(), strict=False)

    @classmethod
    def argument_names(cls) -> list[str]:
        """Return the names of the constructor's arguments."""
        return list(inspect.signature(cls._named_class()).parameters)

    def arguments(self) -> dict[str, int | bool]:
        """Return the arguments that would build this energy again."""
        return {name: getattr(self, name) for name in self.argument_names()}

    def has_closed_form(self) -> bool:
        """Whether `bind` still gives the energy, which an override or a hook could change."""
        is_overridden = getattr(self.forward, "__func__", None) is not BuiltInEnergy.forward
        return not (is_overridden or self._forward_hooks or self._forward_pre_hooks)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())

    @classmethod
    def _named_class(cls) -> type[nn.Module]:
        """Return the built-in class, of which this may be a user's subclass."""
        return next(base for base in cls.__mro__ if "name" in vars(base))


@cache
def built_in_energies() -> dict[str, type[BuiltInEnergy]]:
    """Return the energies that the modules of this package define, by name."""
    package = import_module("gspen.energies")
    energies: dict[str, type[BuiltInEnergy]] = {}
    for module in pkgutil.iter_modules(package.__path__, prefix=f"{package.__name__}."):
        for member in vars(import_module(module.name)).values():
            is_energy = isinstance(member, type) and issubclass(member, BuiltInEnergy)
            if is_energy and "name" in vars(member):
                known = energies.setdefault(member.name, member)
                assert known is member, f"{known} and {member} are both named {member.name!r}"
    return dict(sorted(energies.items()))


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Leave a caller's autocast: half precision cannot tell whether the objective rose."""
    on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if on else nullcontext()
