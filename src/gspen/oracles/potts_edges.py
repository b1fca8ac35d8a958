"""What the plain-torch algorithms need of a Potts edge, in time linear in the number of states.

`weights` broadcast against messages `[..., K]`, with size 1 along the states. As in
`gspen.kernels.potts_layout`, a weight's constant is left out, and +inf means "must be equal".
"""

import math

import torch
from torch import Tensor

from gspen.oracles.contract import Problem
from gspen.oracles.logspace import soften


def constants(problem: Problem) -> Tensor:
    """What the other functions leave out of each example's value, `[B]`, in float64."""
    weights = problem.pairwise
    by_edge = weights.where((weights >= 0) & (weights < math.inf), 0)
    by_edge = by_edge.expand(len(problem.unary), problem.polytope.graph.num_edges)
    if (present := problem.polytope.edge_mask) is not None:
        by_edge = by_edge.where(present, 0)
    return by_edge.sum(1, dtype=torch.float64)


def score(problem: Problem, labels: Tensor) -> Tensor:
    """What a labelling scores, `[B]`, in float64."""
    polytope = problem.polytope
    edges = torch.where(polytope.same(labels), *_split(problem.pairwise))
    if polytope.edge_mask is not None:
        edges = edges.where(polytope.edge_mask, 0)
    nodes = polytope.terms((problem.unary, None), labels)[0]
    return torch.cat([nodes, edges], 1).double().sum(1) + constants(problem)


def given(weights: Tensor, labels: Tensor, states: int) -> Tensor:
    """The scores of each state, under the `labels` `[...]` at the far end."""
    return torch.where(_flags(labels[..., None], states), *_split(weights))


def best_reply(weights: Tensor, far: Tensor) -> Tensor:
    """For each state, the maximum over the far end's states of the edge's score plus `far`."""
    if_same, if_other = _split(weights)
    peak, top = far.max(-1, keepdim=True)
    is_top = _flags(top, far.shape[-1])
    second = far.masked_fill(is_top, -math.inf).amax(-1, keepdim=True)
    return torch.maximum(far + if_same, torch.where(is_top, second, peak) + if_other)


def soft_reply(weights: Tensor, far: Tensor, warmth: Tensor) -> Tensor:
    """As `best_reply`, with the soft maximum. `warmth` broadcasts as `weights` do."""
    return soften(_cases(weights, far, warmth), warmth[..., None])[1]


def soft_edge(weights: Tensor, near: Tensor, far: Tensor, warmth: Tensor) -> tuple[Tensor, Tensor]:
    """The soft maximum of an edge's score plus both messages, and its belief in equal states."""
    cases = _cases(weights, far, warmth) + near[..., None]
    log_beliefs, value = soften(cases.flatten(-2), warmth)
    return value, log_beliefs[..., ::2].exp().sum(-1)


def _cases(weights: Tensor, far: Tensor, warmth: Tensor) -> Tensor:
    """`[..., K, 2]`: the soft reply if the far end has the same state, and if it has another."""
    if_same, if_other = _split(weights)
    is_top = _flags(far.argmax(-1, keepdim=True), far.shape[-1])
    log_shares, whole = soften(far, warmth)
    less_one = whole[..., None] + warmth * torch.log1p(-log_shares.exp().masked_fill(is_top, 0))
    # For the best state that difference would cancel.
    runners_up = soften(far.masked_fill(is_top, -math.inf), warmth)[1]
    others = torch.where(is_top, runners_up[..., None], less_one)
    return torch.stack([far + if_same, others + if_other], -1)


def _split(weights: Tensor) -> tuple[Tensor, Tensor]:
    """What equal states score, and what others do. Neither is above 0."""
    repels = weights < 0
    return weights.where(repels, 0), (-weights).where(~repels, 0)


def _flags(labels: Tensor, states: int) -> Tensor:
    return labels == torch.arange(states, device=labels.device)
