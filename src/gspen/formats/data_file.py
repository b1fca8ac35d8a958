"""A file of data, with the options that say how to read it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gspen.formats.labels import LabelSpec
from gspen.formats.text import TextFile


@dataclass(frozen=True)
class DataFile:
    """The arguments of `gspen.read`, which the commands take as options.

    Attributes:
        input_format: The format of a file of tokens, if its content misleads.
    """

    path: Path
    labels: LabelSpec | None = None
    separator: str | None = None
    input_format: str | None = None
    encoding: str | None = None
    header: bool = True
    sheet: str | int | None = None
    types: Mapping[str, str] | str | None = None

    def open_text(self) -> TextFile:
        """Return the file's text. A pipe can be opened only once."""
        return TextFile(self.path, self.encoding)
