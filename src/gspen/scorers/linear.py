"""Sparse logistic regression. It finds the few features that all but name a label."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gspen.kernels import logistic
from gspen.kernels.blocks import aligned
from gspen.kernels.vector import LANES
from gspen.matrices import Floats, Matrix, product
from gspen.regions import UNKNOWN
from gspen.scorers.task import Fitted, Pending, Task, log_losses, log_odds
from gspen.work import jobs

_STRENGTHS = 2.0 ** np.arange(3, -5, -1)
_RIDGE = 0.5  # The L2 penalty, as a share of the L1 penalty.
_LIMITS = 12, 2e-3
_MOST_TRIED = 4 * LANES  # The penalty is chosen on this many labels, spread over all frequencies.


@dataclass(frozen=True)
class Linear:
    weights: sparse.csr_array  # [features, L]
    bias: Floats

    def __call__(self, features: Matrix) -> Floats:
        return product(features, self.weights) + self.bias


class _Group:
    """Up to `LANES` labels, which the kernel fits at once."""

    def __init__(self, task: Task, columns: logistic.Columns, labels: np.ndarray) -> None:
        self.task, self.columns, self.labels = task, columns, labels
        self._lanes = np.resize(labels, LANES)

    def start(self) -> Floats:
        weights = aligned(len(self.columns[0]), LANES, self.task.prior)
        weights[:-1], weights[-1] = 0, log_odds(self.task.prior[self._lanes])
        return weights

    def fit(self, held: np.ndarray, strength: float, weights: Floats) -> Floats:
        """Improve `weights` on the rows that are not `held`, and score those that are."""
        labels = self.task.labels[:, self._lanes]
        truth, counts, scores = (aligned(len(labels), LANES, weights) for _ in range(3))
        counts[:] = (labels != UNKNOWN) * (self.task.weights * ~held)[:, None]
        # A little doubt keeps the bias of a label that is never on finite.
        doubt = 0.1 / np.maximum(counts.sum(0), 1)
        truth[:] = np.where(labels == 1, 1 - doubt, doubt)
        penalty = float(strength), float(_RIDGE * strength)
        logistic.fit(self.columns, truth, counts, penalty, _LIMITS, weights, scores)
        return scores[held, : len(self.labels)]


def start(task: Task) -> Pending:
    matrix = sparse.csc_array(task.features)
    # The penalty means the same whether features are counts, or shares of a row's length.
    unit = np.float32(np.sqrt(np.mean(np.square(matrix.data))) if matrix.nnz else 1)
    columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data / unit
    order = np.argsort(task.prior, kind="stable")  # Labels that are alike use the same columns.
    tried = order[:: -(-len(order) // _MOST_TRIED)]

    def groups(labels: np.ndarray) -> list[_Group]:
        return [
            _Group(task, columns, labels[at : at + LANES]) for at in range(0, len(labels), LANES)
        ]

    def cross_validate(group: _Group) -> list[Any]:
        total, splits, count = np.zeros_like(group.start()), list(task.splits()), len(group.labels)
        scores = np.empty((len(task.labels), count), np.float32)
        for held in splits:
            scores[held] = group.fit(held, strength, weights := group.start())
            total += weights / len(splits)
        return [sparse.csr_array(total[:-1, :count].T / unit), total[-1, :count], scores]

    def job(first: int) -> list[list[Any]]:
        return list(pool.map(cross_validate, groups(order[first : first + size])))

    size = LANES * torch.get_num_threads()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        (strength,) = jobs.each("penalty", lambda _: _best_strength(task, groups(tried), pool), [0])
        finish = jobs.start(("linear", size), job, range(0, len(order), size))
    return lambda: _joined([each for part in finish() for each in part], np.argsort(order))


def _joined(groups: list[list[Any]], places: np.ndarray) -> Fitted:
    weights, biases, scores = zip(*groups, strict=True)
    matrix = sparse.csr_array(sparse.vstack(weights, format="csr")[places].T)
    return Linear(matrix, np.concatenate(biases)[places]), np.hstack(scores).take(places, 1)


def _best_strength(task: Task, groups: list[_Group], pool: ThreadPoolExecutor) -> float:
    """Weaken the penalty for as long as that helps on the first fold."""
    held, weights, best = next(task.splits()), [group.start() for group in groups], (np.inf, 1.0)
    labels = task.labels[np.ix_(held, np.concatenate([group.labels for group in groups]))]
    for strength in _STRENGTHS:
        parts = pool.map(
            _Group.fit, groups, [held] * len(groups), [strength] * len(groups), weights
        )
        loss = task.weights[held] @ log_losses(np.hstack(list(parts)), labels).sum(1)
        if loss >= best[0]:
            break
        best = loss, strength
    return float(best[1])
