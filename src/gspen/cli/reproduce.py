"""`gspen reproduce`."""

import json
import sys
from importlib import import_module

from gspen.errors import InputError
from gspen.experiments.study import Study
from gspen.storage import check_writable, write_atomically


def reproduce(experiment: str, study: Study, as_json: bool) -> None:
    try:
        (study.out / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {study.out}: {error.strerror}") from None
    prefix = "quick-" if study.quick else ""  # A smoke run must not replace real findings.
    check_writable(study.out / f"{prefix}{experiment}.json")

    findings = import_module(f"gspen.experiments.{experiment}").reproduce(study)
    figures = json.dumps(findings.figures)
    print(figures if as_json else findings.text)
    for name, content in {f"{experiment}.json": figures.encode(), **findings.pictures}.items():
        with write_atomically(path := study.out / f"{prefix}{name}") as file:
            file.write(content)
        print(f"saved {path}", file=sys.stderr)
