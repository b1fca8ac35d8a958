"""A worksheet of an Excel workbook. Each cell has a type of its own."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from xml.parsers import expat

from gspen.errors import InputError, warn
from gspen.formats.limits import check_archive, check_size
from gspen.formats.sheets.grid import IsExpected, open_grid
from gspen.formats.sheets.sheet import Note, Record, Sheet
from gspen.formats.table import Cell, excerpts, folded, located_error

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet.cell_range import CellRange

_MAX_ROWS = 2**20  # Excel's own limit.
# What openpyxl says about styles, print areas and properties, none of which is read here.
_HARMLESS = "Workbook contains no|Print area cannot|Defined names for sheet|Unknown type for"


def open_workbook(path: Path, is_expected: IsExpected | None, sheet: str | int | None) -> Sheet:
    """Return the reader of a sheet, which is given by name or by number among the visible ones."""
    with _opened(path, results=False) as book:
        title = _choose_sheet(path, book, sheet)
        merged = _merged_ranges(book, title)
    records = partial(_records, path, title, merged)
    return open_grid(path, records, lambda: map(_unescaped, records()), is_expected, delimiter=None)


def _unescaped(record: Record) -> Record:
    """Return a row with the characters that Excel escapes, as it does CR as `_x000D_`."""
    from openpyxl.utils.escape import unescape

    # A `Note` is no example's text, and must keep its type.
    cells = [unescape(cell) if type(cell) is str else cell for cell in record.cells]
    return Record(record.line, cells)


def _choose_sheet(path: Path, book: "Workbook", sheet: str | int | None) -> str:
    visible = [each.title for each in book.worksheets if each.sheet_state == "visible"]
    if sheet is None:
        if len(visible) > 1:
            warn(f"{path}: only the first sheet, {visible[0]!r}, is read; --sheet chooses another")
        return visible[0]
    titles = {str(number): title for number, title in enumerate(visible, 1)}
    if isinstance(sheet, str):
        titles |= {folded(worksheet.title): worksheet.title for worksheet in book.worksheets}
    if folded(str(sheet)) not in titles:
        cause = f"there is no sheet {sheet!r}; it has {len(visible)}: {excerpts(visible)}"
        raise located_error(path, None, cause)
    return titles[folded(str(sheet))]


def _merged_ranges(book: "Workbook", title: str) -> dict[int, list["CellRange"]]:
    """Return the ranges of merged cells, which openpyxl drops when it streams, by first row."""
    from openpyxl.worksheet.cell_range import CellRange

    ranges = defaultdict(list)

    def collect(name: str, attributes: dict[str, str]) -> None:
        if name.endswith("mergeCell"):
            merged = CellRange(attributes["ref"])
            ranges[merged.min_row].append(merged)

    parser = expat.ParserCreate()
    parser.StartElementHandler = collect
    with book[title]._get_source() as xml:  # noqa: SLF001
        parser.ParseFile(xml)
    return ranges


def _records(path: Path, title: str, merged: dict[int, list["CellRange"]]) -> Iterator[Record]:
    """Yield each row up to its last filled cell. A merged cell fills its range."""
    filling: list[tuple[CellRange, Cell]] = []
    for line, values in _values(path, title):
        filling = [(area, value) for area, value in filling if line <= area.max_row]
        for area in merged.get(line, ()):
            if area.min_col <= len(values) and values[area.min_col - 1] != "":
                filling.append((area, values[area.min_col - 1]))
        # A row with no cell of its own is the lower half of the row above, not another example.
        for area, value in filling if values.count("") < len(values) else ():
            values.extend([""] * (area.max_col - len(values)))
            width = area.size["columns"]
            cell = Note(value) if width > 1 and isinstance(value, str) else value
            values[area.min_col - 1 : area.max_col] = [cell] * width
        while values and values[-1] == "":
            values.pop()
        yield Record(line, values)


def _values(path: Path, title: str) -> Iterator[tuple[int, list[Cell]]]:
    """Yield each row's values, with a formula's stored result in its place."""
    # openpyxl gives formulas or their results, and shows one that has no result as an empty cell.
    result_rows = _rows(path, title, results=True)
    for line, row in _rows(path, title, results=False):
        values = list(map(_value, row))
        formulas = [index for index, cell in enumerate(row) if cell.data_type == "f"]
        if formulas:
            results = next(cells for number, cells in result_rows if number == line)
            for index in formulas:
                if results[index].value is None and results[index].data_type == "n":
                    cause = f"the formula in {row[index].coordinate} has no stored result"
                    raise located_error(path, line, f"{cause}; open and save the file in Excel")
                values[index] = _value(results[index])
        yield line, values


def _value(cell: "ReadOnlyCell") -> Cell:
    """Return "" for an empty cell, as in a CSV file, and None for an error such as #N/A."""
    if cell.data_type == "e":
        return None
    return "" if cell.value is None else cell.value


def _rows(
    path: Path, title: str, *, results: bool
) -> Iterator[tuple[int, tuple["ReadOnlyCell", ...]]]:
    """Yield each row with its number. A formula's cell holds its result, or else its text."""
    with _opened(path, results=results) as book:
        book[title].reset_dimensions()  # Some programs declare too few rows, or far too many.
        for line, row in enumerate(book[title].iter_rows(), 1):
            check_size(path, line, _MAX_ROWS, "rows")
            yield line, row


@contextmanager
def _opened(path: Path, *, results: bool) -> Iterator["Workbook"]:
    from openpyxl import load_workbook

    # A lasting filter, as `catch_warnings` is not safe when several threads use it.
    warnings.filterwarnings("ignore", _HARMLESS, UserWarning, r"openpyxl\.")
    try:
        check_archive(path)
        with path.open("rb") as file:
            book = load_workbook(file, read_only=True, data_only=results, keep_links=False)
            with closing(book):
                yield book
    except (InputError, Warning):
        raise
    except Exception as error:  # Damage can surface from zipfile, an XML parser or openpyxl.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = f"it is damaged, has a password or is no .xlsx workbook ({str(error)[:80]})"
        raise located_error(path, None, f"{cause}; save it as .xlsx or CSV") from None
