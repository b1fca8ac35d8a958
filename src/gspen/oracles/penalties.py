"""Keeps large finite penalties, such as -1e9 for "never", out of message passing.

Messages carry a share of a penalty and later subtract it again, which wipes out every ordinary
score that was added in between. So an entry that falls far short of the best in its table is first
forbidden outright. That is exact if the answer loses much less than any such entry would cost. An
example for which it does not tries again, with only the still larger penalties forbidden.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gspen.oracles import potts_edges
from gspen.oracles.contract import Marginals, Problem, Vertex
from gspen.oracles.topology import topology
from gspen.regions import Scores, choose, per_example

_THRESHOLD_PER_REGION = 64.0
_RUNG = 256.0  # How much larger the penalties are that the next attempt lets through.
_MARGIN = 16.0  # Fractional beliefs can pay a fraction of a penalty.


class _Attempt(NamedTuple):
    problem: Problem
    min_value: Tensor  # [B]: the value from which its answer stands; -inf if nothing was forbidden
    bonus: Tensor | None = None  # [B]: the Potts weights that became +inf, which every answer earns


def best(algorithm: Callable[[Problem], Vertex], problem: Problem, scores: Scores) -> Vertex:
    """Run `algorithm(problem)`. `scores` are the problem's, without its -inf."""
    if not _has_penalties(scores, threshold := _threshold(problem, 0.0)):
        return algorithm(problem)
    kept = None
    unsolved = problem.unary.new_ones(len(problem.unary), dtype=torch.bool)
    for attempt in _attempts(problem, threshold):
        vertex = _reusable(_with_bonus(algorithm(attempt.problem), attempt), attempt, threshold)
        if kept is not None:  # The earlier bound is the accurate one for labellings that it covers.
            ceiling = vertex.bound.maximum(kept.bound)
            gap = torch.where(ceiling > vertex.bound, ceiling - vertex.value, vertex.progress.gap)
            progress = vertex.progress._replace(gap=gap, messages=kept.progress.messages)
            vertex = _merged(unsolved, vertex._replace(progress=progress, ceiling=ceiling), kept)
        kept = vertex
        unsolved = unsolved & ~(vertex.value >= attempt.min_value)
        if not unsolved.any():
            break
    return vertex


def marginals(
    algorithm: Callable[[Problem, float, bool], Marginals],
    problem: Problem,
    scores: Scores,
    temperature: float,
    edges: bool,
) -> Marginals:
    """Run `algorithm(problem, temperature, edges)`, as `best` runs its own."""
    if not _has_penalties(scores, threshold := _threshold(problem, temperature)):
        return algorithm(problem, temperature, edges)
    kept = None
    unsolved = problem.unary.new_ones(len(problem.unary), dtype=torch.bool)
    for attempt in _attempts(problem, threshold):
        answer = _with_bonus(algorithm(attempt.problem, temperature, edges), attempt)
        answer = _reusable(answer, attempt, threshold)
        kept = answer if kept is None else _merged(unsolved, answer, kept)
        unsolved = unsolved & ~(answer.value >= attempt.min_value)
        if not unsolved.any():
            break
    assert kept is not None
    return kept


def _threshold(problem: Problem, temperature: float) -> list[float]:
    """Return how far an entry must fall short of its table's best to be a penalty, `[B or 1]`."""
    per_region = _THRESHOLD_PER_REGION * max(temperature, 1.0)
    sizes = topology(problem.polytope.graph).adjacency.sizes.tolist()
    return [(nodes + edges) * per_region for nodes, edges in sizes]


def _has_penalties(scores: Scores, threshold: list[float]) -> bool:
    lowest_threshold = min(threshold, default=math.inf)
    for table in (scores.unary, scores.edge_entries):
        if table is not None and table.numel():
            lowest, highest = table.detach().aminmax()
            entries = [lowest.item(), highest.item()]
            if table.ndim == 2:  # Potts weights stand for tables that also hold 0.
                entries.append(0.0)
            if max(entries) - min(entries) > lowest_threshold:
                return True
    return False


