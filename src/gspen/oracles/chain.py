"""The fast path for a plain CRF on the CPU. A function returns None where it does not apply."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import chain
from gspen.kernels.blocks import aligned
from gspen.kernels.runtime import Array
from gspen.kernels.vector import LANES
from gspen.oracles.bridge import Outcome, array, tracked
from gspen.oracles.derivatives import differentiable_gradients
from gspen.oracles.logspace import soften
from gspen.oracles.threads import over_batch
from gspen.regions import UNKNOWN
from gspen.schemes import Moves

_NO_MASK = np.empty(0, np.uint8)


class Chain(NamedTuple):
    """A CRF's scores for a batch, in the caller's own layout."""

    emissions: Tensor  # [B, T, K] if batch_first, else [T, B, K]; float32 or float64
    parameters: tuple[Tensor, ...]  # the scores of the first tag, of a move, and of the last tag
    legal: Moves | None
    mask: Tensor | None  # boolean
    batch_first: bool


class _Arrays(NamedTuple):
    emissions: Array
    mask: Array
    layout: chain.Layout
    first: Array
    between: Array
    last: Array


def decode(scores: Chain) -> list[list[int]] | None:
    """Return each sequence's best tags, by the Viterbi algorithm."""
    arrays, batch = _arrays(scores)

    def task(start: int, stop: int) -> list[list[int]] | None:
        tags = np.empty((stop - start) * arrays.layout[0], np.int64)
        ends = np.empty(stop - start, np.int64)
        if not chain.decode(start, stop, *arrays, tags, ends):
            return None
        bounds = [0, *ends.tolist()]
        joined = tags[: bounds[-1]].tolist()
        return [joined[begin:end] for begin, end in pairwise(bounds)]

    decoded = []
    for part in _spread(task, arrays, batch):
        if part is None:
            return None
        decoded += part
    return decoded


def best_tags(scores: Chain) -> Tensor | None:
    """Return `decode`'s tags in the layout of the mask, with `UNKNOWN` where it is False."""
    if (decoded := decode(scores)) is None:
        return None
    tags = torch.full(scores.emissions.shape[:2], UNKNOWN)
    mask = torch.ones_like(tags, dtype=torch.bool) if scores.mask is None else scores.mask
    rows, present = (tags, mask) if scores.batch_first else (tags.T, mask.T)
    rows[present] = torch.tensor([tag for row in decoded for tag in row], dtype=torch.long)
    return tags


