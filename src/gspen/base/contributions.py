"""What each part of a model adds to the log-odds, when they are switched on one after another."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from scipy import special

from gspen.matrices import Doubles
from gspen.training.model import StructuredModel

ModelT = TypeVar("ModelT", bound=StructuredModel[Any])

PARTS = ("nodes", "edges", "energy")

_MARGIN = 1e-7  # Beliefs are float32, and nearer to 1 than this they say nothing.


def cumulative_models(model: ModelT) -> dict[str, ModelT]:
    """Return the model with its node scores alone, and then with each part that was added."""
    added = [stage.part for stage in model.stages if stage.part in ("edges", "energy")]
    models = [*(model.only(*added[:count]) for count in range(len(added))), model]
    return dict(zip(["nodes", *added], models, strict=True))


def log_odds_changes(
    probabilities: Mapping[str, np.ndarray], parts: tuple[str, ...]
) -> dict[str, Doubles]:
    """Return each part's change to the log-odds before it, or 0 for a part that the model lacks."""
    changes = {}
    before: Doubles | float = 0.0
    for part, given in probabilities.items():
        log_odds = np.asarray(given, float).clip(_MARGIN, 1 - _MARGIN)
        special.logit(log_odds, out=log_odds)
        changes[part], before = log_odds - before, log_odds
    return {part: changes[part] if part in changes else np.zeros(log_odds.shape) for part in parts}
