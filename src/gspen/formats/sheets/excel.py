"""The first visible worksheet of an Excel workbook. Each cell has a type of its own."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gspen.errors import InputError, warn
from gspen.formats.limits import check_archive, check_size
from gspen.formats.sheets.grid import IsExpected, open_grid
from gspen.formats.sheets.sheet import Record, Sheet
from gspen.formats.table import located_error

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

_MAX_ROWS = 2**20  # Excel's own limit.
# What openpyxl says about styles, print areas and properties, none of which is read here.
_HARMLESS = "Workbook contains no|Print area cannot|Defined names for sheet|Unknown type for"


def open_workbook(path: Path, is_expected: IsExpected) -> Sheet:
    """Return the reader of a workbook."""
    return open_grid(path, partial(_checked_records, path), is_expected, delimiter=None)


def _checked_records(path: Path) -> Iterator[Record]:
    try:
        check_archive(path)
        yield from _records(path)
    except InputError:
        raise
    except Exception as error:  # Damage can surface from zipfile, an XML parser or openpyxl.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = f"it is damaged, has a password or is no .xlsx workbook ({str(error)[:80]})"
        raise located_error(path, None, f"{cause}; save it as .xlsx or CSV") from None


def _records(path: Path) -> Iterator[Record]:
    """Yield each row up to its last filled cell, with a formula's stored result in its place."""
    # openpyxl gives formulas or their results, and shows one that has no result as an empty cell.
    result_rows = _rows(path, results=True)
    for line, row in _rows(path, results=False):
        values = [cell.value for cell in row]
        formulas = [index for index, cell in enumerate(row) if cell.data_type == "f"]
        if formulas:
            results = next(cells for number, cells in result_rows if number == line)
            for index in formulas:
                if results[index].value is None and results[index].data_type == "n":
                    cause = f"the formula in {row[index].coordinate} has no stored result"
                    raise located_error(path, line, f"{cause}; open and save the file in Excel")
                values[index] = results[index].value
        while values and values[-1] is None:
            values.pop()
        yield Record(line, values)


def _rows(path: Path, *, results: bool) -> Iterator[tuple[int, tuple["ReadOnlyCell", ...]]]:
    """Yield each row with its number. A formula's cell holds its result, or else its text."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        # A lasting filter, as `catch_warnings` is not safe when several threads use it.
        warnings.filterwarnings("ignore", _HARMLESS, UserWarning, r"openpyxl\.")
        book = load_workbook(file, read_only=True, data_only=results, keep_links=False)
        with closing(book):
            first, *others = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            if others:
                warn(f"{path}: only the first sheet, {first.title!r}, is read")
            first.reset_dimensions()  # Some programs declare too few rows, or far too many.
            for line, row in enumerate(first.iter_rows(), 1):
                check_size(path, line, _MAX_ROWS, "rows")
                yield line, row
