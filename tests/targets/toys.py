"""Small problems whose true distribution is known, and recipes that train in a moment."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gspen import MultiTargetClassifier, Stage
from gspen.targets.recipes import target_recipe

NETWORK = Stage(part="scores", learning_rate=0.1, epochs=10)


def brief_recipe(*, has_features=False, epochs=3):
    """The default stages, with few epochs, and a linear model in place of the blend."""
    recipe = target_recipe("default", has_features=has_features, has_own_energy=False)
    later = [replace(stage, epochs=epochs, batch_size=32) for stage in recipe.stages[1:]]
    return replace(recipe, stages=(NETWORK, *later), selective=False)


def brief(X, y, **params):
    recipe = brief_recipe(has_features=X is not None)
    return MultiTargetClassifier(**{"recipe": recipe, "random_state": 0, **params}).fit(X, y)


def latin_square(count, seed=0):
    """Any two of the three targets are independent, and decide the third."""
    first, second = np.random.default_rng(seed).integers(3, size=(2, count))
    return np.column_stack([first, second, (first + second) % 3])


def tickets(count, seed=0):
    """A topic belongs to one team. The features hint at the topic, and at whether it is urgent."""
    random = np.random.default_rng(seed)
    topic, is_urgent = random.integers(4, size=count), random.random(count) < 0.3
    X = 2 * np.column_stack([np.eye(4)[topic], is_urgent]) + random.normal(size=(count, 5))
    y = {
        "team": np.array(["billing", "billing", "support", "sales"])[topic],
        "topic": np.array(["refund", "invoice", "crash", "quote"])[topic],
        "urgent": is_urgent,
    }
    return X, pd.DataFrame(y)
