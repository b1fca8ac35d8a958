"""What the estimators share: the way from examples to a trained model, and to its file."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import torch

from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.storage import write_model
from gspen.tables import table
from gspen.training import saving
from gspen.training.examples import Examples, Indices
from gspen.training.loop import Trainer, Verdict
from gspen.training.model import EnergyFactory, Model
from gspen.training.randomness import seeded
from gspen.training.recipes import Recipe, Stage, stages_for


class _Divisible(Protocol):
    def __len__(self) -> int: ...

    def subset(self, indices: Indices) -> Self: ...


Some = TypeVar("Some", bound=_Divisible)


class Estimator:
    """It imports scikit-learn only to train; see `estimators.public`."""

    model: str
    recipe: str | Recipe
    energy: EnergyFactory | None
    device: str
    random_state: Any
    verbose: bool
    _metric: str
    _model: Model
    history_: list[dict[str, Any]]

    _KIND: ClassVar[str]
    """Its name in a model file."""
    _SIZE: ClassVar[tuple[str, ...]]
    """What `energy` is called with."""
    _SAVED: ClassVar[tuple[str, ...]]
    """The fitted attributes that a model file keeps as JSON."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, atomically. `gspen.load` reads it."""
        self._check_fitted()
        model, arrays = saving.describe(self._model)
        fitted = {name: getattr(self, name) for name in self._SAVED if hasattr(self, name)}
        description = {
            "estimator": self._KIND,
            "parameters": {name: _to_json(name, value) for name, value in self._settings().items()},
            "fitted": {name: _plain(value) for name, value in fitted.items()},
            "model": model,
        }
        write_model(path, description | self._describe_more(arrays), arrays)

    def _empty_model(self, scaler: Scaler, graph: Graph, num_states: int) -> Model:
        """What a model file's stages grow on."""
        raise NotImplementedError

    def _describe_more(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        """What else the model file must hold. Its arrays are added to `arrays`."""
        return {}

    def _restore_more(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """The reverse. It takes its arrays out of `arrays`."""

    @classmethod
    def _restore(
        cls, description: dict[str, Any], arrays: dict[str, np.ndarray], device: str
    ) -> Self:
        parameters = description["parameters"].items()
        estimator = cls(**{name: _from_json(name, value) for name, value in parameters})
        estimator.device = device
        estimator._restore_more(description, arrays)
        estimator._model = saving.restore(estimator._empty_model, description["model"], arrays)
        for name in cls._SAVED:
            if name in description["fitted"]:
                setattr(estimator, name, description["fitted"][name])
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)

    def _settings(self) -> dict[str, Any]:
        names = sorted(inspect.signature(type(self)).parameters)
        settings = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if self.energy is not None:
            energy = self._model.energy
            if energy is None:  # Its stage was dropped, but a new fit would build it again.
                with seeded(0):
                    energy = self.energy(*self._model.size)
            settings["energy"] = saving.BuiltIn.of(energy)
        return {name: settings[name] for name in settings if name not in ("device", "verbose")}

    def _seed(self) -> int:
        from sklearn.utils import check_random_state

        try:
            return int(check_random_state(self.random_state).randint(2**31))
        except ValueError as error:
            raise InputError(f"random_state={self.random_state!r} is no seed: {error}") from None

    def _check_settings(self, recipe: Recipe, X_val: Any, y_val: Any) -> None:
        stages = stages_for(recipe, self.model)
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val go together; only one was given")
        checked_device(self.device)
        if self.energy is None:
            return
        if isinstance(self.energy, torch.nn.Module) or not callable(self.energy):
            raise InputError(
                "energy must be a class or a function that builds the energy from the problem's "
                f"size; got a {type(self.energy).__name__}"
            )
        if not any(stage.part == "energy" for stage in stages):
            raise InputError(f"model {self.model!r} has no energy; use 'spen' or 'gspen'")
        try:
            inspect.signature(self.energy).bind(*self._SIZE)
        except TypeError as error:
            raise InputError(
                f"energy is called as energy({', '.join(self._SIZE)}), to build the energy: {error}"
            ) from None
        except ValueError:  # Compiled functions may have no signature.
            pass

    def _trainer(
        self,
        recipe: Recipe,
        examples: Examples,
        judge: Callable[[Model], Verdict] | None,
        seed: int,
        finished: dict[Any, Any] | None = None,
    ) -> Trainer:
        trainer = Trainer(examples, judge, seed, recipe.selective, self.energy, bool(self.verbose))
        return trainer if finished is None else replace(trainer, _finished=finished)

    def _report(self) -> Self:
        if self.verbose:
            print(self._stage_table(), file=sys.stderr)
        return self

    def _stage_table(self) -> str:
        headings = ["model", "trained", f"validation {self._metric}", "best epoch", "kept"]
        rows = [
            [
                stage["model"],
                stage["part"],
                f"{abs(stage['score']):.4f}",
                f"{stage['best_epoch']} of {len(stage['scores'])}",
                "yes" if stage["kept"] else "no",
            ]
            for stage in self.history_
        ]
        return table(headings, rows, left=2)


def checked_device(name: Any) -> torch.device:
    """Return the torch device of this name, or raise if it cannot do what the models need."""
    try:
        # Some devices, such as "mps", have no float64; "meta" holds no numbers at all.
        probe = torch.ones(1, dtype=torch.float64, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"device {name!r} cannot be used; give 'cpu', or a device that is present and has "
            f"float64, such as 'cuda' but not 'mps'. Torch says: {cause:.140}"
        ) from None
    return probe.device


def check_enough(count: int) -> None:
    if count < 2:
        raise InputError(f"training needs 2 labelled examples, one to validate; got {count} sample")


def hold_out(examples: Some, recipe: Recipe, seed: int) -> tuple[Some, Some]:
    """Split the examples into those that train and those that validate."""
    check_enough(len(examples))
    order = np.arange(len(examples))
    if recipe.shuffle:
        order = np.random.default_rng(seed).permutation(order)
    held = np.clip(round(recipe.validation_share * len(order)), 1, len(order) - 1)
    return examples.subset(np.sort(order[:-held])), examples.subset(np.sort(order[-held:]))


def take_arrays(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Remove the arrays whose names have this prefix, and return them without it."""
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays.pop(name) for name in names}


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _to_json(name: str, value: Any) -> Any:
    if isinstance(value, Recipe | saving.BuiltIn):
        return asdict(value)
    if isinstance(value, Graph):
        return {"num_nodes": value.num_nodes, "edges": value.edges.tolist()}
    if name == "random_state":
        return int(value) if isinstance(value, Integral) else None
    return _plain(value)


def _from_json(name: str, value: Any) -> Any:
    if name == "recipe" and isinstance(value, dict):
        return Recipe(**{**value, "stages": tuple(Stage(**stage) for stage in value["stages"])})
    if name == "graph" and isinstance(value, dict):
        return Graph(**value)
    if name == "energy" and value:
        return saving.BuiltIn(**value)
    return value
