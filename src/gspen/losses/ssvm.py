"""The structured SVM loss, with loss-augmented inference (Graber and Schwing 2019)."""

import torch
from torch import Tensor

from gspen.regions import UNKNOWN, choose
from gspen.solvers.objective import Objective
from gspen.solvers.solve import maximum


def ssvm(objective: Objective, labels: Tensor, margin: float) -> Tensor:
    """[ max over p of {F(p) + margin·Hamming(p, y)} − F(y) ]₊, with the maximiser held fixed.

    Where some labels are unknown, F(y) is the largest F that agrees with the known ones.
    """
    unary, polytope = objective.scores.unary, objective.polytope
    known, filled = labels != UNKNOWN, labels.clamp_min(0)
    unknown = ~known if polytope.mask is None else ~known & polytope.mask
    truth = polytope.vertex(filled, unary)
    augmented = (
        objective.plus((1 - truth.unary) * known[..., None] * margin) if margin else objective
    )
    best = maximum(augmented)

    achieved = polytope.score(objective.scores, filled)
    if objective.energy is not None:
        achieved = achieved + objective.energy(truth)
    if unknown.any():
        achieved = choose(unknown.any(1), maximum(objective.given(labels)), achieved)
    return torch.clamp_min(best - achieved, 0)
