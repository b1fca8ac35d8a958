"""How well label sets match the truth.

Label sets are [n, L] matrices of 0 and 1. NaN in the truth marks an unknown label, which is
skipped, as is a row or column that holds nothing else. Every F1 of empty against empty is 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gspen.base.inputs import scored_weights
from gspen.errors import InputError, check_choice
from gspen.matrices import Doubles
from gspen.regions import UNKNOWN

POOLED_METRICS = ("macro_f1", "micro_f1")  # They are no means over examples.
METRICS = ("f1", "exact_match", "hamming_loss", *POOLED_METRICS)


class _Outcomes(NamedTuple):
    """Flags for each label of each example, or their counts along an axis."""

    true_positives: np.ndarray
    wrong: np.ndarray
    known: np.ndarray

    def sum(self, axis: int) -> "_Outcomes":
        return _Outcomes(*(flags.sum(axis=axis) for flags in self))

    def f1(self) -> np.ndarray:
        """Return the F1 of counts."""
        doubled = 2 * self.true_positives
        return np.where(self.wrong == 0, 1.0, doubled / np.maximum(doubled + self.wrong, 1))


def label_set_metrics(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Return all label-set metrics. `wrong_labels` is a count per example; the rest are shares."""
    outcomes = _compare(truth, predicted)
    by_example = outcomes.sum(axis=1)
    by_label = outcomes.sum(axis=0)
    total = by_label.sum(axis=0)
    is_scored = by_example.known > 0
    return {
        "f1": float(by_example.f1()[is_scored].mean()),
        "micro_f1": float(total.f1()),
        "macro_f1": float(by_label.f1()[by_label.known > 0].mean()),
        "exact_match": float((by_example.wrong[is_scored] == 0).mean()),
        "hamming_loss": float(total.wrong / total.known),
        "wrong_labels": float(by_example.wrong[is_scored].mean()),
    }


def label_set_score(
    metric: str, truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float:
    """Return one of `METRICS`, with a weight per example. The loss is negated: higher is better."""
    scores, shares = label_set_terms(metric, truth, predicted, weights)
    return float(np.average(scores, weights=shares))


def label_set_terms(
    metric: str, truth: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Doubles, Doubles]:
    """Return each example's score, and its share in the mean that `label_set_score` takes."""
    check_choice("metric", metric, METRICS)
    outcomes = _compare(truth, predicted)
    counts = outcomes.sum(axis=1)
    shares = scored_weights(weights, scored=counts.known > 0)
    if metric == "macro_f1":
        return _pooled_f1_terms(outcomes, shares), shares
    if metric == "micro_f1":
        return _pooled_f1_terms(_Outcomes(*(x[:, None] for x in counts)), shares), shares
    if metric == "f1":
        return counts.f1(), shares
    if metric == "exact_match":
        return (counts.wrong == 0).astype(float), shares
    # The Hamming loss is a mean over labels, so an example counts by how many it has known.
    return -counts.wrong / np.maximum(counts.known, 1), shares * counts.known


def precision_and_recall(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Return both, over all labels of all examples. A share of nothing is 1."""
    hits = int(_compare(truth, predicted).true_positives.sum())
    is_on = np.asarray(truth) == 1
    num_chosen = int(((np.asarray(predicted) == 1) & (is_on | (np.asarray(truth) == 0))).sum())
    return {
        "precision": hits / num_chosen if num_chosen else 1.0,
        "recall": hits / int(is_on.sum()) if is_on.any() else 1.0,
    }


def with_nan(labels: np.ndarray) -> np.ndarray:
    """Return the labels with NaN for UNKNOWN, as these metrics take them."""
    return np.where(labels == UNKNOWN, np.float32(np.nan), labels)


def pad_unseen(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Add a column of 0 for each label of the truth that training never saw."""
    if predicted.shape[1] == truth.shape[1]:
        return predicted
    return np.pad(predicted, [(0, 0), (0, truth.shape[1] - predicted.shape[1])])


def _pooled_f1_terms(outcomes: _Outcomes, shares: Doubles) -> Doubles:
    """Return the mean F1 of the columns, plus each example's influence on it.

    The mean of these is that F1, and they vary as it does (the delta method). Some lie outside 0
    to 1.
    """
    totals = _Outcomes(*(np.einsum("n,nl->l", shares, counts) for counts in outcomes))
    sizes = 2 * totals.true_positives + totals.wrong
    inverse_sizes = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    f1 = 1 - totals.wrong * inverse_sizes
    by_hits = np.einsum("nl,l->n", outcomes.true_positives, 2 * (1 - f1) * inverse_sizes)
    by_errors = np.einsum("nl,l->n", outcomes.wrong, f1 * inverse_sizes)
    is_scored = totals.known > 0
    return f1[is_scored].mean() + (by_hits - by_errors) * shares.sum() / is_scored.sum()


def _compare(truth: ArrayLike, predicted: ArrayLike) -> _Outcomes:
    """Check both matrices, and return the outcome for each label of each example."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    if truth.ndim != 2 or truth.shape != predicted.shape:
        raise InputError(
            "true and predicted labels must be [examples, labels] matrices of one shape; "
            f"got {truth.shape} and {predicted.shape}"
        )
    is_on, is_chosen = truth == 1, predicted == 1
    is_known = is_on | (truth == 0)
    is_nan = truth != truth  # Unlike `isnan`, this takes arrays of any type.
    if not (is_known | is_nan).all():
        raise InputError("true labels must be 0, 1 or NaN for unknown")
    if not (is_chosen | (predicted == 0)).all():
        raise InputError("predicted labels must be 0 or 1")
    if not is_known.any():
        raise InputError("no true label is known, so there is nothing to score")
    return _Outcomes(is_on & is_chosen, is_known & (is_on != is_chosen), is_known)
