"""How to train, as data: a recipe is a list of stages, each of which adds a part to the model."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gspen.energies.base import built_in_energies
from gspen.errors import InputError, check_choice, check_count, check_non_negative
from gspen.losses import Loss
from gspen.solvers.settings import GRADIENT_ASCENT, SADDLE_POINT, Settings, StageSettings
from gspen.storage.state import Saveable, State

MODELS = {
    "unary": {"scores"},
    "struct": {"scores", "edges"},
    "spen": {"scores", "energy"},
    "gspen": {"scores", "edges", "energy"},
    "nlstruct": {"scores", "edges", "energy"},
    "dvn": {"scores", "energy"},
}
"""Each model, with the parts that it has switched on."""

BASELINES = {"nlstruct": SADDLE_POINT, "dvn": GRADIENT_ASCENT}
"""The models that use their energy in another way, each with its solver. That implies its loss."""

ABLATIONS = tuple(model for model in MODELS if model not in BASELINES)

_NETWORKS = {
    "scores": ("mlp", "blend"),
    "edges": ("mlp", "table", "shared", "association"),
    "energy": tuple(built_in_energies()),
    "all": ("mlp",),
}


@dataclass(frozen=True, kw_only=True)
class Stage(Saveable):
    """Adds `part` to the model and trains it, with the rest frozen. "all" trains what is there.

    docs/training.md describes each field.
    """

    kind = "stage"

    part: str
    models: tuple[str, ...] | None = None

    network: str = "mlp"
    hidden: tuple[int, ...] = ()
    width: int = 5
    dropout: float = 0.0
    input_dropout: float = 0.0
    flip: float = 0.0
    with_edges: bool = False
    with_scores: bool = False

    loss: str = "ssvm"
    margin: float = 0.0
    temperature: float = 1.0
    entropy: str = "tree"
    solver: str = "auto"
    max_iter: int | None = None
    tol: float | None = None
    sweeps: int | None = None
    reveal: float = 0.0
    folds: int = 0

    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    weight_decay: float = 0.0
    ridge: float = 0.0
    clip: float | None = None
    averaging: float = 0.0
    batch_size: int = 64
    epochs: int = 100
    patience: int = 10

    def __post_init__(self) -> None:
        _make_plain(self)
        check_choice("part", self.part, _NETWORKS)
        check_choice(f"the network for part {self.part!r}", self.network, _NETWORKS[self.part])
        check_choice("optimizer", self.optimizer, ("adam", "sgd"))
        check_choice("schedule", self.schedule, ("constant", "linear"))
        check_count("folds, unless it is 0,", self.folds or 2, least=2)
        if not isinstance(self.hidden, tuple):
            raise InputError(f"hidden must be a tuple of sizes; got {self.hidden!r}")
        if self.models is not None and not (isinstance(self.models, tuple) and self.models):
            raise InputError(f"models must be a tuple of one or more names; got {self.models!r}")
        for model in self.models or ():
            check_choice("each of models", model, MODELS)
        for size in self.hidden:
            check_count("each of hidden", size)
        if self.part == "energy" and len(self.hidden) > 1:
            raise InputError(f"an energy has one hidden layer; got hidden={self.hidden}")
        if self.network == "blend" and len(self.hidden) != 1:
            raise InputError(f"a blend's network has one hidden layer; got hidden={self.hidden}")
        for name in ("width", "batch_size", "patience"):
            check_count(name, getattr(self, name))
        check_count("epochs", self.epochs, least=0)
        for name in ("learning_rate", "weight_decay", "ridge"):
            check_non_negative(name, getattr(self, name))
        if self.clip is not None:
            check_non_negative("clip", self.clip)
        for name in ("dropout", "input_dropout", "flip", "reveal", "averaging"):
            check_non_negative(name, getattr(self, name))
            if getattr(self, name) >= 1:
                raise InputError(f"{name} must be below 1; got {getattr(self, name)}")
        Loss(self.loss, self.margin).check(inference_settings(self).temperature)

    def get_state(self) -> State:
        return _public_fields(self)


@dataclass(frozen=True, kw_only=True)
class Recipe(Saveable):
    """Everything that training needs besides the data. docs/training.md describes each field."""

    kind = "recipe"

    stages: tuple[Stage, ...]
    graph: str = "chow-liu"
    scaling: str = "auto"
    validation_share: float = 0.15
    shuffle: bool = True
    selective: bool = True

    def __post_init__(self) -> None:
        _make_plain(self)
        stages = self.stages if isinstance(self.stages, tuple) else ()
        if not stages or not all(isinstance(stage, Stage) for stage in stages):
            raise InputError("stages must be a tuple of one or more gspen.Stage objects")
        check_choice("graph", self.graph, ("chow-liu", "star", "complete"))
        check_choice("scaling", self.scaling, ("auto", "standard", "none"))
        if self.scaling != "none" and any(stage.flip for stage in stages):
            raise InputError("flip needs features that stay 0 or 1; set scaling='none'")
        if not (isinstance(self.validation_share, float) and 0 < self.validation_share < 1):
            raise InputError(f"validation_share must lie in (0, 1); got {self.validation_share!r}")

    def get_state(self) -> State:
        return _public_fields(self)


def find_recipe(recipe: str | Recipe, named: dict[str, Recipe]) -> Recipe:
    """Return the recipe itself, or the one of this name."""
    if isinstance(recipe, Recipe):
        return recipe
    check_choice("recipe, unless it is a gspen.Recipe,", recipe, named)
    return named[recipe]


def _public_fields(settings: Stage | Recipe) -> State:
    """The fields' names are part of the API, and so as stable as a key must be."""
    return {field.name: getattr(settings, field.name) for field in fields(settings)}


