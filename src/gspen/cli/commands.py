"""`train`, `predict` and `evaluate`. Each task's part is in `label_sets` or `sequences`."""

import json
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from gspen.cli import label_sets, sequences, tokens
from gspen.cli.checks import Layout, check_no_input_format
from gspen.cli.runs import checkpointed, taking_part
from gspen.errors import InputError
from gspen.estimators.classifier import Classifier
from gspen.estimators.loading import load_as
from gspen.estimators.tagger import Tagger
from gspen.formats import SequenceDataset
from gspen.formats.reading import read_for_training
from gspen.storage import check_writable, write_atomically
from gspen.storage.atomic import is_stream
from gspen.work.team import team

_KINDS = Classifier, Tagger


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
    with taking_part(settings["device"]) as device:
        team().leaders(lambda: _check_output(out, path, valid, settings.get("rules")))
        data = (
            read_for_training(
                path, **layout, pictures=settings.get("encoder") != "tfidf", all_columns=all_columns
            )
            if input_format is None
            else tokens.read_labelled(path, layout, None, input_format)
        )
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
    out: Path | None,
    form: str,
    top: int | None,
    device: str,
    input_format: str | None,
) -> None:
    if out is not None:
        _check_output(out, model, path)
        if (named := out.suffix.lower()[1:]) in ("csv", "conll") and named != form:
            warnings.warn(f"{out} is written as {form}; add --format {named}", stacklevel=1)
    estimator = load_as(_KINDS, model, device)
    if isinstance(estimator, Tagger):
        lines = sequences.predict(estimator, path, form, top, input_format)
    elif form == "conll":
        raise InputError(
            "--format conll is for tokens, but this model predicts label sets; use jsonl or csv"
        )
    else:
        check_no_input_format(input_format)
        lines = label_sets.predict(estimator, path, form, top)
    with nullcontext(sys.stdout.buffer) if out is None else write_atomically(out) as file:
        file.writelines(line.encode() for line in lines)
        file.flush()


def evaluate(
    model: Path, path: Path, layout: Layout, as_json: bool, device: str, input_format: str | None
) -> None:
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

    _check_output(out, model, path)
    estimator, title = load_as(_KINDS, model, device), f"{model.name} on {path.name}"
    if isinstance(estimator, Tagger):
        data = sequences.read_labelled(estimator, path, layout, input_format)
        page = on_sequences.report(estimator, data.X, data.y, title)
    else:
        check_no_input_format(input_format)
        page = on_label_sets.report(
            estimator, label_sets.read_labelled(estimator, path, layout), title
        )
    with write_atomically(out) as file:
        file.write(page.encode(errors="replace"))
    print(f"saved {out}", file=sys.stderr)


def _check_output(out: Path, *inputs: Path | None) -> None:
    """Fail before the work is done, and never write over what is being read."""
    check_writable(out)
    for source in inputs:
        if source is not None and source.is_file() and out.exists() and out.samefile(source):
            raise InputError(f"--out {out} would overwrite the input {source}")
