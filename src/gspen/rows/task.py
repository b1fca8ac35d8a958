"""What the command line does with label sets."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gspen.base.delimited import DELIMITERS
from gspen.base.params import FitData
from gspen.base.task import Task, check_labelled, check_no_input_format
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError, warn
from gspen.formats import DataFile, Dataset, Schema, read_for_model, read_rules, stream_for_model
from gspen.formats.column_types import infer_types, second_type
from gspen.formats.frames import is_frame, is_mixed, notation_of, read_frame
from gspen.formats.roles.keys import find_keys
from gspen.formats.rules import WrittenRule
from gspen.formats.table import ColumnType
from gspen.matrices import take
from gspen.rows.labels import as_label_sets, as_rules, warn_of_unseen
from gspen.rows.metrics import label_set_metrics, pad_unseen, with_nan
from gspen.rows.params import LabelSetParams
from gspen.rows.pipeline import LabelSetPipeline
from gspen.rows.records import as_line, as_records, table_header
from gspen.rows.rules import LabelRules
from gspen.runtime import Runtime

_MAX_LISTED = 6
_PLURALS = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}


class LabelSetTask(Task[LabelSetPipeline, Dataset]):
    """Label sets: each example is a row, and any of the labels may be on."""

    estimator = "MultiLabelClassifier"
    pipeline_type = LabelSetPipeline
    dataset_type = Dataset

    def describe(self, data: Dataset) -> str:
        unit = "labels" if data.label_source.startswith(("column ", "the start")) else "columns"
        if is_frame(data.X) and (keys := find_keys(read_frame(data.X, "X"))):
            data = replace(data, X=data.X.drop(columns=list(keys)), ignored=data.ignored | keys)
        lines = [
            _describe_examples(data),
            f"labels, from {data.label_source}: {_abridged(data.label_names, unit)}",
            *_describe_features(data),
        ]
        for name, reason in data.ignored.items():
            lines.append(f"ignored: {name or 'the unnamed column'} ({reason})")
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

        if "scheme" in options:
            raise InputError(f"--scheme is for sequences, but {file.path} holds label sets")
        if "encoder" in options and not _has_texts_or_pictures(data):
            raise InputError(f"--encoder is for texts or pictures, but {file.path} holds neither")
        rules = _collect_rules(data, options.get("rules"))
        params = LabelSetParams(**{**options, "rules": rules})
        is_usable = ~np.isnan(data.y).all(1)
        if data.weights is not None:
            is_usable &= data.weights > 0
        check_labelled(file.path, int(is_usable.sum()), to_split=valid is None)
        data = _without_lone_categories(data)

        X_val = y_val = None
        if valid is not None:
            schema = _expected_schema(data)
            held_out = read_for_model(replace(file, path=valid), schema)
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
        _check_output(file, output_format, top)
        return _predicted_lines(pipeline, file, output_format, top, known=False)

    def predict_given(
        self, pipeline: LabelSetPipeline, file: DataFile, output_format: str, top: int | None
    ) -> Iterator[str]:
        _check_output(file, output_format, top)
        return _predicted_lines(pipeline, file, output_format, top, known=True)

    def tune(
        self, pipeline: LabelSetPipeline, file: DataFile, goal: Goal
    ) -> Tuned[LabelSetPipeline]:
        if isinstance(goal.rules, Path):
            rules = _check_rules(read_rules(goal.rules), pipeline.label_names, str(goal.rules))
            _print_derived(rules)
        else:
            rules = pipeline.rules_for(goal)
        data = self._read(pipeline, file, rules)
        warn_of_unseen(data.label_names, rules)
        truth, _ = as_label_sets(data.y, str(file.path))
        runtime = Runtime(verbose=True)
        return pipeline.tune_on_labels(data.X, truth, data.label_names, rules, goal, runtime)

    def read_labelled(self, pipeline: LabelSetPipeline, file: DataFile) -> Dataset:
        """Read X as the pipeline takes it. y has its labels, and then any others of the file."""
        data = self._read(pipeline, file, pipeline.rules)
        if not pipeline.rules.derived_names:
            return data
        given, _ = as_label_sets(data.y, str(file.path))
        truth, names = pipeline.rules.arrange(given, data.label_names)
        return replace(data, y=with_nan(truth), label_names=names)

    def _read(self, pipeline: LabelSetPipeline, file: DataFile, rules: LabelRules) -> Dataset:
        """Likewise, but y has a derived label only if the file has."""
        check_no_input_format(file)
        schema = pipeline.schema()
        data = read_for_model(file, schema)
        # A model without names takes the file's first labels by position.
        others = data.label_names[len(schema.label_names) :]
        data = replace(data, label_names=[*schema.label_names, *others])
        unseen = set(others).difference(rules.names)
        if not pipeline.labels_are_named and not all(name.isdecimal() for name in unseen):
            raise InputError(
                f"{file.path}: the model's labels have no names, so list them by number, from 0"
            )
        _check_scorable(data, file.path)
        return data

    def evaluate(self, pipeline: LabelSetPipeline, data: Dataset) -> dict[str, float]:
        warn_of_unseen(data.label_names, pipeline.rules)
        predicted = pipeline.predict(data.X, runtime=Runtime(verbose=True)).labels
        return label_set_metrics(data.y, pad_unseen(predicted, data.y))

    def report(self, pipeline: LabelSetPipeline, data: Dataset, title: str) -> str:
        from gspen.rows.report import LabelSetReport  # It imports matplotlib.

        return LabelSetReport(pipeline, data).html(title)


def _describe_examples(data: Dataset) -> str:
    parts = [f"{len(data.y):,} examples"]
    if data.num_merged_rows:
        num_rows = len(data.y) + data.num_merged_rows
        parts.append(f"from {num_rows:,} rows, joined where the id and the features are equal")
    if num_unknown := np.isnan(data.y).all(1).sum():
        parts.append(f"of which {num_unknown:,} with unknown labels, left out of training")
    return ", ".join(parts)


def _describe_features(data: Dataset) -> list[str]:
    """Return a line for each type of feature that the data has."""
    if isinstance(data.X, list):
        content = "pictures" if _has_pictures(data) else "texts"
        return [f"{content}: {data.feature_columns[0]}"]
    types = _column_types(data)
    used = [name for name in data.feature_columns if name not in data.ignored]
    lines = [] if types else [f"features: {_abridged(used, 'columns')}"]
    for column_type, plural in _PLURALS.items():
        if names := [name for name in types if types[name] == column_type]:
            lines.append(f"{plural}: {_abridged(names, 'columns')}")
    if names := _columns_read_twice(data):
        lines.append(f"codes or quantities, as the labels show: {_abridged(names, 'columns')}")
    return lines


def _columns_read_twice(data: Dataset) -> list[str]:
    if not is_frame(data.X):
        return []
    table = read_frame(data.X, "X")
    types = infer_types(table)
    return [field.name for field in types if second_type(table, field, types[field])]


def _column_types(data: Dataset) -> dict[str, ColumnType]:
    """Return what fitting will take each column for, or nothing if X is no mixed data frame."""
    if not is_mixed(data.X):
        return {}
    types = infer_types(read_frame(data.X, "X"))
    return {field.name: column_type for field, column_type in types.items()}


def _check_output(file: DataFile, output_format: str, top: int | None) -> None:
    if output_format not in ("jsonl", *DELIMITERS):
        raise InputError(
            "CoNLL is for tokens, but this model predicts label sets; use jsonl, csv or tsv"
        )
    if output_format in DELIMITERS and top is not None:
        raise InputError("--top goes with --format jsonl; a table has a column for every label")
    check_no_input_format(file)


def _predicted_lines(
    pipeline: LabelSetPipeline, file: DataFile, output_format: str, top: int | None, *, known: bool
) -> Iterator[str]:
    schema, names = pipeline.schema(), pipeline.rules.names
    if known and pipeline.labels_are_named:
        schema = replace(schema, label_names=names)
    runtime = Runtime(verbose=schema.pictures)
    num_answered = 0
    for data in stream_for_model(file, schema, known=known):
        if known:
            _check_known(pipeline.rules, data.y, file.path, num_answered)
        answers = pipeline.answer(data.X, known=data.y if known else None, runtime=runtime)
        if output_format in DELIMITERS and not num_answered:
            yield table_header(names, output_format, has_ids=bool(data.ids))
        for record in as_records(answers, names, data.ids, top):
            yield as_line(record, output_format)
        num_answered += len(answers.labels)


def _check_known(rules: LabelRules, known: np.ndarray, path: Path, num_before: int) -> None:
    """Refuse a batch's known labels if they break a rule, and say where in the file they do."""
    labels, _ = as_label_sets(known, "known")
    rules.close(labels, lambda row: f"{path}, example {num_before + row + 1}")


