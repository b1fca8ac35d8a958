"""What a stricter or a looser decision would gain, and what it would give up."""

from typing import NamedTuple

import numpy as np

from gspen.matrices import Doubles, Flags
from gspen.report import plots

_MAX_POINTS = 200
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class Claims(NamedTuple):
    """What a model might say: how sure it is of each claim, and whether it is right."""

    confidences: np.ndarray
    right: Flags


class Counts(NamedTuple):
    """How many labels or entities are predicted rightly, are true, and are predicted."""

    correct: int
    true: int
    predicted: int


class Answered(NamedTuple):
    """The examples whose confidence is at least `threshold`."""

    threshold: float
    share: float
    accuracy: float
    mean_confidence: float


class TradeOffs(NamedTuple):
    """Precision against recall, and accuracy against the share of examples that are answered."""

    plot: plots.Plot
    answered: list[Answered]


def measure_trade_offs(candidates: Claims, present: Counts, answers: Claims) -> TradeOffs:
    """Admit the labels or entities, and then the whole answers, from the surest down.

    Args:
        candidates: The labels or entities that a threshold could admit.
        present: What the model's own decisions come to.
        answers: Each example's whole answer. There is at least one.
    """
    num_admitted, num_correct = _from_surest(candidates)
    num_true = max(present.true, 1)
    point = None
    if present.predicted:
        point = present.correct / num_true, present.correct / present.predicted
    precision = plots.Curve(num_correct / num_true, num_correct / num_admitted, point)

    num_answered, num_right = _from_surest(answers)
    shares, accuracies = num_answered / len(answers.right), num_right / num_answered
    accuracy = plots.Curve(shares, accuracies, (1.0, accuracies[-1]))

    answered = []
    for threshold in _THRESHOLDS:
        chosen = answers.confidences >= threshold
        if chosen.any():
            means = chosen.mean(), answers.right[chosen].mean(), answers.confidences[chosen].mean()
            answered.append(Answered(threshold, *map(float, means)))
    return TradeOffs(plots.trade_offs(precision, accuracy), answered)


def _from_surest(claims: Claims) -> tuple[Doubles, Doubles]:
    """Return how many claims a falling threshold admits, and how many of them are right."""
    order = np.argsort(-claims.confidences)
    # A threshold cannot part equal confidences.
    lasts = np.flatnonzero(np.diff(claims.confidences[order], append=-np.inf))
    num_admitted = (lasts + 1).astype(np.float64)
    num_right = claims.right[order].cumsum(dtype=np.float64)[lasts]
    if len(lasts) <= _MAX_POINTS:
        return num_admitted, num_right
    # Most labels are off, so points that were even in the number admitted would miss the bend.
    progress = num_admitted / num_admitted[-1] + num_right / max(num_right[-1], 1)
    shown = np.unique(np.searchsorted(progress, np.linspace(0, progress[-1], _MAX_POINTS)))
    return num_admitted[shown], num_right[shown]
