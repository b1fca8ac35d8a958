"""`MultiTargetClassifier`'s four models beside their peers, on `thyroid`, `xrays` and `cars`.

python benchmarks/targets.py DATA [SET ...] [--models struct gspen] [--no-peers] [--validate]

The score is the share of whole rows that are right or, for `cars`, of the hidden cells. With
--validate it never opens a test file, and scores a part of the training file: use that to choose
defaults.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import gspen
from gspen.base.bootstrap import ratio_interval
from gspen.tables import table

SETS = ("thyroid", "xrays", "cars")
MODELS = ("unary", "struct", "spen", "gspen")
PEERS = {
    "extra trees": ExtraTreesClassifier(300, n_jobs=-1, random_state=0),
    "RBF SVM": SVC(C=10),
    "boosting": HistGradientBoostingClassifier(
        learning_rate=0.05, l2_regularization=1.0, early_stopping=False, random_state=0
    ),
}
MAX_CLASSES_FOR_BOOSTING = 32  # It grows a tree per class in each round.


class Split(NamedTuple):
    """X is None, and `known` is not, for a set with no features."""

    X: pd.DataFrame | None
    y: pd.DataFrame
    X_test: pd.DataFrame | None
    y_test: pd.DataFrame
    known: pd.DataFrame | None

    def terms(self, predicted: pd.DataFrame | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how much of each row is right, and out of how much."""
        right = np.asarray(predicted) == self.y_test.to_numpy()
        if self.known is None:
            return right.all(1) * 1.0, np.ones(len(right))
        is_hidden = self.known.isna().to_numpy()
        return (right & is_hidden).sum(1) * 1.0, is_hidden.sum(1) * 1.0


def load(folder: Path, *, validate: bool) -> Split:
    train = pd.read_csv(folder / "train.csv")
    targets = [name for name in train if name.startswith("y_")]
    has_features = len(targets) < train.shape[1]
    if validate:
        # No test row of `cars` occurs in training, so its equal rows are held out together.
        groups = np.arange(len(train)) if has_features else train.groupby(targets).ngroup()
        random = np.random.default_rng(0)
        is_held_out = (random.permutation(max(groups) + 1) % 4 == 0)[groups]
        train, test = train[~is_held_out], train[is_held_out]
        known = None if has_features else test.mask(random.random(test.shape) < 0.5)
    else:
        test = pd.read_csv(folder / "test.csv")
        known = None if has_features else pd.read_csv(folder / "test-half.csv")
    X, X_test = (part.drop(columns=targets) if has_features else None for part in (train, test))
    return Split(X, train[targets], X_test, test[targets], known)


def fit_peer(peer: BaseEstimator, split: Split, classes: np.ndarray) -> np.ndarray:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, clone(peer)).fit(split.X, classes).predict(split.X_test)


def per_column(peer: BaseEstimator, split: Split) -> np.ndarray:
    return np.column_stack([fit_peer(peer, split, split.y[name].to_numpy()) for name in split.y])


def over_combinations(peer: BaseEstimator, split: Split) -> np.ndarray:
    combinations, places = np.unique(split.y.to_numpy(str), axis=0, return_inverse=True)
    return combinations[fit_peer(peer, split, places.ravel())]


def neighbours(decay: float, split: Split) -> np.ndarray:
    """Each training row votes with the weight exp(−decay · the known cells in which it differs)."""
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(split.y)
    rows = encoder.transform(split.y)
    matches = encoder.transform(split.known) @ rows.T
    votes = np.exp(decay * (matches - matches.max(1, keepdims=True))) @ rows
    return encoder.inverse_transform(votes)


def peers_for(split: Split) -> Iterator[tuple[str, Callable[[Split], np.ndarray]]]:
    if split.X is None:
        yield "each column's mode", partial(neighbours, 0.0)
        for decay in (1.0, 2.0, 4.0):
            yield f"neighbours, decay {decay:g}", partial(neighbours, decay)
        return
    for name, peer in PEERS.items():
        if name != "boosting" or len(split.y.drop_duplicates()) <= MAX_CLASSES_FOR_BOOSTING:
            yield f"{name}, per column", partial(per_column, peer)
            yield f"{name}, over combinations", partial(over_combinations, peer)


def file_size(classifier: gspen.MultiTargetClassifier) -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gspen"
        classifier.save(path)
        return path.stat().st_size


def run(name: str, options: argparse.Namespace) -> None:
    split = load(options.data / name, validate=options.validate)
    metric = "exact_match" if split.known is None else "accuracy"
    rows, right = [], {}

    def record(method: str, runs: list[np.ndarray], seconds: float, size: str = "") -> None:
        by_run = np.array([split.terms(predicted)[0] for predicted in runs])
        right[method], scores = by_run.mean(0), 100 * by_run.sum(1) / totals.sum()
        rows.append([method, f"{scores.mean():.2f} ± {scores.std():.2f}", f"{seconds:.0f}", size])

    _, totals = split.terms(split.y_test)
    for method, predict in peers_for(split) if options.peers else ():
        start = time.perf_counter()
        predicted = predict(split)
        record(method, [predicted], time.perf_counter() - start)
    for model in options.models:
        runs, seconds = [], []
        for seed in range(options.seeds):
            classifier = gspen.MultiTargetClassifier(model=model, metric=metric, random_state=seed)
            start = time.perf_counter()
            classifier.fit(split.X, split.y)
            seconds.append(time.perf_counter() - start)
            runs.append(classifier.predict(split.X_test, known=split.known))
        record(model, runs, np.mean(seconds), f"{file_size(classifier) / 1e6:.2f}")

    print(table([name, metric, "seconds", "MB"], rows, left=1))
    best_peer = max(right.keys() - set(MODELS), key=lambda x: right[x].sum(), default=None)
    for other in ("struct", best_peer):
        if "gspen" in right and other in right:
            gains = 100 * (right["gspen"] - right[other])
            low, high = ratio_interval(gains, totals)
            mean = gains.sum() / totals.sum()
            print(f"gspen less {other}: {mean:+.2f}, paired 95% interval {low:+.2f} to {high:+.2f}")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.sets:
        run(name, options)


if __name__ == "__main__":
    main()
