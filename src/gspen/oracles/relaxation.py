"""The best labelling on a graph with cycles, by the compiled kernels."""

import numpy as np
import torch

from gspen.kernels import relaxation
from gspen.oracles.bridge import array, flat, problem_arrays, run
from gspen.oracles.contract import Problem, Vertex, certified
from gspen.oracles.topology import topology


def best(problem: Problem) -> Vertex:
    """Return the best labelling that TRW-S (Kolmogorov 2006) and rounding find, with its bound."""
    polytope, unary, pairwise = problem[:3]
    batch, nodes, states = unary.shape
    shape = topology(polytope.graph)
    inputs = problem_arrays(polytope, unary, pairwise)
    labels = np.empty((batch, nodes), inputs[0].dtype)
    outcome = np.empty((3, batch))
    if problem.messages is None:
        messages = np.empty((batch, len(shape.ends), states), labels.dtype)
    else:
        messages = array(problem.messages).copy()
    limits = *problem.limits.for_sweeps(unary.dtype), problem.messages is None
    arguments = shape.ordered, *map(flat, inputs), limits, flat(messages), labels, outcome
    run(relaxation.best, unary.shape, problem.sweeps_of_work, *arguments)
    return certified(*map(torch.from_numpy, (labels.astype(np.int64), *outcome, messages)))