def _collect_rules(data: Dataset, file: Path | None) -> LabelRules | None:
    """Return the rules of the data's hierarchy and of the file, checked while it can be named."""
    of_file = read_rules(file) if file else []
    sources: dict[str, list[WrittenRule]] = {data.label_source: [*data.rules], str(file): of_file}
    collected: list[WrittenRule] = []
    rules = None
    for source, listed in sources.items():
        if not listed:
            continue
        collected += listed
        rules = _check_rules(collected, data.label_names, source)
        kinds = Counter(rule[0] for rule in dict.fromkeys(listed))
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        print(f"  rules, from {source}: {counts}", file=sys.stderr)
        _print_derived(rules)
    return rules


def _check_rules(rules: list[WrittenRule], label_names: list[str], source: str) -> LabelRules:
    try:
        return as_rules(rules, label_names)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _print_derived(rules: LabelRules) -> None:
    if rules.derived_names:
        print(
            f"  derived by the rules: {_abridged(rules.derived_names, 'labels')}", file=sys.stderr
        )


def _without_lone_categories(data: Dataset) -> Dataset:
    """Drop each nominal value of an ARFF file that one row alone has: a model holds its name."""
    columns = set(data.feature_columns)
    indicators = [at for at, name in enumerate(data.feature_names) if name not in columns]
    if not indicators or not columns or isinstance(data.X, list):
        return data
    counts = np.ravel((take(data.X, indicators, axis=1) == 1).sum(axis=0))
    kept = np.delete(np.arange(len(data.feature_names)), np.compress(counts == 1, indicators))
    if not 0 < len(kept) < len(data.feature_names):
        return data
    names = [data.feature_names[at] for at in kept]
    return replace(data, X=take(data.X, kept, axis=1), feature_names=names)


