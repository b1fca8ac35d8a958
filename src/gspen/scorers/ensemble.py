"""The scorers together: each is trained out of fold, and they are blended and calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gspen.scorers import calibration, foreign, linear, network, similarity, trees
from gspen.scorers.scaling import Compressed, Standardised, scaling_for
from gspen.scorers.task import Fitted, Floats, Scorer, Task
from gspen.training.progress import waiting
from gspen.training.recipes import Stage

_FOLDS = 5
_MOST_DENSE_FOR_LINEAR = 1 << 23  # entries


@dataclass(frozen=True)
class Ensemble:
    scaling: Standardised | Compressed | None
    scorers: list[Scorer]
    weights: Floats  # [scorers, L]
    bias: Floats

    def __call__(self, features: Any) -> Floats:
        """Calibrated log-odds, `[n, L]`."""
        scaled = features if self.scaling is None else self.scaling(features)
        pairs = zip(self.scorers, self.weights, strict=True)
        return sum((scorer(scaled) * weights for scorer, weights in pairs), self.bias)


SAVED = (
    *(Ensemble, Standardised, Compressed),
    *(linear.Linear, network.Network, similarity.Similarity, trees.Trees),
)
"""What a model file can hold."""


def fit_ensemble(
    data: tuple[Any, np.ndarray, Floats],
    stage: Stage,
    base: Any,
    seed: int,
    device: torch.device,
    verbose: bool,
) -> tuple[Ensemble, Floats]:
    """From features, labels and weights: the ensemble, and every row's held-out log-odds."""
    folds = np.random.default_rng([seed, _FOLDS]).permutation(len(data[1])) % _FOLDS
    task, scaling = Task(*data, folds, seed), None
    fitters: dict[str, Callable[[Task], Fitted]] = {"base": partial(foreign.fit, base=base)}
    if base is None:
        scaling = scaling_for(task.features)
        task, fitters = replace(task, features=scaling(task.features)), {}
        dense = not sparse.issparse(task.features)
        if not dense or task.features.size <= _MOST_DENSE_FOR_LINEAR:
            fitters["linear"] = linear.fit
        if dense:
            fitters["trees"] = trees.fit
        fitters["similarity"] = similarity.fit
        fitters["network"] = partial(network.fit, stage=stage, device=device)

    fitted = []
    for name, fit in fitters.items():
        with waiting(f"scorer: {name}", visible=verbose):
            fitted.append(fit(task))
    weights, bias = calibration.blend(task, [scores for _, scores in fitted])
    used = [index for index, row in enumerate(weights) if row.any()] or [0]
    held_out = sum((fitted[index][1] * weights[index] for index in used), bias)
    return Ensemble(scaling, [fitted[index][0] for index in used], weights[used], bias), held_out
