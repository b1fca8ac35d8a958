"""How to train, as data: a recipe is a list of stages, each of which adds a part to the model."""

from dataclasses import dataclass, fields, replace

import numpy as np

from gspen.energies.base import BuiltInEnergy, built_in_energies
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

COMBINATIONS = "combinations"
"""The default energy of categorical targets. Their model sums it out, so no solver meets it."""

_NETWORKS = {
    "scores": ("mlp", "blend", "record"),
    "edges": ("mlp", "table", "shared", "association"),
    "all": ("mlp",),
}
_PARTS = ("scores", "edges", "energy", "all")


@dataclass(frozen=True, kw_only=True)
class Stage(Saveable):
    """One step of a recipe: it adds a part to the model, and trains it with the rest frozen.

    A stage ignores the fields that do not apply to its part and network.

    Args:
        part: "scores", "edges" or "energy". Or "all", which adds nothing and trains every part.
        models: The models that run this stage; by default, all that have its part.
        network: What computes the part. For scores, "mlp", "blend" or, for tokens, "record".
            For edges, an "mlp" of the input, a "table" per edge, one "shared" table or, for label
            sets, "association". For the energy, "mlp", "quadratic", "convolutional",
            "pooled", "cooccurrence" for label sets, "combinations" for targets, "neighbourhood"
            for nodes, or "document" or "record" for tokens.
        hidden: The hidden layers' sizes. An energy and a blend have one, which a blend narrows
            where features or labels are many.
        width: A convolutional energy's window.
        dropout: The rate of dropout after each hidden layer. For "combinations", the highest share
            of rows that train as if their combination were new.
        input_dropout: The rate of dropout on the features.
        flip: The chance that a 0/1 feature flips. It needs the recipe's `scaling="none"`.
        with_edges: Whether an energy reads the edge beliefs too.
        with_scores: Whether an energy reads the scores too.
        loss: "ssvm" or "marginal", as for `GSPEN`.
        margin: The weight of the Hamming term in "ssvm".
        temperature: The entropy's weight, as in `infer`. The last stage's is that of prediction,
            and so are its next five fields.
        entropy: "tree", "bethe" or "regions".
        solver: "auto", "frank-wolfe" or "mirror-descent".
        max_iter: The most steps of the solver or, with no energy, sweeps of the oracle.
        tol: The relative gap at which an example stops.
        sweeps: The most sweeps in each call of the oracle.
        reveal: The share of examples that are given a random part of their labels in training.
        folds: For sequences, train on the scores of this many copies of the earlier stages, each
            of which left out a fold. With 0, train on the model's own scores.
        fold_epochs: The most epochs of each stage of those copies; by default, as many as it has.
        optimizer: "adam" for AdamW, or "sgd" with a momentum of 0.9.
        learning_rate: The optimizer's step size.
        schedule: "constant"; or "linear", which warms the rate up and lowers it to 0, and so runs
            all the epochs.
        weight_decay: The optimizer's weight decay.
        ridge: An L2 penalty on the summed loss, so it matters less with more examples.
        clip: The gradient's largest norm.
        averaging: The decay, per step, of a moving average of the parameters; or 0 for none.
        batch_size: The examples in a batch. A batch of documents holds this many sentences.
        epochs: The most passes over the examples. With 0 the part is only added.
        patience: Stop after this many epochs with no better validation score, and less than 1%
            gain in validation log-likelihood.

    Examples:
        >>> import dataclasses, gspen
        >>> stage = gspen.Stage(part="energy", hidden=(32,), loss="marginal", max_iter=5)
        >>> dataclasses.replace(stage, epochs=20).hidden
        (32,)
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
    fold_epochs: int | None = None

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
        check_choice("part", self.part, _PARTS)
        networks = _NETWORKS.get(self.part) or [*built_in_energies(), COMBINATIONS]
        check_choice(f"the network for part {self.part!r}", self.network, networks)
        check_choice("optimizer", self.optimizer, ("adam", "sgd"))
        check_choice("schedule", self.schedule, ("constant", "linear"))
        check_count("folds, unless it is 0,", self.folds or 2, least=2)
        if self.fold_epochs is not None:
            check_count("fold_epochs", self.fold_epochs)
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
    """How to train a model: its stages, and all else that training needs besides the data.

    Args:
        stages: A `Stage` for each of the model's parts, with "scores" first. "all" may follow any.
            A model skips the stages for parts that it lacks.
        graph: What `graph="auto"` means for label sets: the "chow-liu" tree, a "star" around the
            most frequent label, or the "complete" graph.
        scaling: "auto" scales the features, "standard" standardises even sparse ones, and "none"
            leaves them. A "blend" always scales them.
        validation_share: The share of the examples that validates, unless `X_val` is given.
        shuffle: Whether those are drawn at random. Otherwise the last examples validate.
        selective: Whether to drop a stage that hurts on validation data.

    Examples:
        >>> import gspen
        >>> scores = gspen.Stage(part="scores", epochs=5)
        >>> edges = gspen.Stage(part="edges", network="table", epochs=5)
        >>> recipe = gspen.Recipe(stages=(scores, edges))
        >>> X, y = [[0.0, 1.0], [1.0, 0.0]] * 10, [[0, 1, 1], [1, 0, 0]] * 10
        >>> classifier = gspen.MultiLabelClassifier(model="struct", recipe=recipe).fit(X, y)
        >>> [stage["part"] for stage in classifier.history_]
        ['scores', 'edges']
    """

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


def built_in_energy(name: str) -> type[BuiltInEnergy]:
    """Return the energy that a stage names, in a task that has no mixture of combinations."""
    if name == COMBINATIONS:
        raise InputError(f"the recipe's network {name!r} is for categorical targets only")
    return built_in_energies()[name]


def _public_fields(settings: Stage | Recipe) -> State:
    """Return every field by name. The names are part of the API, and so are stable as keys."""
    return {field.name: getattr(settings, field.name) for field in fields(settings)}


def _make_plain(settings: Stage | Recipe) -> None:
    """Turn JSON's lists into tuples and NumPy's numbers into Python's, to hash and save them."""

    def plain(value: object) -> object:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return tuple(map(plain, value)) if isinstance(value, list | tuple) else value

    for field in fields(settings):
        object.__setattr__(settings, field.name, plain(getattr(settings, field.name)))


