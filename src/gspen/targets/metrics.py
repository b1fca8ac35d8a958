"""The metrics of several categorical targets. Unknown cells are skipped."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gspen.base.comparison import RowValues
from gspen.base.inputs import scored_weights
from gspen.errors import InputError
from gspen.regions import UNKNOWN
from gspen.targets.coding import Codes

METRICS = ("exact_match", "accuracy")


def row_values(
    metric: str, truth: Codes, predicted: Codes, weights: ArrayLike | None = None
) -> RowValues:
    """Return each row's score, and its weight in the metric."""
    num_known = (truth != UNKNOWN).sum(1)
    num_right = (truth == predicted).sum(1)
    shares = scored_weights(weights, num_known > 0)
    if metric == "exact_match":
        return RowValues(1.0 * (num_right == num_known), shares)
    return RowValues(num_right / np.maximum(num_known, 1), shares * num_known)


def target_metrics(truth: Codes, predicted: Codes, names: list[str]) -> dict[str, Any]:
    """Return both metrics, and `per_target`: the accuracy of each target that is ever known."""
    check_any_known(truth, "y")
    num_known = (truth != UNKNOWN).sum(0)
    num_right = (truth == predicted).sum(0)
    per_target = {
        name: float(right / known)
        for name, right, known in zip(names, num_right, num_known, strict=True)
        if known
    }
    overall = {metric: row_values(metric, truth, predicted).mean() for metric in METRICS}
    return {**overall, "per_target": per_target}


def check_any_known(truth: Codes, name: str) -> None:
    if (truth == UNKNOWN).all():
        raise InputError(f"{name} has no known class, in {len(truth)} sample(s)")
