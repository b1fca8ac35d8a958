"""Setting examples aside for validation."""

import numpy as np

from gspen.errors import InputError
from gspen.matrices import Indices
from gspen.training.recipes import Recipe


def check_can_split(count: int) -> None:
    if count < 2:
        raise InputError(f"training needs 2 labelled examples, one to validate; got {count} sample")


def train_validation_split(
    count: int, recipe: Recipe, seed: int, groups: Indices | None = None
) -> tuple[Indices, Indices]:
    """Return the examples that train, and those that validate, each in order.

    `groups` numbers each example's group of copies, from 0. A group stays together.
    """
    check_can_split(count)
    groups = np.arange(count) if groups is None else groups
    order = np.arange(groups.max() + 1)
    if recipe.shuffle:
        order = np.random.default_rng(seed).permutation(order)
    num_held_out = np.clip(round(recipe.validation_share * len(order)), 1, len(order) - 1)
    validates = np.isin(groups, order[-num_held_out:])
    return np.flatnonzero(~validates), np.flatnonzero(validates)
