"""The fast path for a plain CRF on the CPU. A function returns None where it does not apply."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.kernels import chain
from gspen.kernels.runtime import Array
from gspen.kernels.tag_lists import tag_lists
from gspen.oracles.bridge import array, tracked, zeros
from gspen.oracles.derivatives import differentiable_gradients
from gspen.oracles.forest import is_batched
from gspen.oracles.logspace import soften
from gspen.oracles.threads import over_batch
from gspen.regions import UNKNOWN
from gspen.schemes import Moves

_NO_MASK = np.empty(0, np.bool_)
_LOWEST = float(np.finfo(np.float32).min)


class Chain(NamedTuple):
    """A CRF's scores for a batch, in the caller's own layout."""

    emissions: Tensor  # [B, T, K] if batch_first, else [T, B, K]; float32 or float64
    parameters: tuple[Tensor, ...]  # the scores of the first tag, of a move, and of the last tag
    legal: Moves | None
    mask: Tensor | None  # boolean
    batch_first: bool


_Inputs = tuple[Array, Array, chain.Layout, Array, chain.Vectors]
"""The kernels' emissions, mask, layout, moves and vectors."""

_Answer = tuple[Array, Array, list[Array]]
"""A log-likelihood, its gradient in the emissions, and each thread's in the parameters."""


