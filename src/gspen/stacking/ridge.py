"""Ridge regression on rows of length 1. It suits texts, whose many features each tell a little."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from gspen.matrices import Floats, Matrix, is_sparse, product, transposed, unit_rows
from gspen.runtime import Runtime
from gspen.runtime.blas import one_blas_thread
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, PooledData
from gspen.stacking.quantised import QuantisedMatrix
from gspen.stacking.regression import soft_log_odds, try_kernel, tuning_rows
from gspen.storage.checks import check_array, check_kind
from gspen.storage.state import State

_EXTRA_SHRINKAGE = 2  # The blend restores the scale, so shrinking costs less than it does alone.
_MAX_STEPS = 30
_TOLERANCE = 0.02  # of the residual's length, over its first


@dataclass(frozen=True)
class Ridge(BaseModel):
    kind = "ridge"

    idf: Floats | None  # each sparse feature's weight
    weights: QuantisedMatrix  # [features, labels]
    bias: Floats

    def log_odds(self, features: Matrix) -> Floats:
        return soft_log_odds(product(unit_rows(features, self.idf), self.weights.values), self.bias)

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    def get_state(self) -> State:
        return {"idf": self.idf, "weights": self.weights, "bias": self.bias}

    def check(self) -> None:
        check_kind("the ridge's weights", self.weights, QuantisedMatrix)
        check_array("the ridge's bias", self.bias, np.float32, self.shape[1])
        if self.idf is not None:
            check_array("the ridge's idf", self.idf, np.float32, self.shape[0])


def submit(data: FoldedData, runtime: Runtime) -> PendingFit:
    """Fit each fold. The model is the mean of the folds' models."""
    wait = runtime.submit("ridge", lambda _: _fit(data.pooled()), [None])
    return lambda: FittedBase(*wait()[0])


def _fit(data: PooledData) -> FittedBase:
    idf, penalty = _tune(data)
    features = unit_rows(data.features, idf)
    out_of_fold = np.empty(data.targets.shape, np.float32)
    num_folds = int(data.folds.max()) + 1

    def fit_fold(fold: int) -> tuple[Floats, Floats]:
        rows = data.folds != fold
        weights, bias = _solve(features[rows], data.targets[rows], data.weights[rows], penalty)
        out_of_fold[~rows] = soft_log_odds(product(features[~rows], weights), bias + data.prior)
        return weights, bias

    mean_weights = np.zeros((features.shape[1], len(data.prior)), np.float32)
    mean_bias = data.prior.copy()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for weights, bias in pool.map(fit_fold, range(num_folds)):
            mean_weights += weights / num_folds
            mean_bias += bias / num_folds
    model = Ridge(idf, QuantisedMatrix.of(mean_weights), mean_bias)
    return FittedBase(model, out_of_fold[data.groups])


def _tune(data: PooledData) -> tuple[Floats | None, float]:
    """Return the features' weights, which are their idf or none, and the penalty."""
    idfs: list[Floats | None] = [None]
    if is_sparse(data.features):
        counts = np.bincount(data.features.indices, minlength=data.features.shape[1])
        idfs.append(np.log((2 + len(data.weights)) / (1 + counts)).astype(np.float32))
    rows, trials = tuning_rows(data), []
    for idf in idfs:
        sample = unit_rows(data.features[rows], idf)
        kernel = product(sample, transposed(sample)) + 1
        with one_blas_thread() if is_sparse(sample) else nullcontext():
            trials.append(try_kernel(data, rows, kernel))
    best = trials.index(min(trials))
    return idfs[best], _EXTRA_SHRINKAGE * trials[best].penalty


def _solve(
    features: Matrix, targets: Floats, weights: Floats, penalty: float
) -> tuple[Floats, Floats]:
    """Return the coefficients and the bias, by conjugate gradients on the dual for all labels."""
    columns = transposed(features)
    root_weights = np.sqrt(weights)[:, None]
    shares = weights / weights.sum()

    def centred(values: Floats) -> Floats:
        return values - shares @ values

    def coefficients_of(dual: Floats) -> Floats:
        return product(columns, dual * root_weights)

    residual = centred(targets) * root_weights
    dual, direction = np.zeros_like(residual), residual.copy()
    squares = np.einsum("ij,ij->j", residual, residual)
    goal = _TOLERANCE**2 * squares.sum()
    for _ in range(_MAX_STEPS):
        if squares.sum() <= goal:
            break
        image = centred(product(features, coefficients_of(direction))) * root_weights
        image += penalty * direction
        step = squares / (np.einsum("ij,ij->j", direction, image) + 1e-30)
        dual += step * direction
        residual -= step * image
        previous, squares = squares, np.einsum("ij,ij->j", residual, residual)
        direction = residual + squares / (previous + 1e-30) * direction
    coefficients = coefficients_of(dual)
    return coefficients, shares @ (targets - product(features, coefficients))
