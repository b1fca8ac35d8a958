"""The records of a CSV file, each with its line."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from gspen.formats.limits import LONGEST_LINE
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

DELIMITERS = ",\t;"
_EXCEL_HINT = re.compile(r"sep=([^\w\n\"])[,;\t]*", re.IGNORECASE)


class Record(NamedTuple):
    line: int  # Where it starts; a quoted cell may span lines.
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))


def declared_delimiter(source: TextFile) -> str | None:
    """That of Excel's `sep=` line."""
    hint = _EXCEL_HINT.fullmatch(next(source.lines(), ""))
    return hint[1] if hint else None


def split(source: TextFile, delimiter: str) -> Iterator[Record]:
    """Every record, with no cells for a blank line."""
    # The limit is the whole process's, and its default of 128 KB would refuse a long document.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = (
        "\n" if not at and _EXCEL_HINT.fullmatch(text) else f"{text}\n"
        for at, text in enumerate(source.lines())
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise located_error(
            source.path,
            line,
            "a cell opens with a quote, but does not end with one; put the whole cell in quotes, "
            'and double each " inside it',
        ) from None
