"""Kernel ridge regression with an RBF kernel. It is strong where rows are few.

Its leave-one-out predictions have a closed form, so it needs no folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.matrices import (
    Floats,
    Indices,
    Matrix,
    chunks,
    is_sparse,
    product,
    row_slice,
    squared_norms,
    transposed,
    unit_rows,
)
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit
from gspen.storage.checks import check_array, check_kind, check_matrix, check_number
from gspen.storage.state import Saveable, State

_MAX_EXACT = 6000  # With up to this many rows, each is a landmark.
_MAX_LANDMARKS = 2048
_MAX_ROWS = 25_000  # Other rows are not trained on, and so need not be left out.
_ROWS_FOR_GAMMA = 768
_ROWS_FOR_RIDGE = 5000
_GAMMAS = (0.5, 1.0, 2.0, 4.0)  # over the mean squared distance
_RIDGES = 2.0 ** np.arange(-6, 7)
_SOFTNESS = 0.03


@dataclass(frozen=True)
class RbfKernel(Saveable):
    """Compares rows with landmarks. Sparse rows go by angle, so that their length is no matter."""

    kind = "rbf-kernel"

    idf: Floats | None  # each sparse feature's weight
    gamma: float
    landmarks: Matrix  # [features, landmarks]
    squared_norms: Floats  # of the landmarks

    @classmethod
    def around(cls, rows: Matrix, idf: Floats | None, gamma: float = 1.0) -> Self:
        rows = unit_rows(rows, idf) if is_sparse(rows) else rows
        return cls(idf, gamma, transposed(rows), squared_norms(rows))

    def squared_distances(self, rows: Matrix) -> Tensor:
        rows = unit_rows(rows, self.idf) if is_sparse(rows) else rows
        norms = torch.from_numpy(squared_norms(rows)[:, None] + self.squared_norms)
        return norms.sub_(torch.from_numpy(product(rows, self.landmarks)), alpha=2).relu_()

    def similarities(self, features: Matrix) -> Iterator[Tensor]:
        """Yield the kernel's values `[rows, landmarks]`, for a chunk of rows at a time."""
        for rows in chunks(features, len(self.squared_norms)):
            exponents = self.squared_distances(row_slice(features, rows)).mul_(-self.gamma)
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield exponents.clamp_min_(-30).exp_()

    def get_state(self) -> State:
        return {
            "idf": self.idf,
            "gamma": self.gamma,
            "landmarks": self.landmarks,
            "squared_norms": self.squared_norms,
        }

    def check(self) -> None:
        check_number("the kernel's gamma", self.gamma)
        check_array("the landmarks' norms", self.squared_norms, np.float32, None)
        check_matrix("the landmarks", self.landmarks, np.float32, None, len(self.squared_norms))
        if self.idf is not None:
            check_array("the kernel's idf", self.idf, np.float32, self.landmarks.shape[0])


@dataclass(frozen=True)
class KernelRidge(BaseModel):
    kind = "kernel-ridge"

    kernel: RbfKernel
    weights: Floats  # [landmarks, labels]
    prior: Floats

    def log_odds(self, features: Matrix) -> Floats:
        weights = torch.from_numpy(self.weights)
        estimates = [chunk @ weights for chunk in self.kernel.similarities(features)]
        return _soft_log_odds(torch.cat(estimates), self.prior)

    @property
    def shape(self) -> tuple[int, int]:
        return self.kernel.landmarks.shape[0], len(self.prior)

    def get_state(self) -> State:
        return {"kernel": self.kernel, "weights": self.weights, "prior": self.prior}

    def check(self) -> None:
        check_kind("the kernel", self.kernel, RbfKernel)
        check_array("the kernel ridge's prior", self.prior, np.float32, None)
        shape = len(self.kernel.squared_norms), len(self.prior)
        check_array("the kernel ridge's weights", self.weights, np.float32, *shape)


class _Regression(NamedTuple):
    weights: Tensor
    leave_one_out: Tensor  # each row's estimate of its centred labels
    ridge: float = 0.0
    error: float = 0.0


def submit(data: FoldedData, runtime: Runtime) -> PendingFit:
    wait = runtime.submit("kernel ridge", lambda _: _fit(data), [None])
    return lambda: FittedBase(*wait()[0])


