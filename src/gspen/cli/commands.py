"""`train`, `predict`, `evaluate` and `report`. What differs by task is in each task's folder."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gspen.base.task import DataFile
from gspen.cli.files import (
    STANDARD_OUTPUT,
    check_not_an_input,
    check_one_standard_input,
    format_by_name,
    open_output,
)
from gspen.cli.runs import checkpointed, only_run_on, taking_part
from gspen.formats import Dataset, SequenceDataset
from gspen.formats.labels import xml_files_beside
from gspen.formats.reading import read_for_training
from gspen.runtime import Runtime, check_device
from gspen.sequence import token_files
from gspen.storage.atomic import check_writable, is_stream
from gspen.storage.model_file import write_file
from gspen.tasks import load_pipeline, task_of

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
    valid: Path | None,
    options: Mapping[str, Any],
    device: str,
    *,
    resume: bool,
    all_columns: bool,
) -> None:
    """Train a pipeline on a file, and save it. `options` are the parameters that were given."""
    inputs = [file.path, valid, options.get("rules"), *_label_files(file.labels, file.path, valid)]
    if vectors := options.get("encoder", "").partition(":")[2]:  # As in bilstm-cnn:VECTORS.
        inputs.append(Path(vectors).absolute())
    with taking_part(device) as (workers, own_device):
        torch_device = check_device(own_device)
        workers.on_first(lambda: _check_files(out, *inputs))
        with only_run_on(out, workers):
            data = _read_for_training(file, options, all_columns)
            workers.on_first(lambda: check_not_an_input(out, *_pictures(data)))
            task = task_of(data)
            print(f"{file.path}: {task.describe(data)}", file=sys.stderr)
            ignored = set(getattr(data, "ignored", {}).values())
            if {"string column", "date column"} & ignored and not all_columns:
                print("  --all-columns would learn from strings and dates too", file=sys.stderr)

            # The rules count as data, wherever their file is.
            settings = {name: value for name, value in options.items() if name != "rules"}
            with checkpointed(out, settings | {"device": device}, workers, resume=resume) as store:
                runtime = Runtime(torch_device, verbose=True, workers=workers, checkpoints=store)
                pipeline = task.train(data, file, valid, options, runtime)
                workers.on_first(lambda: write_file(out, pipeline))
        print(pipeline.stage_table(), file=sys.stderr if is_stream(out) else sys.stdout)
        print(f"saved {out}", file=sys.stderr)


def predict(
    model: Path, file: DataFile, out: Path, form: str | None, top: int | None, device: str
) -> None:
    _check_files(out, model, file.path)
    form = form or format_by_name(out, _PREDICTION_FORMATS, "jsonl")
    pipeline = load_pipeline(model, device)
    lines = task_of(pipeline).predict(pipeline, file, form, top)
    with open_output(out) as output:
        output.writelines(line.encode() for line in lines)


def evaluate(model: Path, file: DataFile, as_json: bool, device: str) -> None:
    _check_files(STANDARD_OUTPUT, model, file.path, *_label_files(file.labels, file.path))
    pipeline = load_pipeline(model, device)
    task = task_of(pipeline)
    metrics = task.evaluate(pipeline, task.read_labelled(pipeline, file))
    if as_json:
        print(json.dumps(metrics))
    else:
        print("\n".join(f"{name:<14}{value:.4f}" for name, value in metrics.items()))


def report(model: Path, file: DataFile, out: Path, device: str) -> None:
    _check_files(out, model, file.path, *_label_files(file.labels, file.path))
    format_by_name(out, {".html": "html", ".htm": "html"}, "html")
    pipeline = load_pipeline(model, device)
    task = task_of(pipeline)
    data = task.read_labelled(pipeline, file)
    check_not_an_input(out, *_pictures(data))
    page = task.report(pipeline, data, f"{model.name} on {file.path.name}")
    with open_output(out) as output:
        output.write(page.encode(errors="replace"))
    print(f"saved {out}", file=sys.stderr)


def _read_for_training(
    file: DataFile, options: Mapping[str, Any], all_columns: bool
) -> Dataset | SequenceDataset:
    if file.input_format is not None:
        return token_files.read_labelled(file, None)
    return read_for_training(
        file.path,
        labels=file.labels,
        separator=file.separator,
        pictures=options.get("encoder") != "tfidf",
        all_columns=all_columns,
    )


def _check_files(out: Path, *inputs: Path | None) -> None:
    """Fail before the work is done, and never write over what is being read."""
    check_one_standard_input(*inputs)
    check_writable(out)
    check_not_an_input(out, *inputs)


def _label_files(spec: str | None, *tables: Path | None) -> list[Path]:
    """Return the Mulan XML files from which the tables' labels may be read."""
    if spec is not None:
        return [Path(spec)] if spec.lower().endswith(".xml") else []
    return [xml for table in tables if table is not None for xml in xml_files_beside(table)]


def _pictures(data: Dataset | SequenceDataset) -> list[Path]:
    """Return the files of the pictures that a table lists."""
    return [item for item in data.X if isinstance(item, Path)] if isinstance(data.X, list) else []
