"""A file's text, however it was compressed and encoded."""

import codecs
import io
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import chardet

from gspen.errors import InputError
from gspen.formats.compression import decompressed
from gspen.formats.limits import MAX_LINE_LENGTH, check_expansion
from gspen.formats.table import located_error
from gspen.streams import is_dash, open_input

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK_SIZE = 2**20
_END_OF_FILE = "\x1a"  # DOS tools end a file with Ctrl-Z.
_DETECTION_SIZE = 2**24
# On little evidence, rare code pages would win over Windows-1252, which is far more common.
# So those of DOS, the Mac and mainframes are left out, and so are the nearest of the others.
_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
_LOOKALIKES = ("cp1257", *(f"iso8859-{n}" for n in (1, 3, 4, 10, 13, 14, 15, 16)))
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be")
_INVALID = "\ud800"  # Stands for invalid bytes, as no valid text holds half a surrogate pair.
_MARKS = {"utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}

codecs.register_error("gspen.mark", lambda error: (_INVALID, cast(UnicodeDecodeError, error).end))


RecordEnds = Callable[[list[str]], int]
"""Says how many of the lines, from the first, hold whole records."""


class NotTextError(InputError):
    """A file that should hold text is binary."""


def read_text(path: Path) -> str:
    """Return a file's text, with "\\n" ending its lines."""
    return TextFile(path).text()


class TextFile:
    """Text that can be gone through many times, even a pipe's, and is never held in memory.

    The file is opened once, when it is first read, and is closed with this object. All of it is
    checked before any of it is given.

    Args:
        path: The file.
        encoding: Its encoding. By default chardet finds that of a file, and a pipe is UTF-8.
        errors: As for `open`. Invalid bytes would mislead chardet, so a file that may have
            them must be in Unicode.

    Attributes:
        encoding: The encoding, or None until the text is first read.
        first_line: The number of the first line that `lines` gives.
        is_typed: Whether a pipe began with a few whole lines, and then paused.
    """

    def __init__(self, path: Path, encoding: str | None = None, errors: str = "strict") -> None:
        self.path = path
        self.encoding: str | None = None
        self._given_encoding = encoding
        self._errors = errors
        self.first_line = 1
        self.is_typed = False

    @property
    def is_whole(self) -> bool:
        """Whether this is all of the text, and not just a piece of an `ArrivingText`."""
        return True

    def cut(self, ends: RecordEnds | None, min_lines: int = 1) -> None:
        """Say where pieces may end, or with None that there must be only one.

        The first has at least `min_lines` that are not blank. A file is always one piece.
        """

    def pieces(self) -> Iterator[None]:
        """Yield once for each piece, while that piece is the text."""
        yield

    def top_line(self) -> str:
        """Return line 1."""
        return next(self.lines(), "")

    @property
    def is_stream(self) -> bool:
        """Whether the text comes from standard input or a pipe, and so must be copied."""
        return is_dash(self.path) or not self.path.is_file()

    def text(self, *, own_line_ends: bool = False) -> str:
        """Return the whole text. Its lines end in "\\n", or as in the file."""
        with self._checked(own_line_ends) as reader:
            return reader.read().removesuffix(_END_OF_FILE)

    def lines(self, *, own_line_ends: bool = False) -> Iterator[str]:
        """Yield the lines, without their ends or with the file's.

        Only CR and LF end a line; Unicode's other separators may be tokens.
        """
        with self._checked(own_line_ends) as reader:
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

    def _checked(self, own_line_ends: bool) -> AbstractContextManager[io.TextIOWrapper]:
        """Open the text, which is checked the first time."""
        if self.encoding is None:
            encoding = self._given_encoding or self._detect_encoding()
            try:
                self._check_text(encoding)
            except UnicodeError:  # UTF-16 without its byte-order mark fails at once.
                raise self._not_valid(encoding, 1) from None
            self.encoding = encoding
        return self._decoded(self._from_start(), self.encoding, self._errors, own_line_ends)

    def _detect_encoding(self) -> str:
        if self.is_stream:
            return "utf-8"
        with decompressed(self._from_start(), self.path) as stream:
            head = stream.read(_DETECTION_SIZE)
        if head.startswith(codecs.BOM_UTF8):  # chardet overrules the mark for one invalid byte.
            return "utf-8"
        encoding = chardet.detect(
            head,
            max_bytes=_DETECTION_SIZE,
            compat_names=False,
            prefer_superset=False,
            encoding_era=_ERAS,
            include_encodings=None if self._errors == "strict" else _UNICODE,
            exclude_encodings=_LOOKALIKES,
            no_match_encoding=None,
        )["encoding"]
        # UTF-8 may follow a head of ASCII. Where nothing fits, the check says why.
        return "utf-8" if encoding is None or encoding == "ascii" else encoding

    def _not_valid(self, encoding: str, line: int) -> InputError:
        cause = (
            f"the text is not valid {encoding.upper()}; mend the line, or name the file's "
            "encoding with encoding= (--encoding on the command line)"
        )
        return located_error(self.path, line, cause)

    def _check_text(self, encoding: str) -> None:
        """Decode the whole file, and check that it is text and within the limits."""
        size, line, line_length = 0, self.first_line, 0
        file = self._from_start()
        errors = "gspen.mark" if self._errors == "strict" else self._errors
        with self._decoded(file, encoding, errors) as reader:
            while block := reader.read(_BLOCK_SIZE):
                if "\0" in block:
                    cause = "not a text file, nor one compressed by gzip, bzip2 or xz"
                    place = line + block.count("\n", 0, block.index("\0"))
                    raise NotTextError(f"{self.path}: {cause}; line {place} has a NUL byte")
                if (invalid := block.find(_INVALID)) >= 0:
                    raise self._not_valid(encoding, line + block.count("\n", 0, invalid))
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

    def _from_start(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self._file))

    @contextmanager
    def _decoded(
        self, file: IO[bytes], encoding: str, errors: str, own_line_ends: bool = False
    ) -> Iterator[io.TextIOWrapper]:
        with decompressed(file, self.path) as stream:
            start = stream.read(len(codecs.BOM_UTF8))
            # Python keeps the mark under these names. That of UTF-8 is no text in any encoding.
            mark = _MARKS.get(codecs.lookup(encoding).name, codecs.BOM_UTF8)
            stream.seek(len(mark) if start.startswith(mark) else 0)
            with io.TextIOWrapper(stream, encoding, errors, "" if own_line_ends else None) as text:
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
