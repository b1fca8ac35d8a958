"""The default recipe for several targets, and what any recipe must keep to."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gspen.energies.base import built_in_energies
from gspen.errors import InputError
from gspen.limits import MAX_CLASS_PAIRS
from gspen.matrices import Indices
from gspen.stacking.recipe import BLEND
from gspen.training.recipes import COMBINATIONS, Recipe, Stage, find_recipe

_MIN_STEPS_PER_EPOCH = 16  # With few rows, batches shrink: an epoch must move the tables.
_MIN_BATCH_SIZE = 8
_MAX_STEPS = 1500  # A stage over stacked scores has little left to learn.
_MAX_WORK = 1 << 36  # rows × the entries of all tables, over all those steps

# The entropy and the sweeps matter only with cycles, where "tree" may take thousands of sweeps.
_structure_stage = partial(
    Stage, entropy="bethe", sweeps=30, reveal=0.5, averaging=0.9, batch_size=128, epochs=30
)

_EDGES = _structure_stage(part="edges", network="table", learning_rate=0.05, ridge=0.3, patience=3)

_MIXTURE = _structure_stage(
    part="energy", network=COMBINATIONS, learning_rate=0.05, ridge=0.1, patience=3
)

# Records that are to be completed are often newer than those of training. A mixture that has always
# found its row's own combination would then force an old one on them.
_COMPLETING_MIXTURE = replace(_MIXTURE, dropout=0.5)

# The user's own energy goes through the solver, and prediction takes the same steps as training.
_OWN_ENERGY = _structure_stage(
    part="energy", loss="marginal", max_iter=5, tol=0.0, learning_rate=0.02, ridge=0.1, patience=3
)


def target_recipe(recipe: str | Recipe, *, has_features: bool, has_own_energy: bool) -> Recipe:
    """Return the recipe of this name, or the one that is given."""
    mixture = _MIXTURE if has_features else _COMPLETING_MIXTURE
    stages = BLEND, _EDGES, _OWN_ENERGY if has_own_energy else mixture
    default = Recipe(stages=stages, validation_share=0.2)
    return find_recipe(recipe, {"default": default})


def check_networks(stages: Sequence[Stage]) -> None:
    """Refuse a recipe's networks that targets cannot use."""
    has_mixture = False
    for stage in stages:
        name = stage.network
        if (stage.part, name) == ("scores", "record"):
            raise InputError(f"the scores of targets take 'blend' or 'mlp'; got {name!r}")
        if stage.part == "edges" and name != "table":
            raise InputError(f"the edges between targets take the network 'table'; got {name!r}")
        if stage.part == "energy" and name != COMBINATIONS and built_in_energies()[name].needs:
            raise InputError(
                f"the recipe's network {name!r} is not for targets, whose energies are "
                f"{COMBINATIONS!r}, 'mlp', 'quadratic', 'convolutional' and 'pooled'"
            )
        has_mixture |= name == COMBINATIONS
        if has_mixture and (stage.temperature != 1 or stage.margin):
            raise InputError(f"from {COMBINATIONS!r} on, stages need temperature=1 and margin=0")


def check_size(stages: Sequence[Stage], num_classes: Indices, num_edges: int) -> None:
    """Refuse targets whose tables of pairs of classes would be too large."""
    entries = max(_table_entries(stage, num_classes, num_edges) for stage in stages)
    if entries > MAX_CLASS_PAIRS:
        raise InputError(
            f"{len(num_classes):,} targets of up to {num_classes.max():,} classes need tables of "
            f"{entries:,} pairs, and the limit is {MAX_CLASS_PAIRS:,}; use model 'unary', or "
            "predict the largest target apart"
        )


def fitted_to_size(stage: Stage, num_examples: int, num_classes: Indices, num_edges: int) -> Stage:
    """Return a stage over stacked scores, with batches and epochs that suit the data's size."""
    batch_size = min(stage.batch_size, max(num_examples // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE))
    entries = max(_table_entries(stage, num_classes, num_edges), 1)
    most_rows = min(_MAX_STEPS * batch_size, _MAX_WORK / entries)
    epochs = min(stage.epochs, math.ceil(most_rows / num_examples))
    return replace(stage, batch_size=batch_size, epochs=epochs)


def _table_entries(stage: Stage, num_classes: Indices, num_edges: int) -> int:
    """Return the size of a stage's tables, which are padded to the largest target."""
    count = 0 if stage.part == "scores" else max(num_edges, len(num_classes))
    return count * int(num_classes.max()) ** 2
