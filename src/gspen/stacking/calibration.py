"""From several base models' out-of-fold scores to calibrated log-odds."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.matrices import Doubles, Floats, chunks
from gspen.regions import UNKNOWN
from gspen.runtime.blas import one_blas_thread
from gspen.stacking.folds import FoldedData, logit
from gspen.storage.checks import check_array

_MAX_ENTRIES = 1 << 21  # rows × labels, on which the shared weights are fitted
_SHARED_RIDGE = 2  # With few rows, the blend stays near the plain mean.
_PRIOR_PRECISION = np.diag([400.0, 20.0])  # of the changes to a label's scale and to its shift
_NEWTON_STEPS = 3
_MAX_NEWTON_STEP = 0.3
_KNOTS = (-3.0, -1.0, 1.0, 3.0)  # The log-odds at which the curve may bend.
_ENDS = np.array([-math.inf, *_KNOTS, math.inf], np.float32)[:, None, None]  # of its stretches
_NEAREST_TO_ZERO = np.clip(0, _ENDS[:-1], _ENDS[1:]).astype(np.float32)
_CURVE_RIDGE = 2
_MIN_SLOPE = 0.2


def fit_blend(data: FoldedData, scores: list[Floats]) -> tuple[Floats, Floats]:
    """Return weights `[base models, labels]`, none negative, and a bias `[labels]`."""
    weights, bias = _fit_shared_weights(data, scores)
    scale, shift = _fit_platt_scaling(data, weighted_sum(scores, weights, bias))
    return weights[:, None] * scale, bias * scale + shift


def weighted_sum(scores: Iterable[Floats], weights: Floats, bias: Floats) -> Floats:
    """Return the blend of the base models' log-odds."""
    blended = None
    for log_odds, weight in zip(scores, weights, strict=True):
        if blended is None:
            blended = np.full(log_odds.shape, bias)
        for rows in chunks(blended):
            blended[rows] += weight * log_odds[rows]
    assert blended is not None
    return blended


def fit_curve(data: FoldedData, blended: Floats) -> Floats:
    """Return the `bend` that calibrates the blend, whose extremes are seldom as sure as they look.

    It is the curve's value at 0, and its slope on each stretch between the knots.
    """
    rows = _sampled_rows(data)
    log_odds = blended[rows]
    regressors = [np.ones_like(log_odds), *_stretches(log_odds)]
    identity = np.array([0.0] + [1.0] * (len(_KNOTS) + 1))
    bounds = [(None, None), *[(_MIN_SLOPE, None)] * (len(_KNOTS) + 1)]
    return _fit_logistic(data, rows, regressors, identity, _CURVE_RIDGE, bounds)


def bend(log_odds: Floats, curve: Floats) -> Floats:
    """Map log-odds through an increasing, piecewise linear curve, in place."""
    for rows in chunks(log_odds, len(curve) * log_odds.shape[1]):
        log_odds[rows] = curve[0] + (curve[1:, None, None] * _stretches(log_odds[rows])).sum(0)
    return log_odds


def check_curve(curve: Floats) -> None:
    """Check a file's curve."""
    check_array("the blend's curve", curve, np.float32, len(_KNOTS) + 2)


def _stretches(log_odds: Floats) -> Floats:
    """Return how much of the way from 0 to the log-odds lies on each stretch, along a new axis."""
    return np.minimum(np.maximum(log_odds, _ENDS[:-1]), _ENDS[1:]) - _NEAREST_TO_ZERO


def _fit_shared_weights(data: FoldedData, scores: list[Floats]) -> tuple[Floats, Floats]:
    """Return a weight for each base model, and a bias for each label.

    It is one logistic regression over all labels, on the scores and the label's frequency.
    """
    rows, prior_log_odds = _sampled_rows(data), logit(data.prior)
    regressors = [log_odds[rows] for log_odds in scores]
    regressors += [prior_log_odds, np.ones_like(prior_log_odds)]
    plain_mean = np.array([1 / len(scores)] * len(scores) + [0, 0])
    bounds = [(0, None)] * len(scores) + [(None, None)] * 2
    coefficients = _fit_logistic(data, rows, regressors, plain_mean, _SHARED_RIDGE, bounds)
    *model_weights, prior_weight, intercept = coefficients
    return np.array(model_weights), prior_weight * prior_log_odds + intercept


def _sampled_rows(data: FoldedData) -> slice:
    return slice(None, None, math.ceil(data.labels.size / _MAX_ENTRIES))


def _fit_logistic(
    data: FoldedData,
    rows: slice,
    regressors: list[Floats],
    centre: Doubles,
    ridge: float,
    bounds: Sequence[tuple[float | None, None]],
) -> Floats:
    """Return a coefficient for each regressor `[rows, labels]`, drawn towards `centre`."""
    from scipy import optimize  # Slow to import, and prediction needs none.

    inputs = torch.from_numpy(np.stack(np.broadcast_arrays(*regressors))).flatten(1)
    targets, weights = (tensor.flatten() for tensor in _targets_and_weights(data, rows))

    def loss_and_gradient(coefficients: Doubles) -> tuple[float, Doubles]:
        log_odds = torch.from_numpy(coefficients).float() @ inputs
        losses = (functional.softplus(log_odds) - targets * log_odds) * weights
        gradient = inputs @ ((log_odds.sigmoid() - targets) * weights)
        offset = coefficients - centre
        loss = losses.sum(dtype=torch.float64).item() + ridge * float(offset @ offset)
        return loss, gradient.numpy() + 2 * ridge * offset

    with one_blas_thread():
        optimum = optimize.minimize(loss_and_gradient, centre, jac=True, bounds=bounds, tol=1e-7)
    return optimum.x.astype(np.float32)


def _fit_platt_scaling(data: FoldedData, blended: Floats) -> tuple[Floats, Floats]:
    """Return each label's scale and shift (Platt 1999), which a prior holds near 1 and 0."""
    changes = np.zeros((blended.shape[1], 2))
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = _platt_derivatives(data, blended, changes)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        changes -= step.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    scale_change, shift = changes.T
    return (1 + scale_change).astype(np.float32), shift.astype(np.float32)


def _platt_derivatives(
    data: FoldedData, blended: Floats, changes: Doubles
) -> tuple[Doubles, Doubles]:
    """Return the penalised log loss's gradient `[labels, 2]` and Hessian `[labels, 2, 2]`."""
    gradient = changes @ _PRIOR_PRECISION
    hessian = np.tile(_PRIOR_PRECISION, (len(changes), 1, 1))
    scale_change, shift = torch.from_numpy(changes).float().T
    for rows in chunks(blended):
        log_odds = torch.from_numpy(blended[rows])
        targets, weights = _targets_and_weights(data, rows)
        probabilities = torch.addcmul(shift, log_odds, 1 + scale_change).sigmoid_()
        errors = (probabilities - targets) * weights
        gradient += torch.stack([(errors * log_odds).sum(0), errors.sum(0)], 1).numpy()
        variances = probabilities * (1 - probabilities) * weights
        moments = torch.stack([(variances * log_odds**power).sum(0) for power in (2, 1, 0)], 1)
        hessian += moments[:, [[0, 1], [1, 2]]].numpy()
    return gradient, hessian


def _targets_and_weights(data: FoldedData, rows: slice) -> tuple[Tensor, Tensor]:
    """Return 0 or 1 for each label of these rows, and its weight, which is 0 if it is unknown."""
    labels = data.labels[rows]
    weights = (labels != UNKNOWN) * data.weights[rows, None]
    return torch.from_numpy(labels == 1).float(), torch.from_numpy(weights)
