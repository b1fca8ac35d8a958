"""The linear relaxation and the integer program, solved by HiGHS an example at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from gspen.errors import InputError
from gspen.graph import Graph, GraphBatch
from gspen.kernels.runtime import Array
from gspen.oracles.bridge import array
from gspen.oracles.budget import TimeBudget
from gspen.oracles.contract import Problem, Progress, Vertex
from gspen.oracles.logspace import pin_absent
from gspen.oracles.relaxation_torch import improved
from gspen.regions import Beliefs, choose, potts_tables

GOALS: dict[str, dict[str, float]] = {
    "best": {"mip_rel_gap": 0.0},
    "better": {"mip_rel_gap": 0.0, "node_limit": 200},
    "legal": {"mip_rel_gap": math.inf},  # Stop at the first legal labelling.
}
"""HiGHS's options, by what a search is for."""

_SEARCH = {**GOALS["legal"], "node_limit": 1000}

_SOLVED, _STOPPED, _INFEASIBLE = 0, 1, 2

# HiGHS has absolute tolerances near 1e-6, and takes a cost of 1e20 for infinite.
_TYPICAL_COST = 1e5
_LARGEST_COST = 1e15
_NEGLIGIBLE = 1e-2


class _Outcome(NamedTuple):
    """What HiGHS found for one example."""

    point: Array | None
    bound: float  # on every point's score; -inf if there is no point
    is_optimal: bool = False
    is_finished: bool = False  # False where a limit stopped it


def fractional(problem: Problem, vertex: Vertex, budget: TimeBudget) -> Vertex:
    """The best point of the local polytope. Where time runs out, `vertex` stands in for it."""
    polytope = problem.polytope
    unary = problem.unary
    batch, nodes, states = unary.shape
    edges = polytope.graph.num_edges
    programs = _Programs(problem, budget)
    points = np.zeros((batch, (nodes + edges * states) * states))
    values = np.full(batch, math.nan)
    for example, outcome in programs.solve(range(batch), None):
        if outcome.point is not None and outcome.is_optimal:
            scores = programs.scores(example)
            points[example] = np.where(scores > -math.inf, outcome.point.clip(0, 1), 0)
            values[example] = np.where(points[example] > 0, scores, 0) @ points[example]
    by_node, by_edge = unary.new_tensor(points).tensor_split([nodes * states], 1)
    by_node = polytope.blank_nodes(by_node.reshape(unary.shape))
    joint = polytope.blank_edges(by_edge.reshape(batch, edges, states, states))
    value = torch.from_numpy(values).to(unary)
    if not (unsolved := value.isnan()).any():
        return Vertex(vertex.labels, value, fractional=Beliefs(by_node, lambda: joint))
    labelling = polytope.vertex(vertex.labels, unary)
    beliefs = Beliefs(
        choose(unsolved, labelling.unary, by_node),
        lambda: choose(unsolved, labelling.pairwise, joint),
    )
    ceiling = torch.where(unsolved, vertex.bound, value)
    value = torch.where(unsolved, vertex.value, value)
    return _updated(vertex, vertex.labels, value, ceiling, unary)._replace(fractional=beliefs)


def best(problem: Problem, budget: TimeBudget, fallback: Callable[[], Vertex]) -> Vertex:
    """The exact best labelling. Where time runs out, the better of HiGHS's and the `fallback`."""
    labels = torch.zeros_like(problem.unary[..., 0], dtype=torch.long)
    lowest = problem.unary.new_full((len(labels),), -math.inf)
    unknown = Vertex(labels, lowest, ceiling=-lowest)
    vertex = search_on(problem, unknown, lowest.isneginf(), budget, GOALS["best"])
    if vertex.bound.isneginf().any():
        return vertex
    if not (vertex.bound > vertex.value).any():
        return Vertex(vertex.labels, vertex.value)
    return _better(vertex, fallback(), problem.unary)


def made_legal(problem: Problem, vertex: Vertex, budget: TimeBudget) -> Vertex:
    """Search on where message passing found no legal labelling, but could not rule one out."""
    failed = vertex.value.isneginf() & vertex.bound.isfinite()
    vertex = search_on(problem, vertex, failed, budget, _SEARCH)
    labels = choose(failed, improved(problem, vertex.labels), vertex.labels)
    value = torch.where(failed, _value(problem, labels), vertex.value)
    return _updated(vertex, labels, value, vertex.bound, problem.unary)


