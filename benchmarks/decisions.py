"""Tuned decisions, and how well a record's confidence is calibrated.

python benchmarks/decisions.py --data FOLDER [--models FOLDER] [goemotions emotions scene yeast]
"""

import argparse
import copy
import tempfile
from pathlib import Path

import numpy as np

import gspen
from gspen.rows.metrics import METRICS, precision_and_recall
from gspen.tables import table

SETS = ("goemotions", "emotions", "scene", "yeast")
NUM_TEXTS, PRECISION = 4000, 0.8


def load(folder: Path, name: str) -> list[tuple]:
    """Return X and y for training, tuning and testing. A set with no dev file halves its test."""
    if name == "goemotions":
        files = [gspen.read(folder / name / f"{part}.csv") for part in ("train", "dev", "test")]
        assert all(data.label_names == files[0].label_names for data in files)
        train, *others = files
        return [(train.X[:NUM_TEXTS], train.y[:NUM_TEXTS]), *((data.X, data.y) for data in others)]
    train, test = (gspen.read(folder / name / f"{name}-{part}.arff") for part in ("train", "test"))
    halves = np.array_split(np.random.default_rng(0).permutation(len(test.y)), 2)
    return [(train.X, train.y), *((test.X[rows], test.y[rows]) for rows in halves)]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error, over ten bins of equal width."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def confidence_error(classifier, X, y: np.ndarray, known: np.ndarray | None = None) -> str:
    """Return the error, and in brackets what chance alone would give if there were none."""
    answers = classifier.pipeline_.answer(X, known=known)
    confidence = answers.confidence
    draws = np.random.default_rng(0).random((100, len(y))) < confidence
    by_chance = np.mean([calibration_error(confidence, right) for right in draws])
    return f"{calibration_error(confidence, (answers.labels == y).all(1)):.3f} ({by_chance:.3f})"


def figures(classifier, X, y: np.ndarray) -> list[str]:
    scores = classifier.evaluate(X, y) | precision_and_recall(y, classifier.predict(X))
    known = np.where(np.random.default_rng(0).random(y.shape) < 0.5, y, np.nan)
    names = ("f1", "macro_f1", "micro_f1", "exact_match", "precision", "recall")
    errors = [confidence_error(classifier, X, y), confidence_error(classifier, X, y, known)]
    return [*(f"{100 * scores[name]:.1f}" for name in names), *errors]


def run(folder: Path, name: str, models: Path) -> None:
    train, dev, test = load(folder, name)
    path = models / f"{name}.gspen"
    if not path.exists():
        gspen.MultiLabelClassifier(random_state=0).fit(*train).save(path)
    classifier = gspen.load(path)

    probabilities = classifier.predict_proba(test[0])
    is_sure = probabilities > 0.9
    gap = probabilities[is_sure].mean() - test[1][is_sure].mean()
    print(
        f"\n{name}: a file of {path.stat().st_size / 1e6:.1f} MB; the {is_sure.sum():,} "
        f"probabilities above 0.9, less the share that is right: {100 * gap:+.1f} points"
    )
    rows = [["nothing", *figures(classifier, *test)]]
    if name != "goemotions":  # Untuned, it may be scored on both halves, with less noise.
        whole = map(np.concatenate, zip(dev, test, strict=True))
        rows.append(["nothing (whole test set)", *figures(classifier, *whole)])
    goals = [*({"metric": metric} for metric in METRICS[1:]), {"precision": PRECISION}]
    for goal in goals:
        tuned = copy.copy(classifier).tune(*dev, **goal)
        rows.append([goal.get("metric", f"precision {PRECISION}"), *figures(tuned, *test)])
    scores = ["F1", "macro F1", "micro F1", "exact", "precision", "recall"]
    print(table(["tuned for", *scores, "ECE (by chance)", "with half known"], rows, left=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, help="Keep the models here, and reuse them.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sets:
            run(arguments.data, name, arguments.models or Path(scratch))
