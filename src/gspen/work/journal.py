"""The checkpoint: a folder with a file for each finished piece of work, or piece in progress."""

import hashlib
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from gspen.errors import InputError
from gspen.storage import read_model, write_model
from gspen.storage.records import flatten, rebuild

_SECONDS_BETWEEN_SAVES = 30.0
_RUN = "run"
_SUFFIX = ".part"


class Journal:
    """With no folder it keeps nothing. Entries are whatever `storage.records` can flatten.

    A file's name starts with a digest of its run's data and settings. So a run never reads the
    work of another, and can leave it in the folder until a model is saved.
    """

    def __init__(
        self,
        folder: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        insist: bool = False,
    ) -> None:
        self.folder, self._settings, self._insist = folder, dict(settings or {}), insist
        self._saved, self._failed = time.monotonic(), False
        self._run = ""  # The digest, once `begin` has the data.

    def begin(self, data: str) -> bool:
        """Return whether the folder has work of this very run. To insist refuses any other's."""
        if self.folder is None:
            return False
        run = {**self._settings, "the data": data}
        self._run = _digest(sorted(run.items()))
        if resuming := self.exists:
            print(f"resuming from {self.folder}", file=sys.stderr)
        elif self._files(f"*{_SUFFIX}"):
            cause = f"{self._changes(run)} changed since the checkpoint in {self.folder}"
            if self._insist:
                raise InputError(
                    f"cannot resume: {cause}. Go back, or leave out --resume to start anew"
                )
            print(f"{cause}; starting anew, and keeping it until a model is saved", file=sys.stderr)
        elif self._insist:
            print(f"no checkpoint in {self.folder}; starting anew", file=sys.stderr)
        self.put(_RUN, [list(each) for each in run.items()])
        return resuming

    def get(self, key: object, kinds: Iterable[type] = ()) -> Any:
        if self.folder is None or not _is_file(path := self._path(key)):
            return None
        try:
            return _read_entry(path, kinds)
        except InputError:
            warnings.warn(f"{path} is damaged, so its work must be done again", stacklevel=2)
            return None

    def put(self, key: object, entry: Any) -> None:
        if self.folder is None or (self._failed and not self.exists):
            return
        arrays: dict[str, np.ndarray] = {}
        try:
            self.folder.mkdir(exist_ok=True)
            write_model(self._path(key), {"entry": flatten(entry, "entry", arrays)}, arrays)
        except (InputError, OSError) as error:
            if not self._failed:
                warnings.warn(f"training goes on without a new checkpoint: {error}", stacklevel=2)
            self._failed = True
        self._saved = time.monotonic()

    @property
    def due(self) -> bool:
        return self.folder is not None and time.monotonic() - self._saved >= _SECONDS_BETWEEN_SAVES

    @property
    def exists(self) -> bool:
        return bool(self._files(f"{self._run}-*{_SUFFIX}"))

    def discard(self, *, other_runs: bool) -> None:
        """Remove this run's files and perhaps those of other runs, but no file of the user's."""
        if self.folder is None:
            return
        parts = self._files(f"*{_SUFFIX}" if other_runs else f"{self._run}-*{_SUFFIX}")
        try:
            for path in (*parts, *self._files(".gspen-*.tmp")):
                path.unlink(missing_ok=True)
        except OSError as error:
            warnings.warn(f"cannot clear {self.folder}: {error.strerror}", stacklevel=2)
        with suppress(OSError):
            self.folder.rmdir()

    def _changes(self, run: Mapping[str, Any]) -> str:
        """Name what differs between this run and the most similar one in the folder."""
        differences = []
        for path in self._files(f"*-{_digest(_RUN)}{_SUFFIX}"):
            with suppress(InputError):
                other = dict(_read_entry(path))
                names = {**run, **other}
                differences.append([name for name in names if other.get(name) != run.get(name)])
        if not differences:  # Their records are damaged, or of an older release.
            return "the data, a setting or gspen's version"
        fewest = min(differences, key=len)
        return " and ".join(fewest)

    def _files(self, pattern: str) -> list[Path]:
        if self.folder is None or not os.path.isdir(self.folder):  # noqa: PTH112
            return []
        return sorted(self.folder.glob(pattern))

    def _path(self, key: object) -> Path:
        assert self.folder is not None
        return self.folder / f"{self._run}-{_digest(key)}{_SUFFIX}"


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _read_entry(path: Path, kinds: Iterable[type] = ()) -> Any:
    description, arrays = read_model(path)
    return rebuild(description["entry"], arrays, kinds)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (a name that is too long is no error here)


_JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


def journal() -> Journal:
    return _JOURNAL.get() or Journal()


@contextmanager
def keeping(own: Journal) -> Iterator[None]:
    token = _JOURNAL.set(own)
    try:
        yield
    finally:
        _JOURNAL.reset(token)
