"""Kernel ridge regression on the similarity to some rows. It is strong where rows are few.

Its leave-one-out predictions have a closed form, so it needs no folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from gspen.matrices import (
    Floats,
    Matrix,
    chunks,
    directions,
    part,
    product,
    squared_lengths,
    transposed,
)
from gspen.scorers.task import Fitted, Pending, Task
from gspen.work import jobs

_MOST_EXACT = 6000  # With up to this many rows, each is a landmark.
_MOST_LANDMARKS = 2048
_MOST_ROWS = 25_000  # Other rows are not trained on, and so need not be left out.
_TRIAL_ROWS = 768
_MOST_JUDGED = 5000  # The ridge is chosen on this many rows.
_SHARPNESSES = (0.5, 1.0, 2.0, 4.0)
_RIDGES = 2.0 ** np.arange(-6, 7)
_SOFTNESS = 0.03


@dataclass(frozen=True)
class Basis:
    """Sparse rows are compared by their angle, so that a long document is near a short one."""

    emphasis: Floats | None  # of each sparse feature
    sharpness: float
    landmarks: Matrix  # [features, m]
    lengths: Floats  # the landmarks' squared lengths

    @classmethod
    def around(cls, rows: Matrix, emphasis: Floats | None, sharpness: float = 1.0) -> Self:
        rows = directions(rows, emphasis) if sparse.issparse(rows) else rows
        return cls(emphasis, sharpness, transposed(rows), squared_lengths(rows))

    def distances(self, rows: Matrix) -> Tensor:
        """Squared."""
        rows = directions(rows, self.emphasis) if sparse.issparse(rows) else rows
        dots, own = product(rows, self.landmarks), squared_lengths(rows)[:, None]
        return torch.from_numpy(own + self.lengths).sub_(torch.from_numpy(dots), alpha=2).relu_()

    def similarities(self, features: Matrix) -> Iterator[Tensor]:
        for rows in chunks(features, len(self.lengths)):
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield self.distances(part(features, rows)).mul_(-self.sharpness).clamp_min_(-30).exp_()


@dataclass(frozen=True)
class Similarity:
    basis: Basis
    weights: Floats  # [m, L]
    prior: Floats

    def __call__(self, features: Matrix) -> Floats:
        parts = [
            each @ torch.from_numpy(self.weights) for each in self.basis.similarities(features)
        ]
        return _log_odds(torch.cat(parts), self.prior)


class _Regression(NamedTuple):
    weights: Tensor
    left_out: Tensor
    ridge: float = 0.0
    error: float = 0.0


def start(task: Task) -> Pending:
    finish = jobs.start("similarity", lambda _: list(_fit(task)), [None], (Basis, Similarity))
    return lambda: cast(Fitted, tuple(finish()[0]))


def _fit(task: Task) -> Fitted:
    order = np.random.default_rng(task.seed).permutation(len(task.labels))
    trial, ridge = _best_settings(task, order[:_TRIAL_ROWS])
    trained, others = order[:_MOST_ROWS], order[_MOST_ROWS:]
    landmarks = order if len(order) <= _MOST_EXACT else order[:_MOST_LANDMARKS]
    basis = Basis.around(task.features[landmarks], trial.emphasis, trial.sharpness)
    if len(landmarks) > _MOST_LANDMARKS:
        found = _regress_exactly(task, basis, trained, ridge)
    else:
        found = _regress(task, basis, trained)
    scorer = Similarity(basis, found.weights.contiguous().numpy(), task.prior)
    scores = np.empty(task.labels.shape, np.float32)
    scores[trained] = _log_odds(found.left_out, task.prior)
    if len(others):
        scores[others] = scorer(task.features[others])
    return scorer, scores


def _best_settings(task: Task, rows: np.ndarray) -> tuple[Basis, float]:
    """The basis and the ridge with the least error on these rows. Rare features may count more."""
    features, tried = task.features[rows], []
    emphases: list[Floats | None] = [None]
    if sparse.issparse(features):
        counts = np.bincount(task.features.indices, minlength=features.shape[1])
        emphases.append(np.log((2 + len(task.labels)) / (1 + counts)).astype(np.float32))
    for emphasis in emphases:
        plain = Basis.around(features, emphasis)
        typical = max(plain.distances(features).mean().item(), 1e-6)
        for sharpness in _SHARPNESSES:
            found = _regress(task, basis := replace(plain, sharpness=sharpness / typical), rows)
            tried.append((found.error, basis, found.ridge))
    return min(tried, key=lambda each: each[0])[1:]


def _regress(task: Task, basis: Basis, rows: np.ndarray) -> _Regression:
    """At the ridge with the least squared error when each row is left out.

    `rows` begin with the landmarks. Features are whitened by those (Williams and Seeger 2001).
    """
    count, root = len(basis.lengths), torch.from_numpy(task.weights[rows]).sqrt()[:, None]
    features = torch.cat(list(basis.similarities(task.features[rows])))
    among = features[:count].double() + 1e-4 * count**0.5 * torch.eye(count)
    lower = torch.linalg.cholesky(among).float()
    features = torch.linalg.solve_triangular(lower.T, features, upper=True, left=False).mul_(root)
    spectrum, axes = torch.linalg.eigh(features.T @ features)
    features, targets = features @ axes, torch.from_numpy(task.surprises(rows)) * root
    along = features.T @ targets
    inverses = (1 / (spectrum.clamp_min(0) + torch.tensor(_RIDGES)[:, None])).float()

    def left_out(inverse: Tensor, some: slice = slice(None)) -> Tensor:
        shrunk = features[some] * inverse
        leverage = (shrunk * features[some]).sum(1, keepdim=True).clamp_max(0.999)
        return (shrunk @ along - leverage * targets[some]) / (1 - leverage)

    judged = slice(-_MOST_JUDGED, None)
    errors = [(left_out(each, judged) - targets[judged]).square().sum().item() for each in inverses]
    best = int(np.argmin(errors))
    weights = torch.linalg.solve_triangular(lower.T, (axes * inverses[best]) @ along, upper=True)
    return _Regression(weights, left_out(inverses[best]) / root, _RIDGES[best], errors[best])


def _regress_exactly(task: Task, basis: Basis, rows: np.ndarray, ridge: float) -> _Regression:
    """Where every row is a landmark, one inverse is far quicker than the spectrum."""
    root = torch.from_numpy(task.weights[rows]).sqrt()[:, None]
    kernel = torch.cat(list(basis.similarities(task.features[rows]))).mul_(root).mul_(root.T)
    kernel.diagonal().add_(ridge)
    kernel = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    surprises = torch.from_numpy(task.surprises(rows))
    dual = kernel @ (surprises * root)
    return _Regression(dual * root, surprises - dual / (kernel.diagonal()[:, None] * root))


def _log_odds(surprises: Tensor, prior: Floats) -> Floats:
    """A regression's estimates of probabilities may lie outside [0, 1], so the ends are soft."""
    on = surprises + torch.from_numpy(prior)
    on, off = (functional.softplus(each / _SOFTNESS).add_(1e-2).log_() for each in (on, 1 - on))
    return on.sub_(off).numpy()
