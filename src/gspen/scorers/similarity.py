"""Kernel ridge regression on the similarity to some rows. It is strong where rows are few.

Its leave-one-out predictions have a closed form, so it needs no folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from gspen.encoders.features import Matrix
from gspen.scorers.task import Fitted, Floats, Task, chunks, product

_MOST_LANDMARKS = 2048
_MOST_ROWS = 25_000  # Other rows are not trained on, and so need not be left out.
_TRIAL_ROWS = 768
_MOST_JUDGED = 5000  # The ridge is chosen on this many rows.
_SHARPNESSES = (0.5, 1.0, 2.0, 4.0)
_RIDGES = 2.0 ** np.arange(-6, 7)
_SOFTNESS = 0.03


@dataclass(frozen=True)
class Similarity:
    landmarks: Matrix  # [features, m]
    lengths: Floats  # the landmarks' squared lengths
    sharpness: Floats
    weights: Floats  # [m, L]
    prior: Floats

    def __call__(self, features: Matrix) -> Floats:
        parts = [each @ torch.from_numpy(self.weights) for _, each in self.similarities(features)]
        return _log_odds(torch.cat(parts), self.prior)

    def similarities(self, features: Matrix) -> Iterator[tuple[slice, Tensor]]:
        for rows in chunks(features, len(self.lengths)):
            distances = _distances(_directions(features[rows]), self.landmarks, self.lengths)
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield rows, distances.mul_(-float(self.sharpness)).clamp_min_(-30).exp_()


def fit(task: Task) -> Fitted:
    order = np.random.default_rng(task.seed).permutation(len(task.labels))
    sharpness = _best_sharpness(task, order[:_TRIAL_ROWS])
    basis = Similarity(
        *_landmarks(task, order[:_MOST_LANDMARKS]), sharpness, task.prior, task.prior
    )
    trained, others = order[:_MOST_ROWS], order[_MOST_ROWS:]
    weights, left_out, _ = _regress(task, basis, trained)
    scorer = Similarity(basis.landmarks, basis.lengths, sharpness, weights.numpy(), task.prior)
    scores = np.empty(task.labels.shape, np.float32)
    scores[trained] = _log_odds(left_out, task.prior)
    if len(others):
        scores[others] = scorer(task.features[others])
    return scorer, scores


def _best_sharpness(task: Task, rows: np.ndarray) -> Floats:
    landmarks, lengths = _landmarks(task, rows)
    typical = _distances(_directions(task.features[rows]), landmarks, lengths).mean().item()
    choices = [np.array(each / max(typical, 1e-6), np.float32) for each in _SHARPNESSES]
    bases = (Similarity(landmarks, lengths, each, task.prior, task.prior) for each in choices)
    return choices[np.argmin([_regress(task, basis, rows)[2] for basis in bases])]


def _regress(task: Task, basis: Similarity, rows: np.ndarray) -> tuple[Tensor, Tensor, float]:
    """The weights, the leave-one-out predictions and their squared error, at the best ridge.

    `rows` begin with the landmarks. Features are whitened by those (Williams and Seeger 2001).
    """
    count, root = len(basis.lengths), torch.from_numpy(task.weights[rows]).sqrt()[:, None]
    features = torch.cat([each for _, each in basis.similarities(task.features[rows])])
    among = features[:count].double() + 1e-4 * count**0.5 * torch.eye(count)
    lower = torch.linalg.cholesky(among).float()
    features = torch.linalg.solve_triangular(lower.T, features, upper=True, left=False).mul_(root)
    spectrum, axes = torch.linalg.eigh(features.T @ features)
    features, targets = features @ axes, torch.from_numpy(task.surprises(rows)) * root
    along, inverses = (
        features.T @ targets,
        1 / (spectrum.clamp_min(0) + torch.tensor(_RIDGES)[:, None]),
    )

    def left_out(inverse: Tensor, part: slice = slice(None)) -> Tensor:
        shrunk = features[part] * inverse.float()
        leverage = (shrunk * features[part]).sum(1, keepdim=True).clamp_max(0.999)
        return (shrunk @ along - leverage * targets[part]) / (1 - leverage)

    some = slice(-_MOST_JUDGED, None)
    errors = [
        (left_out(inverse, some) - targets[some]).square().sum().item() for inverse in inverses
    ]
    best = inverses[int(np.argmin(errors))]
    weights = torch.linalg.solve_triangular(lower.T, (axes * best.float()) @ along, upper=True)
    return weights.contiguous(), left_out(best) / root, min(errors)


def _landmarks(task: Task, rows: np.ndarray) -> tuple[Matrix, Floats]:
    chosen = _directions(task.features[rows])
    columns = sparse.csr_array(chosen.T) if sparse.issparse(chosen) else chosen.T.copy()
    return columns, _squared_lengths(chosen)


def _directions(features: Matrix) -> Matrix:
    """Sparse rows are compared by their angle, so that a long document is near a short one."""
    if not sparse.issparse(features):
        return features
    lengths = np.repeat(np.sqrt(_squared_lengths(features)), np.diff(features.indptr))
    values = features.data / np.maximum(lengths, np.float32(1e-20))
    return sparse.csr_array((values, features.indices, features.indptr), features.shape)


def _squared_lengths(features: Matrix) -> Floats:
    if not sparse.issparse(features):
        return np.square(features).sum(1)
    rows = np.repeat(np.arange(features.shape[0]), np.diff(features.indptr))
    return np.bincount(rows, np.square(features.data), features.shape[0]).astype(np.float32)


def _distances(features: Matrix, landmarks: Matrix, lengths: Floats) -> Tensor:
    """Squared."""
    dots = torch.from_numpy(product(features, landmarks))
    own = torch.from_numpy(_squared_lengths(features))[:, None]
    return dots.mul_(-2).add_(own).add_(torch.from_numpy(lengths)).clamp_min_(0)


def _log_odds(surprises: Tensor, prior: Floats) -> Floats:
    """A regression's estimates of probabilities may lie outside [0, 1], so the ends are soft."""
    on = surprises + torch.from_numpy(prior)
    on, off = (functional.softplus(each / _SOFTNESS).add_(1e-2).log_() for each in (on, 1 - on))
    return on.sub_(off).numpy()