def search_on(
    problem: Problem,
    vertex: Vertex,
    chosen: Tensor,
    budget: TimeBudget,
    options: Mapping[str, float],
) -> Vertex:
    """Improve the labels and the bounds of the `chosen` examples `[B]`, by branch and cut.

    It stops at the first example that has no legal labelling, whose bound is then -inf.
    """
    batch, nodes, states = problem.unary.shape
    labels = array(vertex.labels).copy()
    bounds = np.full(batch, math.inf)
    optimal = np.zeros(batch, bool)
    examples = chosen.nonzero()[:, 0].tolist()
    for example, outcome in _Programs(problem, budget).solve(examples, options):
        bounds[example] = min(bounds[example], outcome.bound)
        optimal[example] = outcome.is_optimal
        if outcome.point is not None:
            labels[example] = outcome.point[: nodes * states].reshape(nodes, states).argmax(1)
        if outcome.bound == -math.inf:
            break
    found = torch.from_numpy(labels).to(vertex.labels.device)
    value = _value(problem, found)
    ceiling = torch.from_numpy(bounds).to(value)
    is_optimal = torch.from_numpy(optimal).to(value.device)
    vertex = _better(vertex, Vertex(found, value.where(chosen, -math.inf), None, ceiling), value)
    ceiling = torch.where(is_optimal, vertex.value, vertex.bound)
    return _updated(vertex, vertex.labels, vertex.value, ceiling, value)


def _better(vertex: Vertex, other: Vertex, like: Tensor) -> Vertex:
    """Each example's better labelling, and its lower bound."""
    labels = choose(other.value > vertex.value, other.labels, vertex.labels)
    value = vertex.value.maximum(other.value)
    return _updated(vertex, labels, value, vertex.bound.minimum(other.bound), like)


def _updated(
    vertex: Vertex, labels: Tensor, value: Tensor, ceiling: Tensor, like: Tensor
) -> Vertex:
    """A new answer, with the sweeps and messages of `vertex`."""
    ceiling = ceiling.maximum(value)
    gap = torch.where(ceiling > value, ceiling - value, 0)
    no_sweeps = torch.zeros_like(gap, dtype=torch.long)
    progress = vertex.progress or Progress(gap, no_sweeps, like.new_zeros(len(gap), 0, 1))
    return Vertex(labels, value, progress._replace(gap=gap), ceiling)


