"""Keeps labellings to the rules, by solving again with counts wherever one is broken."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gspen.counts import Count
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.regions import Scores
from gspen.sequence.tagset import Tagset
from gspen.solvers.infer import infer
from gspen.solvers.objective import Objective


def as_limits(rules: Mapping[str, int], tagset: Tagset) -> Tensor:
    """Return the most spans of each of the tagset's fields."""
    return torch.tensor([rules.get(field, np.inf) for field in tagset.fields])


def within_limits(
    states: Tensor, objective: Objective, scores: Scores, rules: Mapping[str, int], tagset: Tagset
) -> Tensor:
    """Return the labellings `[B, N]`. One that breaks a rule gives way to the best legal one."""
    polytope = objective.polytope
    assert isinstance(polytope.graph, Graph)
    fields = np.where(tagset.counted_states, tagset.field_of_state, -1)
    found = torch.from_numpy(fields).to(states.device)[states]
    found = found if polytope.mask is None else found.where(polytope.mask, -1)
    limits = {tagset.fields.index(name): limit for name, limit in rules.items()}
    excess = torch.stack([(found == field).sum(1) - limit for field, limit in limits.items()])
    rows = (excess > 0).any(0).nonzero()[:, 0]
    if not len(rows):
        return states

    def select(table: Tensor | None) -> Tensor | None:
        return table if table is None or len(table) < len(states) else table[rows]

    def count(field: int, limit: int) -> Count:
        nodes, own = np.meshgrid(np.arange(states.shape[1]), np.flatnonzero(fields == field))
        return Count(nodes.ravel(), own.ravel(), at_most=limit)

    unary, tables = polytope.forbid(scores)
    if len(tables) == 1:
        tables = tables[0, 0] if tables.shape[1] == 1 else tables[0]
    else:
        tables = tables[rows]
    try:
        best = infer(
            polytope.graph,
            unary[rows],
            tables,
            mask=select(polytope.mask),
            edge_mask=select(polytope.edge_mask),
            temperature=0,
            constraints=[count(*pair) for pair in limits.items()],
        )
    except InputError as error:
        raise InputError(
            f"no tags keep the rules, beside the scheme and any that are known: {error}"
        ) from None
    return states.index_put((rows,), best.labels)
