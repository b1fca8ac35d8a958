"""With no energy, one call of the oracle is the answer."""

import torch
from torch import Tensor

from gspen.oracles.contract import Progress
from gspen.regions import LazyBeliefs
from gspen.solvers.objective import Objective, Solution


def linear(objective: Objective) -> Solution:
    scores, oracle, temperature = objective.scores, objective.oracle, objective.settings.temperature
    if temperature > 0:
        # Beliefs as large as the scores are cheap now, and would cost a second pass later.
        edges = scores.pairwise is not None and len(scores.pairwise) == len(scores.unary) > 1
        marginals = oracle.marginals(scores, temperature, edges=edges)
        beliefs = oracle.beliefs(marginals, scores, temperature)
        gap, sweeps = _progress(marginals.value, marginals.progress)
        return Solution(beliefs, marginals.value, gap, sweeps, scores, (scores, temperature))

    labels, value, progress = oracle.best(scores)
    if torch.is_grad_enabled() and scores.requires_grad:
        value = objective.polytope.score(scores, labels)
    kept = labels.clone()  # The caller may change the labels before reading the beliefs.
    beliefs = LazyBeliefs(lambda: objective.polytope.vertex(kept, scores.unary))
    return Solution(beliefs, value, *_progress(value, progress), scores, labels=labels)


def _progress(value: Tensor, progress: Progress | None) -> tuple[Tensor, Tensor]:
    if progress is None:
        return torch.zeros_like(value), torch.zeros_like(value, dtype=torch.long)
    return progress.gap, progress.sweeps
