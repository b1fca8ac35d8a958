"""The commands' work on label sets."""

import csv
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gspen.cli.checks import check_enough
from gspen.errors import InputError
from gspen.estimators.classifier import MultiLabelClassifier
from gspen.formats import Dataset, read_for_model
from gspen.metrics import label_set_metrics

_DECIMALS = 6


def describe(data: Dataset) -> str:
    lines = [
        f"{len(data.y):,} examples",
        f"labels, from {data.label_source}: {_some(data.label_names)}",
        f"features: {_some(data.feature_columns)}",
        *(f"ignored: {name} ({reason})" for name, reason in data.ignored.items()),
    ]
    return "\n  ".join(lines)


def fit(
    data: Dataset, path: Path, valid: Path | None, settings: dict[str, Any]
) -> MultiLabelClassifier:
    usable = ~np.isnan(data.y).all(1) & (True if data.weights is None else data.weights > 0)
    check_enough(path, int(usable.sum()), to_split=valid is None)
    X_val = y_val = None
    if valid is not None:
        held = read_for_model(
            valid,
            feature_names=data.feature_names,
            num_features=len(data.feature_names),
            label_names=data.label_names,
            labelled=True,
        )
        _check_scorable(held, valid)
        if unseen := held.label_names[len(data.label_names) :]:
            message = f"{valid}: labels unseen in training are ignored: {', '.join(unseen)}"
            warnings.warn(message, stacklevel=1)
        X_val, y_val = held.X, held.y[:, : len(data.label_names)]
    classifier = MultiLabelClassifier(**settings)._fit(data.X, data.y, data.weights, X_val, y_val)
    classifier._feature_names, classifier.label_names_ = data.feature_names, data.label_names
    classifier._labels_named = True
    return classifier


def predict(
    classifier: MultiLabelClassifier, path: Path, form: str, top: int | None
) -> Iterator[str]:
    if form == "csv" and top is not None:
        raise InputError("--top goes with --format jsonl; a CSV has a column for every label")
    probabilities, chosen = classifier._predict(_read(classifier, path, labelled=False).X)
    names = np.array(classifier.label_names_, dtype=object)
    if form == "csv":
        # Labels are a JSON array and headings have a prefix, so no name can run as a formula.
        yield _csv_line(["labels", *(f"p({name})" for name in names)])
    for on, row in zip(chosen == 1, probabilities, strict=True):
        if form == "csv":
            labels = json.dumps(names[on].tolist(), ensure_ascii=False)
            yield _csv_line([labels, *(f"{belief:.{_DECIMALS}f}" for belief in row)])
        else:
            shown = slice(None) if top is None else np.argsort(-row, kind="stable")[:top]
            beliefs = dict(zip(names[shown], row[shown].round(_DECIMALS).tolist(), strict=True))
            record = {"labels": names[on].tolist(), "probabilities": beliefs}
            yield json.dumps(record, ensure_ascii=False) + "\n"


def evaluate(classifier: MultiLabelClassifier, path: Path) -> dict[str, float]:
    data = _read(classifier, path, labelled=True)
    _check_scorable(data, path)
    if unseen := data.label_names[len(classifier.label_names_) :]:
        warnings.warn(
            f"labels unseen in training count as misses: {', '.join(unseen)}", stacklevel=1
        )
    return label_set_metrics(data.y, np.pad(classifier.predict(data.X), [(0, 0), (0, len(unseen))]))


def _read(classifier: MultiLabelClassifier, path: Path, *, labelled: bool) -> Dataset:
    return read_for_model(
        path,
        feature_names=classifier._feature_names,
        num_features=classifier.n_features_in_,
        label_names=classifier.label_names_,
        labelled=labelled,
        labels_named=classifier._labels_named,
    )


def _check_scorable(data: Dataset, path: Path) -> None:
    check_enough(path, int((~np.isnan(data.y)).any(1).sum()))
    if data.weights is not None:
        message = f"{path}: row weights count only in training, so all rows are scored alike"
        warnings.warn(message, stacklevel=1)


def _some(names: list[str]) -> str:
    shown = names if len(names) <= 6 else [*names[:3], "...", *names[-2:]]
    return f"{', '.join(shown)} ({len(names):,} columns)"


def _csv_line(cells: list[str]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()
