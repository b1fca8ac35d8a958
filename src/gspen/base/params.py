"""The arguments that every estimator takes: its parameters, and the data of `fit`."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from torch import nn

from gspen.errors import InputError
from gspen.matrices import Floats
from gspen.storage.state import State, UserObject
from gspen.training.energy_spec import EnergyFactory, EnergySpec, describe_energy
from gspen.training.randomness import seeded
from gspen.training.recipes import Recipe, Stage
from gspen.training.trainer import StageCache

RandomState = int | np.random.RandomState | None


@dataclass(frozen=True, kw_only=True)
class Params:
    """The parameters that shape a model. `device` and `verbose` belong to the `Runtime`."""

    model: str = "gspen"
    recipe: str | Recipe = "default"
    encoder: str | os.PathLike[str] | None = None
    energy: EnergyFactory | None = None
    random_state: RandomState = None

    def draw_seed(self) -> int:
        """Return the seed from which all of a fit's randomness comes."""
        from sklearn.utils import check_random_state  # Slow to import, and prediction needs none.

        try:
            return int(check_random_state(self.random_state).randint(2**31))
        except ValueError as error:
            raise InputError(f"random_state={self.random_state!r} is no seed: {error}") from None

    def check_energy(self, stages: list[Stage], size_names: Sequence[str]) -> None:
        """Check that `energy`, if given, has a stage, and can be called with these sizes."""
        if self.energy is None:
            return
        if isinstance(self.energy, nn.Module) or not callable(self.energy):
            raise InputError(
                "energy must be a class or a function that builds the energy from the problem's "
                f"size; got a {type(self.energy).__name__}"
            )
        if not any(stage.part == "energy" for stage in stages):
            raise InputError(f"model {self.model!r} has no energy; use 'spen' or 'gspen'")
        try:
            inspect.signature(self.energy).bind(*size_names)
        except TypeError as error:
            raise InputError(
                f"energy is called as energy({', '.join(size_names)}), to build the energy: {error}"
            ) from None
        except ValueError:  # Compiled functions may have no signature.
            pass

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        """Return the parameters as a state, given the energy that the model has, and its size."""
        is_number = isinstance(self.random_state, Integral)
        return {
            "model": self.model,
            "recipe": self.recipe,
            "encoder": None if self.encoder is None else os.fspath(self.encoder),
            "energy": self._energy_state(built_energy, size),
            "random_state": self.random_state if is_number else None,
        }

    def _energy_state(self, built: object, size: tuple[int, ...]) -> EnergySpec | UserObject | None:
        if self.energy is None:
            return None
        if not callable(built):  # Its stage was dropped, but a new fit would build it again.
            with seeded(0):
                built = self.energy(*size)
        described = describe_energy(built)
        if isinstance(described, UserObject):
            return UserObject(self.energy, described.description)
        return described


@dataclass(frozen=True)
class FitData:
    """The arguments of `fit`, as the user gave them."""

    X: object
    y: object
    sample_weight: object = None
    X_val: object = None
    y_val: object = None

    def __post_init__(self) -> None:
        lacks_features = self.X is None and self.X_val is None
        if (self.X_val is None) != (self.y_val is None) and not lacks_features:
            raise InputError("X_val and y_val go together; only one was given")


@dataclass(frozen=True)
class FitCache:
    """Lets fits that differ only in their later stages share the work on the first ones.

    They must have the same data and seed.
    """

    stages: StageCache = field(default_factory=dict)
    scores: dict[object, Floats] = field(default_factory=dict)
