"""From tensors to the arrays that kernels take. Outputs are arrays too, shared with tensors."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from gspen.kernels.runtime import Array
from gspen.oracles.polytope import Polytope
from gspen.oracles.threads import over_batch

Outcome = TypeVar("Outcome")


def array(tensor: Tensor) -> Array:
    """Return a tensor as a C-contiguous array, which shares its memory where it can."""
    if unpack_dual(tensor).tangent is not None:  # It would be dropped, and read as 0.
        raise RuntimeError("gspen has no forward-mode derivatives; use torch.autograd.grad")
    return np.ascontiguousarray(tensor.numpy(force=True))


def flat(values: Array) -> Array:
    """`[B, ...]` as `[B, M]`."""
    return values.reshape(len(values), values[0].size if len(values) else 0)


def problem_arrays(polytope: Polytope, unary: Tensor, pairwise: Tensor) -> list[Array]:
    """A kernel's unary, pairwise, mask and edge_mask."""
    scores = array(unary)
    masks = (
        np.empty((0, 0), scores.dtype) if mask is None else array(mask).astype(scores.dtype)
        for mask in (polytope.mask, polytope.edge_mask)
    )
    return [scores, array(pairwise), *masks]


def spread(
    task: Callable[[int, int], Outcome], shape: tuple[int, ...], edges: int
) -> list[Outcome]:
    """Run `task(start, stop)` over a batch of scores of `shape`, on torch's number of threads."""
    batch, nodes, states = shape
    work = batch * states * (nodes + edges * states)
    return over_batch(task, batch, work)


def run(
    kernel: Callable[..., None], shape: tuple[int, ...], edges: int, *arguments: object
) -> None:
    """`spread` for a kernel that takes `(start, stop, *arguments)`."""
    spread(lambda start, stop: kernel(start, stop, *arguments), shape, edges)


def tracked(*tensors: Tensor) -> bool:
    """Whether autograd needs to know what is computed from these."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
