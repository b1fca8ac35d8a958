"""A file's text, however it was compressed and encoded."""

import codecs
import io
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gspen.errors import InputError
from gspen.formats.compression import decompressed
from gspen.formats.limits import MAX_LINE_LENGTH, check_expansion
from gspen.streams import is_dash, open_input

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK_SIZE = 2**20
_END_OF_FILE = "\x1a"  # DOS tools end a file with Ctrl-Z.


def read_text(path: Path) -> str:
    """Return a file's text, with "\\n" ending its lines."""
    return TextFile(path).text()


class TextFile:
    """Text that can be gone through many times, even a pipe's, and is never held in memory.

    The file is opened once, when it is first read, and is closed with this object. All of it is
    checked before any of it is given, as its last byte may decide the encoding.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._given_encoding = encoding

    @property
    def is_stream(self) -> bool:
        """Whether the text comes from standard input or a pipe, and so must be copied."""
        return is_dash(self.path) or not self.path.is_file()

    def text(self, *, own_line_ends: bool = False) -> str:
        """Return the whole text. Its lines end in "\\n", or as in the file."""
        with self._decoded(self._from_start(), self._encoding, own_line_ends) as reader:
            return reader.read().removesuffix(_END_OF_FILE)

    def lines(self, *, own_line_ends: bool = False) -> Iterator[str]:
        """Yield the lines, without their ends or with the file's.

        Only CR and LF end a line; Unicode's other separators may be tokens.
        """
        with self._decoded(self._from_start(), self._encoding, own_line_ends) as reader:
            for line in reader:
                if line[-1] != _END_OF_FILE:
                    yield line if own_line_ends else line.removesuffix("\n")
                elif line != _END_OF_FILE:
                    yield line[:-1]

    @cached_property
    def _file(self) -> IO[bytes]:
        """The open file. A pipe is copied to one that has no name, and ends with the process."""
        is_stream = self.is_stream
        try:
            # It stays open for as long as this object lives.
            file = tempfile.TemporaryFile(prefix="gspen-") if is_stream else self.path.open("rb")  # noqa: SIM115
            weakref.finalize(self, file.close)
            if is_stream:
                with open_input(self.path) as pipe:
                    shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        return file

    @cached_property
    def _encoding(self) -> str:
        with decompressed(self._from_start(), self.path) as stream:
            start = stream.read(2)
        if self._given_encoding is not None:
            candidates = [self._given_encoding]
        elif start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            candidates = ["utf-16"]
        elif start.count(0) == 1:  # An ASCII character in UTF-16, with no byte-order mark.
            candidates = ["utf-16-le" if start[0] else "utf-16-be"]
        else:
            candidates = ["utf-8", "cp1252"]
        for encoding in candidates:
            try:
                self._check_text(encoding)
            except UnicodeError:
                continue
            return encoding
        raise InputError(f"{self.path}: cannot decode the file; save it as UTF-8 text")

    def _check_text(self, encoding: str) -> None:
        """Decode the whole file, and check that it is text and within the limits."""
        is_binary, size = False, 0
        line, line_length = 1, 0
        file = self._from_start()
        with self._decoded(file, encoding, own_line_ends=False) as reader:
            while block := reader.read(_BLOCK_SIZE):
                is_binary = is_binary or "\0" in block
                size += len(block)
                check_expansion(self.path, file.tell(), size)
                first_end = block.find("\n")
                line_length += len(block) if first_end < 0 else first_end
                if line_length > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{self.path}, line {line}: the line is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} characters"
                    )
                if first_end >= 0:
                    line += block.count("\n")
                    line_length = len(block) - block.rfind("\n") - 1
        if is_binary:
            raise InputError(
                f"{self.path}: not a text file, nor one compressed by gzip, bzip2 or xz"
            )

    def _from_start(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self._file))

    @contextmanager
    def _decoded(
        self, file: IO[bytes], encoding: str, own_line_ends: bool
    ) -> Iterator[io.TextIOWrapper]:
        with decompressed(file, self.path) as stream:
            if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                stream.seek(0)
            with io.TextIOWrapper(stream, encoding, newline="" if own_line_ends else None) as text:
                yield text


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

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._file.seek(self._position)
        block = self._file.read(len(view))
        view[: len(block)] = block
        self._position += len(block)
        return len(block)
