"""What the command line asks of a task. `gspen.tasks` is the table of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from gspen.base.pipeline import Pipeline
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError
from gspen.formats import DataFile
from gspen.runtime import Runtime

PipelineT = TypeVar("PipelineT", bound=Pipeline)
DatasetT = TypeVar("DatasetT")


class Task(ABC, Generic[PipelineT, DatasetT]):
    """From files to a pipeline, and from a pipeline and files to output.

    Attributes:
        estimator: The public name of the estimator that wraps its pipeline.
        pipeline_type: What its model files hold.
        dataset_type: What `gspen.read` gives for its files.
    """

    estimator: ClassVar[str]
    pipeline_type: ClassVar[type[Pipeline]]
    dataset_type: ClassVar[type]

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
        valid: Path | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> PipelineT:
        """Fit a pipeline to the `data` of a `file`. `options` are the given parameters."""

    @abstractmethod
    def predict(
        self, pipeline: PipelineT, file: DataFile, output_format: str, top: int | None
    ) -> Iterator[str]:
        """Return the lines of output, which are computed as they are read."""

    def predict_given(
        self, pipeline: PipelineT, file: DataFile, output_format: str, top: int | None
    ) -> Iterator[str]:
        """Do what `predict` does, but keep to the labels that the file gives."""
        raise InputError("--known is for label sets; this kind of model does not take it")

    @abstractmethod
    def tune(self, pipeline: PipelineT, file: DataFile, goal: Goal) -> Tuned[PipelineT]:
        """Tune the pipeline on a file with labels."""

    @abstractmethod
    def read_labelled(self, pipeline: PipelineT, file: DataFile) -> DatasetT:
        """Read a file with labels, on the terms of the pipeline's training data."""

    @abstractmethod
    def evaluate(self, pipeline: PipelineT, data: DatasetT) -> dict[str, float]:
        """Return the metrics."""

    @abstractmethod
    def report(self, pipeline: PipelineT, data: DatasetT, title: str) -> str:
        """Return an HTML page on the pipeline, and on how it does on the data."""


def check_labelled(path: Path, count: int, *, to_split: bool = False) -> None:
    """Check how many examples of a file have a known label. An estimator could not name it."""
    if not count:
        raise InputError(f"{path}: there is no labelled example to use")
    if to_split and count < 2:
        raise InputError(f"{path}: its one labelled example cannot both train and validate")


def check_no_input_format(file: DataFile) -> None:
    if file.input_format is not None:
        raise InputError("--input-format is for files of tokens, but this model does not take them")
