"""The user's own scikit-learn classifier as the base model."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter

from gspen.errors import InputError
from gspen.matrices import Floats, Indices, count_rows
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, logit
from gspen.storage.checks import require
from gspen.storage.state import State, UserObject

_MARGIN = 1e-4  # Forests and neighbours give probabilities of exactly 0.


@dataclass(frozen=True)
class SklearnBase(BaseModel):
    kind = "sklearn-base"

    parts: list[tuple[Indices, Any]]  # some labels, and the classifier fitted to them
    prior: Floats  # for a label that is too rare to learn

    def log_odds(self, features: Any) -> Floats:
        count = count_rows(features)
        scores = np.tile(logit(self.prior), (count, 1))
        for labels, classifier in self.parts:
            scores[:, labels] = _scores(classifier, features, len(labels))
        if np.isnan(scores).any():
            raise InputError(f"base gives NaN for example {np.isnan(scores).any(1).argmax()}")
        return scores.clip(-50, 50)

    @property
    def shape(self) -> tuple[None, int]:
        return None, len(self.prior)

    def get_state(self) -> State:
        parts = [[labels, UserObject(fitted, "base classifier")] for labels, fitted in self.parts]
        return {"parts": parts, "prior": self.prior}

    def check(self) -> None:
        require(False, "it claims to hold a base classifier of your own")


def check_base(base: Any) -> None:
    if isinstance(base, type) or not hasattr(base, "get_params") or not is_classifier(base):
        raise InputError(f"base must be an instance of a scikit-learn classifier; got {base!r}")


def reads_text(base: Any) -> bool:
    return any(not get_tags(part).input_tags.two_d_array for part in _parts(base))


def reads_columns(base: Any) -> bool:
    """Whether a data frame's one column of strings is, for `base`, a column and not texts."""
    return any(
        isinstance(part, ColumnTransformer) or get_tags(part).input_tags.categorical
        for part in _parts(base)
    )


def _parts(base: Any) -> list[BaseEstimator]:
    return [each for each in base.get_params().values() if isinstance(each, BaseEstimator)]


def submit(data: FoldedData, runtime: Runtime, base: BaseEstimator) -> PendingFit:
    """Fit a clone to each fold, and one to all rows. No checkpoint could hold them."""
    # A label that one fold cannot learn is learned in none, or its scores would give it away.
    states = [(data.labels[~held] == state).any(0) for held in data.held_out() for state in (0, 1)]
    learned, scores = np.flatnonzero(np.all(states, 0)), np.empty(data.labels.shape, np.float32)
    for held in data.held_out():
        model = _fit_rows(data, base, np.flatnonzero(~held), learned)
        scores[held] = model.log_odds(_safe_indexing(data.features, np.flatnonzero(held)))
    fitted = FittedBase(_fit_rows(data, base, np.arange(len(scores)), learned), scores)
    return lambda: fitted


def _fit_rows(data: FoldedData, base: Any, rows: Indices, labels: Indices) -> SklearnBase:
    """One classifier for all labels if it can be, and otherwise one for each."""
    tags, complete = get_tags(base), (data.labels != UNKNOWN)[:, labels].all()
    if not tags.target_tags.single_output and len(labels):
        if not complete:
            raise InputError(f"base, a {type(base).__name__}, cannot learn with unknown labels")
        return SklearnBase([(labels, _fitted(data, base, rows, labels))], data.prior)
    jointly = tags.target_tags.multi_output or tags.classifier_tags.multi_label
    if jointly and complete and len(labels) > 1:
        with suppress(InputError):  # A pipeline has its last step's tags, whatever comes before.
            return SklearnBase([(labels, _fitted(data, base, rows, labels))], data.prior)
    parts = [
        (labels[[index]], _fitted(data, base, rows[data.labels[rows, label] != UNKNOWN], label))
        for index, label in enumerate(labels)
    ]
    return SklearnBase(parts, data.prior)


def _fitted(data: FoldedData, base: Any, rows: Indices, labels: Any) -> Any:
    classifier, targets = clone(base), data.labels[:, labels][rows].astype(np.int64)
    for name, value in classifier.get_params().items():
        if name.endswith("random_state") and value is None:
            classifier.set_params(**{name: data.seed})
    weights = _weights(classifier, data.weights[rows]) if np.ptp(data.weights) else {}
    try:
        return classifier.fit(_safe_indexing(data.features, rows), targets, **weights)
    except (AttributeError, TypeError, ValueError) as error:
        what = f"label {labels}" if targets.ndim == 1 else f"the {len(labels)} labels that vary"
        given = type(data.features).__name__
        raise InputError(
            f"base, a {type(base).__name__}, could not learn {what} from {len(rows)} rows of a "
            f"{given}: {error}"
        ) from error


def takes_weights(classifier: Any) -> bool:
    while isinstance(classifier, Pipeline):
        classifier = classifier.steps[-1][1]
    return has_fit_parameter(classifier, "sample_weight")


def _weights(classifier: Any, weights: Floats) -> dict[str, Floats]:
    """Without them, the calibration and the structure still follow the weights."""
    if not takes_weights(classifier):
        return {}
    prefix = ""
    while isinstance(classifier, Pipeline):
        name, classifier = classifier.steps[-1]
        prefix += f"{name}__"
    return {f"{prefix}sample_weight": weights}


def _scores(classifier: Any, features: Any, count: int) -> Floats:
    if hasattr(classifier, "predict_proba"):
        found = classifier.predict_proba(features)
        if isinstance(found, list):  # A table per label.
            found = np.column_stack([each[:, -1] for each in found])
        elif count == 1 and found.shape[1] == 2:
            found = found[:, 1:]
        scores = logit(np.asarray(found), _MARGIN)
    elif hasattr(classifier, "decision_function"):
        scores = classifier.decision_function(features)
    else:
        scores = classifier.predict(features) * np.float32(2) - 1
    scores = np.reshape(scores, (len(scores), -1))
    if scores.shape[1] != count:
        raise InputError(
            f"base scores {scores.shape[1]} labels, but was given {count}; it must be one that "
            "can be cloned and fitted anew"
        )
    return scores
