"""The named recipes for label sets. docs/results.md lists where they differ from the paper's."""

from dataclasses import replace
from functools import partial

from gspen.stacking.recipe import BLEND
from gspen.training.recipes import Recipe, Stage, find_recipe

# The entropy and the sweeps matter only with cycles, where "tree" may take thousands of sweeps.
_structure_stage = partial(Stage, entropy="bethe", sweeps=30, epochs=20, patience=2)

_nlstruct_stage = partial(
    Stage, part="energy", models=("nlstruct",), margin=1.0, averaging=0.9, patience=3
)

_DEFAULT = Recipe(
    stages=(
        BLEND,
        _structure_stage(
            part="edges",
            network="association",
            learning_rate=0.1,
            ridge=1.0,
            averaging=0.9,
            batch_size=128,
        ),
        _structure_stage(
            part="energy",
            network="cooccurrence",
            loss="marginal",
            max_iter=2,
            tol=0.0,  # Prediction takes the same steps as training, and so needs no gaps.
            reveal=0.5,
            learning_rate=4e-2,
            ridge=0.6,
            averaging=0.8,
            batch_size=256,
        ),
        _nlstruct_stage(hidden=(64,), entropy="bethe", sweeps=30, batch_size=128, epochs=20),
    ),
    validation_share=0.2,
)

# NLStruct trains these edges before its energy, and GSPEN after its energy.
_BIBTEX_EDGES = Stage(
    part="edges",
    hidden=(1000,),
    margin=1.0,
    entropy="regions",
    sweeps=5,
    averaging=0.98,
    batch_size=128,
    patience=8,
)

_BIBTEX = Recipe(
    stages=(
        Stage(
            part="scores",
            hidden=(150, 150),
            dropout=0.5,
            input_dropout=0.5,
            flip=0.01,
            learning_rate=3e-3,
            schedule="linear",
            weight_decay=0.05,
            averaging=0.99,
            batch_size=128,
            epochs=160,
        ),
        replace(_BIBTEX_EDGES, models=("struct", "nlstruct")),
        Stage(
            part="energy",
            hidden=(16,),
            temperature=0.1,
            entropy="regions",
            max_iter=10,
            learning_rate=3e-2,
            schedule="linear",
            averaging=0.98,
            batch_size=128,
            epochs=40,
        ),
        replace(_BIBTEX_EDGES, models=("gspen",), temperature=0.1, max_iter=10),
        _nlstruct_stage(hidden=(64,), entropy="regions", sweeps=5, batch_size=128, epochs=20),
    ),
    graph="star",
    scaling="none",
    validation_share=0.25,
    shuffle=False,
    selective=False,
)


def _for_bookmarks(stage: Stage) -> Stage:
    """Adapt one of Bibtex's stages to Bookmarks, whose energy has 15 hidden units for its 16."""
    hidden = (15,) if stage.hidden == (16,) else stage.hidden
    epochs = stage.epochs // 4  # An epoch has thirteen times as many steps.
    return replace(stage, input_dropout=0.0, hidden=hidden, epochs=epochs)


_BOOKMARKS = replace(
    _BIBTEX, stages=tuple(map(_for_bookmarks, _BIBTEX.stages)), validation_share=0.2
)

_tagging_stage = partial(
    Stage, margin=1.0, temperature=0.0, sweeps=100, averaging=0.9, epochs=20, patience=3
)

_TAGGING = Recipe(
    stages=(
        Stage(
            part="scores",
            hidden=(256,),
            learning_rate=5e-4,
            weight_decay=0.1,
            averaging=0.9,
            patience=3,
        ),
        _tagging_stage(part="edges", network="table", learning_rate=3e-3),
        _tagging_stage(
            part="energy",
            hidden=(130,),
            with_edges=True,
            solver="frank-wolfe",
            max_iter=100,
            optimizer="sgd",
            learning_rate=1e-2,
        ),
    ),
    graph="complete",
    validation_share=1 / 3,
    shuffle=False,
    selective=False,
)

# Value regression undoes what cross-entropy has taught, so a DVN's network starts untrained.
_DVN_STAGES = (
    Stage(part="scores", hidden=(150,), input_dropout=0.2, epochs=0),
    Stage(
        part="energy",
        models=("dvn",),
        hidden=(16,),
        optimizer="sgd",
        learning_rate=0.06,
        schedule="linear",
        weight_decay=1e-3,
        clip=10.0,
        averaging=0.998,
        batch_size=128,
        epochs=150,
    ),
)

LABEL_SET_RECIPES = {
    "default": _DEFAULT,
    "paper-bibtex": _BIBTEX,
    "paper-bookmarks": _BOOKMARKS,
    "paper-tagging": _TAGGING,
}

DVN_RECIPES = {
    name: replace(recipe, stages=_DVN_STAGES, scaling="standard")
    for name, recipe in LABEL_SET_RECIPES.items()
}


def label_set_recipe(recipe: str | Recipe, model: str) -> Recipe:
    """Return the recipe of this name, or the one that is given. A DVN has stages of its own."""
    return find_recipe(recipe, DVN_RECIPES if model == "dvn" else LABEL_SET_RECIPES)
