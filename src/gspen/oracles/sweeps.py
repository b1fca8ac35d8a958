"""Marginals by message passing, by the compiled kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import sweeps, sweeps_backward
from gspen.matrices import Doubles, Indices
from gspen.oracles.bridge import array, flat, problem_arrays, run, tracked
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


def _graph(problem: Problem) -> tuple[Indices, Indices, Doubles, float]:
    shape = topology(problem.polytope.graph)
    return shape.starts, shape.ends, *shape.entropy_weights(problem.entropy)


def _sweep(problem: Problem, temperature: float, edges: bool) -> tuple[Tensor, ...]:
    polytope, unary, pairwise = problem[:3]
    batch, _, states = unary.shape
    count = polytope.graph.num_edges
    value = unary.new_empty(batch, dtype=torch.float64)
    gap, steps = unary.new_empty(2, batch)
    beliefs = unary.new_empty(unary.shape)
    joint = unary.new_empty(batch if edges else 0, count, states, states)
    messages = unary.new_zeros(batch, 2 * count, states)
    if problem.messages is not None:
        messages.copy_(problem.messages)
    run(
        sweeps.marginals,
        unary.shape,
        problem.sweeps_of_work,
        _graph(problem),
        *map(flat, problem_arrays(polytope, unary, pairwise)),
        float(temperature),
        *problem.limits.for_sweeps(unary.dtype),
        flat(messages.numpy()),
        value.numpy(),
        flat(beliefs.numpy()),
        flat(joint.numpy()),
        gap.numpy(),
        steps.numpy(),
    )
    return value.to(unary.dtype), beliefs, joint, gap.clone(), steps.long(), messages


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
        by_unary = torch.zeros_like(beliefs)
        by_pairwise = torch.zeros_like(joint)
        if along[0] is not None or along[1] is not None:
            edge_mask = problem_arrays(problem.polytope, beliefs, joint)[3]
            directions = (
                np.zeros_like(array(like)) if given is None else array(given / ctx.temperature)
                for given, like in ((along[0], beliefs), (along[1], joint[:1, :1]))
            )
            run(
                sweeps_backward.backward,
                beliefs.shape,
                problem.sweeps_of_work,
                _graph(problem),
                *map(flat, (array(beliefs), array(joint), edge_mask, *directions)),
                *problem.limits.for_sweeps(beliefs.dtype),
                flat(by_unary.numpy()),
                flat(by_pairwise.numpy()),
            )
        if seed is not None:
            by_unary += seed.view(-1, 1, 1) * beliefs
            by_pairwise += seed.view(-1, 1, 1, 1) * joint
        return by_unary, by_pairwise.sum_to_size(problem.pairwise.shape), None, None
