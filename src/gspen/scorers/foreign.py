"""The caller's own scikit-learn classifier as the scorer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from gspen.errors import InputError
from gspen.regions import UNKNOWN
from gspen.scorers.task import Fitted, Floats, Task, log_odds

_MARGIN = 1e-4  # Forests and neighbours give probabilities of exactly 0.


@dataclass(frozen=True)
class Foreign:
    parts: list[tuple[NDArray[np.int64], Any]]  # some labels, and the classifier fitted to them
    prior: Floats  # for a label that never varied

    def __call__(self, features: Any) -> Floats:
        count = features.shape[0] if hasattr(features, "shape") else len(features)
        scores = np.tile(log_odds(self.prior), (count, 1))
        for labels, classifier in self.parts:
            scores[:, labels] = _scores(classifier, features, len(labels))
        if np.isnan(scores).any():
            raise InputError(f"base gives NaN for example {np.isnan(scores).any(1).argmax()}")
        return scores.clip(-50, 50)


def check_base(base: Any) -> None:
    if isinstance(base, type) or not hasattr(base, "get_params") or not is_classifier(base):
        raise InputError(f"base must be an instance of a scikit-learn classifier; got {base!r}")


def reads_text(base: Any) -> bool:
    first = base
    while isinstance(first, Pipeline):
        first = first.steps[0][1]
    return hasattr(first, "get_params") and not get_tags(first).input_tags.two_d_array


def fit(task: Task, base: Any) -> Fitted:
    scores = np.empty(task.labels.shape, np.float32)
    for held in task.splits():
        scorer = _fit_rows(task, base, np.flatnonzero(~held))
        scores[held] = scorer(_safe_indexing(task.features, np.flatnonzero(held)))
    return _fit_rows(task, base, np.arange(len(scores))), scores


def _fit_rows(task: Task, base: Any, rows: NDArray[np.int64]) -> Foreign:
    """One classifier for all labels if it can be, and otherwise one for each."""
    labels, tags = task.labels[rows], get_tags(base)
    varying = np.flatnonzero((labels == 0).any(0) & (labels == 1).any(0))
    singly = tags.target_tags.single_output
    jointly = tags.target_tags.multi_output or tags.classifier_tags.multi_label
    together = not singly or (jointly and len(varying) > 1 and not (labels == UNKNOWN).any())
    parts = []
    for group in [varying] if together and len(varying) else varying[:, None]:
        known = (labels[:, group] != UNKNOWN).all(1)
        if together and not known.all():
            raise InputError(f"base, a {type(base).__name__}, cannot learn with unknown labels")
        targets, classifier = labels[np.ix_(known, group)].astype(np.int64), clone(base)
        for name, value in classifier.get_params().items():
            if name.endswith("random_state") and value is None:
                classifier.set_params(**{name: task.seed})
        weights = _weights(classifier, task.weights[rows[known]]) if np.ptp(task.weights) else {}
        features = _safe_indexing(task.features, rows[known])
        classifier.fit(features, targets if together else targets[:, 0], **weights)
        parts.append((group, classifier))
    return Foreign(parts, task.prior)


def _weights(classifier: Any, weights: Floats) -> dict[str, Floats]:
    prefix = ""
    while isinstance(classifier, Pipeline):
        name, classifier = classifier.steps[-1]
        prefix += f"{name}__"
    if not has_fit_parameter(classifier, "sample_weight"):
        raise InputError(f"base, a {type(classifier).__name__}, takes no sample_weight")
    return {f"{prefix}sample_weight": weights}


def _scores(classifier: Any, features: Any, count: int) -> Floats:
    if hasattr(classifier, "predict_proba"):
        found = classifier.predict_proba(features)
        if isinstance(found, list):  # A table per label.
            found = np.column_stack([each[:, -1] for each in found])
        return log_odds(np.asarray(found)[:, -count:], _MARGIN)
    if hasattr(classifier, "decision_function"):
        return np.reshape(classifier.decision_function(features), (-1, count))
    return np.reshape(classifier.predict(features), (-1, count)) * np.float32(2) - 1
