"""What the command line does with sequences. `token_files` has what is particular to tokens."""

import json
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
from gspen.formats.gazetteers import read_gazetteers
from gspen.formats.npz import holds_sequences
from gspen.runtime import Runtime
from gspen.schemes import spelling_of
from gspen.sequence import token_files
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline, SequenceSchema
from gspen.sequence.tag_names import are_numbers, as_numbers, parse_tag_names, with_tag_names
from gspen.sequence.tagset import Tag
from gspen.sequence.tuning import check_goal


class SequenceTask(Task[SequencePipeline, SequenceDataset]):
    """Its files hold tokens, texts with spans, or arrays in an .npz."""

    estimator = "SequenceTagger"
    pipeline_type = SequencePipeline
    dataset_type = SequenceDataset
    subject = "sequences"
    options = frozenset(
        {"input_format", "labels", "scheme", "rules", "known"}
        | {"tokenizer", "gazetteer", "entity_ratio", "tag_names"}
    )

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
        tag_names = parse_tag_names(options["tag_names"]) if "tag_names" in options else None
        if tag_names is not None and not are_numbers(data.label_names):
            raise InputError(f"--tag-names is for tags that are numbers, but {file.path} has names")
        data = with_tag_names(data, tag_names, file.path)
        X_val = y_val = None
        if valid is not None:
            validation = self._read_validation(valid.path, data, file, tag_names)
            X_val, y_val = validation.X, validation.y
        pipeline = fit_pipeline(params, FitData(data.X, data.y, None, X_val, y_val), runtime)
        if pipeline.preprocessor.input_kind == "tokens":
            print(token_files.describe_segmenter(pipeline.preprocessor.segmenter), file=sys.stderr)
        return replace(pipeline, tag_column=data.tag_column, tag_names=tag_names)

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
            return token_files.predict(pipeline, file, output_format, known=known)
        _check_npz_options(file)
        if output_format in token_files.CONLL_FORMATS:
            raise InputError("CoNLL is for tokens, but this model takes numeric features")
        data = read_for_tagger(file.path, num_features=schema.num_features, labelled=known)
        given = with_tag_names(data, pipeline.tag_names, file.path).y if known else None
        if output_format in DELIMITERS:
            rows = ([[tag] for tag in tags] for tags in pipeline.predict(data.X, given))
            return tag_table(["sequence_id", "tag"], enumerate(rows), output_format)
        records = pipeline.predict_records(data.X, given)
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
            data = token_files.read_labelled(
                file, schema.tag_column, pipeline.preprocessor.segmenter
            )
            data = with_tag_names(data, pipeline.tag_names, file.path)
            print(f"{file.path}: {self.describe(data)}", file=sys.stderr)
            if isinstance(schema.tags[0], int):  # Columns hold only text.
                names = as_numbers(data.label_names)
                data = replace(data, y=as_numbers(data.y), label_names=names)
            _check_shares_tags(file.path, data, schema.tags)
        else:
            _check_npz_options(file)
            data = read_for_tagger(file.path, num_features=schema.num_features, labelled=True)
            data = with_tag_names(data, pipeline.tag_names, file.path)
        check_labelled(file.path, _count_labelled(data))
        return data

    def evaluate(self, pipeline: SequencePipeline, data: SequenceDataset) -> dict[str, float]:
        return pipeline.evaluate(data.X, data.y)

    def report(self, pipeline: SequencePipeline, data: SequenceDataset, title: str) -> str:
        from gspen.sequence.report import SequenceReport  # It imports matplotlib.

        return SequenceReport(pipeline, data).html(title)

    def _read_validation(
        self,
        path: Path,
        training: SequenceDataset,
        training_file: DataFile,
        tag_names: list[str] | None,
    ) -> SequenceDataset:
        """Read a file of validation data as that of training was read."""
        if holds_sequences(training_file.path):
            data = read_for_tagger(path, num_features=training.X[0].shape[1], labelled=True)
            data = with_tag_names(data, tag_names, path)
        else:
            file = replace(training_file, path=path, labels=None, input_format=None)
            data = token_files.read_labelled(file, training.tag_column)
            data = with_tag_names(data, tag_names, path)
            print(f"{path}: {self.describe(data)}", file=sys.stderr)
            _check_shares_tags(path, data, training.label_names)
        check_labelled(path, _count_labelled(data))
        return data


def _params(options: Mapping[str, Any], path: Path) -> SequenceParams:
    """Return the parameters that the options give, for training on this file."""
    if "encoder" in options and holds_sequences(path):
        raise InputError(f"--encoder is for texts and tokens, but {path} holds numeric features")
    given = {name: options[name] for name in options.keys() - {"gazetteer", "tag_names"}}
    if "gazetteer" in options:
        given["gazetteers"] = read_gazetteers(options["gazetteer"])
    params = SequenceParams(**given)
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


def _count_labelled(data: SequenceDataset) -> int:
    """Return how many sequences have a known tag, or how many texts are annotated."""
    if data.has_texts:
        return len(data.y) - data.y.count(None)
    return sum(any(tag is not None for tag in tags) for tags in data.sequence_tags)
