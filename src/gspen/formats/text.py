"""A file's text, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from gspen.errors import InputError
from gspen.formats.limits import LONGEST_LINE, check_expansion
from gspen.streams import is_dash, open_input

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


class _Cursor(io.RawIOBase):
    """Reads an open file from a position of its own, so that several readers can share the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        block = self._file.read(len(buffer))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


class TextFile:
    """Text that can be gone through many times, even a pipe's, and is never held in memory.

    The whole file is checked before any of it is given, as its last byte may decide the encoding.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_stream(self) -> bool:
        """Whether the text comes from standard input or a pipe, and so must be copied."""
        return is_dash(self.path) or not self.path.is_file()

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
    def _copy(self) -> IO[bytes]:
        """What a pipe gives, in a file that has no name and so cannot outlive the process."""
        copy = tempfile.TemporaryFile(prefix="gspen-")  # noqa: SIM115 (it lives as long as self)
        weakref.finalize(self, copy.close)
        with open_input(self.path) as pipe:
            shutil.copyfileobj(pipe, copy)
        return copy

    @cached_property
    def _encoding(self) -> str:
        with self._raw() as raw, self._unpacked(raw) as stream:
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
        binary, size, line, length = False, 0, 1, 0
        with self._raw() as raw, self._decoded(raw, encoding, None) as reader:
            try:
                while block := reader.read(_BLOCK):
                    binary, size = binary or "\0" in block, size + len(block)
                    check_expansion(self.path, raw.tell(), size)
                    end = block.find("\n")
                    length += len(block) if end < 0 else end
                    if length > LONGEST_LINE:
                        cause = f"the line is longer than the limit of {LONGEST_LINE:,} characters"
                        raise InputError(f"{self.path}, line {line}: {cause}")
                    if end >= 0:
                        line, length = line + block.count("\n"), len(block) - block.rfind("\n") - 1
            except UnicodeError:
                return False
        if binary:
            raise InputError(
                f"{self.path}: not a text file, nor one compressed by gzip, bzip2 or xz"
            )
        return True

    @contextmanager
    def _reader(self, encoding: str, newline: str | None) -> Iterator[io.TextIOWrapper]:
        with self._raw() as raw, self._decoded(raw, encoding, newline) as reader:
            yield reader

    @contextmanager
    def _decoded(
        self, raw: IO[bytes], encoding: str, newline: str | None
    ) -> Iterator[io.TextIOWrapper]:
        with self._unpacked(raw) as stream:
            if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                stream.seek(0)
            with io.TextIOWrapper(stream, encoding, newline=newline) as reader:
                yield reader

    def _raw(self) -> IO[bytes]:
        try:
            return (
                io.BufferedReader(_Cursor(self._copy)) if self.is_stream else self.path.open("rb")
            )
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    @contextmanager
    def _unpacked(self, raw: IO[bytes]) -> Iterator[IO[bytes]]:
        start = raw.read(max(map(len, _DECOMPRESSORS)))
        raw.seek(0)
        if (signature := next(filter(start.startswith, _DECOMPRESSORS), None)) is None:
            yield raw
            return
        try:
            with _DECOMPRESSORS[signature](raw) as stream:
                yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError):
            raise InputError(f"{self.path}: the compressed file is damaged or cut short") from None