def _attempts(problem: Problem, first_threshold: list[float]) -> Iterator[_Attempt]:
    """The problem with ever fewer penalties forbidden. The last has none.

    Tables stay shared, unless the examples' graphs, and so their thresholds, differ.
    """
    threshold = problem.unary.new_tensor(first_threshold)[:, None, None]
    polytope = problem.polytope
    tables = (problem.unary, problem.pairwise)
    if problem.is_potts:  # Such a table has two entries: for equal states, and for others.
        tables = (problem.unary, torch.stack([tables[1], torch.zeros_like(tables[1])], 2))
    shape = len(problem.unary), polytope.graph.num_edges

    def by_region(nodes: Tensor, edges: Tensor, absent: float) -> Tensor:
        parts = (nodes, polytope.mask), (edges.expand(shape), polytope.edge_mask)
        filled = [part if mask is None else part.where(mask, absent) for part, mask in parts]
        return torch.cat(filled, 1)

    entries = [table.detach().flatten(2) for table in tables]
    peaks = [table.amax(2, keepdim=True) for table in entries]
    costs = [
        torch.where(table > -math.inf, peak - table, 0)
        for table, peak in zip(entries, peaks, strict=True)
    ]
    upper_bound = by_region(peaks[0][..., 0], peaks[1][..., 0], 0).double().sum(1)
    while True:
        on_nodes, on_edges = (cost.where(cost > threshold, math.inf).amin(2) for cost in costs)
        cheapest = by_region(on_nodes, on_edges, math.inf).amin(1)
        if cheapest.isinf().all():
            yield _Attempt(problem, -cheapest)
            return
        unary, pairwise = (
            _without(table, (cost > threshold) & cost.isfinite())
            for table, cost in zip(tables, costs, strict=True)
        )
        min_value = torch.where(cheapest.isfinite(), upper_bound - cheapest / _MARGIN, -math.inf)
        bonus = None
        if problem.is_potts:
            is_tied = pairwise[..., 1].isneginf()
            earned = problem.pairwise.where(is_tied, 0)
            bonus = potts_edges.constants(problem._replace(pairwise=earned)).to(unary.dtype)
            pairwise = pairwise[..., 0].where(~is_tied, math.inf)
        yield _Attempt(problem._replace(unary=unary, pairwise=pairwise), min_value, bonus)
        # Fixed rungs, so that no example depends on its batch.
        while (threshold.flatten() < cheapest).all():
            threshold = threshold * _RUNG


def _without(table: Tensor, penalties: Tensor) -> Tensor:
    """Forbid the entries that `penalties` `[B or 1, regions, entries]` marks."""
    return torch.where(penalties.view(len(penalties), *table.shape[1:]), -math.inf, table)


def _with_bonus(answer: Any, attempt: _Attempt) -> Any:
    """Add the attempt's bonus to the value, and to the bound."""
    if attempt.bonus is None:
        return answer
    if isinstance(answer, Vertex):
        answer = answer._replace(ceiling=answer.bound + attempt.bonus)
    return answer._replace(value=answer.value + attempt.bonus)


def _reusable(answer: Any, attempt: _Attempt, threshold: list[float]) -> Any:
    """Make finite the messages of -inf, which would forbid their states in later calls too."""
    if answer.progress is None:
        return answer
    messages = answer.progress.messages
    stale = messages.isneginf() & per_example(attempt.min_value > -math.inf, messages)
    floor = per_example(-messages.new_tensor(threshold), messages)
    progress = answer.progress._replace(messages=torch.where(stale, floor, messages))
    return answer._replace(progress=progress)


def _merged(keep: Tensor, kept: Any, other: Any) -> Any:
    """`choose` for each tensor in two nests of named tuples."""
    if isinstance(kept, tuple):
        return type(kept)(*(_merged(keep, *pair) for pair in zip(kept, other, strict=True)))
    return None if kept is None else choose(keep, kept, other)