class _Question(NamedTuple):
    """What a log-likelihood takes, but for the scores. The caller cannot change it afterwards."""

    tags: bytes  # of int64. No other copy is as quick to make.
    mask: bytes  # empty if there is none
    legal: Moves | None
    batch_first: bool
    divisor: int | None

    def tensors(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return the tags and the mask."""
        tags = torch.frombuffer(bytearray(self.tags), dtype=torch.int64).view(shape)
        if not self.mask:
            return tags, torch.ones_like(tags, dtype=torch.bool)
        return tags, torch.frombuffer(bytearray(self.mask), dtype=torch.bool).view(shape)


def decode(scores: Chain) -> list[list[int]] | None:
    """Return each sequence's best tags, by the Viterbi algorithm."""
    paths = _best_paths(*_inputs(scores))
    return None if paths is None else tag_lists(paths)


def best_tags(scores: Chain) -> Tensor | None:
    """Return `decode`'s tags in the layout of the mask, with `UNKNOWN` where it is False."""
    batch, work, inputs = _inputs(scores)
    if (paths := _best_paths(batch, work, inputs)) is None:
        return None
    _, mask, layout, _, _ = inputs
    tags = np.full(scores.emissions.shape[:2], UNKNOWN, np.int64)
    chain.unpack_paths(paths, mask, layout, tags.ravel())
    return torch.from_numpy(tags)


def _best_paths(batch: int, work: int, inputs: _Inputs) -> Array | None:
    length = inputs[2][0]
    paths = np.empty((batch, length + 1), np.int64)
    return paths if all(over_batch(chain.decode, batch, work, *inputs, paths)) else None


def log_likelihood(scores: Chain, tags: object, divisor: int | None = None) -> Tensor | None:
    """Return the log-likelihood of known tags: `[B]` or, with a `divisor`, their sum over that.

    The gradient is computed at once, while each sequence is in the cache, and no message is kept.
    """
    if not (isinstance(tags, Tensor) and tags.is_cpu) or tags.is_floating_point():
        return None
    if tags.shape != scores.emissions.shape[:2] or tags.numel() == 0:
        return None
    batch, work, inputs = _inputs(scores)
    labels = array(tags if tags.dtype is torch.int64 else tags.long()).ravel()
    copies = labels.tobytes(), inputs[1].tobytes()
    question = _Question(*copies, scores.legal, scores.batch_first, divisor)
    is_tracked = tracked(scores.emissions, *scores.parameters)
    answer = _answer(batch, work, inputs, labels, question, is_tracked)
    if answer is None:
        return None
    if not is_tracked:
        return torch.from_numpy(answer[0])
    return _Gradient.apply(scores.emissions, *scores.parameters, question, answer)


def _answer(
    batch: int, work: int, inputs: _Inputs, tags: Array, question: _Question, with_gradient: bool
) -> _Answer | None:
    emissions, divisor = inputs[0], question.divisor
    value = np.empty(batch, emissions.dtype)
    allocate = zeros if 0 in question.mask else np.empty  # Masked rows are not written.
    by_emission = allocate(emissions.shape if with_gradient else (0, 0), emissions.dtype)
    arguments = *inputs, tags, divisor is not None, value, by_emission
    parts = over_batch(chain.log_likelihood, batch, work, *arguments)
    by_parameter = [part for part in parts if part is not None]
    if len(by_parameter) < len(parts):
        return None
    if divisor is not None:
        reduced = sum(value.tolist()) / divisor
        if reduced < _LOWEST:  # NumPy would warn of the overflow.
            return None
        value = np.array(reduced, value.dtype)
    return value, by_emission, by_parameter


class _Gradient(torch.autograd.Function):
    """Attaches the gradient to a log-likelihood, when both have been computed."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *scores, ctx.question, answer = arguments
        ctx.unused = [answer]
        ctx.shape = scores[0].shape
        ctx.save_for_backward(*[x.clone() if x.is_inference() else x for x in scores])
        return torch.from_numpy(answer[0])

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        question: _Question = ctx.question
        if torch.is_grad_enabled():  # The kernel's gradients could not be differentiated again.
            plain = partial(_in_plain_torch, question)
            return *differentiable_gradients(plain, ctx.saved_tensors, (seed,)), None, None

        # A copy of the gradient would take longer than the kernel does, so a backward pass uses
        # it up. Another one, after `retain_graph`, computes it again.
        _, rows, parts = ctx.unused.pop() if ctx.unused else _again(question, *ctx.saved_tensors)
        by_emission = torch.from_numpy(rows.reshape(ctx.shape))
        if is_batched(seed):
            return *_for_batched_seed(question, seed, by_emission, parts), None, None
        if question.divisor is None:
            by_emission *= _along_batch(question, seed)
            total = np.einsum("b,bij->ij", array(seed), np.concatenate(parts))
        else:
            total = sum(parts[1:], parts[0])[0]
            if (scale := seed.item() / question.divisor) != 1:
                by_emission *= scale
                torch.from_numpy(total).mul_(scale)  # NumPy would warn if a scaled loss overflows.
        return by_emission, *map(torch.from_numpy, (total[-2], total[:-2], total[-1])), None, None


def _for_batched_seed(
    question: _Question, seed: Tensor, by_emission: Tensor, parts: list[Array]
) -> tuple[Tensor, ...]:
    """The gradients by torch's own operations, and none of them in place."""
    if question.divisor is not None:
        seed = seed / question.divisor
    total = (torch.from_numpy(np.concatenate(parts)) * seed.reshape(-1, 1, 1)).sum(0)
    return by_emission * _along_batch(question, seed), total[-2], total[:-2], total[-1]


def _along_batch(question: _Question, seed: Tensor) -> Tensor:
    return seed.reshape((-1, 1, 1) if question.batch_first else (1, -1, 1))


def _again(question: _Question, emissions: Tensor, *parameters: Tensor) -> _Answer:
    tags, mask = question.tensors(emissions.shape[:2])
    scores = Chain(emissions, parameters, question.legal, mask, question.batch_first)
    answer = _answer(*_inputs(scores), array(tags).ravel(), question, with_gradient=True)
    if answer is None:
        raise RuntimeError("a CRF's emissions or parameters were changed between backward passes")
    return answer


def _in_plain_torch(question: _Question, *scores: Tensor) -> tuple[Tensor]:
    """The log-likelihood by the forward algorithm, from the emissions and the three parameters."""
    emissions, *tables = (table.to(scores[0].dtype) for table in scores)
    if question.legal is not None:
        pairs = zip(tables, question.legal, strict=True)
        tables = [table.where(torch.tensor(allowed), -math.inf) for table, allowed in pairs]
    first, between, last = tables
    tags, mask = question.tensors(emissions.shape[:2])
    emissions = emissions.where(mask[..., None], 0)
    tags = tags.where(mask, 0)
    axis = int(question.batch_first)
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
    values = (true_score + last[previous] - soften(forward + last, 1.0)[1]).where(started, 0)
    return (values if question.divisor is None else values.sum() / question.divisor,)


def _inputs(scores: Chain) -> tuple[int, int, _Inputs]:
    """Return the size of the batch, its work for `over_batch`, and what the kernels take."""
    emissions = array(scores.emissions)
    outer, inner, size = emissions.shape
    mask = _NO_MASK if scores.mask is None else array(scores.mask).ravel()
    batch, layout = (outer, (inner, inner, 1)) if scores.batch_first else (inner, (outer, 1, inner))
    first, between, last = scores.parameters
    dtype = scores.emissions.dtype
    if not first.dtype is between.dtype is last.dtype is dtype:
        first, between, last = first.to(dtype), between.to(dtype), last.to(dtype)
    moves = chain.padded_moves(size, array(first), array(between), array(last))
    if moves is None:
        raise InputError(
            f"with {size} tags, the start and end transitions must have shape [{size}] and the "
            f"transitions [{size}, {size}]; got {list(first.shape)}, {list(last.shape)} and "
            f"{list(between.shape)}"
        )
    if scores.legal is not None:
        chain.forbid(moves, *scores.legal)
    # These kernels are several times as quick per table entry as those that take an `exp` of each.
    work = emissions.size * size // 8
    return batch, work, (emissions.reshape(-1, size), mask, layout, moves, chain.vectors_of(moves))
