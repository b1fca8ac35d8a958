"""Exact inference on a graph of small treewidth in plain torch, a bucket at a time.

A table or a factor is `[B, K, ..., K]`, with its axes in the order of `gspen.oracles.buckets`.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from gspen.graph import GraphBatch
from gspen.oracles.buckets import plan_buckets
from gspen.oracles.contract import Marginals, Problem, Vertex
from gspen.oracles.logspace import level, pin_absent, soften
from gspen.oracles.polytope import Polytope
from gspen.regions import check_table_size

_ENTRIES_PER_PART = 1 << 24
"""A batch whose tables have more is taken in parts, which the backward pass computes again."""


class _Step(NamedTuple):
    node: int
    width: int
    bucket: list[tuple[int, list[bool]]]  # each factor's number, and which axes it has


class _Part(NamedTuple):
    """Consecutive examples that share a graph."""

    rows: slice
    steps: list[_Step]
    flipped: list[int]


def levelled(polytope: Polytope, unary: Tensor, pairwise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a table for each node and edge of each example, less its peak, and the peaks' sum.

    An absent node or edge adds nothing.
    """
    batch, _, states = unary.shape
    check_table_size(batch, polytope.graph.num_edges, states)
    tables = polytope.blank_edges(pairwise.expand(batch, polytope.graph.num_edges, states, states))
    nodes, node_peaks = level(pin_absent(polytope, unary))
    edges, edge_peaks = level(tables.flatten(2))
    return nodes, edges.view(tables.shape), node_peaks.sum(1) + edge_peaks.sum(1)


@torch.no_grad()
def best(problem: Problem) -> Vertex:
    """Return the best labelling."""
    unary, pairwise, value = levelled(*problem[:3])
    labels = torch.zeros(unary.shape[:2], dtype=torch.long, device=unary.device)
    for part in _parts(problem):
        factors = _factors(part, unary[part.rows], pairwise[part.rows])
        total, choices = _ascend(part, factors, lambda table: table.max(1)[::-1])
        value[part.rows] += total
        examples = torch.arange(len(total), device=total.device)
        chosen: dict[int, list[Tensor]] = {}  # the labels of each factor's nodes
        for index, step in reversed(list(enumerate(part.steps))):
            separator = chosen.get(len(factors) - len(part.steps) + index, [])
            scope = [choices.pop()[examples, *separator], *separator]
            labels[part.rows, step.node] = scope[0]
            for number, axes in step.bucket:
                chosen[number] = [label for label, has in zip(scope, axes, strict=True) if has]
    return Vertex(labels, value)


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals. Those of the edges come at little further cost, so they always do."""
    polytope = problem.polytope
    unary, pairwise, peaks = levelled(*problem[:3])
    is_large = len(unary) * plan_buckets(polytope.graph, unary.shape[2])[1] > _ENTRIES_PER_PART
    recomputes = is_large and (unary.requires_grad or pairwise.requires_grad)
    run = partial(checkpoint, _sum_product, use_reentrant=False) if recomputes else _sum_product
    answers = [
        run(part, unary[part.rows], pairwise[part.rows], temperature) for part in _parts(problem)
    ]
    value, log_unary, log_pairwise = (torch.cat(column) for column in zip(*answers, strict=True))
    beliefs = polytope.blank_nodes(log_unary.exp()), polytope.blank_edges(log_pairwise.exp())
    return Marginals(peaks + value, *beliefs, log_unary=log_unary)


def _parts(problem: Problem) -> Iterator[_Part]:
    batch, _, states = problem.unary.shape
    graph = problem.polytope.graph
    buckets, entries = plan_buckets(graph, states)
    runs = [batch]
    if isinstance(graph, GraphBatch):
        runs = [len(list(run)) for _, run in groupby(graph.graphs)]
    size = max(_ENTRIES_PER_PART // entries, 1)
    first = 0
    for run in runs:
        sizes, rows, factors, flipped = (array[first].tolist() for array in buckets)
        steps = [_step(row, factors) for row in rows[: sizes[0]]]
        for start in range(first, first + max(run, 1), size):  # An empty batch has one part.
            yield _Part(slice(start, min(start + size, first + run)), steps, flipped[: sizes[1]])
        first += run


def _step(row: list[int], factors: list[list[int]]) -> _Step:
    node, width, start, stop = row
    bucket = [
        (number, [bool(axes >> axis & 1) for axis in range(width + 1)])
        for number, axes in factors[start:stop]
    ]
    return _Step(node, width, bucket)


def _factors(part: _Part, unary: Tensor, pairwise: Tensor) -> list[Tensor]:
    """Return the factors of the nodes and the edges, without the padding."""
    return [*unary.unbind(1)[: len(part.steps)], *_oriented(part, pairwise.unbind(1))]


def _oriented(part: _Part, tables: tuple[Tensor, ...]) -> list[Tensor]:
    """Transpose the tables of flipped edges."""
    pairs = zip(tables, part.flipped, strict=False)
    return [table.mT if is_flipped else table for table, is_flipped in pairs]


def _ascend(
    part: _Part, factors: list[Tensor], eliminate: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> tuple[Tensor, list[Tensor]]:
    """Eliminate the nodes, and append the messages to `factors`.

    `eliminate` reduces a table over its own node, and returns what the way down needs, and the
    message. The result is the value, and what each step left for the way down.
    """
    peaks = []
    kept = []
    for step in part.steps:
        terms = (
            factors[number][:, *(slice(None) if has else None for has in axes)]
            for number, axes in step.bucket
        )
        reduced, message = eliminate(reduce(torch.add, terms))
        flat, peak = level(message[..., None].flatten(1))
        factors.append(flat.view(message.shape))
        peaks.append(peak if step.width else message)
        kept.append(reduced)
    return torch.stack(peaks, 1).sum(1), kept


def _sum_product(
    part: _Part, unary: Tensor, pairwise: Tensor, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the value and the logs of the node and edge marginals. The padding's are 0."""
    factors = _factors(part, unary, pairwise)
    value, conditionals = _ascend(part, factors, lambda table: soften(table, temperature, 1))
    nodes, edges = len(part.steps), len(part.flipped)
    # From here on, each factor is replaced by the log of its marginal.
    for step in reversed(part.steps):
        separator = factors.pop()
        table = conditionals.pop()
        if step.width:
            table = table + separator[:, None]
        for number, axes in reversed(step.bucket):
            while not any(axes[table.ndim - 2 :]):  # No factor before this has the last axis.
                table = soften(table, 1.0)[1]
            factors[number] = _sum_out(table, axes[: table.ndim - 1])
    log_unary = soften(torch.stack(factors[:nodes], 1), 1.0)[0]
    tables = [table[:, None] for table in _oriented(part, tuple(factors[nodes:]))]
    log_pairwise = torch.cat([pairwise[:, :0], *tables], 1)
    return (
        value,
        pad(log_unary, (0, 0, 0, unary.shape[1] - nodes)),
        pad(log_pairwise, (0, 0, 0, 0, 0, pairwise.shape[1] - edges)),
    )


def _sum_out(table: Tensor, keep: list[bool]) -> Tensor:
    """Return the log of the sum of exp(`table`), over the axes that are not kept."""
    kept = [axis for axis, has in enumerate(keep, 1) if has]
    dropped = [axis for axis, has in enumerate(keep, 1) if not has]
    if not dropped:
        return table
    return soften(table.permute(0, *kept, *dropped).flatten(len(kept) + 1), 1.0)[1]
