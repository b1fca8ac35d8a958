"""The commands' work on sequences. What is particular to files of tokens is in `tokens`."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gspen.cli import tokens
from gspen.cli.checks import Layout, check_enough, check_no_input_format, check_no_layout
from gspen.cli.delimited import DELIMITERS, tag_table
from gspen.errors import InputError
from gspen.estimators.tagger import Tagger
from gspen.formats import SequenceDataset, read_for_tagger
from gspen.formats.npz import holds_sequences


def describe(data: SequenceDataset) -> str:
    if data.roles:
        return tokens.describe(data)
    return (
        f"{len(data.X):,} sequences, {sum(map(len, data.X)):,} positions, "
        f"{data.X[0].shape[1]:,} features, {len(data.label_names):,} tags"
    )


def fit(
    data: SequenceDataset, path: Path, valid: Path | None, layout: Layout, settings: dict[str, Any]
) -> Tagger:
    if "metric" in settings:
        raise InputError(
            "--metric is for label sets; a model of sequences aims for accuracy, or for entity F1"
        )
    if "rules" in settings:
        raise InputError(f"--rules is for label sets, but {path} holds sequences")
    if "encoder" in settings and holds_sequences(path):
        raise InputError(f"--encoder is for texts and tokens, but {path} holds numeric features")
    check_enough(path, _count_labelled(data), to_split=valid is None)
    X_val = y_val = None
    if valid is not None:
        if holds_sequences(path):
            held = read_for_tagger(valid, num_features=data.X[0].shape[1], labelled=True)
        else:
            held = tokens.read_labelled(valid, {"labels": None}, data._tag_column)
            print(f"{valid}: {describe(held)}", file=sys.stderr)
            _check_same_task(valid, held, data.label_names)
        check_enough(valid, _count_labelled(held))
        X_val, y_val = held.X, held.y
    if settings.get("scheme") == "none":
        settings = {**settings, "scheme": None}
    tagger = Tagger(**settings)
    tagger._fit(tagger._prepare(data.X, data.y, None, X_val, y_val))
    tagger._tag_column = data._tag_column
    return tagger


def predict(
    tagger: Tagger, path: Path, form: str, top: int | None, input_format: str | None
) -> Iterator[str]:
    if top is not None:
        raise InputError("--top is for label sets, but this model tags sequences")
    tokens.check_takes_files(tagger)
    if tagger._takes == "tokens":
        return tokens.predict(tagger, path, form, input_format)
    check_no_input_format(input_format)
    if form in tokens.CONLL_FORMATS:
        raise InputError("CoNLL is for tokens, but this model takes numeric features")
    data = read_for_tagger(path, num_features=tagger.n_features_in_, labelled=False)
    predicted = tagger.predict(data.X)
    if form in DELIMITERS:
        return tag_table(["sequence_id", "tag"], enumerate(map(zip, predicted)), form)
    return (json.dumps({"tags": tags}, ensure_ascii=False) + "\n" for tags in predicted)


def evaluate(
    tagger: Tagger, path: Path, layout: Layout, input_format: str | None
) -> dict[str, float]:
    data = read_labelled(tagger, path, layout, input_format)
    return tagger._metrics(data.X, data.y)


def read_labelled(
    tagger: Tagger, path: Path, layout: Layout, input_format: str | None
) -> SequenceDataset:
    tokens.check_takes_files(tagger)
    if tagger._takes == "tokens":
        data = tokens.read_labelled(path, layout, tagger._tag_column, input_format)
        print(f"{path}: {describe(data)}", file=sys.stderr)
        if isinstance(tagger._tags[0], int):  # Columns hold only text.
            data = replace(data, y=_as_numbers(data.y), label_names=_as_numbers(data.label_names))
        _check_same_task(path, data, tagger._tags)
    else:
        check_no_layout(layout)
        check_no_input_format(input_format)
        data = read_for_tagger(path, num_features=tagger.n_features_in_, labelled=True)
    check_enough(path, _count_labelled(data))
    return data


def _check_same_task(path: Path, data: SequenceDataset, known: list[Any]) -> None:
    """A score of zero would hide that the wrong column was read."""
    if data.label_names and set(known).isdisjoint(data.label_names):
        raise InputError(
            f"{path}: none of its tags, such as {data.label_names[0]!r}, is among those of "
            f"training, such as {known[0]!r}; are they in another column? --labels chooses it"
        )


def _as_numbers(tags: Any) -> Any:
    if isinstance(tags, list):
        return list(map(_as_numbers, tags))
    return int(tags) if isinstance(tags, str) and re.fullmatch(r"-?[0-9]{1,18}", tags) else tags


def _count_labelled(data: SequenceDataset) -> int:
    return sum(any(tag is not None for tag in tags) for tags in data._sequence_tags)
