"""The user's own scikit-learn classifier as the base model.

It reads X as the user gave it, so here the features may also be texts or a data frame.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from gspen.errors import InputError, warn
from gspen.matrices import Floats, Indices, Matrix, count_rows, take
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, logit
from gspen.storage.checks import require
from gspen.storage.state import State, UserObject

_MARGIN = 1e-4  # Forests and neighbours give probabilities of exactly 0.
_MAX_LOG_ODDS = 50


@dataclass(frozen=True)
class SklearnBase(BaseModel):
    """Fitted clones of the user's classifier, each for one label or several."""

    kind = "sklearn-base"

    parts: list[tuple[Indices, BaseEstimator]]  # some labels, and the classifier fitted to them
    prior: Floats  # for a label that is too rare to learn

    def log_odds(self, features: Matrix) -> Floats:
        log_odds = np.tile(logit(self.prior), (count_rows(features), 1))
        for labels, classifier in self.parts:
            log_odds[:, labels] = _predict_log_odds(classifier, features, len(labels))
        has_nan = np.isnan(log_odds).any(1)
        if has_nan.any():
            raise InputError(f"base gives NaN for example {has_nan.argmax()}")
        return log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)

    @property
    def shape(self) -> tuple[None, int]:
        return None, len(self.prior)

    def get_state(self) -> State:
        parts = [[labels, UserObject(fitted, "base classifier")] for labels, fitted in self.parts]
        return {"parts": parts, "prior": self.prior}

    def check(self) -> None:
        require(False, "it claims to hold a base classifier of your own")


def check_base(base: object, *, is_stacked: bool = True) -> None:
    """Raise unless `base` is an instance of a scikit-learn classifier, in a recipe that stacks."""
    if isinstance(base, type) or not hasattr(base, "get_params") or not is_classifier(base):
        raise InputError(f"base must be an instance of a scikit-learn classifier; got {base!r}")
    if not is_stacked:
        raise InputError("base needs a recipe whose scores are a 'blend', as the default's")


def reads_text(base: BaseEstimator) -> bool:
    """Return whether some step of `base` takes texts, as a vectoriser does."""
    return any(not get_tags(step).input_tags.two_d_array for step in _nested_estimators(base))


def reads_columns(base: BaseEstimator) -> bool:
    """Return whether `base` takes a data frame's one column of strings as categories, not texts."""
    return any(
        isinstance(step, ColumnTransformer) or get_tags(step).input_tags.categorical
        for step in _nested_estimators(base)
    )


def warn_if_weights_are_ignored(base: BaseEstimator | None, weights: Floats) -> None:
    """Warn if the weights differ, and neither `base` nor its last step takes `sample_weight`."""
    if base is not None and np.ptp(weights) > 0 and _weight_parameter(base) is None:
        warn("base takes no sample_weight, so only what is put on top of it is weighted")


def submit(data: FoldedData, runtime: Runtime, base: BaseEstimator) -> PendingFit:
    """Fit a clone to each fold, and one to all rows.

    Every worker fits them all, and none is checkpointed, as a file cannot hold the user's code.
    """
    labels = _learnable_labels(data)
    out_of_fold = np.empty(data.labels.shape, np.float32)
    for held_out in data.held_out():
        model = _fit(data, base, np.flatnonzero(~held_out), labels)
        out_of_fold[held_out] = model.log_odds(take(data.features, np.flatnonzero(held_out)))
    model = _fit(data, base, np.arange(len(data.labels)), labels)
    return lambda: FittedBase(model, out_of_fold)


def _learnable_labels(data: FoldedData) -> Indices:
    """Return the labels that are both on and off in the training rows of every fold.

    A label that one fold cannot learn is learned in none, or its scores would give it away.
    """
    is_learnable = np.ones(data.labels.shape[1], bool)
    for held_out in data.held_out():
        training = data.labels[~held_out]
        is_learnable &= (training == 0).any(0) & (training == 1).any(0)
    return np.flatnonzero(is_learnable)