def _expected_schema(data: Dataset) -> Schema:
    """Return what a model will ask of a file, once it is trained on this data."""
    names, labels = data.feature_names, data.label_names
    if isinstance(data.X, list):
        return Schema(names, None, labels, pictures=_has_pictures(data))
    if not is_frame(data.X):
        return Schema(names, len(names), labels, means=np.ravel(data.X.mean(0)))
    types = list(infer_types(read_frame(data.X, "X")).values())
    return Schema(names, len(names), labels, types=types, notation=notation_of(data.X))


def _check_scorable(data: Dataset, path: Path) -> None:
    check_labelled(path, int((~np.isnan(data.y)).any(1).sum()))
    if num_unknown := np.isnan(data.y).all(1).sum():
        warn(f"{path}: {num_unknown:,} example(s) with unknown labels are not scored")
    if data.weights is not None:
        warn(f"{path}: row weights count only in training, so all rows are scored alike")


def _has_texts_or_pictures(data: Dataset) -> bool:
    return isinstance(data.X, list) or "text" in _column_types(data).values()


def _has_pictures(data: Dataset) -> bool:
    return isinstance(data.X, list) and isinstance(data.X[0], Path)


def _abridged(names: list[str], unit: str) -> str:
    """Return the names, or the first and last few of them, and their count."""
    shown = names if len(names) <= _MAX_LISTED else [*names[:3], "...", *names[-2:]]
    return f"{', '.join(shown)} ({len(names):,} {unit if len(names) != 1 else unit[:-1]})"
