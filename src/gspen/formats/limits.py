"""Sizes far above real use, past which a file is refused before memory is taken for it."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from gspen.formats.table import located_error

LONGEST_LINE = 2**26
MAX_COLUMNS = 5_000_000
MAX_LABELS = 100_000
MAX_CELLS = 1_000_000_000  # Of a matrix that is held dense.
FREELY_UNPACKED = 2**28
MAX_EXPANSION = 500

_BATCH_ROWS = 1024
_BATCH_CELLS = 2**20

T = TypeVar("T")


def check_size(path: Path, count: int, most: int, what: str, line: int | None = None) -> None:
    if count > most:
        raise located_error(path, line, f"it needs {count:,} {what}; the limit is {most:,}")


def check_labels(path: Path, rows: int, labels: int, line: int | None = None) -> None:
    check_size(path, labels, MAX_LABELS, "labels", line)
    check_size(path, rows * labels, MAX_CELLS, "cells for its rows × labels", line)


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(FREELY_UNPACKED, MAX_EXPANSION * packed):
        raise located_error(
            path,
            None,
            f"it unpacks to over {MAX_EXPANSION} times its size, which is the limit; if that is "
            "right, save it without compression",
        )


def check_archive(path: Path) -> None:
    """By the sizes that a zip archive declares, beyond which `zipfile` never reads."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_expansion(path, path.stat().st_size, unpacked)


def batches(rows: Iterable[T], width: int = 1) -> Iterator[list[T]]:
    """As many rows at a time as prediction holds in memory."""
    rows, size = iter(rows), max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(width, 1)))
    while batch := list(islice(rows, size)):
        yield batch
