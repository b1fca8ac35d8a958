"""The solver for an objective with no energy: one call of the oracle."""

import torch
from torch import Tensor

from gspen.errors import warn
from gspen.kernels.sweeps import FAR
from gspen.oracles.contract import MAX_SWEEPS, Progress
from gspen.regions import LazyBeliefs
from gspen.solvers.objective import Objective, Solution


def linear(objective: Objective) -> Solution:
    """Maximise an objective that has no energy."""
    scores = objective.scores
    oracle = objective.oracle
    temperature = objective.settings.temperature
    if temperature > 0:
        marginals = oracle.marginals(scores, temperature, edges=wants_edges(objective))
        beliefs = oracle.beliefs(marginals, scores, temperature)
        gap, sweeps = _progress(marginals.value, marginals.progress)
        if marginals.progress is not None and oracle.limits.max_iter is None:
            _warn_if_unsettled(gap, sweeps)
        source = (scores, temperature)
        messages = oracle.resumable(marginals)
        return Solution(beliefs, marginals.value, gap, sweeps, scores, source, messages=messages)

    vertex = oracle.best(scores)
    polytope = objective.polytope
    labels, value, progress = vertex[:3]
    if torch.is_grad_enabled() and scores.requires_grad:
        value = vertex._replace(labels=labels.clone()).score(polytope, scores)
    # A copy, as the caller may change the labels meanwhile. A full one would double the memory.
    kept = labels.to(torch.uint8 if scores.unary.shape[2] <= 256 else torch.int32)
    beliefs = LazyBeliefs(
        lambda: vertex._replace(labels=kept.long()).beliefs(polytope, scores.unary)
    )
    return Solution(beliefs, value, *_progress(value, progress), scores, labels=labels)


def wants_edges(objective: Objective) -> bool:
    """Return whether to build edge beliefs at once.

    Later they cost a second pass, which is dear for sweeps and certain for gradients.
    """
    scores = objective.scores
    if not isinstance(scores.pairwise, Tensor) or not len(scores.pairwise) == len(scores.unary) > 1:
        return False  # They would be far larger than the scores.
    return objective.oracle.iterates or (torch.is_grad_enabled() and scores.requires_grad)


def _warn_if_unsettled(gap: Tensor, sweeps: Tensor) -> None:
    if ((sweeps >= MAX_SWEEPS) & (gap > FAR)).any():
        warn(
            f"message passing did not converge in {MAX_SWEEPS:,} sweeps for some examples; their "
            "gap says how far their edge and node beliefs disagree"
        )


def _progress(value: Tensor, progress: Progress | None) -> tuple[Tensor, Tensor]:
    if progress is None:
        return torch.zeros_like(value), torch.zeros_like(value, dtype=torch.long)
    return progress.gap, progress.sweeps
