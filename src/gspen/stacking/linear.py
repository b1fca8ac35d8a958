"""Logistic regression with an elastic net. It finds the few features that all but name a label."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from gspen.kernels import logistic
from gspen.kernels.blocks import aligned
from gspen.kernels.vector import LANES
from gspen.matrices import Flags, Floats, Indices, Matrix, chunks, product
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, log_losses, logit
from gspen.storage.checks import check_array, check_sparse
from gspen.storage.state import State

_L1_PENALTIES = 2.0 ** np.arange(3, -5, -1)
_L2_SHARE = 0.5  # The L2 penalty, as a share of the L1 penalty.
_MAX_PASSES, _TOLERANCE = 12, 2e-3
_MAX_TRIED = 4 * LANES  # The penalty is chosen on this many labels, spread over all frequencies.

_BlockFit = tuple[sparse.csr_array, Floats, Floats]
"""A block's weights `[labels, features]`, its bias, and its out-of-fold log-odds."""


@dataclass(frozen=True)
class Linear(BaseModel):
    kind = "linear"

    weights: sparse.csr_array  # [features, labels]
    bias: Floats

    def log_odds(self, features: Matrix) -> Floats:
        return product(features, self.weights) + self.bias

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape

    def get_state(self) -> State:
        return {"weights": self.weights, "bias": self.bias}

    def check(self) -> None:
        check_sparse("the linear model's weights", self.weights, None, None)
        check_array("the linear model's bias", self.bias, np.float32, self.weights.shape[1])


class _LabelBlock:
    """Up to `LANES` labels, which the kernel fits at once."""

    def __init__(self, data: FoldedData, columns: logistic.Columns, labels: Indices) -> None:
        self.data, self.columns, self.labels = data, columns, labels
        self._lanes = np.resize(labels, LANES)

    def initial_weights(self) -> Floats:
        """Return `[features + 1, LANES]`, whose last row is the bias."""
        weights = aligned(len(self.columns[0]), LANES, self.data.prior)
        weights[:-1], weights[-1] = 0, logit(self.data.prior[self._lanes])
        return weights

    def fit(self, held_out: Flags, l1: float, weights: Floats) -> Floats:
        """Improve `weights` on the other rows, and return the log-odds of those `held_out`."""
        labels = self.data.labels[:, self._lanes]
        targets, counts, log_odds = (aligned(len(labels), LANES, weights) for _ in range(3))
        counts[:] = (labels != UNKNOWN) * (self.data.weights * ~held_out)[:, None]
        # Label smoothing keeps the bias of a label that is never on finite.
        smoothing = 0.1 / np.maximum(counts.sum(0), 1)
        targets[:] = np.where(labels == 1, 1 - smoothing, smoothing)
        penalties, limits = (float(l1), float(_L2_SHARE * l1)), (_MAX_PASSES, _TOLERANCE)
        logistic.fit(self.columns, targets, counts, penalties, limits, weights, log_odds)
        return log_odds[held_out, : len(self.labels)]


def submit(data: FoldedData, runtime: Runtime) -> PendingFit:
    """Fit each fold. The model is the mean of the folds' models."""
    matrix = sparse.csc_array(data.features)
    # The penalty means the same whether features are counts, or shares of a row's length.
    unit = np.float32(np.sqrt(np.mean(np.square(matrix.data))) if matrix.nnz else 1)
    columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data / unit
    order = np.argsort(data.prior, kind="stable")  # Labels that are alike use the same columns.
    tried = order[:: -(-len(order) // _MAX_TRIED)]
    held_out, labels_per_job = data.held_out(), LANES * torch.get_num_threads()

    def blocks_of(labels: Indices) -> list[_LabelBlock]:
        starts = range(0, len(labels), LANES)
        return [_LabelBlock(data, columns, labels[start : start + LANES]) for start in starts]

    def cross_validate(block: _LabelBlock) -> _BlockFit:
        count, mean = len(block.labels), np.zeros_like(block.initial_weights())
        out_of_fold = np.empty((len(data.labels), count), np.float32)
        for rows in held_out:
            weights = block.initial_weights()
            out_of_fold[rows] = block.fit(rows, l1, weights)
            mean += weights / len(held_out)
        return sparse.csr_array(mean[:-1, :count].T / unit), mean[-1, :count], out_of_fold

    def fit_labels(first: int) -> list[_BlockFit]:
        return list(pool.map(cross_validate, blocks_of(order[first : first + labels_per_job])))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        (l1,) = runtime.map("penalty", lambda _: _best_l1(data, blocks_of(tried), pool), [0])
        firsts = range(0, len(order), labels_per_job)
        wait = runtime.submit(("linear", labels_per_job), fit_labels, firsts)
    return lambda: _join([fit for job in wait() for fit in job], np.argsort(order))


def _join(blocks: list[_BlockFit], label_order: Indices) -> FittedBase:
    weights, biases, out_of_fold = zip(*blocks, strict=True)
    matrix = sparse.csr_array(sparse.vstack(weights, format="csr")[label_order].T)
    model = Linear(matrix, np.concatenate(biases)[label_order])
    log_odds = np.hstack(out_of_fold)
    for rows in chunks(log_odds):
        log_odds[rows] = log_odds[rows, label_order]
    return FittedBase(model, log_odds)


def _best_l1(data: FoldedData, blocks: list[_LabelBlock], pool: ThreadPoolExecutor) -> float:
    """Weaken the penalty, from warm starts, for as long as that helps on the first fold."""
    rows, count = data.held_out()[0], len(blocks)
    weights = [block.initial_weights() for block in blocks]
    labels = data.labels[np.ix_(rows, np.concatenate([block.labels for block in blocks]))]
    best_loss, best_l1 = np.inf, 1.0
    for l1 in _L1_PENALTIES:
        log_odds = pool.map(_LabelBlock.fit, blocks, [rows] * count, [l1] * count, weights)
        loss = data.weights[rows] @ log_losses(np.hstack(list(log_odds)), labels).sum(1)
        if loss >= best_loss:
            break
        best_loss, best_l1 = loss, l1
    return float(best_l1)
