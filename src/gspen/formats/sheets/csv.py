"""CSV and TSV. Every cell is a string."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import starmap
from statistics import mode

from gspen.errors import InputError
from gspen.formats.compression import has_suffix
from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.sheets.grid import IsExpected, find_header, open_grid, sample
from gspen.formats.sheets.sheet import Record, Sheet
from gspen.formats.text import TextFile


def open_csv(source: TextFile, is_expected: IsExpected | None) -> Sheet:
    """Return the reader. Unless the file declares a delimiter, the best header decides it."""
    delimiter = declared_delimiter(source)
    if delimiter is None:
        # The first wins a tie. Cells that are parted by another delimiter often hold commas.
        prefers_tabs = is_expected is None or has_suffix(source.path, ".tsv")
        marks = "\t;,|" if prefers_tabs else DELIMITERS + "|"
        delimiter = max(marks, key=partial(_rank_delimiter, source, is_expected))
    records = partial(_records, source, delimiter)
    verbatim = partial(records, verbatim=True)
    return open_grid(
        source.path, records, verbatim, is_expected, delimiter, is_whole=source.is_whole
    )


def _records(source: TextFile, delimiter: str, *, verbatim: bool = False) -> Iterator[Record]:
    return starmap(Record, split_records(source, delimiter, verbatim=verbatim))


def _rank_delimiter(
    source: TextFile, is_expected: IsExpected | None, delimiter: str
) -> tuple[int, ...]:
    """Return a key that is the larger, the better the header or the more even the rows."""
    records = []
    with suppress(InputError):  # The wrong delimiter can leave quotes in the middle of a cell.
        for record in sample(_records(source, delimiter)):
            records.append(record)
    if not records:
        return ()
    if is_expected is None:
        widths = [len(record.cells) for record in records if record.cells]
        return mode(widths) > 1, widths.count(mode(widths))
    header = find_header(records, is_expected)
    width = len(header.record.cells)
    return header.num_expected, header.has_usual_width, width > 1, -header.num_rows_above, width
