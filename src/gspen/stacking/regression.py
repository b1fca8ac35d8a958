"""What the base models that regress on the labels by least squares have in common."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.matrices import Floats, Indices
from gspen.stacking.folds import PooledData

_ROWS_FOR_TUNING = 1024
_LABELS_FOR_TUNING = 256
_PENALTIES = 2.0 ** np.arange(-6, 7)
_SOFTNESS = 0.03


class Trial(NamedTuple):
    """A kernel's least leave-one-out error, and the penalty that gives it."""

    error: float
    penalty: float


def tuning_rows(data: PooledData) -> Indices:
    """Return the rows on which a kernel and a penalty are chosen."""
    return np.random.default_rng(data.seed).permutation(len(data.weights))[:_ROWS_FOR_TUNING]


def try_kernel(data: PooledData, rows: Indices, kernel: Tensor) -> Trial:
    """Try each penalty on a kernel matrix of these rows, by its eigenvalues (Rifkin 2007)."""
    root_weights = torch.from_numpy(data.weights[rows]).sqrt()[:, None]
    labels = np.argsort(-data.prior, kind="stable")[:_LABELS_FOR_TUNING]
    targets = torch.from_numpy(data.targets[np.ix_(rows, labels)]) * root_weights
    eigenvalues, eigenvectors = torch.linalg.eigh(kernel * root_weights * root_weights.T)
    projected, squares = eigenvectors.T @ targets, eigenvectors.square()
    trials = []
    for penalty in _PENALTIES.tolist():
        inverse = 1 / (eigenvalues.clamp_min(0)[:, None] + penalty)
        residuals = eigenvectors @ (projected * inverse) / (squares @ inverse)
        trials.append(Trial(residuals.square().sum().item(), penalty))
    return min(trials)


def soft_log_odds(centred: Floats, prior: Floats) -> Floats:
    """Return the log-odds of a regression's estimates, which may lie outside [0, 1]."""
    estimates = torch.from_numpy(centred + prior)
    log_on, log_off = (
        functional.softplus(share / _SOFTNESS).add_(1e-2).log_()
        for share in (estimates, 1 - estimates)
    )
    return log_on.sub_(log_off).numpy()
