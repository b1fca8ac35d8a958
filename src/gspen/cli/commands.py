"""`train`, `predict` and `evaluate`. Each task's part is in `label_sets` or `sequences`."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from gspen.cli import label_sets, sequences, tokens
from gspen.cli.checks import Layout, check_no_input_format
from gspen.cli.files import (
    STANDARD_OUTPUT,
    check_not_an_input,
    check_one_standard_input,
    format_by_name,
    open_output,
)
from gspen.cli.runs import checkpointed, only_run_on, taking_part
from gspen.errors import InputError
from gspen.estimators.base import checked_device
from gspen.estimators.classifier import Classifier
from gspen.estimators.loading import load_as
from gspen.estimators.tagger import Tagger
from gspen.formats import Dataset, SequenceDataset
from gspen.formats.labels import xml_files_beside
from gspen.formats.reading import read_for_training
from gspen.storage import check_writable
from gspen.storage.atomic import is_stream
from gspen.work.team import team

_KINDS = Classifier, Tagger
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
    path: Path,
    out: Path,
    valid: Path | None,
    layout: Layout,
    settings: dict[str, Any],
    input_format: str | None,
    *,
    resume: bool,
    all_columns: bool,
) -> None:
    inputs = [path, valid, settings.get("rules"), *_label_files(layout, path, valid)]
    if vectors := settings.get("encoder", "").partition(":")[2]:  # As in bilstm-cnn:VECTORS.
        inputs.append(Path(vectors).absolute())
    with taking_part(settings["device"]) as device, ExitStack() as stack:
        checked_device(device)
        team().leaders(lambda: _check_files(out, *inputs))
        stack.enter_context(only_run_on(out))
        data = (
            read_for_training(
                path, **layout, pictures=settings.get("encoder") != "tfidf", all_columns=all_columns
            )
            if input_format is None
            else tokens.read_labelled(path, layout, None, input_format)
        )
        team().leaders(lambda: check_not_an_input(out, *_pictures(data)))
        task: ModuleType = sequences if isinstance(data, SequenceDataset) else label_sets
        print(f"{path}: {task.describe(data)}", file=sys.stderr)
        if {"string column", "date column"} & set(
            getattr(data, "ignored", {}).values()
        ) and not all_columns:
            print("  --all-columns would learn from strings and dates too", file=sys.stderr)
        # The rules count as data, wherever their file is.
        with checkpointed(out, {k: v for k, v in settings.items() if k != "rules"}, resume=resume):
            own = {**settings, "device": device, "verbose": True}
            estimator = task.fit(data, path, valid, layout, own)
            team().leaders(lambda: estimator.save(out))
        print(estimator._stage_table(), file=sys.stderr if is_stream(out) else sys.stdout)
        print(f"saved {out}", file=sys.stderr)


def predict(
    model: Path,
    path: Path,
    out: Path,
    form: str | None,
    top: int | None,
    device: str,
    input_format: str | None,
) -> None:
    _check_files(out, model, path)
    form = form or format_by_name(out, _PREDICTION_FORMATS, "jsonl")
    estimator = load_as(_KINDS, model, device)
    if isinstance(estimator, Tagger):
        lines = sequences.predict(estimator, path, form, top, input_format)
    elif form in tokens.CONLL_FORMATS:
        raise InputError(
            "CoNLL is for tokens, but this model predicts label sets; use jsonl, csv or tsv"
        )
    else:
        check_no_input_format(input_format)
        lines = label_sets.predict(estimator, path, form, top)
    with open_output(out) as file:
        file.writelines(line.encode() for line in lines)


def evaluate(
    model: Path, path: Path, layout: Layout, as_json: bool, device: str, input_format: str | None
) -> None:
    _check_files(STANDARD_OUTPUT, model, path, *_label_files(layout, path))
    estimator = load_as(_KINDS, model, device)
    if isinstance(estimator, Tagger):
        metrics = sequences.evaluate(estimator, path, layout, input_format)
    else:
        check_no_input_format(input_format)
        metrics = label_sets.evaluate(estimator, path, layout)
    if as_json:
        print(json.dumps(metrics))
    else:
        print("\n".join(f"{name:<14}{value:.4f}" for name, value in metrics.items()))


def report(
    model: Path, path: Path, out: Path, layout: Layout, device: str, input_format: str | None
) -> None:
    from gspen.report import label_sets as on_label_sets  # These import matplotlib.
    from gspen.report import sequences as on_sequences

    _check_files(out, model, path, *_label_files(layout, path))
    format_by_name(out, {".html": "html", ".htm": "html"}, "html")
    estimator, title = load_as(_KINDS, model, device), f"{model.name} on {path.name}"
    if isinstance(estimator, Tagger):
        data = sequences.read_labelled(estimator, path, layout, input_format)
        page = on_sequences.report(estimator, data.X, data.y, title)
    else:
        check_no_input_format(input_format)
        rows = label_sets.read_labelled(estimator, path, layout)
        check_not_an_input(out, *_pictures(rows))
        page = on_label_sets.report(estimator, rows, title)
    with open_output(out) as file:
        file.write(page.encode(errors="replace"))
    print(f"saved {out}", file=sys.stderr)


def _check_files(out: Path, *inputs: Path | None) -> None:
    """Fail before the work is done, and never write over what is being read."""
    check_one_standard_input(*inputs)
    check_writable(out)
    check_not_an_input(out, *inputs)


def _label_files(layout: Layout, *tables: Path | None) -> list[Path]:
    """Return the Mulan XML files from which the tables' labels may be read."""
    spec = layout["labels"]
    if spec is not None:
        return [Path(spec)] if spec.lower().endswith(".xml") else []
    return [xml for table in tables if table is not None for xml in xml_files_beside(table)]


def _pictures(data: Dataset | SequenceDataset) -> list[Path]:
    """Return the files of the pictures that a table lists."""
    return [item for item in data.X if isinstance(item, Path)] if isinstance(data.X, list) else []
