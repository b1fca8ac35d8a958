"""Finds the header in a grid of cells, as a CSV file or a worksheet is, and the rows below it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gspen.errors import warn
from gspen.formats.notation import is_missing, is_numeral
from gspen.formats.sheets.sheet import Note, Record, Sheet, untyped_fields
from gspen.formats.sheets.totals import Skip, without_totals
from gspen.formats.table import Cell, cell_text, excerpts, located_error

IsExpected: TypeAlias = Callable[[str], bool]
"""Says whether a heading is one that the caller looks for."""

_SAMPLE_SIZE = 30
_PART = re.compile(r"[^|;]+")
_USUAL_HEADINGS = {"id", "text", "word", "token", "label", "tag"}


class Header(NamedTuple):
    """A row that may be the header.

    Attributes:
        record: The row.
        num_expected: How many of its headings the caller looks for.
        has_usual_width: Whether it has several cells, and as many as most rows.
        num_rows_above: How many rows of the sample come before it.
    """

    record: Record
    num_expected: int
    has_usual_width: bool
    num_rows_above: int


def sample(records: Iterator[Record]) -> Iterator[Record]:
    """Yield the first rows, among which the header must be."""
    return islice(dropwhile(lambda record: record.is_empty, records), _SAMPLE_SIZE)


def find_header(records: list[Record], is_expected: IsExpected) -> Header:
    """Return the row with the most expected headings, or else the first that is no title."""
    widths = Counter(len(record.cells) for record in records if not record.is_empty)
    usual_width = widths.most_common(1)[0][0]
    candidates: list[Header] = []
    full_rows: list[Header] = []
    most_headings = 0
    for index, record in enumerate(records):
        texts = [cell_text(cell).strip() for cell in record.cells]
        headings = set(filter(None, texts))  # A merged cell counts once.
        # Below a full row, a row that is no fuller is data, whatever words it holds.
        if headings and (len(headings) > most_headings or most_headings == 1 or not full_rows):
            num_expected = sum(map(is_expected, headings))
            header = Header(record, num_expected, len(texts) == usual_width > 1, index)
            candidates.append(header)
            is_title = len(headings) == 1 and texts[0] != "" and usual_width > 1
            if not is_title and 2 * len(headings) >= usual_width and len(texts) >= usual_width:
                full_rows.append(header)
        most_headings = max(most_headings, len(headings))
    best = max(candidates, key=lambda header: header.num_expected)
    return best if best.num_expected else (full_rows or candidates)[0]


def open_grid(
    path: Path,
    records: Callable[[], Iterator[Record]],
    verbatim_records: Callable[[], Iterator[Record]],
    is_expected: IsExpected | None,
    delimiter: str | None,
    *,
    is_whole: bool = True,
) -> Sheet:
    """Return the reader of the rows below the header, or of all if `is_expected` is None.

    Without a `delimiter` the grid is a worksheet, whose rows end at their last filled cell. Unless
    it `is_whole`, more rows may follow the last, so none is taken for a total.
    """
    is_ragged = delimiter is None
    first_rows = list(sample(records()))
    if not first_rows:
        raise located_error(path, None, "the file is empty")
    if is_ragged:
        width = max(len(record.cells) for record in (first_rows if is_expected else records()))
        first_rows = [Record(line, _padded(cells, width)) for line, cells in first_rows]
    if is_expected is None:
        header = Record(0, [str(index + 1) for index in range(len(first_rows[0].cells))])
    else:
        header = _checked_header(path, first_rows, is_expected)
    names = [cell_text(cell).strip() for cell in header.cells]

    @cache  # The rows are gone through several times.
    def skip(line: int, what: str) -> None:
        warn(f"{path}, line {line}: skipped {what}")

    def rows(*, verbatim: bool = False) -> Iterator[Record]:
        all_rows = verbatim_records if verbatim else records
        below = partial(_rows_below, path, all_rows, header, is_ragged, skip)
        return without_totals(below, skip) if is_whole else below()

    if all(names):
        verbatim_rows = partial(rows, verbatim=True)
        return Sheet(path, untyped_fields(names), rows, header.line, delimiter, verbatim_rows)

    # A column with neither a name nor a value is a margin.
    unnamed = [index for index, name in enumerate(names) if not name]
    filled = {index for row in rows() for index in unnamed if cell_text(row.cells[index]).strip()}
    if len(filled) > 1:
        raise located_error(path, header.line, f"{len(filled)} columns have no name in the header")
    kept = [index for index, name in enumerate(names) if name or index in filled]

    def rows_without_margins(*, verbatim: bool = False) -> Iterator[Record]:
        for line, cells in rows(verbatim=verbatim):
            yield Record(line, [cells[index] for index in kept])

    fields = untyped_fields(names[index] for index in kept)
    verbatim_rows = partial(rows_without_margins, verbatim=True)
    return Sheet(path, fields, rows_without_margins, header.line, delimiter, verbatim_rows)


def _checked_header(path: Path, first_rows: list[Record], is_expected: IsExpected) -> Record:
    header = find_header(first_rows, is_expected)
    line, cells = header.record
    texts = [cell_text(cell).strip() for cell in cells]
    below = [row.cells for row in first_rows if row.line > line and row.cells != cells]
    if not header.num_expected and _is_data(texts, below):
        cause = (
            f"{excerpts(texts)} looks like an example, not a header; if the table has none, give "
            "header=False (--no-header on the command line), and the labels' columns by number"
        )
        raise located_error(path, line, cause)
    if line != first_rows[0].line:
        warn(f"{path}: line {line} is the header, and what is above it is skipped")
    return header.record


def _is_data(texts: list[str], below: list[Sequence[Cell]]) -> bool:
    """Return whether a row is like those below: a value recurs, or numbers stand over numbers.

    A usual heading, or a word over numbers or over sentences, shows a header, whatever recurs.
    """
    columns = zip(*(row for row in below if len(row) == len(texts)), strict=True)
    over_numbers, recurs = [], False
    is_heading = not _USUAL_HEADINGS.isdisjoint(map(str.lower, texts))
    for text, column in zip(texts, columns, strict=False):
        values = {cell_text(cell).strip() for cell in column} - {""}
        if is_missing(text) or not values:
            continue
        if all(map(is_numeral, values)):
            over_numbers.append(text)
        elif text.isidentifier() and all(len(value.split()) > 2 for value in values):
            is_heading = True
        else:
            recurs |= not set(_PART.findall(text)).isdisjoint(_PART.findall("|".join(values)))
    recurs &= not is_heading
    if not all(map(is_numeral, over_numbers)):
        return False
    if recurs or not over_numbers:
        return recurs
    # Headings may count, as years do and as pandas numbers its columns. Two labels give 0, 1 too.
    counts = [int(text) for text in texts if text.isdecimal() and len(text) < 10]
    steps = {second - first for first, second in pairwise(counts)}
    if steps != {1} or len(counts) < len(over_numbers):
        return True
    return counts == [0, 1] and len(list(filter(None, texts))) > 2


def _rows_below(
    path: Path, records: Callable[[], Iterator[Record]], header: Record, is_ragged: bool, skip: Skip
) -> Iterator[Record]:
    """Yield the rows below the header, each with as many cells as it has."""
    width = len(header.cells)
    blank_lines = range(0)
    for record in records():
        line, cells = record
        if line <= header.line:
            continue
        if not cells:
            blank_lines = range(blank_lines.start if blank_lines else line, line + 1)
            continue
        if width == 1:  # A blank line is then how a spreadsheet writes an empty text.
            yield from (Record(blank_line, [None]) for blank_line in blank_lines)
        blank_lines = range(0)
        if is_ragged:
            cells = _padded(cells, width)
        if len(cells) != width and not record.is_empty:
            first = f"the header on line {header.line}" if header.line else "the first row"
            cause = f"the row has {len(cells)} cell(s), but {first} has {width}"
            if len(cells) > width and not is_ragged:
                cause += "; put quotes around a cell that holds the delimiter"
            raise located_error(path, line, cause)
        if width > 1 and header.line and cells == header.cells:
            skip(line, "a repeat of the header")
        elif is_ragged and len(set(cells) - {""}) == 1 and isinstance(cells[-1], Note):
            skip(line, "a note, which is merged across the columns")
        elif len(cells) == width:
            yield Record(line, cells) if is_ragged else record


def _padded(cells: Sequence[Cell], width: int) -> list[Cell]:
    return [*cells, *[""] * (width - len(cells))]
