"""The commands' work on label sets."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gspen.cli.checks import Layout, check_enough
from gspen.cli.delimited import DELIMITERS, table_line
from gspen.decoding.rules import Rules
from gspen.encoders.columns import column_kinds
from gspen.errors import InputError
from gspen.estimators.classifier import Classifier
from gspen.formats import Dataset, Expected, read_for_model, read_rules, stream_for_model
from gspen.formats.dataset import NOTATION
from gspen.formats.notation import Notation
from gspen.metrics import label_set_metrics

_DECIMALS = 6
_ROLES = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}


def describe(data: Dataset) -> str:
    if isinstance(data.X, list):
        features = [f"{'pictures' if _has_pictures(data) else 'texts'}: {data.feature_columns[0]}"]
    elif kinds := column_kinds(data.X):
        features = [
            f"{role}: {_some([name for name in kinds if kinds[name] == kind], 'columns')}"
            for kind, role in _ROLES.items()
            if kind in kinds.values()
        ]
    else:
        features = [f"features: {_some(data.feature_columns, 'columns')}"]
    unit = "labels" if data.label_source.startswith(("column ", "the start")) else "columns"
    lines = [
        f"{len(data.y):,} examples",
        f"labels, from {data.label_source}: {_some(data.label_names, unit)}",
        *features,
        *(
            f"ignored: {name or 'the unnamed column'} ({reason})"
            for name, reason in data.ignored.items()
        ),
    ]
    return "\n  ".join(lines)


def fit(
    data: Dataset, path: Path, valid: Path | None, layout: Layout, settings: dict[str, Any]
) -> Classifier:
    if "scheme" in settings:
        raise InputError(f"--scheme is for sequences, but {path} holds label sets")
    has_texts = isinstance(data.X, list) or "text" in column_kinds(data.X).values()
    if "encoder" in settings and not has_texts:
        raise InputError(f"--encoder is for texts or pictures, but {path} holds neither")
    settings = {**settings, "rules": _rules(data, settings.get("rules")) or None}
    usable = ~np.isnan(data.y).all(1) & (True if data.weights is None else data.weights > 0)
    check_enough(path, int(usable.sum()), to_split=valid is None)
    X_val = y_val = None
    if valid is not None:
        held = read_for_model(valid, _expected_like(data), **layout)
        _check_scorable(held, valid)
        if unseen := held.label_names[len(data.label_names) :]:
            message = f"{valid}: labels unseen in training are ignored: {', '.join(unseen)}"
            warnings.warn(message, stacklevel=1)
        X_val, y_val = held.X, held.y[:, : len(data.label_names)]
    return Classifier(**settings)._fit(
        data.X,
        data.y,
        data.weights,
        X_val,
        y_val,
        feature_names=data.feature_names,
        label_names=data.label_names,
    )


def predict(classifier: Classifier, path: Path, form: str, top: int | None) -> Iterator[str]:
    if form in DELIMITERS and top is not None:
        raise InputError("--top goes with --format jsonl; a table has a column for every label")
    model = _expected(classifier)
    classifier.verbose = model.pictures
    for batch, data in enumerate(stream_for_model(path, model)):
        probabilities, chosen = classifier._predict(data.X)
        if form in DELIMITERS and not batch:
            # Labels are a JSON array and headings have a prefix, so no name can run as a formula.
            headings = (f"p({name})" for name in model.label_names)
            yield table_line([*(["id"] if data.ids else []), "labels", *headings], form)
        yield from _lines(data.ids, model.label_names, probabilities, chosen, form, top)


def read_labelled(classifier: Classifier, path: Path, layout: Layout) -> Dataset:
    """X as the classifier takes it. y has its labels, and then any others of the file."""
    data = read_for_model(path, _expected(classifier), **layout)
    unseen = data.label_names[len(classifier.label_names_) :]
    if not classifier._labels_named and not all(name.isdecimal() for name in unseen):
        raise InputError(
            f"{path}: the model's labels have no names, so list them by number, from 0"
        )
    _check_scorable(data, path)
    return data


def _lines(
    ids: list[str] | None,
    label_names: list[str],
    probabilities: np.ndarray,
    chosen: np.ndarray,
    form: str,
    top: int | None,
) -> Iterator[str]:
    names = np.array(label_names, dtype=object)
    for index, (on, row) in enumerate(zip(chosen == 1, probabilities, strict=True)):
        key = {"id": ids[index]} if ids else {}
        if form in DELIMITERS:
            labels = json.dumps(names[on].tolist(), ensure_ascii=False)
            figures = (f"{belief:.{_DECIMALS}f}" for belief in row)
            yield table_line([*key.values(), labels, *figures], form)
        else:
            shown = slice(None) if top is None else np.argsort(-row, kind="stable")[:top]
            beliefs = dict(zip(names[shown], row[shown].round(_DECIMALS).tolist(), strict=True))
            record = {**key, "labels": names[on].tolist(), "probabilities": beliefs}
            yield json.dumps(record, ensure_ascii=False) + "\n"


def evaluate(classifier: Classifier, path: Path, layout: Layout) -> dict[str, float]:
    data, classifier.verbose = read_labelled(classifier, path, layout), True
    if unseen := data.label_names[len(classifier.label_names_) :]:
        warnings.warn(
            f"labels unseen in training count as misses: {', '.join(unseen)}", stacklevel=1
        )
    return label_set_metrics(
        data.y,
        np.pad(classifier.predict(data.X), [(0, 0), (0, len(unseen))]),
    )


def _rules(data: Dataset, file: Path | None) -> list[tuple[str, str, str]]:
    """Those of the data's hierarchy and of the rules file, checked while the file can be named."""
    sources = {data.label_source: data.rules, str(file): read_rules(file) if file else []}
    rules: list[tuple[str, str, str]] = []
    for source, listed in sources.items():
        if listed:
            rules = list(dict.fromkeys([*rules, *listed]))
            try:
                Rules(rules, data.label_names)
            except InputError as error:
                raise InputError(f"{source}: {error}") from None
            kinds = Counter(kind for kind, _, _ in dict.fromkeys(listed))
            counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
            print(f"  rules, from {source}: {counts}", file=sys.stderr)
    return rules


def _expected(classifier: Classifier) -> Expected:
    return classifier._reader.expected(classifier.label_names_, classifier._labels_named)


def _expected_like(data: Dataset) -> Expected:
    """What a model will expect, once it is trained on this."""
    names, labels = data.feature_names, data.label_names
    if isinstance(data.X, list):
        return Expected(names, None, labels, pictures=_has_pictures(data))
    if not hasattr(data.X, "iloc"):
        return Expected(names, len(names), labels, usual=np.ravel(data.X.mean(0)))
    kinds = [{"O": "text", "M": "date"}.get(each.kind, "number") for each in data.X.dtypes]
    notation = Notation(*data.X.attrs.get(NOTATION, ()))
    return Expected(names, len(names), labels, kinds=kinds, notation=notation)


def _check_scorable(data: Dataset, path: Path) -> None:
    check_enough(path, int((~np.isnan(data.y)).any(1).sum()))
    if data.weights is not None:
        message = f"{path}: row weights count only in training, so all rows are scored alike"
        warnings.warn(message, stacklevel=1)


def _has_pictures(data: Dataset) -> bool:
    return isinstance(data.X, list) and isinstance(data.X[0], Path)


def _some(names: list[str], unit: str) -> str:
    shown = names if len(names) <= 6 else [*names[:3], "...", *names[-2:]]
    return f"{', '.join(shown)} ({len(names):,} {unit})"
