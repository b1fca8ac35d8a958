"""Setting examples aside for validation."""

import numpy as np

from gspen.errors import InputError
from gspen.matrices import Indices
from gspen.training.recipes import Recipe


def check_can_split(count: int) -> None:
    if count < 2:
        raise InputError(f"training needs 2 labelled examples, one to validate; got {count} sample")


def train_validation_split(count: int, recipe: Recipe, seed: int) -> tuple[Indices, Indices]:
    """Return the examples that train, and those that validate, each in order."""
    check_can_split(count)
    order = np.arange(count)
    if recipe.shuffle:
        order = np.random.default_rng(seed).permutation(order)
    held_out = np.clip(round(recipe.validation_share * count), 1, count - 1)
    return np.sort(order[:-held_out]), np.sort(order[-held_out:])
