"""The records of a CSV file, each with its line."""

import csv
import re
from collections.abc import Iterator

from gspen.formats.limits import MAX_LINE_LENGTH
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

DELIMITERS = ",\t;"

_EXCEL_HINT = re.compile(r"sep=([^\w\n\"])[,;\t]*", re.IGNORECASE)


def declared_delimiter(source: TextFile) -> str | None:
    """Return the delimiter that Excel's `sep=` line gives, if the file starts with one."""
    hint = _EXCEL_HINT.fullmatch(next(source.lines(), ""))
    return hint[1] if hint else None


def split_records(source: TextFile, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line and its cells. A blank line has no cells."""
    # The limit is the whole process's, and its default of 128 KB would refuse a long document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    lines = (
        "\n" if index == 0 and _EXCEL_HINT.fullmatch(text) else f"{text}\n"
        for index, text in enumerate(source.lines())
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise located_error(
            source.path,
            line,
            "a cell opens with a quote, but does not end with one; put the whole cell in quotes, "
            'and double each " inside it',
        ) from None
