"""Inference with Potts weights, by the compiled kernels: exact on a forest, by sweeps elsewhere."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import potts_backward, potts_relaxation, potts_sweeps
from gspen.kernels.potts_layout import Batch
from gspen.kernels.runtime import Array
from gspen.oracles import potts_forest_torch
from gspen.oracles.bridge import array, problem_arrays, spread, tracked
from gspen.oracles.contract import Marginals, Problem, Progress, Vertex, certified
from gspen.oracles.derivatives import Gradients, differentiable_gradients, once_differentiable
from gspen.oracles.topology import topology


def best(problem: Problem) -> Vertex:
    """Return the best labelling: by max-product on a forest, and else by TRW-S and expansions."""
    unary = problem.unary
    is_forest = topology(problem.polytope.graph).is_forest
    batch = _batch(problem, exact=is_forest)
    labels = np.zeros(unary.shape[:2], np.int64)
    outcome = np.empty((3, len(unary)))
    messages = _messages(problem, batch)
    is_cold = problem.messages is None
    limits = *problem.limits.for_sweeps(unary.dtype), is_cold, problem.limits.max_iter is None
    _run(potts_relaxation.best, problem, batch, limits, messages, labels, outcome)
    vertex = certified(*map(torch.from_numpy, (labels, *outcome, messages)))
    return Vertex(vertex.labels, vertex.value) if is_forest else vertex


def marginals(problem: Problem, temperature: float, edges: bool = False) -> Marginals:
    """Return the marginals. Of the edge beliefs they hold only `same`."""
    if tracked(problem.unary, problem.pairwise):
        outputs = _PottsMarginals.apply(problem.unary, problem.pairwise, problem, temperature)
    else:
        outputs = _sweep(problem, temperature)
    value, beliefs, same, *progress = outputs
    return Marginals(
        value, beliefs, None, None if _is_exact(problem) else Progress(*progress), same=same
    )


def _is_exact(problem: Problem) -> bool:
    """Whether the marginals are those of sum-product."""
    return problem.entropy != "regions" and topology(problem.polytope.graph).is_forest


def _batch(problem: Problem, *, exact: bool) -> Batch:
    shape = topology(problem.polytope.graph)
    trees = shape.trees if exact else np.empty((0, 0, 5), np.int64)
    return Batch(*shape.adjacency, trees, exact, *problem_arrays(*problem[:3]))


def _entropy(problem: Problem, temperature: float) -> potts_sweeps.Entropy:
    name = "bethe" if _is_exact(problem) else problem.entropy  # It has weights of 1 at once.
    weights, crowding = topology(problem.polytope.graph).entropy_weights(name)
    return potts_sweeps.Entropy(float(temperature), np.atleast_2d(weights), crowding)


def _messages(problem: Problem, batch: Batch) -> Array:
    """Return the messages to start from, in an array that the kernels may change."""
    if problem.messages is not None and not batch.is_forest:
        return array(problem.messages).astype(batch.unary.dtype)
    examples, _, states = problem.unary.shape
    return np.zeros((examples, 2 * problem.polytope.graph.num_edges, states), batch.unary.dtype)


def _run(kernel: Any, problem: Problem, *arguments: object) -> None:
    edges = problem.sweeps_of_work // problem.unary.shape[2]  # `spread` takes K² for each.
    spread(kernel, problem.unary.shape, edges, *arguments, block=1)


def _sweep(problem: Problem, temperature: float) -> tuple[Tensor, ...]:
    """Return the value, the node beliefs, `same`, the gap, the sweeps and the messages."""
    unary = problem.unary
    batch = _batch(problem, exact=_is_exact(problem))
    beliefs = np.zeros(unary.shape, batch.unary.dtype)
    same = np.zeros((len(unary), problem.polytope.graph.num_edges), beliefs.dtype)
    outcome = np.empty((3, len(unary)))
    messages = _messages(problem, batch)
    settings = _entropy(problem, temperature), problem.limits.for_sweeps(unary.dtype)
    _run(potts_sweeps.marginals, problem, batch, *settings, messages, beliefs, same, outcome)
    value, gap = (row.astype(beliefs.dtype) for row in outcome[:2])
    outputs = value, beliefs, same, gap, outcome[2].astype(np.int64), messages
    return tuple(map(torch.from_numpy, outputs))


class _PottsMarginals(torch.autograd.Function):
    """Message passing, differentiated at its fixed point."""

    @staticmethod
    def forward(
        ctx: Any, unary: Tensor, weights: Tensor, problem: Problem, temperature: float
    ) -> tuple[Tensor, ...]:
        outputs = _sweep(problem, temperature)
        ctx.save_for_backward(unary, weights, outputs[1], outputs[2], outputs[5])
        ctx.problem = problem._replace(messages=None)
        ctx.temperature = temperature
        ctx.mark_non_differentiable(*outputs[3:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Gradients:
        if not (torch.is_grad_enabled() and _is_exact(ctx.problem)):
            return *_backward(ctx, *seeds[:3]), None, None

        def in_plain_torch(unary: Tensor, weights: Tensor) -> tuple[Tensor | None, ...]:
            problem = ctx.problem._replace(unary=unary, pairwise=weights)
            answer = potts_forest_torch.marginals(problem, ctx.temperature)
            return answer.value, answer.unary, answer.same

        # The kernels' gradients could not be differentiated again.
        gradients = differentiable_gradients(in_plain_torch, ctx.saved_tensors[:2], seeds[:3])
        return *gradients, None, None


@once_differentiable
def _backward(ctx: Any, seed: Tensor | None, *along: Tensor | None) -> Gradients:
    """Return the gradients in the node scores and the weights, from those in the outputs."""
    _, weights, beliefs, same, messages = ctx.saved_tensors
    problem: Problem = ctx.problem
    by_unary = torch.zeros_like(beliefs)
    by_weights = torch.zeros_like(same)
    if along[0] is not None or along[1] is not None:
        directions = tuple(
            np.zeros_like(array(like)) if given is None else array(given / ctx.temperature)
            for given, like in zip(along, (beliefs, same), strict=True)
        )
        _run(
            potts_backward.backward,
            problem,
            _batch(problem, exact=_is_exact(problem)),
            _entropy(problem, ctx.temperature),
            problem.limits.for_sweeps(beliefs.dtype),
            (array(messages), array(beliefs)),
            directions,
            (by_unary.numpy(), by_weights.numpy()),
        )
    if seed is not None:  # The gradient of A is the beliefs.
        by_unary.addcmul_(seed.view(-1, 1, 1), beliefs)
        by_weights.addcmul_(seed.view(-1, 1), same)
    return by_unary, by_weights.sum_to_size(weights.shape)
