"""Writing a file so that it holds either its old content or all of the new."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from gspen.errors import InputError
from gspen.streams import is_dash

_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now, before any long work, if `write_atomically` would refuse the path."""
    _check_path(path)
    if is_stream(path):
        return
    # Permissions do not tell of a full disk, a quota or a file system that takes no files.
    try:
        with tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent) as file:
            file.write(b"\0")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends without an error.

    A symbolic link is followed. A device or a pipe cannot be replaced, and is written directly.
    So is `-`, which is standard output.
    """
    _check_path(path)
    target = Path(os.path.realpath(path))
    # Not derived from the target's name, which may already be as long as a name can be.
    temporary = target.parent / f".gspen-{secrets.token_hex(8)}.tmp"
    try:
        with _appending(path) if is_stream(path) else _replacing(target, temporary) as file:
            yield file
    except OSError as error:
        concerns_path = error.errno and error.filename in (None, str(temporary), str(Path(path)))
        if not concerns_path or isinstance(error, BrokenPipeError):  # As in `| head`: not a fault.
            raise
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _appending(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    with nullcontext(sys.stdout.buffer) if is_dash(path) else Path(path).open("ab") as file:
        yield file
        file.flush()


@contextmanager
def _replacing(target: Path, temporary: Path) -> Iterator[BinaryIO]:
    try:
        with temporary.open("xb") as file:  # Unlike mkstemp, this honours the umask.
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Return whether the path is standard output, a device or a pipe, which cannot be replaced."""
    if is_dash(path):
        return True
    # After `>> log`, /dev/stdout leads to a regular file, which must still not be replaced.
    named = Path(path)
    return named.exists() and (not named.is_file() or str(named).startswith(_DESCRIPTOR_PATHS))


def _check_path(path: str | os.PathLike[str]) -> None:
    try:
        cause = _why_unwritable(path)
    except OSError as error:
        cause = error.strerror
    if cause:
        raise InputError(f"cannot write {path}: {cause}")


def _why_unwritable(path: str | os.PathLike[str]) -> str | None:
    if is_dash(path):
        return None
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        return "it is a folder; give a file name"
    if Path(path).exists() and not os.access(path, os.W_OK):
        return "no permission to change it"
    if is_stream(path):
        return None
    if not target.parent.is_dir():
        return f"there is no folder {target.parent}"
    if not os.access(target.parent, os.W_OK | os.X_OK):
        return f"no permission to write in {target.parent}"
    return None
