"""The recipe for the nodes of graphs, and what a recipe of the user's own may hold."""

from dataclasses import replace
from functools import partial

from gspen.errors import InputError, check_choice
from gspen.stacking.recipe import BLEND
from gspen.training.recipes import ABLATIONS, Recipe, Stage, find_recipe, stages_for

_structure_stage = partial(
    Stage,
    loss="marginal",
    entropy="bethe",
    sweeps=12,
    reveal=0.25,
    learning_rate=1e-2,
    clip=1.0,
    averaging=0.9,
    batch_size=8,
)

_DEFAULT = Recipe(
    stages=(
        replace(BLEND, hidden=(256,)),
        _structure_stage(
            part="edges", network="mlp", hidden=(128,), dropout=0.3, ridge=5.0, patience=6
        ),
        _structure_stage(
            part="energy",
            network="neighbourhood",
            hidden=(64,),
            max_iter=2,
            sweeps=6,  # Each of the solver's steps goes on from the last one's messages.
            tol=0.0,  # Prediction takes the same steps as training, and so needs no gaps.
            ridge=1.0,
            epochs=50,
            patience=4,
        ),
    ),
    validation_share=0.2,
)

_NETWORKS = {
    "scores": ("blend",),
    "edges": ("mlp", "shared"),
    "energy": ("neighbourhood", "pooled"),
    "all": ("mlp",),
}


def node_stages(recipe: str | Recipe, model: str) -> tuple[Recipe, list[Stage]]:
    """Return the recipe, and those of its stages that build the model."""
    check_choice("model, for the nodes of graphs,", model, ABLATIONS)
    recipe = find_recipe(recipe, {"default": _DEFAULT})
    stages = stages_for(recipe, model)
    for stage in stages:
        check_network(stage)
    return recipe, stages


def check_network(stage: Stage) -> None:
    """Refuse a network that graphs of any shape cannot use."""
    name = f"the network for part {stage.part!r}, for the nodes of graphs,"
    check_choice(name, stage.network, _NETWORKS[stage.part])
    if stage.part == "edges" and stage.network == "mlp" and len(stage.hidden) != 1:
        raise InputError(f"the edges' network has one hidden layer; got hidden={stage.hidden}")
