"""Sizes far above real use, past which a file is refused before memory is taken for it."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from gspen.formats.table import located_error
from gspen.limits import MAX_LABEL_CELLS, MAX_LABELS

MAX_LINE_LENGTH = 2**26
MAX_COLUMNS = 5_000_000
MAX_CELLS = 1_000_000_000  # Of a matrix that is held dense.
MAX_UNCHECKED_SIZE = 2**28  # Up to this size, a file may unpack to any multiple of its own.
MAX_EXPANSION = 500

_BATCH_ROWS = 1024
_BATCH_CELLS = 2**20

T = TypeVar("T")


def check_size(path: Path, count: int, limit: int, what: str, line: int | None = None) -> None:
    """Refuse a file that needs more of something than the limit."""
    if count > limit:
        raise located_error(path, line, f"it needs {count:,} {what}; the limit is {limit:,}")


def check_labels(path: Path, rows: int, labels: int, line: int | None = None) -> None:
    """Refuse a file whose y would be too large."""
    check_size(path, labels, MAX_LABELS, "labels", line)
    check_size(path, rows * labels, MAX_LABEL_CELLS, "cells for its rows × labels", line)


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    """Refuse a decompression bomb."""
    if unpacked > max(MAX_UNCHECKED_SIZE, MAX_EXPANSION * packed):
        raise located_error(
            path,
            None,
            f"it unpacks to over {MAX_EXPANSION} times its size, which is the limit; if that is "
            "right, save it without compression",
        )


def check_archive(path: Path) -> None:
    """Check a zip archive by the sizes that it declares, beyond which `zipfile` never reads."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_expansion(path, path.stat().st_size, unpacked)


def batches(rows: Iterable[T], width: int = 1) -> Iterator[list[T]]:
    """Yield as many rows at a time as prediction holds in memory."""
    remaining = iter(rows)
    size = max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(width, 1)))
    while batch := list(islice(remaining, size)):
        yield batch
