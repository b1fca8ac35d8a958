"""The scorers together: each is trained out of fold, and they are blended and calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from gspen.matrices import Floats, Matrix, directions
from gspen.scorers import calibration, linear, network, similarity, trees
from gspen.scorers.scaling import Compressed, Standardised, scaling_for
from gspen.scorers.task import Pending, Scorer, Task
from gspen.training.progress import waiting
from gspen.training.recipes import Stage

_FOLDS = 5
_MOST_DENSE_FOR_LINEAR = 1 << 23  # entries


class Scored(NamedTuple):
    log_odds: Floats  # calibrated, [n, L]
    places: Matrix | None  # unit vectors, by which rows are near each other


@dataclass(frozen=True)
class Ensemble:
    scaling: Standardised | Compressed | None
    scorers: list[Scorer]
    weights: Floats  # [scorers, L]
    bias: Floats
    emphasis: Floats | None  # of each sparse feature, when rows are compared

    def __call__(self, features: Any) -> Scored:
        scaled = features if self.scaling is None else self.scaling(features)
        pairs = zip(self.scorers, self.weights, strict=True)
        log_odds = sum((scorer(scaled) * weights for scorer, weights in pairs), self.bias)
        return Scored(log_odds, self.places(scaled))

    def places(self, scaled: Any) -> Matrix | None:
        return None if self.scaling is None else directions(scaled, self.emphasis)


SAVED = (
    *(Ensemble, Standardised, Compressed),
    *(linear.Linear, network.Network, similarity.Basis, similarity.Similarity, trees.Trees),
)
"""What a model file can hold."""


def _start_foreign(task: Task, base: Any) -> Pending:
    from gspen.scorers import foreign  # It imports scikit-learn.

    fitted = foreign.fit(task, base)
    return lambda: fitted


def fit_ensemble(
    data: tuple[Any, np.ndarray, Floats],
    stage: Stage,
    base: Any,
    seed: int,
    device: torch.device,
    verbose: bool,
) -> tuple[Ensemble, Scored]:
    """From features, labels and weights: the ensemble, and every row's held-out scores."""
    folds = np.random.default_rng([seed, _FOLDS]).permutation(len(data[1])) % _FOLDS
    task, scaling = Task(*data, folds, seed), None
    fitters: dict[str, Callable[[Task], Pending]] = {"base": partial(_start_foreign, base=base)}
    if base is None:
        scaling = scaling_for(task.features)
        task, fitters = replace(task, features=scaling(task.features)), {}
        dense = not sparse.issparse(task.features)
        if not dense or task.features.size <= _MOST_DENSE_FOR_LINEAR:
            fitters["linear"] = linear.start
        if dense:
            fitters["trees"] = trees.start
        fitters["similarity"] = similarity.start
        fitters["network"] = partial(network.start, stage=stage, device=device)

    pending = []
    for name, start in fitters.items():
        with waiting(f"scorer: {name}", visible=verbose):
            pending.append(start(task))
    fitted = [finish() for finish in pending]
    weights, bias = calibration.blend(task, [scores for _, scores in fitted])
    used = [index for index, row in enumerate(weights) if row.any()] or [0]
    held_out = sum((fitted[index][1] * weights[index] for index in used), bias)
    bases = (each.basis for each, _ in fitted if isinstance(each, similarity.Similarity))
    emphasis = next((basis.emphasis for basis in bases), None)
    scorer = Ensemble(scaling, [fitted[index][0] for index in used], weights[used], bias, emphasis)
    return scorer, Scored(held_out, scorer.places(task.features))
