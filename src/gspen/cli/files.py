"""A command's inputs and output: how they may be combined, and what the output's name asks for."""

import bz2
import gzip
import lzma
import os
import stat
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from gspen.errors import InputError
from gspen.storage.atomic import write_atomically
from gspen.streams import is_dash

STANDARD_OUTPUT = Path("-")

_COMPRESSORS: dict[str, Callable[[IO[bytes]], AbstractContextManager[Any]]] = {
    # With no name and no time in the header, the same content gives the same bytes.
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}
# Suffixes from which other programs expect a format. Any other, such as .txt, says nothing.
_FORMAT_SUFFIXES = {
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".conll", ".conllu", ".arff", ".xml"),
    *(".xls", ".xlsx", ".ods", ".parquet", ".pq", ".feather", ".arrow", ".npy", ".npz", ".pkl"),
    *(".html", ".htm", ".pdf", ".docx", ".svg", ".eps", ".png", ".jpg", ".jpeg", ".gif", ".bmp"),
    *(".tif", ".tiff", ".webp", ".zip", ".tar", ".tgz", ".7z", ".zst", ".lz4"),
}


def check_one_standard_input(*inputs: Path | None) -> None:
    """Refuse `-` for several inputs, as the first would leave nothing for the others."""
    if sum(path is not None and is_dash(path) for path in inputs) > 1:
        raise InputError("- is standard input, which can be only one of the inputs")


def check_not_an_input(out: Path, *inputs: Path | None) -> None:
    """Refuse an output that is one of the inputs: by name, by a link or by a redirection."""
    written = _status(out, sys.stdout)
    if written is None or not stat.S_ISREG(written.st_mode):  # A terminal may well be both.
        return
    for source in filter(None, inputs):
        read = _status(source, sys.stdin)
        if read is not None and os.path.samestat(read, written):
            output = "standard output" if is_dash(out) else f"--out {out}"
            name = "on standard input" if is_dash(source) else source
            raise InputError(f"{output} would overwrite the input {name}")


def is_standard_output(out: Path) -> bool:
    """Return whether the output is `-`, or another name of it such as `/dev/stdout`."""
    if is_dash(out):
        return True
    named = _status(out, sys.stdout)
    standard = _status(STANDARD_OUTPUT, sys.stdout)
    return named is not None and standard is not None and os.path.samestat(named, standard)


def check_suffix(out: Path, suffixes: Collection[str]) -> None:
    """Refuse an output whose name promises another format than those of the `suffixes`."""
    suffix = _format_suffix(out)
    if suffix in _FORMAT_SUFFIXES and suffix not in suffixes:
        raise InputError(f"--out {out}: this command writes {', '.join(suffixes)}, but no {suffix}")


def format_by_name(out: Path, formats: Mapping[str, str], default: str) -> str:
    """Return the format that the output's name asks for, and refuse one that is not on offer.

    `formats` maps the suffixes that the command can write to their formats.
    """
    check_suffix(out, formats)
    return formats.get(_format_suffix(out), default)


@contextmanager
def open_output(out: Path) -> Iterator[IO[bytes]]:
    """Open the output for an atomic write, compressed if its name says so."""
    compress = _COMPRESSORS.get(out.suffix.lower(), nullcontext)
    with write_atomically(out) as file, compress(file) as stream:
        yield stream


def _format_suffix(path: Path) -> str:
    """Return the suffix in lower case, or for a compressed file the one before it."""
    unpacked = path.with_suffix("") if path.suffix.lower() in _COMPRESSORS else path
    return unpacked.suffix.lower()


def _status(path: Path, stream: IO[str] | None) -> os.stat_result | None:
    """Return the status of a file, or for `-` of `stream`; None if there is no such file."""
    try:
        if not is_dash(path):
            return path.stat()
        return None if stream is None else os.fstat(stream.fileno())  # None if it is closed.
    except (OSError, ValueError):
        return None
