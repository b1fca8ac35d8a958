"""The text classifier's whole jobs, beside TF-IDF and an L1 LinearSVC per label, on one thread.

    python benchmarks/texts.py DATA

Both train on the first 4,000 texts of GoEmotions, and their times include making the features.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import gspen
from gspen.tables import table

_NUM_TEXTS = 4000
_NUM_SINGLE_TEXTS = 200


class Row(NamedTuple):
    """A job's median seconds, and the F1 of each side's model."""

    job: str
    seconds: float
    peer_seconds: float
    f1: float
    peer_f1: float

    @property
    def times_as_fast(self) -> float:
        return self.peer_seconds / self.seconds


def linear_svms() -> Pipeline:
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True),
    )
    svm = LinearSVC(penalty="l1", dual=False, random_state=0)
    return make_pipeline(features, OneVsRestClassifier(svm))


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def compare(data: Path, repeats: int = 3, scored_on: str = "test.csv") -> list[Row]:
    """Time training and one text's prediction, in a warm process. The two sides take turns."""
    train, new = (gspen.read(data / "goemotions" / name) for name in ("train.csv", scored_on))
    X, y = train.X[:_NUM_TEXTS], train.y[:_NUM_TEXTS]
    models = gspen.MultiLabelClassifier(random_state=0), linear_svms()
    training, predicting = ([], []), ([], [])
    torch.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        models[0].fit(X, y).predict(X[:1])  # It compiles or loads the kernels.
        for _ in range(repeats):
            for model, fits, predictions in zip(models, training, predicting, strict=True):
                fits.append(seconds_of(model.fit, X, y))
                predictions += [seconds_of(model.predict, [x]) for x in new.X[:_NUM_SINGLE_TEXTS]]
    f1s = [f1_score(new.y, model.predict(new.X), average="samples") for model in models]
    return [
        Row(f"Training on {_NUM_TEXTS:,} texts", *map(statistics.median, training), *f1s),
        Row("Predicting one text", *map(statistics.median, predicting), *f1s),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folder goemotions")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--validate", action="store_true", help="score dev.csv, and not test.csv")
    options = parser.parse_args()
    rows = compare(options.data, options.repeats, "dev.csv" if options.validate else "test.csv")
    cells = [
        [
            row.job,
            *(f"{1e3 * seconds:,.2f}" for seconds in (row.seconds, row.peer_seconds)),
            f"{row.times_as_fast:.2f}",
            f"{100 * row.f1:.1f} / {100 * row.peer_f1:.1f}",
        ]
        for row in rows
    ]
    print(table(["job", "gspen, ms", "peer, ms", "times as fast", "F1, gspen / peer"], cells))


if __name__ == "__main__":
    main()
