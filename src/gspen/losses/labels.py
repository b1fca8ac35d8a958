"""The checks on true labels."""

from typing import Any

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import Oracle, Polytope
from gspen.regions import UNKNOWN, Scores, first_index
from gspen.solvers.inputs import as_tensor


def admit_labels(labels: Any, scores: Scores, polytope: Polytope) -> Tensor:
    """`labels` `[B, N]` as integers, unknown under the mask, and allowed by the scores."""
    batch, nodes, states = scores.unary.shape
    labels = as_tensor("labels", labels, (batch, nodes), scores.unary)
    given = labels if labels.is_floating_point() else labels.long()
    if polytope.mask is not None:
        given = torch.where(polytope.mask, given, UNKNOWN)
    labels = given.long()
    invalid = (labels != given) | (labels >= states) | ((labels < 0) & (labels != UNKNOWN))
    if invalid.any():
        place = first_index(invalid)
        raise InputError(
            f"labels{place} is {given[tuple(place)].item()}; "
            f"a label is a whole number from 0 to {states - 1}, or {UNKNOWN} if it is unknown"
        )
    if polytope.allowed_states is not None or polytope.allowed_pairs is not None:
        _check_allowed(labels, scores, polytope)
    if polytope.allowed_pairs is not None:
        _check_completable(labels, scores, polytope)
    return labels


def _check_allowed(labels: Tensor, scores: Scores, polytope: Polytope) -> None:
    known, ends = labels != UNKNOWN, polytope.graph.edges.to(labels.device)
    nodes, edges = polytope.terms(polytope.forbid(scores), labels.clamp_min(0))
    if (forbidden := nodes.isneginf() & known).any():
        example, node = first_index(forbidden)
        cause = f"node {node} in state {labels[example, node]}"
    elif (forbidden := edges.isneginf() & known[:, ends].all(2)).any():
        example, edge = first_index(forbidden)
        cause = f"nodes {ends[edge].tolist()} in states {labels[example, ends[edge]].tolist()}"
    else:
        return
    raise InputError(f"the true labels of example {example} are forbidden: {cause} scores -inf")


def _check_completable(labels: Tensor, scores: Scores, polytope: Polytope) -> None:
    """Known labels may contradict each other by way of the unknown ones between them."""
    unknown = labels == UNKNOWN
    if not (unknown if polytope.mask is None else unknown & polytope.mask).any():
        return
    oracle = Oracle(polytope.given(labels, scores.unary.shape[2]))
    try:
        oracle.best(Scores(torch.zeros_like(scores.unary)))
    except InputError as error:
        raise InputError(f"given its known labels, {error}") from None
