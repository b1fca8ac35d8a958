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
_DESCRIPTION_KEY = "run"  # of the entry that holds a run's settings and the digest of its data
_ANY = "*"  # as a digest, in a pattern of file names
_ALL_ENTRIES = "*.part"  # Those of an older release have no run's digest.
_UNFINISHED_WRITES = ".gspen-*.tmp"


class CheckpointStore:
    """Keeps entries by key, each of which is any value of a state. With no folder it keeps none.

    A file's name starts with a digest of its run's data and settings. So a run never reads the
    work of another, and can leave it in the folder until a model is saved.

    Args:
        folder: Where the files lie. Only the first worker has one.
        settings: All that shapes the model but the data, by the names that messages give it.
        require_resume: Whether to refuse a folder that holds only the work of other runs.

    Attributes:
        resumed: Whether the first worker found work of this run. `Runtime.begin` tells every one.
    """

    def __init__(
        self,
        folder: Path | None = None,
        settings: Mapping[str, str] | None = None,
        *,
        require_resume: bool = False,
    ) -> None:
        self.folder = folder
        self.resumed = False
        self._settings = dict(settings or {})
        self._require_resume = require_resume
        self._run_digest = ""  # It is known once `begin` has the data.
        self._last_saved = time.monotonic()
        self._has_failed = False

    def begin(self, data_digest: str) -> bool:
        """Start the run on this data, and return whether the folder holds work of it."""
        if self.folder is None:
            return False
        description = {**self._settings, "the data": data_digest}
        self._run_digest = _digest(sorted(description.items()))
        is_resuming = self.exists
        if is_resuming:
            print(f"resuming from {self.folder}", file=sys.stderr)
        else:
            self._report_new_start(description)
        self.put(_DESCRIPTION_KEY, list(description.items()))
        return is_resuming

    def get(self, key: object) -> Any:
        """Return the entry under this key, or None."""
        if self.folder is None:
            return None
        path = self.folder / _file_name(self._run_digest, _digest(key))
        if not os.path.isfile(path):  # noqa: PTH113 (a name that is too long is no error here)
            return None
        try:
            return read_file(path)
        except InputError:
            warn(f"{path} is damaged, so its work must be done again")
            return None

    def put(self, key: object, entry: object) -> None:
        """Save an entry. If that fails, the run goes on with a warning."""
        is_unwritable = self._has_failed and not self.exists
        if self.folder is None or is_unwritable:
            return
        try:
            self.folder.mkdir(exist_ok=True)
            write_file(self.folder / _file_name(self._run_digest, _digest(key)), entry)
        except (InputError, OSError) as error:
            if not self._has_failed:
                warn(f"training goes on without a new checkpoint: {error}")
            self._has_failed = True
        self._last_saved = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether it is time to save the work in progress."""
        if self.folder is None:
            return False
        return time.monotonic() - self._last_saved >= _SECONDS_BETWEEN_SAVES

    @property
    def exists(self) -> bool:
        """Whether the folder holds a file of this run."""
        return bool(self._glob(_file_name(self._run_digest, _ANY)))

    def discard(self, *, other_runs: bool) -> None:
        """Remove this run's files and perhaps those of other runs, but no file of the user's."""
        if self.folder is None:
            return
        entries = self._glob(_ALL_ENTRIES if other_runs else _file_name(self._run_digest, _ANY))
        try:
            for path in (*entries, *self._glob(_UNFINISHED_WRITES)):
                path.unlink(missing_ok=True)
        except OSError as error:
            warn(f"cannot clear {self.folder}: {error.strerror}")
        with suppress(OSError):  # It holds other files.
            self.folder.rmdir()

    def _report_new_start(self, description: Mapping[str, str]) -> None:
        """Say why the run cannot resume, or raise if it must."""
        if not self._glob(_ALL_ENTRIES):
            if self._require_resume:
                print(f"no checkpoint in {self.folder}; starting anew", file=sys.stderr)
            return
        cause = f"{self._name_changes(description)} changed since the checkpoint in {self.folder}"
        if self._require_resume:
            raise InputError(
                f"cannot resume: {cause}. Go back, or leave out --resume to start anew"
            )
        print(f"{cause}; starting anew, and keeping it until a model is saved", file=sys.stderr)

    def _name_changes(self, description: Mapping[str, str]) -> str:
        """Name what differs between this run and the most similar one in the folder."""
        differences = []
        for path in self._glob(_file_name(_ANY, _digest(_DESCRIPTION_KEY))):
            with suppress(InputError):
                other = dict(cast(list[tuple[str, str]], read_file(path)))
                names = {**description, **other}
                changed = [name for name in names if other.get(name) != description.get(name)]
                differences.append(changed)
        if not differences:  # The descriptions are damaged, or of an older release.
            return "the data, a setting or gspen's version"
        fewest = min(differences, key=len)
        return " and ".join(fewest)

    def _glob(self, pattern: str) -> list[Path]:
        if self.folder is None or not os.path.isdir(self.folder):  # noqa: PTH112 (as in `get`)
            return []
        return sorted(self.folder.glob(pattern))


def _file_name(run_digest: str, key_digest: str) -> str:
    return f"{run_digest}-{key_digest}.part"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
