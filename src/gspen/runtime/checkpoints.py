"""The checkpoint: a folder with a file for each finished piece of work, or piece in progress."""

import hashlib
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from gspen.errors import InputError, warn
from gspen.storage.model_file import read_file, write_file

_SECONDS_BETWEEN_SAVES = 30.0
_RUN = "run"
_SUFFIX = ".part"


class CheckpointStore:
    """With no folder it keeps nothing. An entry is any value of a state.

    A file's name starts with a digest of its run's data and settings. So a run never reads the
    work of another, and can leave it in the folder until a model is saved.
    """

    def __init__(
        self,
        folder: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        require_resume: bool = False,
    ) -> None:
        self.folder, self._settings, self._require_resume = (
            folder,
            dict(settings or {}),
            require_resume,
        )
        self._saved, self._failed = time.monotonic(), False
        self.resumed = False  # Whether the first worker, which alone has a folder, found work.
        self._run = ""  # The digest, once `begin` has the data.

    def begin(self, data: str) -> bool:
        """Return whether the folder has work of this very run."""
        if self.folder is None:
            return False
        run = {**self._settings, "the data": data}
        self._run = _digest(sorted(run.items()))
        if resuming := self.exists:
            print(f"resuming from {self.folder}", file=sys.stderr)
        elif self._files(f"*{_SUFFIX}"):
            cause = f"{self._changes(run)} changed since the checkpoint in {self.folder}"
            if self._require_resume:
                raise InputError(
                    f"cannot resume: {cause}. Go back, or leave out --resume to start anew"
                )
            print(f"{cause}; starting anew, and keeping it until a model is saved", file=sys.stderr)
        elif self._require_resume:
            print(f"no checkpoint in {self.folder}; starting anew", file=sys.stderr)
        self.put(_RUN, [list(each) for each in run.items()])
        return resuming

    def get(self, key: object) -> Any:
        """Return the entry under this key, or None."""
        if self.folder is None or not _is_file(path := self._path(key)):
            return None
        try:
            return read_file(path)
        except InputError:
            warn(f"{path} is damaged, so its work must be done again")
            return None

    def put(self, key: object, entry: object) -> None:
        """Save an entry. If that fails, the run goes on with a warning."""
        if self.folder is None or (self._failed and not self.exists):
            return
        try:
            self.folder.mkdir(exist_ok=True)
            write_file(self._path(key), entry)
        except (InputError, OSError) as error:
            if not self._failed:
                warn(f"training goes on without a new checkpoint: {error}")
            self._failed = True
        self._saved = time.monotonic()

    @property
    def is_due(self) -> bool:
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
            warn(f"cannot clear {self.folder}: {error.strerror}")
        with suppress(OSError):
            self.folder.rmdir()

    def _changes(self, run: Mapping[str, Any]) -> str:
        """Name what differs between this run and the most similar one in the folder."""
        differences = []
        for path in self._files(f"*-{_digest(_RUN)}{_SUFFIX}"):
            with suppress(InputError):
                other = dict(cast(list[tuple[str, str]], read_file(path)))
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


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (a name that is too long is no error here)
