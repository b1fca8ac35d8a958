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
    """With no folder it keeps nothing. Entries are whatever `storage.records` can flatten."""

    def __init__(
        self,
        folder: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        insist: bool = False,
    ) -> None:
        self.folder, self._settings, self._insist = folder, dict(settings or {}), insist
        self._saved, self._failed = time.monotonic(), False

    def begin(self, data: str) -> bool:
        """Go on from a checkpoint of this very run. Refuse another's, or else replace it."""
        if self.folder is None:
            return False
        run = {**self._settings, "the data": data}
        if (found := self.get(_RUN)) is None:
            if self._insist and self.exists:
                raise InputError(
                    f"cannot resume: the record of which run {self.folder} belongs to is damaged; "
                    "leave out --resume to start anew"
                )
            if self._insist:
                print(f"no checkpoint in {self.folder}; starting anew", file=sys.stderr)
        elif changed := [
            name for name in {**run, **dict(found)} if dict(found).get(name) != run.get(name)
        ]:
            cause = f"{' and '.join(changed)} changed since the checkpoint in {self.folder}"
            if self._insist:
                raise InputError(
                    f"cannot resume: {cause}. Go back, or leave out --resume to start anew"
                )
            print(f"{cause}; starting anew", file=sys.stderr)
        else:
            print(f"resuming from {self.folder}", file=sys.stderr)
            return True
        self.discard()
        self.put(_RUN, [list(each) for each in run.items()])
        return False

    def get(self, key: object, kinds: Iterable[type] = ()) -> Any:
        if self.folder is None or not _is_file(path := self._path(key)):
            return None
        try:
            description, arrays = read_model(path)
        except InputError:
            warnings.warn(f"{path} is damaged, so its work must be done again", stacklevel=2)
            return None
        return rebuild(description["entry"], arrays, kinds)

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
        return self.folder is not None and _is_file(self._path(_RUN))

    def discard(self) -> None:
        """Remove its own files, and nothing else. Without the first, the rest count for nothing."""
        if self.folder is None or not os.path.isdir(self.folder):  # noqa: PTH112
            return
        own = [*self.folder.glob(f"*{_SUFFIX}"), *self.folder.glob(".gspen-*.tmp")]
        try:
            for path in (self._path(_RUN), *own):
                path.unlink(missing_ok=True)
        except OSError as error:  # Its entries must not pass for those of this run.
            warnings.warn(f"cannot clear {self.folder}: {error.strerror}", stacklevel=2)
            self.folder = None
            return
        with suppress(OSError):
            self.folder.rmdir()

    def _path(self, key: object) -> Path:
        assert self.folder is not None
        return self.folder / (hashlib.sha256(repr(key).encode()).hexdigest()[:24] + _SUFFIX)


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
