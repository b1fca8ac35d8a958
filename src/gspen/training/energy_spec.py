"""A built-in energy as data, which a recipe's stage or a model file describes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from gspen.energies.base import BuiltInEnergy, built_in_energies
from gspen.regions import Energy
from gspen.storage.checks import require
from gspen.storage.state import Saveable, State, UserObject

EnergyFactory = Callable[..., Energy]
"""An estimator's `energy`: it builds the energy from the problem's size."""


@dataclass(frozen=True)
class EnergySpec(Saveable):
    """It serves as an `EnergyFactory` too, and then adapts to the size that it is given."""

    kind = "energy"

    name: str
    arguments: dict[str, int | bool]

    @classmethod
    def from_options(cls, name: str, **options: int | bool) -> Self:
        """Describe the energy of this name, with those of the options that it takes."""
        taken = built_in_energies()[name].argument_names()
        return cls(name, {key: value for key, value in options.items() if key in taken})

    def __call__(self, *size: int) -> Energy:
        # Label sets give both numbers, and sequences only the last.
        given = dict(zip(("num_states", "num_nodes"), reversed(size), strict=False))
        arguments = {key: given.get(key, value) for key, value in self.arguments.items()}
        return built_in_energies()[self.name](**arguments)

    def get_state(self) -> State:
        return {"name": self.name, "arguments": self.arguments}

    def check(self) -> None:
        require(self.name in built_in_energies(), f"there is no energy {self.name!r:.40}")


def describe_energy(energy: Energy) -> EnergySpec | UserObject:
    """Return what a state holds for an energy. A built-in one's weights are saved apart."""
    if isinstance(energy, BuiltInEnergy) and type(energy) in built_in_energies().values():
        return EnergySpec(energy.name, energy.arguments())
    return UserObject(energy, f"energy, {getattr(energy, '__name__', type(energy).__name__)}")
