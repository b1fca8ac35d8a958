"""What users run today: scikit-learn's logistic regression, extra trees and classifier chains.

Each peer's penalty and F1 threshold are chosen on a fifth of the training rows. It is then fitted
to all of them.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import ExtraTreeRegressor

from gspen.decisions.thresholds import best_threshold
from gspen.rows.metrics import label_set_score

Peer = Callable[[Any, np.ndarray, Any], np.ndarray]
"""From training features, their labels and new features, to probabilities."""

warnings.simplefilter("ignore", ConvergenceWarning)


def log_losses(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return -np.log(np.where(truth == 1, probabilities, 1 - probabilities).clip(1e-7), dtype=float)


def _in_threads(function: Callable[[Any], Any], items: Any) -> Any:
    return Parallel(-1, prefer="threads", return_as="generator")(map(delayed(function), items))


def logistic(X: Any, y: np.ndarray, new: Any, **penalty: float) -> np.ndarray:
    def one(labels: np.ndarray) -> np.ndarray:
        if not np.ptp(labels):
            return np.full(new.shape[0], labels[0])
        fitted = LogisticRegression(solver="liblinear", random_state=0, **penalty).fit(X, labels)
        return fitted.predict_proba(new)[:, 1]

    return np.column_stack(list(_in_threads(one, y.T)))


def chain(X: Any, y: np.ndarray, new: Any, **penalty: float) -> np.ndarray:
    varying = np.flatnonzero(np.ptp(y, axis=0))
    link = LogisticRegression(solver="liblinear", random_state=0, **penalty)
    fitted = ClassifierChain(link, order="random", random_state=0).fit(X, y[:, varying])
    probabilities = np.tile(y[0].astype(float), (new.shape[0], 1))
    probabilities[:, varying] = fitted.predict_proba(new)
    return probabilities


def trees(X: Any, y: np.ndarray, new: Any) -> np.ndarray:
    """A tree at a time, and fewer on large sets: a forest over 983 labels takes gigabytes."""
    count, columns = int(np.clip(4e7 // y.size, 20, 500)), X.tocsc() if sparse.issparse(X) else X

    def one(seed: int) -> np.ndarray:
        tree = ExtraTreeRegressor(max_features="sqrt", min_samples_leaf=2, random_state=seed)
        return tree.fit(columns, y).predict(new)

    return sum(_in_threads(one, range(count))) / count


def _best_penalty(X: Any, y: np.ndarray, new: Any, truth: np.ndarray) -> dict[str, float]:
    """By the log loss of at most 24 labels, from the rarest to the most frequent."""
    some = np.argsort(y.sum(0))[:: -(-y.shape[1] // 24)]
    return min(
        ({"l1_ratio": ratio, "C": C} for ratio, C in product((0, 1), (0.03, 0.3, 1, 3))),
        key=lambda each: log_losses(logistic(X, y[:, some], new, **each), truth[:, some]).sum(),
    )


def _features(X: Any, new: Any) -> tuple[Any, Any]:
    if isinstance(X, list):
        encoder = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    elif sparse.issparse(X):
        return sparse.csr_matrix(X), sparse.csr_matrix(new)
    elif isinstance(X, pd.DataFrame):
        numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        is_number = make_column_selector(dtype_include="number")
        encoder = make_column_transformer((numbers, is_number), remainder=categories)
    else:
        encoder = StandardScaler()
    return encoder.fit_transform(X), encoder.transform(new)


def run(name: str, X: Any, y: np.ndarray, new: Any) -> tuple[np.ndarray, float]:
    """The probabilities for `new`, and the threshold for F1."""
    (X, new), held = _features(X, new), np.random.default_rng(0).permutation(len(y)) % 5 == 0
    split = X[~held], y[~held], X[held]
    peer: Peer = PEERS[name]
    if peer is not trees:
        peer = partial(peer, **_best_penalty(*split, y[held]))
    validated = peer(*split)
    threshold = best_threshold(lambda cut: label_set_score("f1", y[held], validated > cut))
    return peer(X, y, new), threshold


PEERS = {"logistic": logistic, "extra trees": trees, "chain": chain}
