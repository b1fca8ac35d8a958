"""From several base models' out-of-fold scores to calibrated log-odds."""

import numpy as np
import torch
from torch.nn import functional

from gspen.matrices import Floats, chunks
from gspen.regions import UNKNOWN
from gspen.stacking.folds import FoldedData, logit

_MAX_ENTRIES = 1 << 21
_STIFFNESS = (400.0, 20.0)  # 1 / the prior variance of a label's own scale, and of its own bias


def fit_blend(data: FoldedData, scores: list[Floats]) -> tuple[Floats, Floats]:
    """Weights `[base models, L]`, none negative, and a bias `[L]`."""
    shares, bias = _shared(data, scores)
    blended = sum(share * each for share, each in zip(shares, scores, strict=True)) + bias
    scale, shift = _per_label(data, blended)
    return shares[:, None] * scale, bias * scale + shift


def _shared(data: FoldedData, scores: list[Floats]) -> tuple[Floats, Floats]:
    """A logistic regression over all labels at once, on the scores and the label's frequency."""
    from scipy import optimize  # Slow to import, and prediction needs none.

    rows, prior = slice(None, None, -(-data.labels.size // _MAX_ENTRIES)), logit(data.prior)
    labels = data.labels[rows]
    columns = [*(each[rows] for each in scores), prior, np.ones_like(prior)]
    inputs = torch.from_numpy(np.stack(np.broadcast_arrays(*columns))).flatten(1)
    counts = torch.from_numpy((labels != UNKNOWN) * data.weights[rows, None]).flatten()
    truth = torch.from_numpy(labels == 1).flatten().float()
    start = np.array([1 / len(scores)] * len(scores) + [0, 0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = torch.from_numpy(weights).float() @ inputs
        loss = ((functional.softplus(odds) - truth * odds) * counts).sum(dtype=torch.float64)
        slope = inputs @ ((odds.sigmoid() - truth) * counts)
        away = weights - start  # With few rows, stay near the plain mean.
        return loss.item() + 2 * away @ away, slope.numpy() + 4 * away

    bounds = [(0, None)] * len(scores) + [(None, None)] * 2
    found = optimize.minimize(objective, start, jac=True, bounds=bounds, tol=1e-7).x
    *shares, by_prior, constant = found.astype(np.float32)
    return np.array(shares), by_prior * prior + constant


def _per_label(data: FoldedData, blended: Floats) -> tuple[Floats, Floats]:
    """Platt scaling of each label, held near the identity, by Newton's method."""
    change, stiffness = np.zeros((blended.shape[1], 2)), np.diag(_STIFFNESS)
    for _ in range(3):
        slope, curvature = change @ stiffness, np.tile(stiffness, (len(change), 1, 1))
        scale, shift = torch.from_numpy(change).float().T
        for rows in chunks(blended):
            labels, odds = data.labels[rows], torch.from_numpy(blended[rows])
            counts = torch.from_numpy((labels != UNKNOWN) * data.weights[rows, None])
            on = torch.addcmul(shift, odds, 1 + scale).sigmoid_()
            error, spread = (
                (on - torch.from_numpy(labels == 1).float()) * counts,
                on * (1 - on) * counts,
            )
            slope += torch.stack([(error * odds).sum(0), error.sum(0)], 1).numpy()
            moments = torch.stack([(spread * odds**power).sum(0) for power in (2, 1, 0)], 1)
            curvature += moments[:, [[0, 1], [1, 2]]].numpy()
        change -= np.linalg.solve(curvature, slope[..., None])[..., 0].clip(-0.3, 0.3)
    return (1 + change[:, 0]).astype(np.float32), change[:, 1].astype(np.float32)
