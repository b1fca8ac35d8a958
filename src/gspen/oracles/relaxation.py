"""The best labelling on a graph with cycles, by the compiled kernels."""

import numpy as np
import torch

from gspen.graph import Graph
from gspen.kernels import relaxation, state_relaxation
from gspen.oracles.bridge import array, flat, one_at_a_time, problem_arrays, run_each, spread
from gspen.oracles.contract import Problem, Vertex, certified
from gspen.oracles.topology import topology


def best(problem: Problem) -> Vertex:
    """Return the best labelling that TRW-S (Kolmogorov 2006) and rounding find, with its bound."""
    polytope, unary, pairwise = problem[:3]
    batch, nodes, states = unary.shape
    graph = polytope.graph
    inputs = problem_arrays(polytope, unary, pairwise)
    outcome = np.empty((3, batch))
    if problem.messages is None:
        messages = np.zeros((batch, 2 * graph.num_edges, states), inputs[0].dtype)
    else:
        messages = array(problem.messages).copy()
    limits = *problem.limits.for_sweeps(unary.dtype), problem.messages is None
    work = unary.shape, problem.sweeps_of_work
    if one_at_a_time(polytope, unary.shape):
        labels = np.zeros((batch, nodes), np.int64)
        adjacency = tuple(topology(graph).adjacency)
        run_each(
            state_relaxation.best, problem, adjacency, *inputs, limits, messages, labels, outcome
        )
    else:
        assert isinstance(graph, Graph)
        labels = np.empty((batch, nodes), inputs[0].dtype)
        arguments = *map(flat, inputs), limits, flat(messages), labels, outcome
        spread(relaxation.best, *work, topology(graph).ordered, *arguments)
    return certified(*map(torch.from_numpy, (labels.astype(np.int64), *outcome, messages)))