def _fit(data: FoldedData) -> FittedBase:
    order = np.random.default_rng(data.seed).permutation(len(data.labels))
    tuned, ridge = _tune(data, order[:_ROWS_FOR_GAMMA])
    trained, others = order[:_MAX_ROWS], order[_MAX_ROWS:]
    landmarks = order if len(order) <= _MAX_EXACT else order[:_MAX_LANDMARKS]
    kernel = RbfKernel.around(data.features[landmarks], tuned.idf, tuned.gamma)
    if len(landmarks) > _MAX_LANDMARKS:
        regression = _regress_exactly(data, kernel, trained, ridge)
    else:
        regression = _regress_nystroem(data, kernel, trained)
    model = KernelRidge(kernel, regression.weights.contiguous().numpy(), data.prior)
    out_of_fold = np.empty(data.labels.shape, np.float32)
    out_of_fold[trained] = _soft_log_odds(regression.leave_one_out, data.prior)
    if len(others):
        out_of_fold[others] = model.log_odds(data.features[others])
    return FittedBase(model, out_of_fold)


def _tune(data: FoldedData, rows: Indices) -> tuple[RbfKernel, float]:
    """Return the kernel and the ridge with the least error on these rows, with or without idf."""
    features = data.features[rows]
    idfs: list[Floats | None] = [None]
    if is_sparse(data.features):
        counts = np.bincount(data.features.indices, minlength=features.shape[1])
        idfs.append(np.log((2 + len(data.labels)) / (1 + counts)).astype(np.float32))
    trials = []
    for idf in idfs:
        unscaled = RbfKernel.around(features, idf)
        mean_distance = max(unscaled.squared_distances(features).mean().item(), 1e-6)
        for gamma in _GAMMAS:
            kernel = replace(unscaled, gamma=gamma / mean_distance)
            regression = _regress_nystroem(data, kernel, rows)
            trials.append((regression.error, kernel, regression.ridge))
    _, kernel, ridge = min(trials, key=lambda trial: trial[0])
    return kernel, ridge


def _regress_nystroem(data: FoldedData, kernel: RbfKernel, rows: Indices) -> _Regression:
    """Regress at the ridge with the least squared error when each row is left out.

    `rows` begin with the landmarks. Features are whitened by those (Williams and Seeger 2001).
    """
    count = len(kernel.squared_norms)
    root_weights = torch.from_numpy(data.weights[rows]).sqrt()[:, None]
    features = torch.cat(list(kernel.similarities(data.features[rows])))
    gram = features[:count].double() + 1e-4 * count**0.5 * torch.eye(count)
    upper = torch.linalg.cholesky(gram).float().T
    features = torch.linalg.solve_triangular(upper, features, upper=True, left=False)
    features.mul_(root_weights)
    eigenvalues, eigenvectors = torch.linalg.eigh(features.T @ features)
    features = features @ eigenvectors
    targets = torch.from_numpy(data.centred_labels(rows)) * root_weights
    projected = features.T @ targets
    inverses = (1 / (eigenvalues.clamp_min(0) + torch.tensor(_RIDGES)[:, None])).float()

    def leave_one_out(inverse: Tensor, chosen: slice = slice(None)) -> Tensor:
        shrunk = features[chosen] * inverse
        leverage = (shrunk * features[chosen]).sum(1, keepdim=True).clamp_max(0.999)
        return (shrunk @ projected - leverage * targets[chosen]) / (1 - leverage)

    last = slice(-_ROWS_FOR_RIDGE, None)
    errors = [(leave_one_out(x, last) - targets[last]).square().sum().item() for x in inverses]
    best = int(np.argmin(errors))
    whitened_weights = (eigenvectors * inverses[best]) @ projected
    weights = torch.linalg.solve_triangular(upper, whitened_weights, upper=True)
    estimates = leave_one_out(inverses[best]) / root_weights
    return _Regression(weights, estimates, _RIDGES[best], errors[best])


def _regress_exactly(
    data: FoldedData, kernel: RbfKernel, rows: Indices, ridge: float
) -> _Regression:
    """Where every row is a landmark, one inverse is far quicker than the eigenvalues."""
    root_weights = torch.from_numpy(data.weights[rows]).sqrt()[:, None]
    matrix = torch.cat(list(kernel.similarities(data.features[rows])))
    matrix.mul_(root_weights).mul_(root_weights.T).diagonal().add_(ridge)
    matrix = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
    targets = torch.from_numpy(data.centred_labels(rows))
    dual = matrix @ (targets * root_weights)
    residuals = dual / (matrix.diagonal()[:, None] * root_weights)
    return _Regression(dual * root_weights, targets - residuals)


def _soft_log_odds(centred: Tensor, prior: Floats) -> Floats:
    """A regression's estimates of probabilities may lie outside [0, 1], so the ends are soft."""
    estimates = centred + torch.from_numpy(prior)
    log_on, log_off = (
        functional.softplus(share / _SOFTNESS).add_(1e-2).log_()
        for share in (estimates, 1 - estimates)
    )
    return log_on.sub_(log_off).numpy()
