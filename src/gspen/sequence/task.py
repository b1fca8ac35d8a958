"""What the command line does with sequences. `token_files` has what is particular to tokens."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gspen.base.delimited import DELIMITERS, tag_table
from gspen.base.params import FitData
from gspen.base.task import Task, check_labelled
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError
from gspen.formats import DataFile, SequenceDataset, read_for_tagger
from gspen.formats.npz import holds_sequences
from gspen.runtime import Runtime
from gspen.schemes import spelling_of
from gspen.sequence import token_files
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline, SequenceSchema
from gspen.sequence.tagset import Tag
from gspen.sequence.tuning import check_goal

_INTEGER = re.compile(r"-?[0-9]{1,18}")


class SequenceTask(Task[SequencePipeline, SequenceDataset]):
    """Its files hold tokens, or arrays in an .npz."""

    estimator = "SequenceTagger"
    pipeline_type = SequencePipeline
    dataset_type = SequenceDataset
    subject = "sequences"
    options = frozenset({"input_format", "labels", "scheme"})

    def describe(self, data: SequenceDataset) -> str:
        if data.roles:  # Only files of tokens have them.
            return token_files.describe(data)
        return (
            f"{len(data.X):,} sequences, {sum(map(len, data.X)):,} positions, "
            f"{data.X[0].shape[1]:,} features, {len(data.label_names):,} tags"
        )

    def train(
        self,
        data: SequenceDataset,
        file: DataFile,
        valid: DataFile | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> SequencePipeline:
        from gspen.sequence.fitting import fit_pipeline  # Prediction need not load it.

        params = _params(options, file.path)
        check_labelled(file.path, _count_labelled(data), to_split=valid is None)
        X_val = y_val = None
        if valid is not None:
            validation = self._read_validation(valid.path, data, file)
            X_val, y_val = validation.X, validation.y
        pipeline = fit_pipeline(params, FitData(data.X, data.y, None, X_val, y_val), runtime)
        return replace(pipeline, tag_column=data.tag_column)

    def predict(
        self,
        pipeline: SequencePipeline,
        file: DataFile,
        output_format: str,
        top: int | None,
        *,
        known: bool,
    ) -> Iterator[str]:
        schema = _schema_for_files(pipeline)
        if schema.num_features is None:
            return token_files.predict(pipeline, file, output_format)
        _check_npz_options(file)
        if output_format in token_files.CONLL_FORMATS:
            raise InputError("CoNLL is for tokens, but this model takes numeric features")
        data = read_for_tagger(file.path, num_features=schema.num_features, labelled=False)
        if output_format in DELIMITERS:
            rows = ([[tag] for tag in tags] for tags in pipeline.predict(data.X))
            return tag_table(["sequence_id", "tag"], enumerate(rows), output_format)
        records = pipeline.predict_records(data.X)
        return (json.dumps(record, ensure_ascii=False) + "\n" for record in records)

    def tune(
        self, pipeline: SequencePipeline, file: DataFile, goal: Goal
    ) -> Tuned[SequencePipeline]:
        check_goal(goal, pipeline.model.tagset)  # Before a file is read.
        data = self.read_labelled(pipeline, file)
        return pipeline.tune(data.X, data.y, goal, Runtime())

    def read_labelled(self, pipeline: SequencePipeline, file: DataFile) -> SequenceDataset:
        schema = _schema_for_files(pipeline)
        if schema.num_features is None:
            data = token_files.read_labelled(file, schema.tag_column)
            print(f"{file.path}: {self.describe(data)}", file=sys.stderr)
            if isinstance(schema.tags[0], int):  # Columns hold only text.
                names = _as_numbers(data.label_names)
                data = replace(data, y=_as_numbers(data.y), label_names=names)
            _check_shares_tags(file.path, data, schema.tags)
        else:
            _check_npz_options(file)
            data = read_for_tagger(file.path, num_features=schema.num_features, labelled=True)
        check_labelled(file.path, _count_labelled(data))
        return data

    def evaluate(self, pipeline: SequencePipeline, data: SequenceDataset) -> dict[str, float]:
        return pipeline.evaluate(data.X, data.y)

    def report(self, pipeline: SequencePipeline, data: SequenceDataset, title: str) -> str:
        from gspen.sequence.report import SequenceReport  # It imports matplotlib.

        return SequenceReport(pipeline, data).html(title)

    def _read_validation(
        self, path: Path, training: SequenceDataset, training_file: DataFile
    ) -> SequenceDataset:
        """Read a file of validation data as that of training was read."""
        if holds_sequences(training_file.path):
            data = read_for_tagger(path, num_features=training.X[0].shape[1], labelled=True)
        else:
            file = replace(training_file, path=path, labels=None, input_format=None)
            data = token_files.read_labelled(file, training.tag_column)
            print(f"{path}: {self.describe(data)}", file=sys.stderr)
            _check_shares_tags(path, data, training.label_names)
        check_labelled(path, _count_labelled(data))
        return data


def _params(options: Mapping[str, Any], path: Path) -> SequenceParams:
    """Return the parameters that the options give, for training on this file."""
    if "encoder" in options and holds_sequences(path):
        raise InputError(f"--encoder is for texts and tokens, but {path} holds numeric features")
    params = SequenceParams(**options)
    return replace(params, scheme=None) if params.scheme == "none" else params


def _check_npz_options(file: DataFile) -> None:
    if file.input_format is not None:
        raise InputError("--input-format is for files of tokens, but this model does not take them")
    file.check_options("read as an .npz file")


def _schema_for_files(pipeline: SequencePipeline) -> SequenceSchema:
    """Return the pipeline's schema, unless its input is of a kind that no file holds."""
    schema = pipeline.schema()
    if schema.input_kind == "features":
        raise InputError(
            "the model was trained on features that your own code made, which no file holds; "
            "use it from Python, through gspen.load"
        )
    return schema


def _check_shares_tags(path: Path, data: SequenceDataset, training_tags: Sequence[Tag]) -> None:
    """Refuse data that shares no tag with training, where a score of 0 would hide the cause."""

    def with_entity_types(tags: Sequence[Tag]) -> set[Tag]:  # Spans may be spelt in another way.
        return {*tags, *spelling_of(tags).letters_by_type(tags)}

    shared = with_entity_types(training_tags) & with_entity_types(data.label_names)
    if data.label_names and not shared:
        raise InputError(
            f"{path}: none of its tags, such as {data.label_names[0]!r}, is among those of "
            f"training, such as {training_tags[0]!r}; are they in another column? "
            "--labels chooses it"
        )


def _as_numbers(tags: Any) -> Any:
    """Return a tag, or nested lists of them, with integers for those that spell one."""
    if isinstance(tags, list):
        return list(map(_as_numbers, tags))
    return int(tags) if isinstance(tags, str) and _INTEGER.fullmatch(tags) else tags


def _count_labelled(data: SequenceDataset) -> int:
    """Return how many sequences have a known tag."""
    return sum(any(tag is not None for tag in tags) for tags in data.sequence_tags)
