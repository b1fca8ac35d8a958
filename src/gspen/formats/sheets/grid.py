"""From a grid of cells, as a CSV file or a worksheet is, to its header and the rows below."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gspen.errors import warn
from gspen.formats.delimited import Record
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import located_error

Known: TypeAlias = Callable[[str], bool]
"""Whether a heading is one that the caller looks for."""

SAMPLE = 30


class Header(NamedTuple):
    """Ordered by how well it fits."""

    known: int
    is_as_wide: bool  # as most rows, and of more than one column
    earliness: int
    width: int
    record: Record


def sample(records: Iterator[Record]) -> Iterator[Record]:
    return islice(dropwhile(lambda record: record.is_empty, records), SAMPLE)


def find_header(records: list[Record], known: Known) -> Header:
    """The first row, unless it and others are a title, which has fewer cells than the header."""
    usual = Counter(len(each.cells) for each in records if not each.is_empty).most_common(1)[0][0]
    found, fullest = [], 0
    untitled: list[Header] = []
    for at, record in enumerate(records):
        names = [name for name in map(str.strip, record.cells) if name]
        width = len(record.cells)
        if names and (len(names) > fullest or fullest == 1 or not untitled):
            found.append(Header(sum(map(known, names)), width == usual > 1, -at, width, record))
            is_title = len(names) == 1 and record.cells[0].strip() and usual > 1
            if not is_title and 2 * len(names) >= usual and width >= usual:
                untitled.append(found[-1])
        fullest = max(fullest, len(names))
    best = max(found, key=lambda header: (header.known, header.earliness))
    return best if best.known else (untitled or found)[0]


def below_header(
    path: Path, records: Callable[[], Iterator[Record]], known: Known, delimiter: str | None
) -> Sheet:
    """Without a `delimiter` it is a worksheet, whose rows end at their last filled cell."""
    if not (first := list(sample(records()))):
        raise located_error(path, None, "the file is empty")
    if delimiter is None:
        widest = max(len(record.cells) for record in first)
        first = [Record(line, _padded(cells, widest)) for line, cells in first]
    header = find_header(first, known).record
    if header.line != first[0].line:
        message = f"{path}: line {header.line} is the header, and what is above it is skipped"
        warn(message)
    names = [str(name).strip() for name in header.cells]

    def rows() -> Iterator[Record]:
        return _rows(path, records(), header, delimiter is None)

    unnamed = [at for at, name in enumerate(names) if not name]
    filled = {at for row in (rows() if unnamed else ()) for at in unnamed if row.cells[at].strip()}
    if len(filled) > 1:
        raise located_error(path, header.line, f"{len(filled)} columns have no name in the header")
    kept = [at for at, name in enumerate(names) if name or at in filled]

    def narrowed() -> Iterator[Record]:
        return (Record(line, [cells[at] for at in kept]) for line, cells in rows())

    chosen = narrowed if unnamed else rows
    return Sheet(path, [names[at] for at in kept], chosen, header.line, delimiter)


def _rows(path: Path, records: Iterator[Record], header: Record, ragged: bool) -> Iterator[Record]:
    width, blank = len(header.cells), range(0)
    for record in records:
        line, cells = record
        if line <= header.line:
            continue
        if not cells:
            blank = range(blank.start if blank else line, line + 1)
            continue
        if width == 1:  # A blank line is then how a spreadsheet writes an empty text.
            yield from (Record(each, [""]) for each in blank)
        blank = range(0)
        if ragged:
            cells = _padded(cells, width)
        if len(cells) != width and not record.is_empty:
            hint = "; put quotes around a cell that holds the delimiter"
            raise located_error(
                path,
                line,
                f"the row has {len(cells)} cell(s), but the header on line {header.line} has "
                f"{width}{hint * (len(cells) > width and not ragged)}",
            )
        if width > 1 and cells == header.cells:
            warn(f"{path}, line {line}: skipped a repeat of the header")
        elif len(cells) == width:
            yield Record(line, cells)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))
