"""Inference on sentences that share one table of moves, on the CPU and without padding."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import sentences
from gspen.kernels.vector import LANES
from gspen.matrices import Doubles, Floats, Indices
from gspen.oracles.bridge import array
from gspen.oracles.threads import over_batch
from gspen.sequence.span_beliefs import SharedTransitions


class OutOfRangeError(ArithmeticError):
    """The scores are too far apart for these kernels, or flawed. The general oracles take those."""


class ChainMarginals(NamedTuple):
    log_z: Doubles  # per sentence
    beliefs: Tensor  # [rows, K]; differentiable in the scores, but not in the table
    transitions: Callable[[], SharedTransitions]


class Chains:
    """Sentences of these `lengths`, none of them empty. Their scores have a row per position."""

    def __init__(self, lengths: Indices, table: Tensor) -> None:
        self.bounds = np.append(0, lengths.cumsum())
        self.table, self._tracked_table = _checked(array(table)), table

    def marginals(self, scores: Tensor) -> ChainMarginals:
        """Return the marginals, by the forward-backward algorithm."""
        log_z, beliefs, forward, priors = self._pass_messages(scores)

        def backward(seed: Floats) -> list[Floats]:
            centred, out = seed - np.einsum("ik,ik->i", seed, beliefs)[:, None], np.empty_like(seed)
            onward, inward, _ = self._padded_moves
            self._run(sentences.covariances, onward, inward, forward, priors, beliefs, centred, out)
            return [out]

        def transitions() -> SharedTransitions:
            ahead = beliefs / priors[:, : len(self.table)].astype(float)
            return SharedTransitions(self._moves.astype(float), ahead)

        return ChainMarginals(log_z, _WithBackward.apply(beliefs, backward, scores), transitions)

    def log_loss(self, scores: Tensor, path: Indices) -> Tensor:
        """Return the negative log-likelihood of each sentence's part of a path of states."""
        log_z, beliefs, forward, priors = self._pass_messages(scores)
        starts, rows, size = self.bounds[:-1], np.arange(len(path)), len(self.table)
        moves = np.roll(path, 1) * size + path
        move_scores = self.table.ravel()[moves].astype(float)
        move_scores[starts] = 0
        losses = log_z - np.add.reduceat(array(scores)[rows, path] + move_scores, starts)
        if not np.isfinite(losses).all():
            raise OutOfRangeError

        def backward(seed: Floats) -> list[Floats]:
            """Return the expected counts less the path's."""
            seeds = seed.repeat(np.diff(self.bounds))
            by_score = seeds[:, None] * beliefs
            ahead = by_score / priors[:, :size]
            by_score[rows, path] -= seeds
            ahead[starts], seeds[starts] = 0, 0
            pairs = torch.from_numpy(forward[:-1, :size]).T @ torch.from_numpy(ahead[1:])
            counts = np.bincount(moves, seeds, size**2).reshape(size, size)
            return [by_score, (pairs.numpy() * self._moves - counts).astype(np.float32)]

        return _WithBackward.apply(losses.astype(np.float32), backward, scores, self._tracked_table)

    def best(self, scores: Tensor) -> Indices:
        """Return the states of the best paths, by the Viterbi algorithm."""
        values, inward = _checked(array(scores)), _padded(self.table.T, -np.inf)
        ahead = np.empty((len(values), inward.shape[1]), np.float32)
        path = np.empty(len(values), np.int64)
        self._run(sentences.best_paths, values, self.table, inward, ahead, path)
        return path

    def _pass_messages(self, scores: Tensor) -> tuple[Doubles, Floats, Floats, Floats]:
        """Return the kernel's `log_z`, `beliefs`, `forward` and `priors`."""
        values, tables = _checked(array(scores)), self._padded_moves
        forward, priors = np.empty((2, len(values), tables[0].shape[1]), np.float32)
        log_z, beliefs = np.empty(len(self.bounds) - 1), np.empty_like(values)
        self._run(sentences.marginals, values, *tables, forward, priors, log_z, beliefs)
        log_z += (np.diff(self.bounds) - 1) * float(self.table.max())
        return log_z, beliefs, forward, priors

    @cached_property
    def _moves(self) -> Floats:
        """The weight of each move."""
        if self.table.max() == -np.inf:
            raise OutOfRangeError
        return np.exp(self.table - self.table.max())

    @cached_property
    def _padded_moves(self) -> tuple[Floats, Floats, Floats]:
        """The kernels' `onward`, `inward` and `padding`."""
        is_reachable = (self.table > -np.inf).any(0)
        padding = np.where([np.ones_like(is_reachable), is_reachable], 0, -np.inf)
        # A prior of 0 would look like one that has underflowed.
        onward = _padded(np.where(is_reachable, self._moves, 1), 1)
        return onward, _padded(self._moves.T, 0), _padded(padding, -np.inf)

    def _run(self, kernel: Callable[..., bool | None], *arrays: np.ndarray) -> None:
        def task(start: int, stop: int) -> bool | None:
            return kernel(start, stop, self.bounds, *arrays)

        work = int(self.bounds[-1]) * self.table.size // 8
        if False in over_batch(task, len(self.bounds) - 1, work, block=1):
            raise OutOfRangeError


class _WithBackward(torch.autograd.Function):
    """Attaches a backward pass to what has been computed from the `inputs`."""

    @staticmethod
    def forward(
        ctx: Any, output: Floats, backward: Callable[[Floats], list[Floats]], *inputs: Tensor
    ) -> Tensor:
        ctx.compute = backward
        return torch.from_numpy(output)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, ctx.compute(array(seed)))


def _checked(scores: Floats) -> Floats:
    if not scores.max() < np.inf:
        raise OutOfRangeError
    return scores


def _padded(table: np.ndarray, fill: float) -> Floats:
    """Return the table with an even number of rows, and whole vectors in each."""
    rows, columns = table.shape
    padded = np.full((rows + rows % 2, columns + -columns % LANES), fill, np.float32)
    padded[:rows, :columns] = table
    return padded