def inference_settings(stage: Stage) -> Settings:
    """Return the settings with which a stage runs inference."""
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
    """Return the stages that build `model`: those for its parts, unless they name other models."""
    check_choice("model", model, MODELS)
    stages = [
        stage
        for stage in recipe.stages
        if stage.part in {*MODELS[model], "all"} and model in (stage.models or MODELS)
    ]
    if model in BASELINES:
        stages = _for_baseline(stages, model)
    elif misplaced := [stage.solver for stage in stages if stage.solver in BASELINES.values()]:
        raise InputError(
            f"solver {misplaced[0]!r} is not for model {model!r}; set the stage's models"
        )
    parts = [stage.part for stage in stages]
    added = sorted(part for part in parts if part != "all")
    if parts[:1] != ["scores"] or added != sorted(MODELS[model]):
        raise InputError(
            f"model {model!r} needs one stage for each of {sorted(MODELS[model])}, with 'scores' "
            f"first; the recipe gives it {parts}"
        )
    return stages


def _for_baseline(stages: list[Stage], model: str) -> list[Stage]:
    """Adapt stages to a baseline, which uses its own solver from the energy on.

    A stage that names the model replaces one for all models.
    """
    named = {stage.part for stage in stages if stage.models}
    adapted: list[Stage] = []
    for stage in stages:
        if stage.part in named and not stage.models:
            continue
        if "energy" in (earlier.part for earlier in (*adapted, stage)):
            if not stage.models:  # Its steps and its loss were meant for another solver.
                stage = replace(stage, loss="ssvm", margin=1.0, max_iter=None)
            stage = replace(stage, solver=BASELINES[model], loss="ssvm")
        adapted.append(stage)
    return adapted
