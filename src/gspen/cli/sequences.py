"""The commands' work on sequences."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gspen.cli.checks import Layout, check_enough, check_no_layout
from gspen.errors import InputError
from gspen.estimators.tagger import SequenceTagger
from gspen.formats import SequenceDataset, read_for_tagger


def describe(data: SequenceDataset) -> str:
    return (
        f"{len(data.X):,} sequences, {sum(map(len, data.X)):,} positions, "
        f"{data.X[0].shape[1]:,} features, {len(data.label_names):,} tags"
    )


def fit(
    data: SequenceDataset, path: Path, valid: Path | None, layout: Layout, settings: dict[str, Any]
) -> SequenceTagger:
    if "metric" in settings:
        raise InputError("--metric is for label sets; a model of sequences aims for accuracy")
    for name in ("rules", "encoder"):
        if name in settings:
            raise InputError(f"--{name} is for label sets, but {path} holds sequences")
    check_enough(path, _count_labelled(data), to_split=valid is None)
    X_val = y_val = None
    if valid is not None:
        held = read_for_tagger(valid, num_features=data.X[0].shape[1], labelled=True)
        check_enough(valid, _count_labelled(held))
        X_val, y_val = held.X, held.y
    tagger = SequenceTagger(**settings)
    return tagger._fit(*tagger._prepare(data.X, data.y, None, X_val, y_val))


def predict(tagger: SequenceTagger, path: Path, form: str, top: int | None) -> Iterator[str]:
    if form != "jsonl" or top is not None:
        raise InputError("--format csv and --top are for label sets; sequences are JSON Lines")
    data = read_for_tagger(path, num_features=tagger.n_features_in_, labelled=False)
    for tags in tagger.predict(data.X):
        yield json.dumps({"tags": tags}, ensure_ascii=False) + "\n"


def evaluate(tagger: SequenceTagger, path: Path, layout: Layout) -> dict[str, float]:
    check_no_layout(layout)
    data = read_for_tagger(path, num_features=tagger.n_features_in_, labelled=True)
    check_enough(path, _count_labelled(data))
    return tagger._metrics(data.X, data.y)


def _count_labelled(data: SequenceDataset) -> int:
    return sum(any(tag is not None for tag in tags) for tags in data.y)
