"""What a scorer learns from, and what it gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from gspen.matrices import Floats, Matrix, chunks
from gspen.regions import UNKNOWN

Scorer = Callable[[Matrix], Floats]
"""From features to log-odds `[n, L]`, which need not be calibrated."""

Fitted = tuple[Scorer, Floats]
"""A scorer that has seen all rows, and each row's scores from one that has not seen it."""

Pending = Callable[[], Fitted]
"""Waits for the other processes' share of a fit."""


@dataclass(frozen=True)
class Task:
    features: Matrix  # scaled
    labels: NDArray[np.int8]
    weights: Floats
    folds: NDArray[np.int64]
    seed: int

    @cached_property
    def prior(self) -> Floats:
        """Each label's frequency, kept away from 0 and 1."""
        on = sum(self.weights[rows] @ (self.labels[rows] == 1) for rows in chunks(self.labels))
        off = sum(self.weights[rows] @ (self.labels[rows] == 0) for rows in chunks(self.labels))
        return np.asarray((on + 0.5) / (on + off + 1), np.float32)

    def surprises(self, rows: Any = slice(None)) -> Floats:
        """The labels less their frequencies, and 0 where they are unknown."""
        labels = self.labels[rows]
        return np.where(labels == UNKNOWN, np.float32(0), labels - self.prior)

    def splits(self) -> Iterator[NDArray[np.bool_]]:
        """Which rows each fold holds out."""
        return (self.folds == fold for fold in range(self.folds.max() + 1))

    def loss(self, scores: Floats, rows: Any = slice(None)) -> float:
        """The log loss of these rows' log-odds, over their known labels."""
        labels, weights = self.labels[rows], self.weights[rows]
        return sum(
            float(weights[part] @ log_losses(scores[part], labels[part]).sum(1))
            for part in chunks(labels)
        )


def log_losses(scores: Floats, labels: NDArray[np.int8]) -> Floats:
    signed = torch.from_numpy(np.where(labels == 1, -scores, scores))
    return torch.nn.functional.softplus(signed).numpy() * (labels != UNKNOWN)


def log_odds(probabilities: Floats, margin: float = 1e-6) -> Floats:
    return special.logit(probabilities.clip(margin, 1 - margin)).astype(np.float32, copy=False)
