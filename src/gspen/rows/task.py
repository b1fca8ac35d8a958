"""What the command line does with label sets."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gspen.base.delimited import DELIMITERS, table_line
from gspen.base.params import FitData
from gspen.base.task import DataFile, Task, check_labelled, check_no_input_format
from gspen.decisions.rules import Rules
from gspen.encoders.columns import column_kinds
from gspen.errors import InputError, warn
from gspen.formats import Dataset, Schema, read_for_model, read_rules, stream_for_model
from gspen.formats.dataset import NOTATION
from gspen.formats.notation import Notation
from gspen.rows.metrics import label_set_metrics, pad_unseen
from gspen.rows.params import LabelSetParams
from gspen.rows.pipeline import LabelSetPipeline
from gspen.runtime import Runtime

_DECIMALS = 6
_ROLES = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}


class LabelSetTask(Task[LabelSetPipeline, Dataset]):
    estimator = "MultiLabelClassifier"
    pipeline_type = LabelSetPipeline
    dataset_type = Dataset

    def describe(self, data: Dataset) -> str:
        if isinstance(data.X, list):
            features = [
                f"{'pictures' if _has_pictures(data) else 'texts'}: {data.feature_columns[0]}"
            ]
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

    def listed_files(self, data: Dataset) -> list[Path]:
        return data.X if _has_pictures(data) else []

    def train(
        self,
        data: Dataset,
        file: DataFile,
        valid: Path | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> LabelSetPipeline:
        from gspen.rows.fitting import fit_pipeline  # It imports scikit-learn.

        if {"string column", "date column"} & set(data.ignored.values()) and not file.all_columns:
            print("  --all-columns would learn from strings and dates too", file=sys.stderr)
        if "scheme" in options:
            raise InputError(f"--scheme is for sequences, but {file.path} holds label sets")
        has_texts = isinstance(data.X, list) or "text" in column_kinds(data.X).values()
        if "encoder" in options and not has_texts:
            raise InputError(f"--encoder is for texts or pictures, but {file.path} holds neither")
        params = LabelSetParams(**{**options, "rules": _rules(data, options.get("rules")) or None})
        usable = ~np.isnan(data.y).all(1) & (True if data.weights is None else data.weights > 0)
        check_labelled(file.path, int(usable.sum()), to_split=valid is None)

        X_val = y_val = None
        if valid is not None:
            schema = _schema_like(data)
            held_out = read_for_model(valid, schema, labels=file.labels, separator=file.separator)
            _check_scorable(held_out, valid)
            if unseen := held_out.label_names[len(data.label_names) :]:
                warn(f"{valid}: labels unseen in training are ignored: {', '.join(unseen)}")
            X_val, y_val = held_out.X, held_out.y[:, : len(data.label_names)]
        return fit_pipeline(
            params,
            FitData(data.X, data.y, data.weights, X_val, y_val),
            runtime,
            label_names=data.label_names,
            feature_names=data.feature_names,
        )

    def predict(
        self, pipeline: LabelSetPipeline, file: DataFile, output_format: str, top: int | None
    ) -> Iterator[str]:
        if output_format not in ("jsonl", *DELIMITERS):
            raise InputError(
                "CoNLL is for tokens, but this model predicts label sets; use jsonl, csv or tsv"
            )
        if output_format in DELIMITERS and top is not None:
            raise InputError("--top goes with --format jsonl; a table has a column for every label")
        check_no_input_format(file)
        return _predicted_lines(pipeline, file.path, output_format, top)

    def read_labelled(self, pipeline: LabelSetPipeline, file: DataFile) -> Dataset:
        """Read X as the pipeline takes it. y has its labels, and then any others of the file."""
        check_no_input_format(file)
        schema = pipeline.schema()
        data = read_for_model(file.path, schema, labels=file.labels, separator=file.separator)
        unseen = data.label_names[len(pipeline.label_names) :]
        if not pipeline.labels_are_named and not all(name.isdecimal() for name in unseen):
            raise InputError(
                f"{file.path}: the model's labels have no names, so list them by number, from 0"
            )
        _check_scorable(data, file.path)
        return data

    def evaluate(self, pipeline: LabelSetPipeline, data: Dataset) -> dict[str, float]:
        if unseen := data.label_names[len(pipeline.label_names) :]:
            warn(f"labels unseen in training count as misses: {', '.join(unseen)}")
        predicted = pipeline.predict(data.X, runtime=Runtime(verbose=True)).labels
        return label_set_metrics(data.y, pad_unseen(predicted, data.y))

    def report(self, pipeline: LabelSetPipeline, data: Dataset, title: str) -> str:
        from gspen.rows.report import LabelSetReport  # It imports matplotlib.

        return LabelSetReport(pipeline, data).html(title)


def _predicted_lines(
    pipeline: LabelSetPipeline, path: Path, form: str, top: int | None
) -> Iterator[str]:
    schema = pipeline.schema()
    runtime = Runtime(verbose=schema.pictures)
    for batch, data in enumerate(stream_for_model(path, schema)):
        probabilities, chosen = pipeline.predict(data.X, runtime=runtime)
        if form in DELIMITERS and not batch:
            # Labels are a JSON array and headings have a prefix, so no name can run as a formula.
            headings = (f"p({name})" for name in schema.label_names)
            yield table_line([*(["id"] if data.ids else []), "labels", *headings], form)
        yield from _lines(data.ids, schema.label_names, probabilities, chosen, form, top)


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


def _schema_like(data: Dataset) -> Schema:
    """What a model will expect, once it is trained on this."""
    names, labels = data.feature_names, data.label_names
    if isinstance(data.X, list):
        return Schema(names, None, labels, pictures=_has_pictures(data))
    if not hasattr(data.X, "iloc"):
        return Schema(names, len(names), labels, usual=np.ravel(data.X.mean(0)))
    kinds = [{"O": "text", "M": "date"}.get(each.kind, "number") for each in data.X.dtypes]
    notation = Notation(*data.X.attrs.get(NOTATION, ()))
    return Schema(names, len(names), labels, kinds=kinds, notation=notation)


def _check_scorable(data: Dataset, path: Path) -> None:
    check_labelled(path, int((~np.isnan(data.y)).any(1).sum()))
    if data.weights is not None:
        message = f"{path}: row weights count only in training, so all rows are scored alike"
        warn(message)


def _has_pictures(data: Dataset) -> bool:
    return isinstance(data.X, list) and isinstance(data.X[0], Path)


def _some(names: list[str], unit: str) -> str:
    shown = names if len(names) <= 6 else [*names[:3], "...", *names[-2:]]
    return f"{', '.join(shown)} ({len(names):,} {unit})"
