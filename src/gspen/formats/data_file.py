"""A file of data, with the options that say how to read it."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

from gspen.errors import InputError, check_count
from gspen.formats.arriving import ArrivingText, is_open_ended
from gspen.formats.labels import LabelSpec
from gspen.formats.text import TextFile
from gspen.streams import is_dash

_PURPOSES = {
    "labels": ("--labels", "files that have columns"),
    "separator": ("--separator", "a table's cells of labels"),
    "encoding": ("--encoding", "text files"),
    "header": ("--no-header", "CSV, TSV and workbooks"),
    "sheet": ("--sheet", "workbooks"),
    "types": ("--types", "tables and ARFF"),
}


@dataclass(frozen=True)
class DataFile:
    """The arguments of `gspen.read`, which the commands take as options.

    Attributes:
        input_format: The format of a file of tokens, if its content misleads.
        flush: If given, standard input is read as it arrives, and this is called before each wait.
        truth: A table with the labels of nodes, on which a model is to be scored.
    """

    path: Path
    labels: LabelSpec | None = None
    separator: str | None = None
    input_format: str | None = None
    encoding: str | None = None
    header: bool = True
    sheet: str | int | None = None
    types: Mapping[str, str] | str | None = None
    flush: Callable[[], None] | None = None
    targets: LabelSpec | None = None
    edges: Path | None = None
    truth: Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool):
            raise InputError(f"header must be True or False; got {self.header!r}")
        if not isinstance(self.sheet, str | None):
            check_count("sheet, unless it is a name,", self.sheet)
        if self.targets is not None and (self.labels is not None or self.edges is not None):
            other = "labels" if self.edges is None else "edges"
            raise InputError(
                f"targets= and {other}= (--targets and --{other} on the command line) are for "
                "different tasks; give only one"
            )
        try:
            if self.encoding is not None:
                "a".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"encoding must be a name such as utf-8, cp1252 or shift_jis; got {self.encoding!r}"
            ) from None

    @property
    def paths(self) -> list[Path]:
        """The file, and those that are read with it."""
        return [path for path in (self.path, self.edges, self.truth) if path is not None]

    @property
    def given_options(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        options = fields(self)[1:]
        return [
            option.name for option in options if getattr(self, option.name) is not option.default
        ]

    def open_text(self) -> TextFile:
        """Return the file's text. It is always the same object, as a pipe can be read only once."""
        return self._text

    def describe_encoding(self) -> str:
        """Return a line for the summary of a file that was read as text, unless in Unicode."""
        name = codecs.lookup(self._text.encoding or "utf-8").name
        if name.startswith(("utf", "ascii")):
            return ""
        origin = "" if self.encoding else " (detected; --encoding overrides this)"
        return f"\n  encoding: {name}{origin}"

    def check_options(self, content: str, *applicable: str) -> None:
        """Refuse any option that was given but is not `applicable` to the file's `content`."""
        for name, (flag, purpose) in _PURPOSES.items():
            if name not in applicable and name in self.given_options:
                raise InputError(
                    f"{self.path}: {name}= ({flag} on the command line) is for {purpose}, but "
                    f"this is {content}"
                )

    @cached_property
    def _text(self) -> TextFile:
        if self.flush is not None and is_dash(self.path) and is_open_ended():
            return ArrivingText(self.path, self.encoding, self.flush)
        return TextFile(self.path, self.encoding)
