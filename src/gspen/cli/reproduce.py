"""`gspen reproduce`."""

import json
import sys
from importlib import import_module
from pathlib import Path

from gspen.errors import InputError
from gspen.experiments.study import Study
from gspen.runtime.locks import lock_output
from gspen.storage.atomic import check_writable, write_atomically
from gspen.streams import is_dash


def reproduce(experiment: str, study: Study, as_json: bool) -> None:
    """Run the study of this name, print its findings, and save them in its folder."""
    _prepare_folders(study)
    prefix = "quick-" if study.quick else ""  # A smoke run must not replace real findings.
    figures_path = study.out / f"{prefix}{experiment}.json"
    check_writable(figures_path)
    with lock_output(figures_path):
        findings = import_module(f"gspen.experiments.{experiment}").reproduce(study)
        figures = json.dumps(findings.figures)
        print(figures if as_json else findings.text)
        _save(figures_path, figures.encode())
        for name, picture in findings.pictures.items():
            _save(study.out / f"{prefix}{name}", picture)


def _prepare_folders(study: Study) -> None:
    for option, folder in {"--out": study.out, "--data": study.data}.items():
        if folder is not None and is_dash(folder):
            raise InputError(f"{option} takes a folder, but - is a stream; for a folder, write ./-")
    try:
        (study.out / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {study.out}: {error.strerror}") from None


def _save(path: Path, content: bytes) -> None:
    with write_atomically(path) as file:
        file.write(content)
    print(f"saved {path}", file=sys.stderr)