def _fit(data: FoldedData, base: BaseEstimator, rows: Indices, labels: Indices) -> SklearnBase:
    """Fit one clone to all these labels if that is possible, and otherwise one to each."""
    tags = get_tags(base)
    are_all_known = (data.labels != UNKNOWN)[:, labels].all()
    must_fit_jointly = not tags.target_tags.single_output and len(labels) > 0
    if must_fit_jointly:
        if not are_all_known:
            raise InputError(f"base, a {type(base).__name__}, cannot learn with unknown labels")
        return SklearnBase([(labels, _fit_clone(data, base, rows, labels))], data.prior)

    can_fit_jointly = tags.target_tags.multi_output or tags.classifier_tags.multi_label
    if can_fit_jointly and are_all_known and len(labels) > 1:
        with suppress(InputError):  # A pipeline has its last step's tags, whatever comes before.
            return SklearnBase([(labels, _fit_clone(data, base, rows, labels))], data.prior)

    parts = []
    for label in labels:
        known_rows = rows[data.labels[rows, label] != UNKNOWN]
        parts.append((np.array([label]), _fit_clone(data, base, known_rows, label)))
    return SklearnBase(parts, data.prior)


def _fit_clone(
    data: FoldedData, base: BaseEstimator, rows: Indices, labels: Indices | int
) -> BaseEstimator:
    """Fit a seeded clone to these rows of one label, or of several."""
    classifier = clone(base)
    for name, value in classifier.get_params().items():
        if name.endswith("random_state") and value is None:
            classifier.set_params(**{name: data.seed})

    options = {}
    parameter = _weight_parameter(classifier) if np.ptp(data.weights) > 0 else None
    if parameter is not None:
        options[parameter] = data.weights[rows]

    targets = data.labels[:, labels][rows].astype(np.int64)
    try:
        return classifier.fit(take(data.features, rows), targets, **options)
    except (AttributeError, TypeError, ValueError) as error:
        is_single = targets.ndim == 1
        what = f"label {labels}" if is_single else f"the {targets.shape[1]} labels that vary"
        raise InputError(
            f"base, a {type(base).__name__}, could not learn {what} from {len(rows)} rows of a "
            f"{type(data.features).__name__}: {error}"
        ) from error


def _predict_log_odds(classifier: BaseEstimator, features: Matrix, num_labels: int) -> Floats:
    """Return `[n, num_labels]`, by the most informative method that the classifier has."""
    if hasattr(classifier, "predict_proba"):
        probabilities = classifier.predict_proba(features)
        if isinstance(probabilities, list):  # It has a table for each label.
            probabilities = np.column_stack([table[:, -1] for table in probabilities])
        elif num_labels == 1 and probabilities.shape[1] == 2:
            probabilities = probabilities[:, 1:]
        log_odds = logit(np.asarray(probabilities), _MARGIN)
    elif hasattr(classifier, "decision_function"):
        log_odds = classifier.decision_function(features)
    else:
        log_odds = classifier.predict(features) * np.float32(2) - 1
    log_odds = np.reshape(log_odds, (len(log_odds), -1))
    if log_odds.shape[1] != num_labels:
        raise InputError(
            f"base scores {log_odds.shape[1]} labels, but was given {num_labels}; it must be one "
            "that can be cloned and fitted anew"
        )
    return log_odds


def _weight_parameter(classifier: BaseEstimator) -> str | None:
    """Return the name by which `fit` takes the rows' weights, or None if it takes none."""
    prefix = ""
    while isinstance(classifier, Pipeline):
        name, classifier = classifier.steps[-1]
        prefix += f"{name}__"
    return f"{prefix}sample_weight" if has_fit_parameter(classifier, "sample_weight") else None


def _nested_estimators(base: BaseEstimator) -> list[BaseEstimator]:
    return [value for value in base.get_params().values() if isinstance(value, BaseEstimator)]
