"""What the command line does with label sets."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gspen.base.delimited import DELIMITERS
from gspen.base.file_features import (
    abridged,
    describe_features,
    expected_schema,
    pictures_in,
    without_lone_categories,
)
from gspen.base.params import FitData
from gspen.base.task import Task, check_encoder_applies, check_labelled, faults_of, print_rules
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError, warn
from gspen.formats import DataFile, Dataset, read_for_model, read_rules, stream_for_model
from gspen.formats.rules import WrittenRule
from gspen.rows.labels import as_label_sets, as_rules, warn_of_unseen
from gspen.rows.metrics import label_set_metrics, pad_unseen, with_nan
from gspen.rows.params import LabelSetParams
from gspen.rows.pipeline import LabelSetPipeline
from gspen.rows.records import as_line, as_records, table_header
from gspen.rows.rules import LabelRules
from gspen.runtime import Runtime


class LabelSetTask(Task[LabelSetPipeline, Dataset]):
    """Label sets: each example is a row, and any of the labels may be on."""

    estimator = "MultiLabelClassifier"
    pipeline_type = LabelSetPipeline
    dataset_type = Dataset
    subject = "label sets"
    options = frozenset({"known", "labels", "metric", "rules", "separator", "top"})

    def describe(self, data: Dataset) -> str:
        unit = "labels" if data.label_source.startswith(("column ", "the start")) else "columns"
        lines = [
            _describe_examples(data),
            f"labels, from {data.label_source}: {abridged(data.label_names, unit)}",
            *describe_features(data.features),
        ]
        return "\n  ".join(lines)

    def listed_files(self, data: Dataset) -> list[Path]:
        return pictures_in(data.X)

    def train(
        self,
        data: Dataset,
        file: DataFile,
        valid: DataFile | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> LabelSetPipeline:
        from gspen.rows.fitting import fit_pipeline  # It imports scikit-learn.

        check_encoder_applies(options, file.path, data.X)
        rules = _collect_rules(data, options.get("rules"))
        params = LabelSetParams(**{**options, "rules": rules})
        is_usable = ~np.isnan(data.y).all(1)
        if data.weights is not None:
            is_usable &= data.weights > 0
        check_labelled(file.path, int(is_usable.sum()), to_split=valid is None)
        features = without_lone_categories(data.features)

        X_val = y_val = None
        if valid is not None:
            schema = expected_schema(features, data.label_names)
            held_out = read_for_model(valid, schema)
            _check_scorable(held_out, valid.path)
            if unseen := held_out.label_names[len(data.label_names) :]:
                warn(f"{valid.path}: labels unseen in training are ignored: {', '.join(unseen)}")
            X_val, y_val = held_out.X, held_out.y[:, : len(data.label_names)]
        return fit_pipeline(
            params,
            FitData(features.X, data.y, data.weights, X_val, y_val),
            runtime,
            label_names=data.label_names,
            feature_names=features.feature_names,
        )

    def predict(
        self,
        pipeline: LabelSetPipeline,
        file: DataFile,
        output_format: str,
        top: int | None,
        *,
        known: bool,
    ) -> Iterator[str]:
        self.check_output(output_format, top)
        return _predicted_lines(pipeline, file, output_format, top, known=known)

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
    if num_empty := (data.y == 0).all(1).sum():
        parts.append(f"{'and' if num_unknown else 'of which'} {num_empty:,} with no label")
    return ", ".join(parts)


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
        print_rules(listed, source)
        _print_derived(rules)
    return rules


def _check_rules(rules: list[WrittenRule], label_names: list[str], source: str) -> LabelRules:
    with faults_of(source):
        return as_rules(rules, label_names)


def _print_derived(rules: LabelRules) -> None:
    if rules.derived_names:
        print(f"  derived by the rules: {abridged(rules.derived_names, 'labels')}", file=sys.stderr)


def _check_scorable(data: Dataset, path: Path) -> None:
    check_labelled(path, int((~np.isnan(data.y)).any(1).sum()))
    if num_unknown := np.isnan(data.y).all(1).sum():
        warn(f"{path}: {num_unknown:,} example(s) with unknown labels are not scored")
    if data.weights is not None:
        warn(f"{path}: row weights count only in training, so all rows are scored alike")
