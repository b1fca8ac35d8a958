"""The checks on true labels. Losses take them as the states that are possible, `[B, N, K]`."""

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import Oracle, Polytope
from gspen.oracles.budget import TimeBudget
from gspen.regions import UNKNOWN, Scores, first_index
from gspen.solvers.inputs import as_tensor


def check_labels(
    labels: object, scores: Scores, polytope: Polytope, budget: TimeBudget | None = None
) -> Tensor:
    """The states that `labels` `[B, N]` leave possible. Under the mask, that is all of them."""
    batch, nodes, states = scores.unary.shape
    labels = as_tensor("labels", labels, (batch, nodes), scores.unary)
    possible = possible_states("labels", labels, polytope.mask, states)
    check_possible(possible, scores, polytope, budget)
    return possible


def possible_states(name: str, labels: Tensor, mask: Tensor | None, states: int) -> Tensor:
    """Return `[B, N, K]` flags: a known label leaves one state possible, and an unknown one all."""
    given = labels if labels.is_floating_point() else labels.long()
    if mask is not None:
        given = torch.where(mask, given, UNKNOWN)
    labels = given.long()
    invalid = (labels != given) | (labels >= states) | ((labels < 0) & (labels != UNKNOWN))
    if invalid.any():
        place = first_index(invalid)
        raise InputError(
            f"{name}{place} is {given[tuple(place)].item()}; "
            f"a label is a whole number from 0 to {states - 1}, or {UNKNOWN} if it is unknown"
        )
    labels = labels[..., None]
    return (labels == UNKNOWN) | (labels == torch.arange(states, device=labels.device))


def settled(possible: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each node's first possible state, and which nodes are present and have a choice."""
    undecided = possible.sum(2) > 1
    return possible.byte().argmax(2), undecided if mask is None else undecided & mask


def check_possible(
    possible: Tensor, scores: Scores, polytope: Polytope, budget: TimeBudget | None = None
) -> None:
    """Raise an `InputError` unless some labelling is both possible and legal."""
    if not polytope.forbids and polytope.counts is None:
        return
    labels, undecided = settled(possible, polytope.mask)
    _check_allowed(labels, ~undecided, scores, polytope)
    given = polytope.given(possible)
    if given.counts and (failure := given.counts.out_of_reach(given.possible_states(possible))):
        raise InputError(f"the true labels of example {failure[0]} break a count: {failure[1]}")
    if undecided.any():  # Known labels may contradict each other by way of those between them.
        oracle = Oracle(given, budget=budget or TimeBudget())
        try:
            oracle.best(Scores(torch.zeros_like(scores.unary)))
        except InputError as error:
            raise InputError(f"given its known labels, {error}") from None


def _check_allowed(labels: Tensor, known: Tensor, scores: Scores, polytope: Polytope) -> None:
    """Name the first known label, or pair of known labels, that scores -inf."""
    both_known = torch.logical_and(*polytope.at_ends(known[..., None]))[..., 0]
    nodes, edges = polytope.terms(polytope.forbid_entries(scores), labels)
    if (forbidden := nodes.isneginf() & known).any():
        example, node = first_index(forbidden)
        cause = f"node {node} in state {labels[example, node]}"
    elif (forbidden := edges.isneginf() & both_known).any():
        example, edge = first_index(forbidden)
        ends = polytope.graph_of(example).edges[edge].tolist()
        cause = f"nodes {ends} in states {labels[example, ends].tolist()}"
    else:
        return
    raise InputError(f"the true labels of example {example} are forbidden: {cause} scores -inf")
