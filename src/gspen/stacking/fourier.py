"""Kernel ridge regression with an RBF kernel, by random Fourier features (Rahimi and Recht 2007).

It is strong where rows are few. The features come from a seed, so the model holds no row. Its
leave-one-out predictions have a closed form, so it needs no folds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gspen.matrices import Floats, Matrix, chunks
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, PooledData
from gspen.stacking.quantised import QuantisedMatrix
from gspen.stacking.regression import soft_log_odds, try_kernel, tuning_rows
from gspen.storage.checks import check_array, check_kind, check_number, require
from gspen.storage.state import Saveable, State

MAX_INPUTS = 1024  # With more, the frequencies take long to draw, and the kernel is all but linear.
WIDE_ROWS = range(
    4097, 12_289
)  # Where `wide` adds features, and a matrix over the rows still fits.

_GAMMAS = (0.5, 1.0, 2.0, 4.0)  # over the median squared distance
_MIN_FREQUENCIES, _MAX_FREQUENCIES = 512, 8192
_MAX_SYSTEM = 4096  # The unknowns are one per row, or else one per feature.
_MAX_ENTRIES = 1 << 24  # rows × frequencies, where there is an unknown per row
_MAX_WEIGHTS = 1 << 21  # frequencies × labels
_MAX_ROWS = 25_000  # Other rows are not trained on, and so need not be left out.
_ROWS_PER_BLOCK = 1024
_MIN_WIDE_PENALTY = 0.125  # Random features are noisier than the exact kernel that chose it.


@dataclass(frozen=True)
class FourierFeatures(Saveable):
    """The product of two rows' features is about exp(−`gamma` · their squared distance)."""

    kind = "fourier-features"

    num_inputs: int
    num_frequencies: int
    gamma: float
    seed: int

    def transform(self, rows: Floats) -> Iterator[Tensor]:
        """Yield `[rows, 2 · frequencies]`, for a chunk of rows at a time."""
        for chunk in chunks(rows, 2 * self.num_frequencies):
            phases = torch.from_numpy(rows[chunk]) @ self._frequencies
            yield torch.cat([phases.cos(), phases.sin()], 1).div_(math.sqrt(self.num_frequencies))

    @cached_property
    def _frequencies(self) -> Tensor:
        # NumPy promises the same numbers in every release from RandomState, and not from Generator.
        shape = self.num_inputs, self.num_frequencies
        draws = np.random.RandomState(self.seed).standard_normal(shape)
        return torch.from_numpy((draws * math.sqrt(2 * self.gamma)).astype(np.float32))

    def get_state(self) -> State:
        return {
            "num_inputs": self.num_inputs,
            "num_frequencies": self.num_frequencies,
            "gamma": self.gamma,
            "seed": self.seed,
        }

    def check(self) -> None:
        whole = self.num_inputs, self.num_frequencies, self.seed
        require(all(type(number) is int for number in whole), "the kernel's sizes are not whole")
        check_number("the kernel's inputs", self.num_inputs, 1, MAX_INPUTS)
        check_number("the kernel's frequencies", self.num_frequencies, 1, _MAX_FREQUENCIES)
        check_number("the kernel's seed", self.seed, high=2**32 - 1)
        check_number("the kernel's gamma", self.gamma)


@dataclass(frozen=True)
class FourierRidge(BaseModel):
    kind = "fourier-ridge"

    features: FourierFeatures
    weights: QuantisedMatrix  # [2 · frequencies, labels]
    prior: Floats

    def log_odds(self, features: Matrix) -> Floats:
        weights = torch.from_numpy(self.weights.values)
        estimates = torch.cat([chunk @ weights for chunk in self.features.transform(features)])
        return soft_log_odds(estimates.numpy(), self.prior)

    @property
    def shape(self) -> tuple[int, int]:
        return self.features.num_inputs, len(self.prior)

    def get_state(self) -> State:
        return {"features": self.features, "weights": self.weights, "prior": self.prior}

    def check(self) -> None:
        check_kind("the kernel", self.features, FourierFeatures)
        check_kind("the kernel's weights", self.weights, QuantisedMatrix)
        check_array("the kernel's prior", self.prior, np.float32, self.weights.shape[1])
        fits = self.weights.shape[0] == 2 * self.features.num_frequencies
        require(fits, "the kernel's weights are not one for each of its features")


