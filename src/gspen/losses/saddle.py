"""NLStruct's hinge (Graber, Meshi and Schwing 2018)."""

import torch
from torch import Tensor

from gspen.losses.labels import settled
from gspen.regions import choose
from gspen.solvers.objective import Objective
from gspen.solvers.saddle_point import as_beliefs, find_saddle, reweighted, weighted


def saddle_hinge(objective: Objective, possible: Tensor, margin: float) -> Tensor:
    """[ the loss-augmented saddle's value − T(θ⊙y) ]₊, with the saddle held fixed.

    Unknown labels take their values in the best labelling that keeps to the known ones.
    """
    energy = objective.energy
    polytope = objective.polytope
    scores = objective.scores
    assert energy is not None
    augmented = objective.plus((~possible).to(scores.unary.dtype) * margin)
    outputs, excess = find_saddle(augmented)
    relaxed = as_beliefs(outputs, objective)
    tilted = reweighted(augmented, excess)
    with torch.no_grad():
        vertex = objective.oracle.best(tilted)
    best = energy(relaxed) - excess.dot(relaxed) + vertex.score(polytope, tilted)

    labels, undecided = settled(possible, polytope.mask)
    if undecided.any():
        given = objective.given(possible)
        with torch.no_grad():
            completed = given.oracle.best(reweighted(given, find_saddle(given).excess)).labels
        labels = choose(undecided.any(1), completed, labels)
    true_outputs = weighted(scores, polytope.vertex(labels, scores.unary), edges=energy.reads_edges)
    return torch.clamp_min(
        best - polytope.score(scores, labels) - energy(as_beliefs(true_outputs, objective)), 0
    )
