"""A file's text, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from gspen.errors import InputError

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_BLOCK = 2**20
_END_OF_FILE = "\x1a"  # DOS tools end a file with Ctrl-Z.


def read_text(path: Path) -> str:
    """The text, with "\\n" ending its lines."""
    return TextFile(path).text()


class TextFile:
    """Text that can be gone through many times, and is held in memory only if it is a pipe's.

    The whole file is checked before any of it is given, as its last byte may decide the encoding.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def text(self, *, own_line_ends: bool = False) -> str:
        with self._reader(self._encoding, "" if own_line_ends else None) as reader:
            return reader.read().removesuffix(_END_OF_FILE)

    def lines(self, *, own_line_ends: bool = False) -> Iterator[str]:
        """Only CR and LF end a line; Unicode's other separators may be tokens."""
        with self._reader(self._encoding, "" if own_line_ends else None) as reader:
            for line in reader:
                if line[-1] != _END_OF_FILE:
                    yield line if own_line_ends else line.removesuffix("\n")
                elif line != _END_OF_FILE:
                    yield line[:-1]

    @cached_property
    def _piped(self) -> bytes | None:
        if str(self.path) == "-" and not self.path.exists():
            return sys.stdin.buffer.read()
        return None if self.path.is_file() else self.path.read_bytes()

    @cached_property
    def _encoding(self) -> str:
        with self._bytes() as stream:
            start = stream.read(2)
        if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            candidates = ["utf-16"]
        elif start.count(0) == 1:  # An ASCII character in UTF-16, with no byte-order mark.
            candidates = ["utf-16-le" if start[0] else "utf-16-be"]
        else:
            candidates = ["utf-8", "cp1252"]
        for encoding in candidates:
            if self._decodes(encoding):
                return encoding
        raise InputError(f"{self.path}: cannot decode the file; save it as UTF-8 text")

    def _decodes(self, encoding: str) -> bool:
        binary = False
        with self._reader(encoding, "") as reader:
            try:
                while block := reader.read(_BLOCK):
                    binary |= "\0" in block
            except UnicodeDecodeError:
                return False
        if binary:
            raise InputError(
                f"{self.path}: not a text file, nor one compressed by gzip, bzip2 or xz"
            )
        return True

    @contextmanager
    def _reader(self, encoding: str, newline: str | None) -> Iterator[io.TextIOWrapper]:
        with self._bytes() as stream:
            if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                stream.seek(0)
            with io.TextIOWrapper(stream, encoding, newline=newline) as reader:
                yield reader

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            try:
                stream: IO[bytes] = stack.enter_context(
                    self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)
                )
                start = stream.read(max(map(len, _DECOMPRESSORS)))
                stream.seek(0)
            except OSError as error:
                raise InputError(f"cannot read {self.path}: {error.strerror}") from None
            signature = next(filter(start.startswith, _DECOMPRESSORS), None)
            if signature is None:
                yield stream
                return
            try:
                yield stack.enter_context(_DECOMPRESSORS[signature](stream))
            except (OSError, EOFError, zlib.error, lzma.LZMAError):
                raise InputError(
                    f"{self.path}: the compressed file is damaged or cut short"
                ) from None
