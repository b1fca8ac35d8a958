"""The file name `-`, which means standard input or standard output."""

import errno
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO


def is_dash(path: str | os.PathLike[str]) -> bool:
    """Return whether the path is `-`. A file of that name is reached as `./-`."""
    return os.fspath(path) == "-"


def as_path(name: str | os.PathLike[str]) -> Path:
    """Convert a name to a `Path`, without shortening `./-` to `-` as `Path` does."""
    path = Path(name)
    return path.absolute() if is_dash(path) and not is_dash(name) else path


def open_input(path: str | os.PathLike[str]) -> AbstractContextManager[BinaryIO]:
    """Open a file for reading bytes, or for `-` give standard input, which is left open."""
    if not is_dash(path):
        return Path(path).open("rb")
    if sys.stdin is None:
        raise OSError(errno.EBADF, "standard input is closed")
    return nullcontext(sys.stdin.buffer)
