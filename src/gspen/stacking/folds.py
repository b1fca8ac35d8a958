"""What a base model learns from, and what it gives."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse, special

from gspen.matrices import Flags, Floats, Indices, Matrix, chunks
from gspen.regions import UNKNOWN
from gspen.storage.state import Saveable

RowSelection = slice | Indices | Flags


class BaseModel(Saveable):
    """A fitted model of several binary labels."""

    @abstractmethod
    def log_odds(self, features: Matrix) -> Floats:
        """Return `[n, labels]`, which need not be calibrated."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int | None, int]:
        """The number of features, unless it reads X as the user gave it, and of labels."""


class FittedBase(NamedTuple):
    model: BaseModel  # It has seen all rows.
    out_of_fold: Floats  # each row's log-odds, from a model that has not seen the row


PendingFit = Callable[[], FittedBase]
"""Waits for the other workers' share of a fit."""


class PooledData(NamedTuple):
    """A row for each group of copies, for models that leave rows out one by one."""

    features: Matrix
    targets: Floats  # the group's mean labels less their frequencies; 0 where unknown
    weights: Floats
    folds: Indices
    groups: Indices  # for each row of the `FoldedData`, its row here
    prior: Floats
    seed: int


@dataclass(frozen=True)
class FoldedData:
    """Rows with binary labels, each of which one of the folds holds out, with its whole group."""

    features: Matrix
    labels: NDArray[np.integer]  # 0, 1 or UNKNOWN
    weights: Floats
    folds: Indices
    groups: Indices  # of copies, numbered from 0 in the rows' order
    seed: int

    @cached_property
    def prior(self) -> Floats:
        """Each label's frequency, kept away from 0 and 1."""
        on = sum(self.weights[rows] @ (self.labels[rows] == 1) for rows in chunks(self.labels))
        off = sum(self.weights[rows] @ (self.labels[rows] == 0) for rows in chunks(self.labels))
        return np.asarray((on + 0.5) / (on + off + 1), np.float32)

    def without_lone_labels(self) -> Self:
        """Return the data with each label constant that only one group has, or only one lacks.

        A linear model's weights for such a label would be that group's features.
        """
        labels = self.labels
        for state in (1, 0):
            has_state = self.labels == state
            first = self.groups[has_state.argmax(0)]
            is_lone = has_state.any(0) & ~(has_state & (self.groups[:, None] != first)).any(0)
            if is_lone.any():
                labels = np.where(has_state & is_lone, np.int8(1 - state), labels)
        return self if labels is self.labels else replace(self, labels=labels)

    def pooled(self) -> PooledData:
        """Return the groups as rows. For least squares, that is the same problem."""
        features, weights, folds = self.features, self.weights, self.folds
        targets = self.labels - self.prior
        targets[self.labels == UNKNOWN] = 0
        firsts = np.unique(self.groups, return_index=True)[1]
        if len(firsts) < len(self.groups):
            weights = np.bincount(self.groups, self.weights).astype(np.float32)
            members = self.groups, np.arange(len(self.groups))
            targets = sparse.csr_array((self.weights / weights[self.groups], members)) @ targets
            features, folds = features[firsts], folds[firsts]
        targets = targets.astype(np.float32, copy=False)
        return PooledData(features, targets, weights, folds, self.groups, self.prior, self.seed)

    def held_out(self) -> list[Flags]:
        """Return, for each fold, which rows it holds out."""
        return [self.folds == fold for fold in range(self.folds.max() + 1)]

    def log_loss(self, log_odds: Floats, rows: RowSelection) -> float:
        """Return the weighted log loss of these rows' log-odds, over their known labels."""
        labels, weights = self.labels[rows], self.weights[rows]
        return sum(
            float(weights[chunk] @ log_losses(log_odds[chunk], labels[chunk]).sum(1))
            for chunk in chunks(labels)
        )


def log_losses(log_odds: Floats, labels: NDArray[np.integer]) -> Floats:
    """Return each label's log loss, or 0 where it is unknown."""
    signed = torch.from_numpy(np.where(labels == 1, -log_odds, log_odds))
    return torch.nn.functional.softplus(signed).numpy() * (labels != UNKNOWN)


def logit(probabilities: Floats, margin: float = 1e-6) -> Floats:
    """Return the log-odds of probabilities that are first kept `margin` away from 0 and 1."""
    return special.logit(probabilities.clip(margin, 1 - margin)).astype(np.float32, copy=False)
