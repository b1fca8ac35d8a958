"""The records of a CSV file, each with its line."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from statistics import mode

from gspen.formats.compression import has_suffix
from gspen.formats.limits import MAX_LINE_LENGTH
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

DELIMITERS = ",\t;"

_EXCEL_HINT = re.compile(r"sep=([^\w\n\"])[,;\t]*", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?")
_DIGIT = re.compile(r"\d")
_PART = re.compile(r"[^|;,\s][^|;,]*")
_SAMPLE_SIZE = 1000


def declared_delimiter(source: TextFile) -> str | None:
    """Return the delimiter that Excel's `sep=` line gives, if the file starts with one."""
    hint = _EXCEL_HINT.fullmatch(source.top_line())
    return hint[1] if hint else None


def split_records(
    source: TextFile, delimiter: str, *, verbatim: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line and its cells. A blank line has no cells.

    Most programs write TSV without quoting, so a line of TSV whose quotes make no sense is split
    at its tabs alone. In a CSV file, or below a quoted header, such a line is an error.

    Unless they are `verbatim`, cells lose the spaces before them, and their lines end in "\\n".
    """
    # The limit is the whole process's, and its default of 128 KB would refuse a long document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    sample = cache(partial(_column_parts, source, delimiter))
    lines = _lines(source, own_line_ends=verbatim)
    skips_spaces = delimiter != " " and not verbatim
    taken: list[str] = []  # The lines of the current record.
    put_back: list[str] = []

    def take() -> Iterator[str]:
        while text := put_back.pop() if put_back else next(lines, ""):
            taken.append(text)
            yield text

    quotes_all_text = f'"{delimiter}"' in source.top_line()
    may_be_unquoted = delimiter == "\t" and not quotes_all_text
    line = source.first_line
    while True:
        fault = "a cell opens with a quote, but does not end with one"
        with suppress(csv.Error):
            for cells in csv.reader(
                take(), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True
            ):
                if len(taken) > 1 and _swallows_rows(cells, delimiter, sample):
                    fault = (
                        f"a quote takes the rows up to line {line + len(taken) - 1} into one cell"
                    )
                    break
                yield line, _mark_missing(cells, taken) if quotes_all_text else cells
                line += len(taken)
                taken.clear()
            else:
                return
        if not may_be_unquoted or not ("\t" in taken[0] or has_suffix(source.path, ".tsv")):
            advice = 'put the whole cell in quotes, and double each " inside it'
            if '\\"' in "".join(taken):
                advice = 'CSV writes a quote inside a cell as "", not as \\"'
            raise located_error(source.path, line, f"{fault}; {advice}")
        yield line, taken[0].rstrip("\r\n").split("\t")
        line += 1
        put_back.extend(reversed(taken[1:]))
        taken.clear()


def _lines(source: TextFile, *, own_line_ends: bool = False) -> Iterator[str]:
    for index, text in enumerate(source.lines(own_line_ends=own_line_ends)):
        if index == 0 and _EXCEL_HINT.fullmatch(text.rstrip("\r\n")):
            yield "\n"
        else:
            yield text if own_line_ends else f"{text}\n"


def _mark_missing(cells: list[str], lines: list[str]) -> list[str]:
    """Return the cells with a bare NA as missing: R writes it so, and quotes every text."""
    if "NA" not in cells or any('"NA"' in text for text in lines):
        return cells
    return ["#N/A" if cell == "NA" else cell for cell in cells]


def _swallows_rows(cells: list[str], delimiter: str, sample: Callable[[], list[set[str]]]) -> bool:
    """Return whether a record of several lines is really a row on each of them.

    Each line must then have a cell for each column. Prose can have that many commas too, so what
    lies within the quotes must also resemble the column in which it would stand.
    """
    cells = [_LINE_END.sub("\n", cell) for cell in cells]
    text = delimiter.join(cells)
    rows = [line.split(delimiter) for line in text.split("\n") if line]
    width = len(rows[0]) if len(rows) > 1 else 0
    if width < 2 or any(len(row) != width for row in rows) or width != len(sample()):
        return False
    if len(cells) != width:
        return True
    quoted = next(index for index, cell in enumerate(cells) if "\n" in cell)
    if delimiter != "\t" and f"{delimiter} " in cells[quoted]:
        return False
    for index, known in enumerate(sample()):
        within = rows[:-1] if index > quoted else rows[1:]
        fits = [known.issuperset(parts) for row in within if (parts := _parts(row[index]))]
        if index != quoted and 2 * sum(fits) > len(fits):
            return True
    return False


def _column_parts(source: TextFile, delimiter: str) -> list[set[str]]:
    """Return the parts of each column's first cells."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(
            islice(filter(None, csv.reader(_lines(source), delimiter=delimiter)), _SAMPLE_SIZE)
        )
    width = mode(map(len, rows or [[]]))
    columns = zip(*(row for row in rows if len(row) == width), strict=True)
    return [{part for cell in column for part in _parts(cell)} for column in columns]


def _parts(cell: str) -> list[str]:
    """Return the values that a cell lists, with every digit as 0."""
    return _PART.findall(_DIGIT.sub("0", cell))
