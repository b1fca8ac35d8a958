"""Exact inference on a graph of small treewidth, by the compiled kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import elimination
from gspen.kernels.runtime import Array
from gspen.kernels.vector import LANES
from gspen.limits import MAX_ELIMINATION_ENTRIES
from gspen.oracles import elimination_torch
from gspen.oracles.bridge import array, tracked
from gspen.oracles.buckets import plan_buckets
from gspen.oracles.contract import Marginals, Problem, Vertex
from gspen.oracles.derivatives import differentiable_gradients
from gspen.oracles.polytope import Polytope
from gspen.oracles.threads import over_batch


def best(problem: Problem) -> Vertex:
    """Return the best labelling."""
    polytope, unary, pairwise = problem[:3]
    inputs, value = _kernel_inputs(polytope, unary, pairwise)
    labels = np.zeros(unary.shape[:2], np.int64)
    _run(elimination.best, polytope, *inputs, value, labels)
    return Vertex(torch.from_numpy(labels), torch.from_numpy(value).to(unary.dtype))


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals. Those of the edges come at no further cost, so they always do."""
    compute = _Marginals.apply if tracked(problem.unary, problem.pairwise) else _marginals
    return Marginals(*compute(problem.unary, problem.pairwise, problem, float(temperature)))


def _kernel_inputs(
    polytope: Polytope, unary: Tensor, pairwise: Tensor
) -> tuple[list[Array], Array]:
    """Return the tables in float64, and the value that was taken out of them."""
    *tables, value = elimination_torch.levelled(polytope, unary.double(), pairwise.double())
    return [array(table) for table in tables], array(value)


def _run(kernel: Callable[..., None], polytope: Polytope, unary: Array, *arguments: object) -> None:
    """Run a kernel over the batch, on no more threads than keep the tables within the limit."""
    batch, _, states = unary.shape
    buckets, entries = plan_buckets(polytope.graph, states)
    part = LANES * (MAX_ELIMINATION_ENTRIES // entries)  # A thread takes at least LANES examples.
    for first in range(0, batch, part):

        def task(start: int, stop: int, first: int = first) -> None:
            kernel(first + start, first + stop, tuple(buckets), unary, *arguments)

        examples = min(part, batch - first)
        over_batch(task, examples, examples * entries)


def _marginals(
    unary: Tensor, pairwise: Tensor, problem: Problem, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    polytope = problem.polytope
    inputs, value = _kernel_inputs(polytope, unary, pairwise)
    outputs = [np.zeros_like(table) for table in inputs]
    _run(elimination.marginals, polytope, *inputs, temperature, value, *outputs)
    beliefs, joint = (torch.from_numpy(table).to(unary.dtype) for table in outputs)
    total = torch.from_numpy(value).to(unary.dtype)
    return total, polytope.blank_nodes(beliefs), polytope.blank_edges(joint)


def _direction(gradient: Tensor | None, beliefs: Tensor) -> Tensor:
    """Return a new float64 tensor: the gradient, with 0 where there is no belief to change."""
    direction = beliefs.new_zeros(beliefs.shape, dtype=torch.float64)
    return direction if gradient is None else direction.copy_(gradient.where(beliefs > 0, 0))


class _Marginals(torch.autograd.Function):
    """Sum-product elimination, with the backward pass of the kernels."""

    @staticmethod
    def forward(
        ctx: Any, unary: Tensor, pairwise: Tensor, problem: Problem, temperature: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        value, beliefs, joint = _marginals(unary, pairwise, problem, temperature)
        ctx.save_for_backward(unary, pairwise, beliefs, joint)
        ctx.problem = problem
        ctx.temperature = temperature
        ctx.set_materialize_grads(False)
        return value, beliefs, joint

    @staticmethod
    def backward(
        ctx: Any, seed: Tensor | None, along_unary: Tensor | None, along_pairwise: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        unary, pairwise, beliefs, joint = ctx.saved_tensors
        if torch.is_grad_enabled():  # The kernels' gradients could not be differentiated again.

            def in_plain_torch(*scores: Tensor) -> tuple[Tensor | None, ...]:
                problem = ctx.problem._replace(unary=scores[0], pairwise=scores[1])
                return elimination_torch.marginals(problem, ctx.temperature, edges=True)[:3]

            seeds = seed, along_unary, along_pairwise
            return *differentiable_gradients(in_plain_torch, (unary, pairwise), seeds), None, None

        polytope = ctx.problem.polytope
        by_unary = _direction(along_unary, beliefs)
        by_pairwise = _direction(along_pairwise, joint)
        if along_unary is not None or along_pairwise is not None:
            inputs, _ = _kernel_inputs(polytope, unary, pairwise)
            along = by_unary.numpy(), by_pairwise.numpy()
            _run(elimination.covariances, polytope, *inputs, ctx.temperature, *along)
            by_unary = polytope.blank_nodes(by_unary) / ctx.temperature
            by_pairwise = polytope.blank_edges(by_pairwise) / ctx.temperature
        if seed is not None:  # The gradient of the value is the beliefs.
            by_unary += seed.view(-1, 1, 1) * beliefs
            by_pairwise += seed.view(-1, 1, 1, 1) * joint
        return by_unary.to(unary), by_pairwise.sum_to_size(pairwise.shape).to(pairwise), None, None
