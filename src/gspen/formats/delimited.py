"""The records of a CSV file, each with its line."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gspen.formats.table import located_error

_DELIMITERS = ",\t;"
_EXCEL_HINT = re.compile(r"sep=([^\w\n\"])[,;\t]*\n", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1


class Record(NamedTuple):
    line: int  # Where it starts; a quoted cell may span lines.
    cells: list[str]


def records(path: Path, text: str, fits: Callable[[list[str]], bool]) -> Iterator[Record]:
    """Every record, with no cells for a blank line.

    The delimiter is that of Excel's `sep=` line, or else the one that splits the first record
    best: into cells that pass `fits`, and then into the most.
    """
    # The limit is the whole process's, and its default of 128 KB would refuse a long document.
    csv.field_size_limit(_LONGEST_CELL)
    if hint := _EXCEL_HINT.match(text):
        return _split(path, "\n" + text[hint.end() :], hint[1])
    first = re.search(r"^.*\w.*", text, re.MULTILINE)

    def merit(delimiter: str) -> tuple[bool, int]:
        cells = next(csv.reader([first[0] if first else ""], delimiter=delimiter), [])
        return fits([cell.strip() for cell in cells]), len(cells)

    return _split(path, text, max(_DELIMITERS, key=merit))


def _split(path: Path, text: str, delimiter: str) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise located_error(
            path,
            line,
            "a cell opens with a quote, but does not end with one; put the whole cell in quotes, "
            'and double each " inside it',
        ) from None
