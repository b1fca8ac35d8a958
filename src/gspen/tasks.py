"""The table of tasks, through which `load`, the command line and the report reach a pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import gspen
from gspen.base.pipeline import Pipeline
from gspen.base.task import OPTIONS_OF_SOME_TASKS, Task
from gspen.encoders.local_copy import LocalCopy
from gspen.errors import InputError
from gspen.formats import DataFile
from gspen.formats.reading import AnyDataset, read_for_training
from gspen.rows.task import LabelSetTask
from gspen.runtime import check_device
from gspen.sequence import token_files
from gspen.sequence.task import SequenceTask
from gspen.storage.model_file import read_file

if TYPE_CHECKING:
    from gspen import MultiLabelClassifier, MultiTargetClassifier, NodeClassifier, SequenceTagger


def all_tasks() -> Iterator[Task[Any, Any]]:
    """Yield the tasks. The later ones import pandas, which a search that ends early is spared."""
    yield LabelSetTask()
    yield SequenceTask()

    from gspen.nodes.task import NodeTask
    from gspen.targets.task import TargetTask

    yield TargetTask()
    yield NodeTask()


def task_of(item: object) -> Task[Any, Any]:
    """Return the task of a pipeline, or of a data set."""
    return next(
        task for task in all_tasks() if isinstance(item, task.pipeline_type | task.dataset_type)
    )


def check_options(task: Task[Any, Any], given: Iterable[str]) -> None:
    """Refuse the first of the given options that is only for other tasks."""
    for name in given:
        if name in OPTIONS_OF_SOME_TASKS - task.options:
            subjects = [other.subject for other in all_tasks() if name in other.options]
            raise InputError(
                f"--{name.replace('_', '-')} is for {' or '.join(subjects)}, but this model is "
                f"for {task.subject}"
            )


def read_training_data(file: DataFile, options: Mapping[str, Any]) -> AnyDataset:
    """Read the file that `gspen train` was given. What it holds decides the task."""
    names_no_task = file.targets is None and file.edges is None
    if names_no_task and file.input_format is not None:  # Each of those formats is one of tokens.
        return token_files.read_labelled(file, None)
    return read_for_training(file, pictures=options.get("encoder") != "tfidf")


def load_pipeline(
    path: str | os.PathLike[str], device: str, encoder: str | os.PathLike[str] | None = None
) -> Pipeline:
    """Return the pipeline that a model file holds. It does not import scikit-learn."""
    torch_device = check_device(device)
    copy = None if encoder is None else LocalCopy(encoder)
    pipeline = read_file(path, None if copy is None else copy.attach, _task_of_kind)
    if not isinstance(pipeline, Pipeline):
        raise InputError(f"{path}: the file holds no model; it may be a part of a checkpoint")
    if copy is not None and not copy.is_used:
        raise InputError(f"{path}: the model has no pretrained encoder, so it takes no copy of one")
    return pipeline.to(torch_device)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    encoder: str | os.PathLike[str] | None = None,
) -> "MultiLabelClassifier | MultiTargetClassifier | NodeClassifier | SequenceTagger":
    """Read a model file, which `save` or `gspen train` wrote. Nothing is unpickled.

    Args:
        path: The model file, from this release or any earlier one.
        device: Where torch computes.
        encoder: A folder with a copy of the model's pretrained encoder, which is read in place of
            the hub's or of the folder of training. It is checked to be the same model.

    Returns:
        The fitted estimator, with the parameters that it was trained with.

    Examples:
        >>> import gspen
        >>> X, y = [["Ada", "left"], ["Rome", "won"]] * 5, [["PER", "O"], ["LOC", "O"]] * 5
        >>> gspen.SequenceTagger(model="struct", random_state=0).fit(X, y).save("tagger.gspen")
        >>> gspen.load("tagger.gspen").predict([["Ada", "won"]])
        [['PER', 'O']]
    """
    pipeline = load_pipeline(path, device, encoder)
    estimator_type = getattr(gspen, task_of(pipeline).estimator)
    estimator = estimator_type(**vars(pipeline.params), device=device)
    estimator.pipeline_ = pipeline
    return estimator


def _task_of_kind(kind: object) -> Task[Any, Any] | None:
    return next((task for task in all_tasks() if task.pipeline_type.kind == kind), None)
