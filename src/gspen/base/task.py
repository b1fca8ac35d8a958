"""What the command line asks of a task. `gspen.tasks` is the table of them."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from gspen.base.delimited import DELIMITERS
from gspen.base.file_features import has_texts_or_pictures
from gspen.base.pipeline import Pipeline
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError
from gspen.formats import DataFile
from gspen.formats.rules import WrittenRule
from gspen.runtime import Runtime

PipelineT = TypeVar("PipelineT", bound=Pipeline)
DatasetT = TypeVar("DatasetT")

OPTIONS_OF_SOME_TASKS = frozenset(
    {"labels", "separator", "input_format", "targets", "edges", "truth"}  # of reading
    | {"metric", "rules", "scheme", "known", "top"}
    | {"tokenizer", "gazetteer", "entity_ratio", "tag_names"}
)


class Task(ABC, Generic[PipelineT, DatasetT]):
    """From files to a pipeline, and from a pipeline and files to output.

    Attributes:
        estimator: The public name of the estimator that wraps its pipeline.
        pipeline_type: What its model files hold.
        dataset_type: What `gspen.read` gives for its files.
        subject: What messages say that it is for.
        options: Those of `OPTIONS_OF_SOME_TASKS` that it takes.
    """

    estimator: ClassVar[str]
    pipeline_type: ClassVar[type[Pipeline]]
    dataset_type: ClassVar[type]
    subject: ClassVar[str]
    options: ClassVar[frozenset[str]]

    @abstractmethod
    def describe(self, data: DatasetT) -> str:
        """Return what was read, and the role that each column was given."""

    def listed_files(self, data: DatasetT) -> list[Path]:
        """Return the other files that the data names, which no output may overwrite."""
        return []

    @abstractmethod
    def train(
        self,
        data: DatasetT,
        file: DataFile,
        valid: DataFile | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> PipelineT:
        """Fit a pipeline to the `data` of a `file`. `options` are the given parameters."""

    @abstractmethod
    def predict(
        self,
        pipeline: PipelineT,
        file: DataFile,
        output_format: str,
        top: int | None,
        *,
        known: bool,
    ) -> Iterator[str]:
        """Return the lines of output, which are computed as they are read.

        If `known`, they keep to the labels that the file gives.
        """

    @abstractmethod
    def tune(self, pipeline: PipelineT, file: DataFile, goal: Goal) -> Tuned[PipelineT]:
        """Tune the pipeline on a file with labels."""

    @abstractmethod
    def read_labelled(self, pipeline: PipelineT, file: DataFile) -> DatasetT:
        """Read a file with labels, on the terms of the pipeline's training data."""

    @abstractmethod
    def evaluate(self, pipeline: PipelineT, data: DatasetT) -> Mapping[str, Any]:
        """Return the metrics. Some may be tables, with an entry for each target or label."""

    @abstractmethod
    def report(self, pipeline: PipelineT, data: DatasetT, title: str) -> str:
        """Return an HTML page on the pipeline, and on how it does on the data."""

    def check_output(self, output_format: str, top: int | None) -> None:
        """Refuse an output of `predict` that cannot hold records with probabilities."""
        if output_format not in ("jsonl", *DELIMITERS):
            raise InputError(
                f"CoNLL is for tokens, but this model predicts {self.subject}; use jsonl, "
                "csv or tsv"
            )
        if output_format in DELIMITERS and top is not None:
            raise InputError("--top goes with --format jsonl; a table has a column for every label")


def check_labelled(path: Path, count: int, *, to_split: bool = False) -> None:
    """Check how many examples of a file have a known label. An estimator could not name it."""
    if not count:
        raise InputError(f"{path}: there is no labelled example to use")
    if to_split and count < 2:
        raise InputError(f"{path}: its one labelled example cannot both train and validate")


def check_encoder_applies(options: Mapping[str, Any], path: Path, *features: object) -> None:
    """Refuse `--encoder` if none of the X of a file has anything to encode."""
    if "encoder" in options and not any(map(has_texts_or_pictures, features)):
        raise InputError(f"--encoder is for texts or pictures, but {path} holds neither")


@contextmanager
def faults_of(source: object) -> Iterator[None]:
    """Start the message of an `InputError` with the file that is at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def print_rules(rules: Iterable[WrittenRule], source: str) -> None:
    """Add to the summary of the training data how many rules of each kind a source gives."""
    kinds = Counter(rule[0] for rule in dict.fromkeys(rules))
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    print(f"  rules, from {source}: {counts}", file=sys.stderr)
