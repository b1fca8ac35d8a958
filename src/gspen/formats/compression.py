"""Files that are compressed by gzip, bzip2 or xz."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from gspen.errors import InputError

_MODULES_BY_SIGNATURE = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ\0": lzma}
_SUFFIXES = ("", ".gz", ".bz2", ".xz")


def has_suffix(path: Path, *suffixes: str) -> bool:
    """Return whether a name ends in one of the suffixes, which that of a compressor may follow."""
    endings = tuple(suffix + compressed for suffix in suffixes for compressed in _SUFFIXES)
    return path.name.lower().endswith(endings)


def is_compressed(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is compressed."""
    return start.startswith(tuple(_MODULES_BY_SIGNATURE))


@contextmanager
def decompressed(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Give the content of an open file, whose first bytes say whether and how it is compressed."""
    start = file.read(max(map(len, _MODULES_BY_SIGNATURE)))
    file.seek(0)
    signature = next(filter(start.startswith, _MODULES_BY_SIGNATURE), None)
    if signature is None:
        yield file
        return
    try:
        with _MODULES_BY_SIGNATURE[signature].open(file) as stream:
            yield cast(IO[bytes], stream)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        raise InputError(f"{path}: the compressed file is damaged or cut short") from None