def _make_plain(settings: Stage | Recipe) -> None:
    """JSON gives lists and a search gives NumPy's numbers, but settings are hashed and saved."""

    def plain(value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return tuple(map(plain, value)) if isinstance(value, list | tuple) else value

    for field in fields(settings):
        object.__setattr__(settings, field.name, plain(getattr(settings, field.name)))


def inference_settings(stage: Stage) -> Settings:
    return StageSettings(
        temperature=stage.temperature,
        entropy=stage.entropy,
        solver=stage.solver,
        max_iter=stage.max_iter,
        tol=stage.tol,
        sweeps=stage.sweeps,
        with_gap=False,
    )


def stages_for(recipe: Recipe, model: str) -> list[Stage]:
    """The stages that build `model`: those for its parts, unless they name other models."""
    check_choice("model", model, MODELS)
    stages = [
        stage
        for stage in recipe.stages
        if stage.part in {*MODELS[model], "all"} and model in (stage.models or MODELS)
    ]
    if model in BASELINES:
        stages = _for_baseline(stages, model)
    elif odd := [stage.solver for stage in stages if stage.solver in BASELINES.values()]:
        raise InputError(f"solver {odd[0]!r} is not for model {model!r}; set the stage's models")
    parts = [stage.part for stage in stages]
    added = sorted(part for part in parts if part != "all")
    if parts[:1] != ["scores"] or added != sorted(MODELS[model]):
        raise InputError(
            f"model {model!r} needs one stage for each of {sorted(MODELS[model])}, with 'scores' "
            f"first; the recipe gives it {parts}"
        )
    return stages


def _for_baseline(stages: list[Stage], model: str) -> list[Stage]:
    """A stage that names the model replaces one for all. From the energy on, the solver is its."""
    named = {stage.part for stage in stages if stage.models}
    adapted: list[Stage] = []
    for stage in stages:
        if stage.part in named and not stage.models:
            continue
        if "energy" in (each.part for each in (*adapted, stage)):
            if not stage.models:  # Its steps and its loss were meant for another solver.
                stage = replace(stage, loss="ssvm", margin=1.0, max_iter=None)
            stage = replace(stage, solver=BASELINES[model], loss="ssvm")
        adapted.append(stage)
    return adapted
