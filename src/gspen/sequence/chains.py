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
    beliefs: Tensor  # [rows, K]; differentiable in the scores
    transitions: Callable[[], SharedTransitions]


class Chains:
    """Sentences of these `lengths`, none of them empty. Their scores have a row per position."""

    def __init__(self, lengths: Indices, table: Floats) -> None:
        self.bounds = np.append(0, lengths.cumsum())
        self.table = _checked(table)

    def marginals(self, scores: Tensor) -> ChainMarginals:
        """Return the marginals, by the forward-backward algorithm."""
        values, (onward, inward, padding) = _checked(array(scores)), self._weights
        messages = np.empty((2, len(values), onward.shape[1]), np.float32)
        log_z, beliefs = np.empty(len(self.bounds) - 1), np.empty_like(values)
        self._run(sentences.marginals, values, onward, inward, padding, *messages, log_z, beliefs)
        log_z += (np.diff(self.bounds) - 1) * float(self.table.max())

        def backward(seed: Floats) -> Floats:
            centred, out = seed - np.einsum("ik,ik->i", seed, beliefs)[:, None], np.empty_like(seed)
            self._run(sentences.covariances, onward, inward, *messages, beliefs, centred, out)
            return out

        def transitions() -> SharedTransitions:
            priors = messages[1, :, : len(self.table)].astype(float)
            return SharedTransitions(
                np.exp(self.table - self.table.max(), dtype=float), beliefs / priors
            )

        return ChainMarginals(log_z, _WithBackward.apply(scores, beliefs, backward), transitions)

    def best(self, scores: Tensor) -> Indices:
        """Return the states of the best paths, by the Viterbi algorithm."""
        values, inward = _checked(array(scores)), _padded(self.table.T, -np.inf)
        ahead = np.empty((len(values), inward.shape[1]), np.float32)
        path = np.empty(len(values), np.int64)
        self._run(sentences.best_paths, values, self.table, inward, ahead, path)
        return path

    @cached_property
    def _weights(self) -> tuple[Floats, Floats, Floats]:
        """The kernels' `onward`, `inward` and `padding`."""
        is_reachable = (self.table > -np.inf).any(0)
        if not is_reachable.any():
            raise OutOfRangeError
        weights = np.exp(self.table - self.table.max())
        padding = np.where([np.ones_like(is_reachable), is_reachable], 0, -np.inf)
        # A prior of 0 would look like one that has underflowed.
        onward = _padded(np.where(is_reachable, weights, 1), 1)
        return onward, _padded(weights.T, 0), _padded(padding, -np.inf)

    def _run(self, kernel: Callable[..., bool | None], *arrays: np.ndarray) -> None:
        def task(start: int, stop: int) -> bool | None:
            return kernel(start, stop, self.bounds, *arrays)

        work = int(self.bounds[-1]) * self.table.size // 8
        if False in over_batch(task, len(self.bounds) - 1, work, block=1):
            raise OutOfRangeError


class _WithBackward(torch.autograd.Function):
    """Attaches a backward pass to beliefs that have been computed."""

    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, beliefs: Floats, backward: Callable[[Floats], Floats]
    ) -> Tensor:
        ctx.compute = backward
        return torch.from_numpy(beliefs)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(ctx.compute(array(seed))), None, None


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
