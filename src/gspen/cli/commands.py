"""`train`, `predict`, `evaluate`, `tune` and `report`. What differs by task is in its folder."""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gspen.base.pipeline import Pipeline
from gspen.base.task import Task
from gspen.base.tuning import Goal
from gspen.cli.files import (
    STANDARD_OUTPUT,
    check_not_an_input,
    check_one_standard_input,
    check_suffix,
    format_by_name,
    open_output,
)
from gspen.cli.runs import checkpointed, exclusive_output, join_quietly
from gspen.errors import InputError
from gspen.formats import DataFile
from gspen.formats.labels import xml_files_beside
from gspen.runtime import Runtime, Workers, check_device
from gspen.storage.atomic import check_writable, is_stream
from gspen.storage.model_file import write_file
from gspen.tables import table
from gspen.tasks import check_options, load_pipeline, read_training_data, task_of

_FILES = ("rules", "gazetteer")
_PREDICTION_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".conll": "conll",
    ".conllu": "conllu",
}


def train(
    file: DataFile,
    out: Path,
    valid: DataFile | None,
    options: Mapping[str, Any],
    device: str,
    *,
    resume: bool,
) -> None:
    """Train a pipeline on a file, and save it. `options` are the parameters that were given."""
    with join_quietly(device) as (workers, worker_device):
        torch_device = check_device(worker_device)
        workers.on_first(lambda: _check_files(out, *_training_inputs(file, valid, options)))
        with exclusive_output(out, workers):
            data = read_training_data(file, options)
            task = task_of(data)
            check_options(task, [*file.given_options, *options])
            workers.on_first(lambda: check_not_an_input(out, *task.listed_files(data)))
            print(f"{file.path}: {task.describe(data)}{file.describe_encoding()}", file=sys.stderr)

            # Rules and gazetteers count as data, wherever their files are.
            settings = {name: value for name, value in options.items() if name not in _FILES}
            with checkpointed(out, settings | {"device": device}, workers, resume=resume) as store:
                runtime = Runtime(torch_device, verbose=True, workers=workers, checkpoints=store)
                pipeline = task.train(data, file, valid, options, runtime)
                workers.on_first(lambda: write_file(out, pipeline))
        print(pipeline.stage_table(), file=sys.stderr if is_stream(out) else sys.stdout)
        print(f"saved {out}", file=sys.stderr)


def predict(
    model: Path,
    file: DataFile,
    out: Path,
    output_format: str | None,
    top: int | None,
    device: str,
    encoder: Path | None,
    *,
    known: bool = False,
) -> None:
    """Write a saved model's predictions for a file. If `known`, they keep to its labels."""
    if not known and {"labels", "separator", "targets"}.intersection(file.given_options):
        raise InputError("predict reads labels only with --known, so add that option")
    _check_files(out, model, *(_inputs(file) if known else file.paths))
    output_format = output_format or format_by_name(out, _PREDICTION_FORMATS, "jsonl")
    pipeline = load_pipeline(model, device, encoder)
    task = _checked_task(pipeline, file, known=known or None, top=top)
    with open_output(out) as output:
        if is_stream(out):  # Then a program may be waiting for each answer.
            file = replace(file, flush=output.flush)
        lines = task.predict(pipeline, file, output_format, top, known=known)
        output.writelines(line.encode() for line in lines)


def evaluate(model: Path, file: DataFile, as_json: bool, device: str, encoder: Path | None) -> None:
    """Print a saved model's metrics on a labelled file."""
    _check_files(STANDARD_OUTPUT, model, *_inputs(file))
    pipeline = load_pipeline(model, device, encoder)
    task = _checked_task(pipeline, file)
    data = task.read_labelled(pipeline, file)
    metrics = task.evaluate(pipeline, data)
    print(json.dumps(metrics) if as_json else _metrics_text(metrics))


def tune(
    model: Path, file: DataFile, out: Path, goal: Goal, device: str, encoder: Path | None
) -> None:
    """Save a model with other decisions, and print what they gain and give up."""
    rules = goal.rules if isinstance(goal.rules, Path) else None
    check_one_standard_input(model, *file.paths, rules)
    # The model is not among the inputs: it is read whole, and may then be replaced.
    _check_files(out, rules, *_inputs(file))
    with exclusive_output(out, Workers()):
        pipeline = load_pipeline(model, device, encoder)
        tuned = _checked_task(pipeline, file, rules=rules).tune(pipeline, file, goal)
        write_file(out, tuned.pipeline)
    print(tuned.table(), file=sys.stderr if is_stream(out) else sys.stdout)
    print(f"saved {out}", file=sys.stderr)


def report(model: Path, file: DataFile, out: Path, device: str, encoder: Path | None) -> None:
    """Write the HTML page on a saved model and a labelled file."""
    _check_files(out, model, *_inputs(file))
    check_suffix(out, (".html", ".htm"))
    pipeline = load_pipeline(model, device, encoder)
    task = _checked_task(pipeline, file)
    data = task.read_labelled(pipeline, file)
    check_not_an_input(out, *task.listed_files(data))
    page = task.report(pipeline, data, f"{model.name} on {file.path.name}")
    with open_output(out) as output:
        output.write(page.encode(errors="replace"))
    print(f"saved {out}", file=sys.stderr)


def _checked_task(pipeline: Pipeline, file: DataFile, **options: object) -> Task[Any, Any]:
    """Return the pipeline's task, if it takes the file's options and those that are not None."""
    task = task_of(pipeline)
    given = [name for name, value in options.items() if value is not None]
    check_options(task, [*file.given_options, *given])
    return task


def _metrics_text(metrics: Mapping[str, Any]) -> str:
    """Return a line for each figure, and then a table of those of each target or label."""
    breakdowns = {name: rows for name, rows in metrics.items() if isinstance(rows, Mapping)}
    lines = [f"{name:<14}{value:.4f}" for name, value in metrics.items() if name not in breakdowns]
    for name, breakdown in breakdowns.items():
        # A target has its accuracy alone, and a label several figures.
        rows = {
            key: row if isinstance(row, Mapping) else {"accuracy": row}
            for key, row in breakdown.items()
        }
        headings = [name.removeprefix("per_"), *next(iter(rows.values()))]
        cells = [[str(key), *map(_figure, figures.values())] for key, figures in rows.items()]
        lines += ["", table(headings, cells)]
    return "\n".join(lines)


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _training_inputs(
    file: DataFile, valid: DataFile | None, options: Mapping[str, Any]
) -> list[Path | None]:
    """Return every file that the options of `train` may have it read."""
    inputs = [*_inputs(file), *(_inputs(valid) if valid else []), options.get("rules")]
    inputs.append(options.get("gazetteer"))
    _, _, vectors = options.get("encoder", "").partition(":")  # As in bilstm-cnn:VECTORS.
    if vectors:
        inputs.append(Path(vectors).absolute())
    return inputs


def _check_files(out: Path, *inputs: Path | None) -> None:
    """Fail before the work is done, and never write over what is being read."""
    check_one_standard_input(*inputs)
    check_writable(out)
    check_not_an_input(out, *inputs)


def _inputs(file: DataFile) -> list[Path]:
    """Return a data file, those that go with it, and the Mulan XML files that may name labels."""
    spec = file.labels or file.targets
    if not isinstance(spec, str):
        return [*file.paths, *xml_files_beside(file.path)]
    return [*file.paths, Path(spec)] if spec.lower().endswith(".xml") else file.paths
