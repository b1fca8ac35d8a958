"""What each part of a model adds to the log-odds, when they are switched on one after another."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gspen.training.model import Model

Floats = NDArray[np.float64]
Some = TypeVar("Some", bound=Model)

PARTS = ("nodes", "edges", "energy")

_DOUBT = 1e-7  # Beliefs are float32, and nearer to 1 than this they say nothing.


def layered(model: Some) -> dict[str, Some]:
    """The model with its node scores alone, and then with each other part, in training's order."""
    parts = [stage.part for stage in model.stages if stage.part in ("edges", "energy")]
    names = ["nodes", *parts]
    return {name: model.only(*parts[:at]) for at, name in enumerate(names[:-1])} | {
        names[-1]: model
    }


def split(probabilities: Mapping[str, np.ndarray], names: tuple[str, ...]) -> dict[str, Floats]:
    """For each name, its change to the log-odds before it; 0 for a part that the model lacks."""
    odds = np.array(
        [
            special.logit(each.astype(float).clip(_DOUBT, 1 - _DOUBT))
            for each in probabilities.values()
        ]
    )
    changes = dict(zip(probabilities, np.diff(odds, axis=0, prepend=0), strict=True))
    return {name: changes.get(name, np.zeros_like(odds[0])) for name in names}
