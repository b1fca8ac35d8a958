"""The structured SVM loss, with loss-augmented inference (Graber and Schwing 2019)."""

import torch
from torch import Tensor

from gspen.losses.labels import settled
from gspen.regions import choose
from gspen.solvers.objective import Objective
from gspen.solvers.solve import maximum


def ssvm(objective: Objective, possible: Tensor, margin: float) -> Tensor:
    """[ max over p of {F(p) + margin·Hamming(p, y)} − F(y) ]₊, with the maximiser held fixed.

    Where a node has several possible states, F(y) is the largest F that keeps to them.
    """
    unary = objective.scores.unary
    polytope = objective.polytope
    best = maximum(objective.plus((~possible).to(unary.dtype) * margin) if margin else objective)

    labels, undecided = settled(possible, polytope.mask)
    achieved = polytope.score(objective.scores, labels)
    if objective.energy is not None:
        achieved = achieved + objective.energy(polytope.vertex(labels, unary))
    if undecided.any():
        achieved = choose(undecided.any(1), maximum(objective.given(possible)), achieved)
    excess = best - achieved
    if objective.energy is None:
        return torch.clamp_min(excess, 0)
    # Below 0 the solver has ended in a worse local maximum than the truth, and so will prediction.
    # The gradient must go on pushing that maximum down, as it does in the authors' code.
    return excess - torch.clamp_max(excess.detach(), 0)
