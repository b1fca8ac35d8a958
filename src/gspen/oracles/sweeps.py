"""Marginals by message passing, by the compiled kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gspen.graph import Graph
from gspen.kernels import state_sweeps, state_sweeps_backward, sweeps, sweeps_backward
from gspen.kernels.runtime import Array
from gspen.matrices import Doubles, Indices
from gspen.oracles.bridge import (
    array,
    flat,
    one_at_a_time,
    problem_arrays,
    run_each,
    spread,
    tracked,
)
from gspen.oracles.contract import Marginals, Problem, Progress
from gspen.oracles.derivatives import once_differentiable
from gspen.oracles.topology import topology


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals, by sweeps of message passing."""
    if tracked(problem.unary, problem.pairwise):
        outputs = _SweptMarginals.apply(problem.unary, problem.pairwise, problem, temperature)
        edges = True
    else:
        outputs = _sweep(problem, temperature, edges)
    value, beliefs, joint, *progress = outputs
    return Marginals(value, beliefs, joint if edges else None, Progress(*progress))


def _shared_graph(problem: Problem) -> tuple[Indices, Indices, Doubles, float]:
    """Return the graph, as the kernels with the examples along the lanes take it."""
    assert isinstance(problem.polytope.graph, Graph)
    shape = topology(problem.polytope.graph)
    return shape.starts, shape.ends, *shape.entropy_weights(problem.entropy)


def _graphs(problem: Problem) -> tuple[tuple[Indices, ...], Doubles, float]:
    """Return the graphs, as the kernels with the states along the lanes take them."""
    shape = topology(problem.polytope.graph)
    weights, crowding = shape.entropy_weights(problem.entropy)
    return tuple(shape.adjacency), np.atleast_2d(weights), crowding


def _sweep(problem: Problem, temperature: float, edges: bool) -> tuple[Tensor, ...]:
    """Return the value, the node and edge beliefs, the gap, the sweeps and the messages."""
    polytope, unary, pairwise = problem[:3]
    batch, _, states = unary.shape
    count = polytope.graph.num_edges
    inputs = problem_arrays(polytope, unary, pairwise)
    dtype = inputs[0].dtype
    by_states = one_at_a_time(polytope, unary.shape)
    allocate = np.zeros if by_states else np.empty  # Those kernels do not write the padding.
    value = np.empty(batch)
    gap = np.empty(batch, dtype)
    steps = np.empty(batch, dtype)
    beliefs = allocate(unary.shape, dtype)
    joint = allocate((batch if edges else 0, count, states, states), dtype)
    if problem.messages is None:
        messages = np.zeros((batch, 2 * count, states), dtype)
    else:
        messages = array(problem.messages).astype(dtype)

    work = unary.shape, problem.sweeps_of_work
    settings = float(temperature), *problem.limits.for_sweeps(unary.dtype)
    if by_states:
        outputs = messages, value, beliefs, joint, gap, steps
        run_each(state_sweeps.marginals, problem, _graphs(problem), *inputs, *settings, *outputs)
    else:
        inputs = [flat(values) for values in inputs]
        outputs = flat(messages), value, flat(beliefs), flat(joint), gap, steps
        spread(sweeps.marginals, *work, _shared_graph(problem), *inputs, *settings, *outputs)
    rounded = torch.from_numpy(value).to(unary.dtype)
    return rounded, *map(torch.from_numpy, (beliefs, joint, gap, steps.astype(np.int64), messages))


def _backward(
    problem: Problem, beliefs: Tensor, joint: Tensor, seed: Tensor | None, along: list[Array]
) -> tuple[Tensor, Tensor]:
    """Return `seed` times the beliefs, plus their change as the scores move `along` a direction."""
    nodes, edges, _, edge_mask = problem_arrays(problem.polytope, beliefs, joint)
    outputs = np.zeros(nodes.shape, nodes.dtype), np.zeros(edges.shape, edges.dtype)
    by_unary, by_pairwise = map(torch.from_numpy, outputs)
    inputs = nodes, edges, edge_mask, *along
    work = beliefs.shape, problem.sweeps_of_work
    limits = problem.limits.for_sweeps(beliefs.dtype)
    if one_at_a_time(problem.polytope, beliefs.shape):
        seeds = np.zeros(len(nodes), nodes.dtype) if seed is None else array(seed)
        kernel = state_sweeps_backward.backward
        run_each(kernel, problem, _graphs(problem), *inputs, seeds, *limits, *outputs)
        return by_unary, by_pairwise
    graph = _shared_graph(problem)
    spread(sweeps_backward.backward, *work, graph, *map(flat, inputs), *limits, *map(flat, outputs))
    if seed is not None:
        by_unary += seed.view(-1, 1, 1) * beliefs
        by_pairwise += seed.view(-1, 1, 1, 1) * joint
    return by_unary, by_pairwise


class _SweptMarginals(torch.autograd.Function):
    """Message passing, differentiated at its fixed point."""

    @staticmethod
    def forward(
        ctx: Any, unary: Tensor, pairwise: Tensor, problem: Problem, temperature: float
    ) -> tuple[Tensor, ...]:
        outputs = _sweep(problem, temperature, edges=True)
        ctx.save_for_backward(*outputs[1:3])
        ctx.problem = problem
        ctx.temperature = temperature
        ctx.mark_non_differentiable(*outputs[3:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, seed: Tensor | None, *along: Tensor | None) -> tuple[Tensor | None, ...]:
        beliefs, joint = ctx.saved_tensors
        problem: Problem = ctx.problem
        if along[0] is None and along[1] is None:  # The gradient of A is the beliefs.
            seed = beliefs.new_zeros(len(beliefs)) if seed is None else seed
            by_unary = seed.view(-1, 1, 1) * beliefs
            by_pairwise = seed.view(-1, 1, 1, 1) * joint
        else:
            directions = [
                np.zeros_like(array(like)) if given is None else array(given / ctx.temperature)
                for given, like in ((along[0], beliefs), (along[1], joint[:1, :1]))
            ]
            by_unary, by_pairwise = _backward(problem, beliefs, joint, seed, directions)
        return by_unary, by_pairwise.sum_to_size(problem.pairwise.shape), None, None
