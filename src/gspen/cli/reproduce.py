"""`gspen reproduce`."""

import json
import sys
from importlib import import_module

from gspen.errors import InputError
from gspen.experiments.study import Study
from gspen.runtime.locks import lock_output
from gspen.storage.atomic import check_writable, write_atomically
from gspen.streams import is_dash


def reproduce(experiment: str, study: Study, as_json: bool) -> None:
    for option, folder in {"--out": study.out, "--data": study.data}.items():
        if folder is not None and is_dash(folder):
            raise InputError(f"{option} takes a folder, but - is a stream; for a folder, write ./-")
    try:
        (study.out / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {study.out}: {error.strerror}") from None
    prefix = "quick-" if study.quick else ""  # A smoke run must not replace real findings.
    result = study.out / f"{prefix}{experiment}.json"
    check_writable(result)
    with lock_output(result):
        _run_and_save(experiment, study, prefix, as_json)


def _run_and_save(experiment: str, study: Study, prefix: str, as_json: bool) -> None:
    findings = import_module(f"gspen.experiments.{experiment}").reproduce(study)
    figures = json.dumps(findings.figures)
    print(figures if as_json else findings.text)
    for name, content in {f"{experiment}.json": figures.encode(), **findings.pictures}.items():
        with write_atomically(path := study.out / f"{prefix}{name}") as file:
            file.write(content)
        print(f"saved {path}", file=sys.stderr)
