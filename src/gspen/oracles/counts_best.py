"""The best labelling that keeps the counts."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles.contract import Vertex
from gspen.regions import Scores, first_index

if TYPE_CHECKING:
    from gspen.oracles.oracle import Oracle


def best(oracle: "Oracle", scores: Scores, messages: Tensor | None) -> Vertex:
    """Return the best legal labelling that is found, and a bound on all of them."""
    labels = torch.zeros_like(scores.unary[..., 0], dtype=torch.long)
    lowest = scores.unary.new_full((len(labels),), -math.inf)
    return oracle.search_on(scores, Vertex(labels, lowest, ceiling=-lowest), lowest < 0)


def check_legal(oracle: "Oracle", scores: Scores, vertex: Vertex) -> None:
    """Name an example that has no legal labelling or, if none is proved to, one that lacks it."""
    if not (missing := vertex.value.isneginf()).any():
        return
    polytope = oracle.polytope
    assert polytope.counts is not None
    possible = polytope.possible_states(scores.unary)
    if (failure := polytope.counts.out_of_reach(possible)) is not None:
        raise InputError(f"example {failure[0]} has no legal labelling: {failure[1]}")
    if (impossible := vertex.bound.isneginf()).any():
        rules = "the counts and the -inf scores" if polytope.forbids else "the counts"
        raise InputError(
            f"example {first_index(impossible)[0]} has no legal labelling: "
            f"{rules} contradict each other"
        )
    raise InputError(
        f"no legal labelling was found for example {first_index(missing)[0]} within the "
        f"time_limit of {oracle.budget.limit:g} s, though there may be one"
    )
