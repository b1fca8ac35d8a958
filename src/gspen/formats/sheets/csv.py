"""CSV and TSV. Every cell is a string."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import starmap

from gspen.errors import InputError
from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.sheets.grid import IsExpected, find_header, open_grid, sample
from gspen.formats.sheets.sheet import Record, Sheet
from gspen.formats.text import TextFile


def open_csv(source: TextFile, is_expected: IsExpected) -> Sheet:
    """Return the reader. Unless the file declares a delimiter, the best header decides it."""
    delimiter = declared_delimiter(source)
    if delimiter is None:
        delimiter = max(DELIMITERS + "|", key=partial(_rank_delimiter, source, is_expected))
    return open_grid(source.path, partial(_records, source, delimiter), is_expected, delimiter)


def _records(source: TextFile, delimiter: str) -> Iterator[Record]:
    return starmap(Record, split_records(source, delimiter))


def _rank_delimiter(source: TextFile, is_expected: IsExpected, delimiter: str) -> tuple[int, ...]:
    """Return a key that is the larger, the better the header that a delimiter gives."""
    records = []
    with suppress(InputError):  # The wrong delimiter can leave quotes in the middle of a cell.
        for record in sample(_records(source, delimiter)):
            records.append(record)
    if not records:
        return ()
    header = find_header(records, is_expected)
    width = len(header.record.cells)
    return header.num_expected, header.has_usual_width, width > 1, -header.num_rows_above, width