def log_likelihood(scores: Chain, tags: object) -> Tensor | None:
    """Return the log-likelihood of known tags, `[B]`, by the forward algorithm."""
    if not (isinstance(tags, Tensor) and tags.is_cpu) or tags.is_floating_point():
        return None
    if tags.shape != scores.emissions.shape[:2]:
        return None
    arrays, batch = _arrays(scores)
    labels = array(tags).ravel().astype(np.int64, copy=False)
    rows, size = arrays.emissions.shape
    dtype = arrays.emissions.dtype
    out = np.empty(batch, dtype)
    width = -(-size // LANES) * LANES
    saved = aligned(2 * rows, width, out).reshape(2, rows, width)

    def task(start: int, stop: int) -> bool:
        return chain.log_likelihood(start, stop, *arrays, labels, out, saved[0], saved[1])

    if not all(_spread(task, arrays, batch)):
        return None
    if not tracked(scores.emissions, *scores.parameters):
        return torch.from_numpy(out)
    # The caller may reuse the memory of these before the backward pass.
    kept = arrays._replace(
        mask=arrays.mask.copy(), between=arrays.between.copy(), last=arrays.last.copy()
    )
    computed = out, kept, labels.copy(), saved, scores.legal, scores.batch_first
    return _Gradient.apply(scores.emissions, *scores.parameters, computed)


class _Gradient(torch.autograd.Function):
    """Attaches the gradient to a log-likelihood that has been computed."""

    @staticmethod
    def forward(ctx: Any, emissions: Tensor, *others: Any) -> Tensor:
        out, *ctx.computed = others[-1]
        ctx.shape = emissions.shape
        inputs = emissions, *others[:-1]
        ctx.save_for_backward(*(x.clone() if x.is_inference() else x for x in inputs))
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arrays, tags, saved, legal, batch_first = ctx.computed
        if torch.is_grad_enabled():  # The kernel's gradients could not be differentiated again.
            mask = arrays.mask if arrays.mask.size else np.ones_like(tags)
            tags, mask = (torch.from_numpy(x).view(ctx.shape[:2]) for x in (tags, mask != 0))
            plain = partial(_in_plain_torch, tags, mask, legal, batch_first)
            return *differentiable_gradients(plain, ctx.saved_tensors, (gradient,)), None

        seed = array(gradient)
        size = len(arrays.last)
        by_emission = np.zeros(arrays.emissions.shape, seed.dtype)
        inputs = arrays.mask, arrays.layout, arrays.between, arrays.last, tags, saved[0], saved[1]

        def task(start: int, stop: int) -> Array:
            by_parameter = np.empty((size + 2, size), seed.dtype)
            chain.backward(start, stop, *inputs, seed, by_emission, by_parameter)
            return by_parameter

        first_part, *other_parts = _spread(task, arrays, len(seed))
        total = sum(other_parts, first_part)
        parts = by_emission.reshape(ctx.shape), total[size], total[:size], total[size + 1]
        return *map(torch.from_numpy, parts), None


def _in_plain_torch(
    tags: Tensor, mask: Tensor, legal: Moves | None, batch_first: bool, *scores: Tensor
) -> tuple[Tensor]:
    """The log-likelihood by the forward algorithm, from the emissions and the three parameters."""
    emissions, *tables = (table.to(scores[0].dtype) for table in scores)
    if legal is not None:
        pairs = zip(tables, legal, strict=True)
        tables = [table.where(torch.tensor(allowed), -math.inf) for table, allowed in pairs]
    first, between, last = tables
    emissions = emissions.where(mask[..., None], 0)
    tags = tags.where(mask, 0)
    axis = int(batch_first)
    batch = emissions.shape[1 - axis]

    forward = emissions.new_zeros(batch, len(first))
    true_score = emissions.new_zeros(batch)
    previous = tags.new_zeros(batch)
    started = mask.new_zeros(batch)
    for row, tag, present in zip(*(x.unbind(axis) for x in (emissions, tags, mask)), strict=True):
        arriving = soften(forward[:, :, None] + between, 1.0, 1)[1].where(started[:, None], first)
        forward = (arriving + row).where(present[:, None], forward)
        move = between[previous, tag].where(started, first[tag])
        true_score = true_score + (move + row.gather(1, tag[:, None])[:, 0]).where(present, 0)
        previous = tag.where(present, previous)
        started = started | present
    return ((true_score + last[previous] - soften(forward + last, 1.0)[1]).where(started, 0),)


def _arrays(scores: Chain) -> tuple[_Arrays, int]:
    """What the kernels take, and the size of the batch."""
    outer, inner, size = scores.emissions.shape
    mask = _NO_MASK if scores.mask is None else array(scores.mask).ravel().view(np.uint8)
    batch, layout = (outer, (inner, inner, 1)) if scores.batch_first else (inner, (outer, 1, inner))
    emissions = array(scores.emissions).reshape(-1, size)
    dtype = scores.emissions.dtype
    tables = [
        array(table if table.dtype is dtype else table.to(dtype)) for table in scores.parameters
    ]
    if scores.legal is not None:
        tables = [np.where(*pair, -np.inf) for pair in zip(scores.legal, tables, strict=True)]
    return _Arrays(emissions, mask, layout, *tables), batch


def _spread(task: Callable[[int, int], Outcome], arrays: _Arrays, batch: int) -> list[Outcome]:
    # These kernels are several times as quick per table entry as those that take an `exp` of each.
    work = arrays.emissions.size * len(arrays.last) // 8
    return over_batch(task, batch, work)
