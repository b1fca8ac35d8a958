"""The first visible worksheet of an Excel workbook."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from gspen.errors import InputError, warn
from gspen.formats.delimited import Record
from gspen.formats.limits import check_archive, check_size
from gspen.formats.sheets.sheet import as_cells
from gspen.formats.table import located_error

_MAX_ROWS = 2**20  # Excel's own limit.
# What openpyxl says about styles, print areas and properties, none of which is read here.
_HARMLESS = "Workbook contains no|Print area cannot|Defined names for sheet|Unknown type for"


def records(path: Path) -> Iterator[Record]:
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
    # openpyxl gives formulas or their results, and shows one that has no result as an empty cell.
    results = _rows(path, results=True)
    for line, row in _rows(path, results=False):
        values = [cell.value for cell in row]
        if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
            computed = next(cells for number, cells in results if number == line)
            for at in formulas:
                if computed[at].value is None and computed[at].data_type == "n":
                    cause = f"the formula in {row[at].coordinate} has no stored result"
                    raise located_error(path, line, f"{cause}; open and save the file in Excel")
                values[at] = computed[at].value
        while values and values[-1] is None:
            values.pop()
        yield Record(line, as_cells(values))


def _rows(path: Path, *, results: bool) -> Iterator[tuple[int, Any]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        # A lasting filter, as `catch_warnings` is not safe when several threads use it.
        warnings.filterwarnings("ignore", _HARMLESS, UserWarning, r"openpyxl\.")
        book = load_workbook(file, read_only=True, data_only=results, keep_links=False)
        with closing(book):
            sheet, *others = (each for each in book.worksheets if each.sheet_state == "visible")
            if others:
                warn(f"{path}: only the first sheet, {sheet.title!r}, is read")
            sheet.reset_dimensions()  # Some programs declare too few rows, or far too many.
            for line, row in enumerate(sheet.iter_rows(), 1):
                check_size(path, line, _MAX_ROWS, "rows")
                yield line, row