def submit(data: FoldedData, runtime: Runtime, *, wide: bool = False) -> PendingFit:
    """If `wide`, it takes as many features as a model may hold, and several times as long."""
    name = "wide kernel ridge" if wide else "kernel ridge"
    wait = runtime.submit(name, lambda _: _fit(data.pooled(), wide), [None])
    return lambda: FittedBase(*wait()[0])


def _fit(data: PooledData, wide: bool) -> FittedBase:
    (num_rows, num_inputs), num_labels = data.features.shape, len(data.prior)
    gamma, penalty = _tune(data)
    affordable = _MAX_ENTRIES // num_rows if num_rows <= _MAX_SYSTEM else _MAX_SYSTEM // 2
    if wide:
        affordable, penalty = _MAX_FREQUENCIES, max(penalty, _MIN_WIDE_PENALTY)
    count = np.clip(min(affordable, _MAX_WEIGHTS // num_labels), _MIN_FREQUENCIES, _MAX_FREQUENCIES)
    fourier = FourierFeatures(num_inputs, int(count), gamma, data.seed)

    order = np.random.default_rng(data.seed).permutation(num_rows)
    trained, others = order[:_MAX_ROWS], order[_MAX_ROWS:]
    root_weights = torch.from_numpy(data.weights[trained]).sqrt()[:, None]
    features = torch.cat(list(fourier.transform(data.features[trained]))).mul_(root_weights)
    targets = torch.from_numpy(data.targets[trained]) * root_weights
    regress = _regress_in_dual if len(features) <= features.shape[1] else _regress_in_primal
    weights, residuals = regress(features, targets, penalty)

    model = FourierRidge(fourier, QuantisedMatrix.of(weights.numpy()), data.prior)
    out_of_fold = np.empty(data.targets.shape, np.float32)
    out_of_fold[trained] = soft_log_odds(((targets - residuals) / root_weights).numpy(), data.prior)
    if len(others):
        out_of_fold[others] = model.log_odds(data.features[others])
    return FittedBase(model, out_of_fold[data.groups])


def _tune(data: PooledData) -> tuple[float, float]:
    """Return the gamma and the penalty with the least error, under the exact kernel."""
    rows = tuning_rows(data)
    sample = torch.from_numpy(data.features[rows])
    distances = torch.cdist(sample, sample).square()
    typical = max(distances.median().item(), distances.mean().item() / 4, 1e-6)
    trials = {}
    for gamma in (share / typical for share in _GAMMAS):
        # The floor keeps subnormal numbers, which are slow, out of the products.
        kernel = (-gamma * distances).clamp_min_(-30).exp_()
        trials[gamma] = try_kernel(data, rows, kernel.numpy())
    best = min(trials, key=trials.__getitem__)
    return best, trials[best].penalty


def _regress_in_dual(features: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the weights, and each row's residual when it is left out."""
    inverse = torch.cholesky_inverse(_factor(_lower_gram(features), penalty))
    dual = inverse @ targets
    return features.T @ dual, dual / inverse.diagonal()[:, None]


def _regress_in_primal(features: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the same, with an unknown for each feature."""
    lower = _factor(features.T @ features, penalty)
    weights = torch.cholesky_solve(features.T @ targets, lower)
    whitened = (
        torch.linalg.solve_triangular(lower, chunk.T, upper=False)
        for chunk in features.split(_MAX_SYSTEM)
    )
    leverages = torch.cat([chunk.square().sum(0) for chunk in whitened]).clamp_max(0.999)
    return weights, (targets - features @ weights) / (1 - leverages[:, None])


def _lower_gram(features: Tensor) -> Tensor:
    """Return the rows' products on and below the diagonal, which are all that `_factor` reads."""
    gram = features.new_zeros(len(features), len(features))
    for start in range(0, len(features), _ROWS_PER_BLOCK):
        stop = start + _ROWS_PER_BLOCK
        gram[start:stop, :stop] = features[start:stop] @ features[:stop].T
    return gram


def _factor(gram: Tensor, penalty: float) -> Tensor:
    """Return the Cholesky factor. A floor on the penalty keeps it clear of rounding errors."""
    gram.diagonal().add_(max(penalty, 1e-6 * gram.trace().item()))
    return torch.linalg.cholesky(gram)
