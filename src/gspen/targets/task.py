"""What the command line does with several categorical targets."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gspen.base.class_records import figure_cell, json_line, likeliest
from gspen.base.delimited import DELIMITERS, table_line
from gspen.base.file_features import (
    abridged,
    describe_features,
    expected_schema,
    pictures_in,
    without_lone_categories,
)
from gspen.base.params import FitData
from gspen.base.pipeline import Record
from gspen.base.task import Task, check_encoder_applies, check_labelled, faults_of, print_rules
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError, warn
from gspen.formats import DataFile, Schema, read_rules
from gspen.formats.rules import WrittenRule
from gspen.formats.targets import Classes, TargetDataset, read_targets_for_model, stream_targets
from gspen.runtime import Runtime
from gspen.targets.coding import TargetCoding
from gspen.targets.params import TargetParams
from gspen.targets.pipeline import TargetPipeline
from gspen.targets.rules import as_rules


class TargetTask(Task[TargetPipeline, TargetDataset]):
    """Each example is a row, which has one class for each target."""

    estimator = "MultiTargetClassifier"
    pipeline_type = TargetPipeline
    dataset_type = TargetDataset
    subject = "categorical targets"
    options = frozenset({"known", "metric", "rules", "targets", "top"})

    def describe(self, data: TargetDataset) -> str:
        examples = f"{len(data.y):,} examples"
        if num_unknown := data.y.isna().to_numpy().sum():
            examples += f", with {num_unknown:,} unknown target cell(s)"
        sizes = [f"{name} [{count:,}]" for name, count in data.y.nunique().items()]
        targets = f"targets [classes]: {abridged(sizes, 'columns')}"
        return "\n  ".join([examples, targets, *describe_features(data)])

    def listed_files(self, data: TargetDataset) -> list[Path]:
        return pictures_in(data.X)

    def train(
        self,
        data: TargetDataset,
        file: DataFile,
        valid: DataFile | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> TargetPipeline:
        from gspen.targets.fitting import fit_pipeline  # It imports scikit-learn.

        check_encoder_applies(options, file.path, data.X)
        check_labelled(file.path, _count_labelled(data), to_split=valid is None)
        for name, column in data.y.items():
            if column.isna().all():
                raise InputError(f"{file.path}: the target {name!r} has no known class in any row")
        rules = None
        if "rules" in options:
            rules = _read_checked_rules(options["rules"], TargetCoding.fit(data.y))
            print_rules(rules, str(options["rules"]))
        features = without_lone_categories(data)

        X_val = y_val = None
        if valid is not None:
            schema = expected_schema(features, data.target_names)
            classes = [column.dropna().unique() for _, column in data.y.items()]
            held_out = _read_scored(valid, schema, classes)
            X_val, y_val = held_out.X, held_out.y
        return fit_pipeline(
            TargetParams(**{**options, "rules": rules}),
            FitData(features.X, data.y, data.weights, X_val, y_val),
            runtime,
            feature_names=features.feature_names,
        )

    def predict(
        self,
        pipeline: TargetPipeline,
        file: DataFile,
        output_format: str,
        top: int | None,
        *,
        known: bool,
    ) -> Iterator[str]:
        self.check_output(output_format, top)
        records = _predicted_records(pipeline, file, known=known)
        if output_format in DELIMITERS:
            return _table_lines(records, output_format)
        return (json_line(_with_top(record, top)) for record in records)

    def tune(self, pipeline: TargetPipeline, file: DataFile, goal: Goal) -> Tuned[TargetPipeline]:
        if isinstance(goal.rules, Path):
            goal = replace(goal, rules=_read_checked_rules(goal.rules, pipeline.coding))
        data = self.read_labelled(pipeline, file)
        return pipeline.tune(data.X, data.y, goal, Runtime(verbose=True))

    def read_labelled(self, pipeline: TargetPipeline, file: DataFile) -> TargetDataset:
        return _read_scored(file, pipeline.schema(), pipeline.classes)

    def evaluate(self, pipeline: TargetPipeline, data: TargetDataset) -> Mapping[str, Any]:
        if data.X is None:
            print(
                "with no features, half of each row is given and the rest scored", file=sys.stderr
            )
        return pipeline.evaluate(data.X, data.y)

    def report(self, pipeline: TargetPipeline, data: TargetDataset, title: str) -> str:
        from gspen.targets.report import TargetReport  # It imports matplotlib.

        return TargetReport(pipeline, data.X, data.y).html(title)


def _count_labelled(data: TargetDataset) -> int:
    return int(data.y.notna().any(axis=1).sum())


def _read_checked_rules(path: Path, coding: TargetCoding) -> list[WrittenRule]:
    rules = read_rules(path)
    with faults_of(path):
        as_rules(rules, coding)
    return rules


def _read_scored(file: DataFile, schema: Schema, classes: Classes) -> TargetDataset:
    data = read_targets_for_model(file, schema, classes)
    check_labelled(file.path, _count_labelled(data))
    if data.weights is not None:
        warn(f"{file.path}: row weights count only in training, so all rows are scored alike")
    return data


def _predicted_records(
    pipeline: TargetPipeline, file: DataFile, *, known: bool
) -> Iterator[Record]:
    schema = pipeline.schema()
    if schema.num_features == 0 and not known:
        warn("the model has no features, so all rows get one answer; --known completes each row")
    runtime = Runtime(verbose=schema.pictures)
    for data in stream_targets(file, schema, pipeline.classes, known=known):
        if known and pipeline.rules:
            _check_known(pipeline, data, file.path)
        given = data.y if known or data.X is None else None  # Without X, it counts the rows.
        for row, record in enumerate(
            pipeline.predict_records(data.X, known=given, runtime=runtime)
        ):
            yield record if data.ids is None else {"id": data.ids[row], **record}


def _check_known(pipeline: TargetPipeline, data: TargetDataset, path: Path) -> None:
    """Refuse known classes that break a rule, and say where in the file they do."""
    codes = pipeline.coding.encode_known(data.y)
    pipeline.rules.close(codes, lambda row: f"{path}, line {data.lines[row]}")


def _with_top(record: Record, top: int | None) -> Record:
    by_target = record["probabilities"]
    return record | {"probabilities": {name: likeliest(by_target[name], top) for name in by_target}}


def _table_lines(records: Iterator[Record], output_format: str) -> Iterator[str]:
    """Yield a header, and then each row's id, classes, probabilities and confidence."""
    for row, record in enumerate(records):
        cells = [("id", record["id"])] if "id" in record else []
        cells += record["targets"].items()
        for name, probabilities in record["probabilities"].items():
            cells += [(f"p({name}={value})", figure_cell(p)) for value, p in probabilities.items()]
        cells.append(("confidence", figure_cell(record["confidence"])))
        if row == 0:
            yield table_line((heading for heading, _ in cells), output_format)
        yield table_line((cell for _, cell in cells), output_format)
