"""A batch that mixes forests and graphs with cycles. Each kind goes to its own algorithm."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from gspen.graph import GraphBatch, cached_with
from gspen.matrices import Indices
from gspen.oracles.contract import Marginals, Progress, Vertex
from gspen.oracles.topology import topology
from gspen.regions import Scores

if TYPE_CHECKING:
    from gspen.oracles.oracle import Oracle

Answer = TypeVar("Answer", Vertex, Marginals)


class _Part(NamedTuple):
    """Some examples of a batch. Their graphs keep the padding of the whole."""

    examples: Indices
    graph: GraphBatch


def by_kind(
    algorithm: Callable[["Oracle", Scores, Tensor | None], Answer],
    oracle: "Oracle",
    scores: Scores,
    messages: Tensor | None,
) -> Answer:
    """Run `algorithm(oracle, scores, messages)` on the forests, and on the other examples."""
    assert isinstance(oracle.polytope.graph, GraphBatch)
    parts = cached_with(oracle.polytope.graph, _split_by_kind)
    rows = [torch.tensor(part.examples, device=scores.unary.device) for part in parts]
    exact, iterated = (
        algorithm(*_select(chosen, part.graph, oracle, scores, messages))
        for chosen, part in zip(rows, parts, strict=True)
    )
    if exact.progress is None and iterated.progress is not None:
        zeros = (table.new_zeros(len(rows[0]), *table.shape[1:]) for table in iterated.progress)
        exact = exact._replace(progress=Progress(*zeros))
    if isinstance(exact, Vertex):
        exact = exact._replace(ceiling=exact.bound)
    merged: Answer = _interleaved(rows, exact, iterated)
    return merged


def _split_by_kind(batch: GraphBatch) -> list[_Part]:
    forests = topology(batch).forests
    parts = []
    for examples in (np.flatnonzero(forests), np.flatnonzero(~forests)):
        graphs = [batch.graphs[example] for example in examples.tolist()]
        parts.append(_Part(examples, GraphBatch(graphs, batch.num_nodes, batch.num_edges)))
    return parts


def _select(
    rows: Tensor, graph: GraphBatch, oracle: "Oracle", scores: Scores, messages: Tensor | None
) -> tuple["Oracle", Scores, Tensor | None]:
    """Return the problem of some examples, whose graphs are `graph`."""

    def select(table: Any) -> Any:
        return table if table is None or len(table) == 1 else table.index_select(0, rows)

    polytope = oracle.polytope
    part = replace(
        polytope,
        graph=graph,
        mask=select(polytope.mask),
        edge_mask=select(polytope.edge_mask),
        allowed_states=select(polytope.allowed_states),
        allowed_pairs=select(polytope.allowed_pairs),
    )
    return replace(oracle, polytope=part), scores.map(select), select(messages)


def _interleaved(rows: list[Tensor], first: Any, second: Any) -> Any:
    """Put two nests of named tuples of tensors together, each at its `rows`."""
    if first is None or second is None:
        return None
    if isinstance(first, tuple):
        return type(first)(*(_interleaved(rows, *pair) for pair in zip(first, second, strict=True)))
    whole = first.new_empty(len(first) + len(second), *first.shape[1:])
    return whole.index_copy_(0, rows[0], first).index_copy_(0, rows[1], second)
