"""Standard input as it arrives, so that a program can keep `gspen predict` open and talk to it."""

import io
import os
import stat
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import IO

from gspen.errors import InputError
from gspen.formats.compression import is_compressed
from gspen.formats.text import RecordEnds, TextFile

_BLOCK_SIZE = 2**16  # A pipe holds this much.
_MAX_PIECE_SIZE = 2**24
_FIRST_WAIT = 0.25  # seconds, in which a piped file shows that it is one


def is_open_ended() -> bool:
    """Return whether standard input may stay open, as a pipe, a socket or a terminal does."""
    try:
        return not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (AttributeError, OSError, ValueError):  # It is closed, or is no file at all.
        return False


class ArrivingText(TextFile):
    """A text that holds one piece of standard input at a time: the whole records that have come.

    A reader is opened on the first piece, which so fixes the format and the columns. Whenever it
    goes through the text again, it finds the present piece. Input that ends within the first piece
    is a whole file like any other.

    Args:
        path: What messages call the input.
        encoding: As for a `TextFile`.
        flush: Is called before each wait for a further piece.
    """

    def __init__(self, path: Path, encoding: str | None, flush: Callable[[], None]) -> None:
        super().__init__(path, encoding)
        self._flush = flush
        self._blocks: Queue[bytes | OSError] = Queue(_MAX_PIECE_SIZE // _BLOCK_SIZE)
        self._pending = b""  # What has come after the present piece.
        self._has_ended = False
        self._ends: RecordEnds = len
        self._num_lines = 0  # of the present piece
        self._top_line: str | None = None
        self._piece = b""
        self._whole: IO[bytes] | None = None
        # A thread keeps the pipe flowing while the model works, on systems with no `select` too.
        Thread(target=self._receive, args=[sys.stdin.fileno()], daemon=True).start()

        self._gather(_FIRST_WAIT)
        self.is_typed = self._pending.endswith(b"\n") and len(self._pending) < _BLOCK_SIZE
        is_binary = is_compressed(self._pending) or b"\0" in self._pending  # UTF-16 is, too.
        self.cut(None if is_binary else len)

    @property
    def is_whole(self) -> bool:
        return self._whole is not None

    def top_line(self) -> str:
        return super().top_line() if self._top_line is None else self._top_line

    def cut(self, ends: RecordEnds | None, min_lines: int = 1) -> None:
        if self.is_whole:
            return
        self._pending = self._piece + self._pending
        if ends is not None:
            self._ends = ends
            self._take_piece(min_lines)
        if ends is None or self._has_ended:
            self._take_all(b"" if ends is None else self._piece)

    def pieces(self) -> Iterator[None]:
        yield
        self._top_line = self.top_line()
        while not self._has_ended:
            self._flush()
            self.first_line += self._num_lines
            self._gather(0, may_be_nothing=True)
            self._take_piece(1)
            yield

    def _from_start(self) -> IO[bytes]:
        if self._whole is None:
            return io.BytesIO(self._piece)
        return super()._from_start()

    @property
    def _file(self) -> IO[bytes]:
        assert self._whole is not None
        return self._whole

    def _take_piece(self, min_lines: int) -> None:
        """Wait for whole records that fill at least so many lines, and make them the text."""
        while True:
            lines = self._pending.splitlines(keepends=True)
            if self._has_ended:
                break
            # A last CR may be half of a line's end. Latin-1 keeps the marks that records end by.
            whole_lines = lines if self._pending.endswith(b"\n") else lines[:-1]
            lines = lines[: self._ends([line.decode("latin-1") for line in whole_lines])]
            if sum(not line.isspace() for line in lines) >= min_lines:
                break
            self._gather(0)
        self._piece = b"".join(lines)
        self._pending = self._pending[len(self._piece) :]
        self._num_lines = len(lines)
        self.encoding = None  # So the piece is checked.

    def _take_all(self, start: bytes) -> None:
        self._whole = tempfile.TemporaryFile(prefix="gspen-")  # noqa: SIM115 (it lives on)
        weakref.finalize(self, self._whole.close)
        self._whole.write(start + self._pending)
        while not self._has_ended:
            self._pending = b""
            self._gather(0)
            self._whole.write(self._pending)
        self._piece, self._pending, self.encoding = b"", b"", None

    def _gather(self, seconds: float, *, may_be_nothing: bool = False) -> None:
        """Wait for some bytes, and take all that follow them within so many seconds."""
        blocks, size = [self._pending], 0
        deadline = time.monotonic() if may_be_nothing else None
        while not self._has_ended and size < _MAX_PIECE_SIZE:
            timeout = None if deadline is None else max(0, deadline - time.monotonic())
            try:
                block = self._blocks.get(timeout=timeout)
            except Empty:
                break
            if isinstance(block, OSError):
                raise InputError(f"cannot read {self.path}: {block.strerror}")
            blocks.append(block)
            size += len(block)
            self._has_ended = not block
            deadline = deadline or time.monotonic() + seconds
        self._pending = b"".join(blocks)

    def _receive(self, descriptor: int) -> None:
        """Queue the blocks of the input, and then an empty one."""
        try:
            while block := os.read(descriptor, _BLOCK_SIZE):
                self._blocks.put(block)
            self._blocks.put(b"")
        except OSError as error:
            self._blocks.put(error)
