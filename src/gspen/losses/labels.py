"""The checks on true labels."""

from typing import Any

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import Polytope
from gspen.regions import UNKNOWN, Scores, first_index


def admit_labels(labels: Any, scores: Scores, polytope: Polytope) -> Tensor:
    """`labels` `[B, N]` as integers, unknown under the mask, and allowed by the scores."""
    labels = torch.as_tensor(labels, device=scores.unary.device)
    *shape, states = scores.unary.shape
    if list(labels.shape) != shape:
        raise InputError(f"labels must have shape {shape}; got {list(labels.shape)}")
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
