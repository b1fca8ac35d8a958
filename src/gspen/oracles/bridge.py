"""From tensors to the arrays that kernels take. Outputs are arrays too, shared with tensors."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from gspen.graph import GraphBatch
from gspen.kernels.blocks import aligned
from gspen.kernels.runtime import Array
from gspen.kernels.vector import LANES
from gspen.oracles.contract import Problem
from gspen.oracles.polytope import Polytope
from gspen.oracles.threads import over_batch

Outcome = TypeVar("Outcome")

# Below this many table entries, a call is too short to repay the compilation of more kernels.
_LARGE_GRAPH = 1 << 15

_LARGE_ARRAY = 1 << 17
_REQUIRES_GRAD = attrgetter("requires_grad")


def array(tensor: Tensor) -> Array:
    """Return a tensor as a C-contiguous array, which shares its memory where it can."""
    is_in_forward_mode = forward_ad._current_level >= 0  # noqa: SLF001 (asking a tensor is slow)
    if is_in_forward_mode and forward_ad.unpack_dual(tensor).tangent is not None:
        # The tangent would be dropped, and read as 0.
        raise RuntimeError("gspen has no forward-mode derivatives; use torch.autograd.grad")
    return np.ascontiguousarray(tensor.numpy(force=True))


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.zeros`, with a large array cleared by all of torch's threads."""
    values = np.empty(shape, dtype)
    if values.size < _LARGE_ARRAY:
        values.fill(0)
    else:
        torch.from_numpy(values).zero_()
    return values


def flat(values: Array) -> Array:
    """`[B, ...]` as `[B, M]`."""
    if values.ndim == 2:
        return values
    return values.reshape(len(values), -1 if values.size else 0)


def problem_arrays(polytope: Polytope, unary: Tensor, pairwise: Tensor) -> list[Array]:
    """A kernel's unary, pairwise, mask and edge_mask."""
    scores = array(unary)
    mask = edge_mask = np.empty((0, 0), scores.dtype)
    if polytope.mask is not None:
        mask = array(polytope.mask).astype(scores.dtype)
    if polytope.edge_mask is not None:
        edge_mask = array(polytope.edge_mask).astype(scores.dtype)
    return [scores, array(pairwise), mask, edge_mask]


def spread(
    task: Callable[..., Outcome],
    shape: tuple[int, ...],
    edges: int,
    *arguments: object,
    block: int = LANES,
) -> list[Outcome]:
    """Run `task(start, stop, *arguments)` over a batch of scores of `shape`, on torch's threads."""
    batch, nodes, states = shape
    work = batch * states * (nodes + edges * states)
    return over_batch(task, batch, work, *arguments, block=block)


def run_each(kernel: Callable[..., None], problem: Problem, *arguments: object) -> None:
    """`spread` for a kernel with the states along the lanes: `(start, stop, room, *arguments)`.

    `room` is for two sets of padded messages. NumPy allocates it, as it asks for huge pages and
    Numba does not: messages are read in no order, and on a large graph that saves much waiting.
    """
    shape = problem.unary.shape
    ends = 2 * problem.polytope.graph.num_edges
    width = -(-shape[2] // LANES) * LANES
    like = array(problem.unary)

    def task(start: int, stop: int) -> None:
        room = aligned.py_func(2 * ends, width, like)  # type: ignore[attr-defined]
        kernel(start, stop, room.reshape(2, ends, width), *arguments)

    spread(task, shape, problem.sweeps_of_work, block=1)


def one_at_a_time(polytope: Polytope, shape: tuple[int, ...]) -> bool:
    """Whether message passing should have the states along the lanes, and not the examples."""
    batch, _, states = shape
    if isinstance(polytope.graph, GraphBatch):
        return True
    is_large = polytope.graph.num_edges * states**2 >= _LARGE_GRAPH
    return is_large and 2 * batch <= min(states, LANES)


def tracked(*tensors: Tensor) -> bool:
    """Whether autograd needs to know what is computed from these."""
    return torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors))
