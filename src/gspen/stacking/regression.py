"""What the base models that regress on the labels by least squares have in common."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from gspen.matrices import Floats, Indices, product, squared_norms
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


def try_kernel(data: PooledData, rows: Indices, kernel: Floats) -> Trial:
    """Find the best penalty for a kernel matrix of these rows, by going downhill from 1."""
    from scipy.linalg import lapack  # Slow to import, and prediction needs none.

    root_weights = np.sqrt(data.weights[rows])[:, None]
    labels = np.argsort(-data.prior, kind="stable")[:_LABELS_FOR_TUNING]
    targets = data.targets[np.ix_(rows, labels)] * root_weights
    weighted = kernel * root_weights * root_weights.T

    @cache
    def trial(index: int) -> Trial:
        """The residuals of leaving one out come from the system's inverse (Rifkin 2007)."""
        penalty, system = float(_PENALTIES[index]), weighted.copy().T  # LAPACK's layout
        system[np.diag_indices_from(system)] += penalty
        factor, has_failed = lapack.spotrf(system, lower=True, overwrite_a=True)
        if has_failed:
            return Trial(math.inf, penalty)
        root, _ = lapack.strtri(factor, lower=True, overwrite_c=True)  # The inverse is rootᵀ·root.
        residuals = product(root.T, product(root, targets)) / squared_norms(root.T)[:, None]
        return Trial(float(np.square(residuals).sum()), penalty)

    best = len(_PENALTIES) // 2
    for step in (1, -1):
        while 0 <= best + step < len(_PENALTIES) and trial(best + step).error <= trial(best).error:
            best += step
    return trial(best)


def soft_log_odds(centred: Floats, prior: Floats) -> Floats:
    """Return the log-odds of a regression's estimates, which may lie outside [0, 1]."""
    estimates = centred + prior
    on, off = (_softplus(share / _SOFTNESS) + 1e-2 for share in (estimates, 1 - estimates))
    return np.log(on / off)


def _softplus(values: np.ndarray) -> np.ndarray:
    """It is several times as fast as `logaddexp`, and as exact beside what is added to it."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values)))
