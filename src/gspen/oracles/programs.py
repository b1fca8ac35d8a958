"""The linear relaxation and the integer program, solved by HiGHS an example at a time."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import torch
from scipy import optimize, sparse
from torch import Tensor

from gspen.errors import InputError
from gspen.graph import Graph
from gspen.kernels.runtime import Array
from gspen.oracles.bridge import array
from gspen.oracles.contract import Problem, Vertex
from gspen.oracles.logspace import pin_absent
from gspen.oracles.relaxation_torch import improved
from gspen.regions import Beliefs, choose

_INFEASIBLE = 2
_SEARCH = {"mip_rel_gap": math.inf, "node_limit": 1000}  # Stop at the first legal labelling.

# HiGHS has absolute tolerances near 1e-6, and takes a cost of 1e20 for infinite.
_TYPICAL_COST = 1e5
_LARGEST_COST = 1e15
_NEGLIGIBLE = 1e-2


def fractional(problem: Problem) -> tuple[Beliefs, Tensor]:
    """The best point of the local polytope, and its value: -inf if the polytope is empty."""
    polytope = problem.polytope
    unary = problem.unary
    batch, nodes, states = unary.shape
    edges = polytope.graph.num_edges
    points = np.zeros((batch, (nodes + edges * states) * states))
    values = np.empty(batch)
    for example, scores in _examples(problem, range(batch)):
        result = _solve(problem, scores, integral=False)
        values[example] = -math.inf
        if _solved(result, example):
            points[example] = np.where(scores > -math.inf, result.x.clip(0, 1), 0)
            values[example] = np.where(points[example] > 0, scores, 0) @ points[example]
    by_node, by_edge = unary.new_tensor(points).tensor_split([nodes * states], 1)
    joint = polytope.blank_edges(by_edge.reshape(batch, edges, states, states))
    beliefs = Beliefs(polytope.blank_nodes(by_node.reshape(unary.shape)), lambda: joint)
    return beliefs, torch.from_numpy(values).to(unary)


def best(problem: Problem) -> Vertex:
    """The exact best labelling."""
    labels = torch.zeros_like(problem.unary[..., 0], dtype=torch.long)
    for example, scores in _examples(problem, range(len(labels))):
        if _solved(result := _solve(problem, scores, integral=True, mip_rel_gap=0), example):
            labels[example] = _labels(problem, result.x)
    return Vertex(labels, _value(problem, labels))


def made_legal(problem: Problem, vertex: Vertex) -> Vertex:
    """Search on where message passing found no legal labelling, but could not rule one out."""
    assert vertex.progress is not None
    assert vertex.ceiling is not None
    failed = vertex.value.isneginf() & vertex.ceiling.isfinite()
    labels = vertex.labels.clone()
    ceiling = vertex.ceiling.clone()
    for example, scores in _examples(problem, failed.nonzero()[:, 0].tolist()):
        result = _solve(problem, scores, integral=True, **_SEARCH)
        if result.x is not None:
            labels[example] = _labels(problem, result.x)
        elif result.status == _INFEASIBLE:
            ceiling[example] = -math.inf
    labels = choose(failed, improved(problem, labels), labels)
    value = torch.where(failed, _value(problem, labels), vertex.value)
    ceiling = ceiling.maximum(value)
    gap = torch.where(failed, ceiling - value, vertex.progress.gap)
    return Vertex(labels, value, vertex.progress._replace(gap=gap), ceiling)


def _examples(problem: Problem, chosen: Iterable[int]) -> Iterator[tuple[int, Array]]:
    """Yield each chosen example's node and edge scores as a vector. An absent edge scores 0."""
    polytope = problem.polytope
    _, _, states = problem.unary.shape
    unary = array(pin_absent(polytope, problem.unary))
    pairwise = array(problem.pairwise)
    for example in chosen:
        tables = np.zeros((polytope.graph.num_edges, states, states))
        tables += pairwise[min(example, len(pairwise) - 1)]
        if polytope.edge_mask is not None:
            tables[~array(polytope.edge_mask[example])] = 0
        yield example, np.concatenate([unary[example].ravel(), tables.ravel()])


def _solve(
    problem: Problem, scores: Array, *, integral: bool, **options: float
) -> optimize.OptimizeResult:
    """Solve in units of a typical cost, and again if the answer shows that they were unsuitable.

    They are too coarse if most costs are penalties such as 1e9 that the answer avoids, and too fine
    if it pays one that had to be capped.
    """
    graph = problem.polytope.graph
    states = problem.unary.shape[2]
    allowed = scores > -math.inf
    on_nodes = graph.num_nodes * states
    by_node, by_edge = np.split(scores, [on_nodes])
    costs = np.concatenate([_costs(by_node, states), _costs(by_edge, states**2)])
    unit = float(np.quantile(costs[costs > 0], 0.5, method="lower")) if costs.any() else 1.0
    cap = _LARGEST_COST / _TYPICAL_COST
    tried = set()
    while True:
        result = optimize.milp(
            np.minimum(costs, cap * unit) / unit * _TYPICAL_COST,
            integrality=integral & (np.arange(len(scores)) < on_nodes),
            bounds=optimize.Bounds(0, allowed),
            constraints=_constraints(graph, states),
            options=dict(options),
        )
        if result.x is None or options == _SEARCH:
            return result
        tried.add(unit)
        used = result.x > 1e-6
        paid = float(costs[used] @ result.x[used])
        capped = costs[used].max() > cap * unit
        if paid in tried or not (capped or 0 < paid < _NEGLIGIBLE * unit):
            return result
        unit = paid


def _costs(scores: Array, size: int) -> Array:
    """How far each allowed entry falls short of the best in its table of `size` entries."""
    tables = scores.reshape(-1, size)
    peaks = tables.max(1, keepdims=True)
    allowed = tables > -math.inf
    return np.subtract(peaks, tables, out=np.zeros_like(tables), where=allowed).ravel()


@lru_cache(maxsize=8)
def _constraints(graph: Graph, states: int) -> optimize.LinearConstraint:
    """Build the local polytope: a node's beliefs sum to 1, and an edge's to its nodes'."""
    nodes = graph.num_nodes
    edges = graph.num_edges
    same = sparse.eye_array(states)
    total = np.ones((1, states))
    rows = [[sparse.kron(sparse.eye_array(nodes), total), None]]
    sums = sparse.kron(same, total), sparse.kron(total, same)
    for ends, summed in zip(graph.edges.numpy().T, sums, strict=True):
        node_of = sparse.eye_array(nodes, format="csr")[ends]
        rows.append([-sparse.kron(node_of, same), sparse.kron(sparse.eye_array(edges), summed)])
    targets = np.arange(nodes + 2 * edges * states) < nodes
    return optimize.LinearConstraint(sparse.block_array(rows, format="csc"), targets, targets)


def _solved(result: optimize.OptimizeResult, example: int) -> bool:
    """Return False if the problem is infeasible. Any other failure is an error."""
    if result.status not in (0, _INFEASIBLE):
        raise InputError(f"HiGHS could not solve example {example}: {result.message}")
    return result.status == 0


def _labels(problem: Problem, point: Array) -> Tensor:
    _, nodes, states = problem.unary.shape
    return torch.from_numpy(point[: nodes * states].reshape(nodes, states).argmax(1))


@torch.no_grad()
def _value(problem: Problem, labels: Tensor) -> Tensor:
    """Return a labelling's score `[B]`, which is -inf where it is not legal."""
    terms = problem.polytope.terms((problem.unary, problem.pairwise), labels)
    return torch.cat(terms, 1).sum(1)
