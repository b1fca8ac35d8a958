"""How well label sets match the truth.

Label sets are [n, L] matrices of 0 and 1. NaN in the truth marks an unknown label, which is
skipped, as is a row or column that holds nothing else. Every F1 of empty against empty is 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gspen.base.inputs import scored_weights
from gspen.errors import InputError, check_choice
from gspen.regions import UNKNOWN

METRICS = ("f1", "exact_match", "hamming_loss")


class _Counts(NamedTuple):
    """Numbers of labels, per row or per column."""

    hits: np.ndarray
    wrong: np.ndarray
    known: np.ndarray


def label_set_metrics(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """All label-set metrics. `wrong_labels` is a count per example; the rest are fractions."""
    outcomes = _compare(truth, predicted)
    rows, columns = _count(outcomes, axis=1), _count(outcomes, axis=0)
    scored = rows.known > 0
    return {
        "f1": float(_f1(rows.hits, rows.wrong)[scored].mean()),
        "micro_f1": float(_f1(rows.hits.sum(), rows.wrong.sum())),
        "macro_f1": float(_f1(columns.hits, columns.wrong)[columns.known > 0].mean()),
        "exact_match": float((rows.wrong[scored] == 0).mean()),
        "hamming_loss": float(rows.wrong.sum() / rows.known.sum()),
        "wrong_labels": float(rows.wrong[scored].mean()),
    }


def label_set_score(
    metric: str, truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float:
    """One of `METRICS`, with a weight per example. Higher is better: the loss is negated."""
    values, shares = label_set_terms(metric, truth, predicted, weights)
    return float(np.average(values, weights=shares))


def label_set_terms(
    metric: str, truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each example's score, and its share in the mean that `label_set_score` takes."""
    check_choice("metric", metric, METRICS)
    rows = _count(_compare(truth, predicted), axis=1)
    shares = scored_weights(weights, scored=rows.known > 0)
    if metric == "hamming_loss":
        return -rows.wrong / np.maximum(rows.known, 1), shares * rows.known
    return _f1(rows.hits, rows.wrong) if metric == "f1" else 1.0 * (rows.wrong == 0), shares


def _compare(truth: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, ...]:
    """Which labels are true positives, which are wrong, and which are known."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.ndim != 2 or truth.shape != predicted.shape:
        raise InputError(
            "true and predicted labels must be [examples, labels] matrices of one shape; "
            f"got {truth.shape} and {predicted.shape}"
        )
    on, chosen = truth == 1, predicted == 1
    known = on | (truth == 0)
    if not (known | (truth != truth)).all():
        raise InputError("true labels must be 0, 1 or NaN for unknown")
    if not (chosen | (predicted == 0)).all():
        raise InputError("predicted labels must be 0 or 1")
    if not known.any():
        raise InputError("no true label is known, so there is nothing to score")
    return on & chosen, known & (on != chosen), known


def _count(outcomes: tuple[np.ndarray, ...], axis: int) -> _Counts:
    return _Counts(*(outcome.sum(axis=axis) for outcome in outcomes))


def _f1(hits: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    return np.where(wrong == 0, 1.0, 2 * hits / np.maximum(2 * hits + wrong, 1))


def with_nan(labels: np.ndarray) -> np.ndarray:
    """Return the labels with NaN for UNKNOWN, as these metrics take them."""
    return np.where(labels == UNKNOWN, np.float32(np.nan), labels)


def pad_unseen(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Add a column of 0 for each label of the truth that training never saw."""
    return np.pad(predicted, [(0, 0), (0, truth.shape[1] - predicted.shape[1])])
