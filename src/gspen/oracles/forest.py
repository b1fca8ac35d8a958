"""Exact inference on a forest, by the compiled kernels."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.graph import Graph, GraphBatch
from gspen.kernels import binary_forest, forest, forest_backward
from gspen.kernels.runtime import Array
from gspen.oracles import forest_torch
from gspen.oracles.bridge import array, flat, problem_arrays, spread, tracked
from gspen.oracles.contract import Limits, Marginals, Problem, Vertex
from gspen.oracles.derivatives import differentiable_gradients
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology


class NotFiniteError(InputError):
    """A kernel has met a score that is not finite, among those that were left to it to check."""


def checks(graph: Graph | GraphBatch, unary: Tensor, tables: Tensor | None) -> bool:
    """Return whether these scores come to the kernels here, which check them as they read them."""
    is_tables = tables is None or tables.ndim == 4
    return unary.is_cpu and is_tables and isinstance(graph, Graph) and topology(graph).is_forest


def is_batched(seed: Tensor | None) -> bool:
    """Return whether a backward pass's seed stands for many, and so no kernel can read it.

    That is so under `is_grads_batched=True`, `jacobian(vectorize=True)` and `vmap`.
    """
    return seed is not None and not torch._C._has_storage(seed)  # noqa: SLF001 (no public equal)


def best(problem: Problem) -> Vertex:
    """Return the best labelling, by max-product."""
    polytope, unary, pairwise = problem[:3]
    batch, nodes, states = shape = unary.shape
    kernels, tree, inputs = _layout(polytope, states, *problem_arrays(polytope, unary, pairwise))
    value, labels = np.empty(batch, inputs[0].dtype), np.empty((batch, nodes), np.int64)
    arguments = tree, *inputs, polytope.is_unchecked, value, labels
    _check(spread(kernels.best, shape, polytope.graph.num_edges, *arguments))
    return Vertex(torch.from_numpy(labels), torch.from_numpy(value))


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals, by sum-product."""
    polytope, unary, pairwise = problem[:3]
    compute = _ForestMarginals.apply if tracked(unary, pairwise) else _marginals
    return Marginals(*compute(unary, pairwise, polytope, float(temperature), edges))


def _layout(
    polytope: Polytope, states: int, *arrays: Array
) -> tuple[ModuleType, Array, list[Array]]:
    """The kernels for this problem, and its trees and the arrays as those kernels take them."""
    graph = polytope.graph
    if states == 2 and isinstance(graph, Graph):
        return binary_forest, topology(graph).tree, [flat(values) for values in arrays]
    return forest, topology(graph).trees, list(arrays)


def _check(are_finite: list[bool]) -> None:
    if not all(are_finite):
        raise NotFiniteError("a score is too large or not finite; was it changed after inference?")


def _marginals(
    unary: Tensor, pairwise: Tensor, polytope: Polytope, temperature: float, edges: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    batch, _, states = unary.shape
    count = polytope.graph.num_edges
    inputs = problem_arrays(polytope, unary, pairwise)
    value = np.empty(batch, inputs[0].dtype)
    beliefs = np.empty_like(inputs[0])
    allocate = (
        np.empty if isinstance(polytope.graph, Graph) else np.zeros
    )  # Padding is not written.
    joint = allocate((batch if edges else 0, count, states, states), beliefs.dtype)
    kernels, tree, (*inputs, out, out_joint) = _layout(polytope, states, *inputs, beliefs, joint)
    arguments = tree, *inputs, polytope.is_unchecked, temperature, value, out, out_joint
    _check(spread(kernels.marginals, unary.shape, count, *arguments))
    return (
        torch.from_numpy(value),
        torch.from_numpy(beliefs),
        torch.from_numpy(joint) if edges else None,
    )


class _ForestMarginals(torch.autograd.Function):
    """Sum-product, with the backward pass of the kernels."""

    @staticmethod
    def forward(
        ctx: Any,
        unary: Tensor,
        pairwise: Tensor,
        polytope: Polytope,
        temperature: float,
        edges: bool,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        value, beliefs, joint = _marginals(unary, pairwise, polytope, temperature, edges)
        ctx.save_for_backward(unary, pairwise, beliefs, joint)
        ctx.polytope = polytope
        ctx.temperature = temperature
        ctx.set_materialize_grads(False)
        return value, beliefs, joint

    @staticmethod
    def backward(
        ctx: Any, seed: Tensor | None, along_unary: Tensor | None, along_pairwise: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        unary, pairwise, beliefs, joint = ctx.saved_tensors
        seeds = seed, along_unary, along_pairwise
        # The kernels' gradients could not be differentiated again.
        if torch.is_grad_enabled() or any(map(is_batched, seeds)):

            def in_plain_torch(*scores: Tensor) -> tuple[Tensor | None, ...]:
                problem = Problem(ctx.polytope, scores[0], scores[1], "tree", Limits(), None)
                return forest_torch.marginals(problem, ctx.temperature, joint is not None)[:3]

            with torch.enable_grad():
                gradients = differentiable_gradients(in_plain_torch, (unary, pairwise), seeds)
            return *gradients, None, None, None

        batch, _, states = unary.shape
        wants_pairwise = ctx.needs_input_grad[1]
        seed = unary.new_zeros(batch) if seed is None else seed
        if along_unary is None and along_pairwise is None:  # The gradient of A is the beliefs.
            by_unary = seed.view(-1, 1, 1) * beliefs
            if not wants_pairwise:
                return by_unary, None, None, None, None
            if joint is not None:
                by_pairwise = (seed.view(-1, 1, 1, 1) * joint).sum_to_size(pairwise.shape)
                return by_unary, by_pairwise, None, None, None

        inputs = problem_arrays(ctx.polytope, unary, pairwise)
        along = [
            np.zeros(shape, inputs[0].dtype) if given is None else array(given / ctx.temperature)
            for given, shape in (
                (along_unary, unary.shape),
                (along_pairwise, (1, 1, states, states)),
            )
        ]
        out_unary = np.empty_like(inputs[0])
        wanted = inputs[1][: None if wants_pairwise else 0]
        # A shared table sums a term per edge and example. In float32 a million were off by 0.4%.
        out_pairwise = np.zeros_like(wanted, np.float64 if len(wanted) <= 1 else None)
        arrays = [*inputs, array(seed), *along, out_unary, out_pairwise]
        kernels, tree, arrays = _layout(ctx.polytope, states, *arrays)
        kernels = forest_backward if kernels is forest else kernels
        shared = len(out_pairwise) == 1

        def task(start: int, stop: int) -> Array:
            # Threads must not share sums.
            out = np.zeros_like(arrays[-1]) if shared else arrays[-1]
            kernels.backward(start, stop, tree, *arrays[:4], ctx.temperature, *arrays[4:-1], out)
            return out

        parts = spread(task, unary.shape, ctx.polytope.graph.num_edges)
        if shared:
            out_pairwise = np.sum(parts, axis=0).reshape(pairwise.shape)
        by_edges = torch.from_numpy(out_pairwise).to(pairwise.dtype) if wants_pairwise else None
        return torch.from_numpy(out_unary), by_edges, None, None, None
