"""Keeps labellings to the rules, by solving again with counts wherever one is broken."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gspen.counts import Count
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.matrices import Indices
from gspen.regions import Scores
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from gspen.solvers.infer import infer
from gspen.solvers.objective import Objective


def as_limits(rules: Mapping[str, int], tagset: Tagset) -> Tensor:
    """Return the most spans of each of the tagset's fields."""
    return torch.tensor([rules.get(field, np.inf) for field in tagset.fields])


def over_limits(span_tags: SpanTags, lengths: Indices, rules: Mapping[str, int]) -> Indices:
    """Return the examples, which have these `lengths`, whose spans break a rule."""
    spans = span_tags.spans()
    owners = np.searchsorted(lengths.cumsum(), spans.starts, side="right")
    counts = [np.bincount(owners[spans.types == name], minlength=len(lengths)) for name in rules]
    return np.flatnonzero((np.transpose(counts) > list(rules.values())).any(1))


def check_known(
    labels: Indices, lengths: Indices, rules: Mapping[str, int], tagset: Tagset
) -> None:
    """Refuse known labels that alone have more spans than a rule allows."""
    owners = np.repeat(np.arange(len(lengths)), lengths)[labels >= 0]
    for name, limit in rules.items():
        counted = tagset.counted_states & (tagset.field_of_state == tagset.fields.index(name))
        surely_counts = ~(tagset.states_of_label & ~counted).any(1)
        counts = np.bincount(owners[surely_counts[labels[labels >= 0]]], minlength=len(lengths))
        if (counts > limit).any():
            example = int(np.argmax(counts > limit))
            raise InputError(
                f"known[{example}] has {counts[example]} spans of the type {name!r}, but a rule "
                f"allows {limit}"
            )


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
    except InputError:
        raise InputError(
            "for one of the examples no tags were found that keep the rules, beside the scheme and "
            "the tags that are known"
        ) from None
    return states.index_put((rows,), best.labels)