class _Programs:
    """A batch's programs. An example's variables are its node beliefs, and then its edges'."""

    def __init__(self, problem: Problem, budget: TimeBudget) -> None:
        self.polytope = problem.polytope
        self.budget = budget
        _, self.nodes, self.states = problem.unary.shape
        self.unary = array(pin_absent(self.polytope, problem.unary))
        pairwise = problem.pairwise
        self.pairwise = array(
            potts_tables(pairwise, self.states) if pairwise.ndim == 2 else pairwise
        )

    def scores(self, example: int) -> Array:
        """An example's node and edge scores as a vector. An absent edge scores 0."""
        tables = np.zeros((self.polytope.graph.num_edges, self.states, self.states))
        tables += self.pairwise[min(example, len(self.pairwise) - 1)]
        if self.polytope.edge_mask is not None:
            tables[~array(self.polytope.edge_mask[example])] = 0
        return np.concatenate([self.unary[example].ravel(), tables.ravel()])

    def constraints(self, example: int, size: int) -> list[optimize.LinearConstraint]:
        """An example's local polytope, and its counts."""
        graph = self.polytope.graph
        unpadded = graph.graphs[example] if isinstance(graph, GraphBatch) else graph
        local = _local_polytope(unpadded, self.nodes, graph.num_edges, self.states)
        if (counts := self.polytope.counts) is None:
            return [local]
        present = np.ones(len(counts.cells))
        if self.polytope.mask is not None:
            present *= array(self.polytope.mask[example])[counts.cells // self.states]
        rows = sparse.csr_array((present, counts.cells, counts.starts), (len(counts), size))
        return [local, optimize.LinearConstraint(rows, counts.lower, counts.upper)]

    def solve(
        self, examples: Sequence[int], options: Mapping[str, float] | None
    ) -> Iterator[tuple[int, _Outcome]]:
        """Yield the outcomes of the integer programs or, with no `options`, of their relaxations.

        No example takes more than half of the time that is left, unless it is the last. Those that
        were stopped start again if the rest have left them more.
        """
        stopped = []
        for example in examples:
            seconds = self.budget.left / (1 if example == examples[-1] else 2)
            outcome = self._solve(example, options, seconds)
            yield example, outcome
            if not outcome.is_finished and "node_limit" not in (options or {}):
                stopped.append((example, seconds, outcome))
        for example, seconds, earlier in stopped:
            if self.budget.left > seconds:
                outcome = self._solve(example, options, self.budget.left)
                if outcome.is_finished or earlier.point is None:
                    yield example, outcome

    def _solve(self, example: int, options: Mapping[str, float] | None, seconds: float) -> _Outcome:
        """Solve in units of a typical cost, and again if the answer shows them to be unsuitable.

        They are too coarse if most costs are penalties such as 1e9 that the answer avoids, and too
        fine if it pays one that had to be capped.
        """
        outcome = _Outcome(None, math.inf)
        if seconds <= 0:
            return outcome
        reserve = self.budget.left - seconds if math.isfinite(seconds) else 0
        scores = self.scores(example)
        on_nodes = self.nodes * self.states
        tables = (
            scores[:on_nodes].reshape(-1, self.states),
            scores[on_nodes:].reshape(-1, self.states**2),
        )
        costs = np.concatenate([_costs(part) for part in tables])
        peak = float(sum(part.max(1).sum() for part in tables))
        constraints = self.constraints(example, len(scores))
        unit = float(np.quantile(costs[costs > 0], 0.5, method="lower")) if costs.any() else 1.0
        cap = _LARGEST_COST / _TYPICAL_COST
        seeks_best = options is None or options.get("mip_rel_gap") == 0
        tried = set()
        while self.budget.left > reserve:
            with self.budget.running():
                result = optimize.milp(
                    np.minimum(costs, cap * unit) / unit * _TYPICAL_COST,
                    integrality=(options is not None) & (np.arange(len(scores)) < on_nodes),
                    bounds=optimize.Bounds(0, scores > -math.inf),
                    constraints=constraints,
                    options={"time_limit": self.budget.left - reserve, **(options or {})},
                )
            if result.status == _INFEASIBLE:
                return _Outcome(None, -math.inf, is_finished=True)
            if result.status not in (_SOLVED, _STOPPED) and "node_limit" not in (options or {}):
                raise InputError(f"HiGHS could not solve example {example}: {result.message}")
            least_cost = max(result.get("mip_dual_bound") or 0.0, 0.0) * unit / _TYPICAL_COST
            point = outcome.point if result.x is None else result.x
            outcome = _Outcome(point, peak - least_cost, is_finished=result.status == _SOLVED)
            if not (outcome.is_finished and seeks_best):
                break
            tried.add(unit)
            used = result.x > 1e-6
            paid = float(costs[used] @ result.x[used])
            capped = costs[used].max() > cap * unit
            if paid in tried or not (capped or 0 < paid < _NEGLIGIBLE * unit):
                return outcome._replace(is_optimal=True)
            outcome = _Outcome(point, peak)
            unit = paid
        return outcome


def _costs(tables: Array) -> Array:
    """How far each allowed entry falls short of the best in its table, which is a row."""
    peaks = tables.max(1, keepdims=True)
    allowed = tables > -math.inf
    return np.subtract(peaks, tables, out=np.zeros_like(tables), where=allowed).ravel()


@lru_cache(maxsize=8)
def _local_polytope(graph: Graph, nodes: int, edges: int, states: int) -> optimize.LinearConstraint:
    """A node's beliefs sum to 1, and an edge's to its nodes'. Padding edges have no constraints."""
    same = sparse.eye_array(states)
    total = np.ones((1, states))
    rows = [[sparse.kron(sparse.eye_array(nodes), total), None]]
    sums = sparse.kron(same, total), sparse.kron(total, same)
    edge_of = sparse.eye_array(graph.num_edges, edges)
    for ends, summed in zip(graph.edges.numpy().T, sums, strict=True):
        node_of = sparse.eye_array(nodes, format="csr")[ends]
        rows.append([-sparse.kron(node_of, same), sparse.kron(edge_of, summed)])
    targets = np.arange(nodes + 2 * graph.num_edges * states) < nodes
    return optimize.LinearConstraint(sparse.block_array(rows, format="csc"), targets, targets)


@torch.no_grad()
def _value(problem: Problem, labels: Tensor) -> Tensor:
    """Return a labelling's score `[B]`, which is -inf where it is not legal."""
    polytope = problem.polytope
    value = torch.cat(polytope.terms((problem.unary, problem.pairwise), labels), 1).sum(1)
    if polytope.counts is None:
        return value
    return value.masked_fill(polytope.counts.broken(labels, polytope.mask).any(1), -math.inf)
