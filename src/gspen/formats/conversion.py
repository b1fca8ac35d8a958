"""Reads a table's cells as numbers and dates. Nothing that could mean two things is guessed."""

import math
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from gspen.errors import InputError
from gspen.formats.dates import as_datetimes, date_readings, seconds
from gspen.formats.notation import MAX_FLOAT32, Notation, is_missing, number_readings
from gspen.formats.table import Cell, Cells, ColumnType, Field, Table, cell_text

_NUMBER_CLASSES = (int, float, Decimal, np.integer, np.floating)
READINGS: dict[str, Callable[[str], dict[str, float]]] = {
    "number": number_readings,
    "date": date_readings,
}
_AMBIGUITIES = {
    "number": "may have a decimal mark or a thousands separator, and no other cell tells; write "
    "numbers without thousands separators, and one of them with a fourth decimal",
    "date": "may have the day or the month first, and no other cell tells; write dates as "
    "2024-12-31",
}
_FRAME_REQUIREMENTS = {"number": "number that is finite in float32", "date": "date as 2024-12-31"}


class _Convention(NamedTuple):
    """A decimal mark or an order of day and month, with the words for what proves it."""

    value: str | None
    evidence: str


class Converter:
    """Converts all the batches of a table in one notation.

    That is the one which the first telling cell proves. Where no cell tells, it is the training
    data's, if both have the same delimiter.

    Args:
        table: The table, or its first batch.
        types: The type of each feature's field.
        trained: The notation of the training data.
        batches: Goes through all the batches anew. It is called only if a cell needs the notation.
    """

    def __init__(
        self,
        table: Table,
        types: Mapping[Field, ColumnType],
        trained: Notation,
        batches: Callable[[], Iterable[Table]] | None = None,
    ) -> None:
        self._delimiter = table.delimiter
        self.types = types
        self._trained = trained if trained.delimiter == table.delimiter else Notation()
        self._batches = batches or (lambda: [table])
        self._conventions: dict[str, _Convention] = {}

    @property
    def notation(self) -> Notation:
        decimal, order = self._convention("number").value, self._convention("date").value
        return Notation(self._delimiter, decimal, order)

    def numbers(self, table: Table, field: Field) -> np.ndarray:
        """Return a column in float64, with NaN where a value is missing."""
        cells = table.cells(field)
        values = stored_numbers(cells)
        if values is None:
            values = self._written_numbers(cells)
        if values is None:
            values = self._convert_cells(table, field, "number")
        is_too_large = np.abs(values) > MAX_FLOAT32
        if is_too_large.any():
            row = int(is_too_large.argmax())
            raise _invalid_cell(table, field, row, "number", f"is over {MAX_FLOAT32:.1e}")
        return values

    def dates(self, table: Table, field: Field) -> np.ndarray:
        """Return a column as NumPy's dates in UTC, with NaT where a value is missing."""
        cells = table.cells(field)
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            return cells
        return as_datetimes(self._convert_cells(table, field, "date"))

    def _written_numbers(self, cells: Cells) -> np.ndarray | None:
        """Return the plain numbers, unless their full stops may separate thousands."""
        values = plain_numbers(cells)
        if values is not None and (values % 1).any() and self._convention("number").value != ".":
            return None
        return values

    def _convert_cells(self, table: Table, field: Field, column_type: str) -> np.ndarray:
        cells = table.cells(field)
        values = np.empty(len(cells))
        for row, cell in enumerate(cells.tolist() if isinstance(cells, np.ndarray) else cells):
            value = None if isinstance(cell, str) else _stored_value(cell, column_type)
            if value is None:
                value = self._parse(cell_text(cell), column_type, table, field, row)
            values[row] = value
        return values

    def _parse(self, text: str, column_type: str, table: Table, field: Field, row: int) -> float:
        if is_missing(text):
            return math.nan
        if column_type == "date" and len(text) == 8 and text.isdecimal():
            text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
        readings = READINGS[column_type](text)
        if not readings:
            cause = (
                f"is not a {column_type}, as the column's other values are; correct it, leave the "
                "cell empty if it is missing, or train with another type for the column (--types)"
            )
            raise _invalid_cell(table, field, row, column_type, cause)
        values = set(readings.values())
        if len(readings) == 2 and len(values) == 1:
            return values.pop()

        convention = self._convention(column_type)
        if convention.value in readings:
            return readings[convention.value]
        if convention.value is not None:
            cause = f"is not written as {convention.evidence} is; write all {column_type}s alike"
            raise _cell_error(table, field, row, cause)
        # Only where semicolons part the cells is 1.234 likely to be over a thousand.
        if "." in readings and "," not in text and self._delimiter != ";":
            return readings["."]
        raise _cell_error(table, field, row, _AMBIGUITIES[column_type])

    def _convention(self, column_type: str) -> _Convention:
        if column_type not in self._conventions:
            trained = self._trained.decimal if column_type == "number" else self._trained.order
            proven = self._prove_convention(column_type)
            self._conventions[column_type] = proven or _Convention(trained, "training's data")
        return self._conventions[column_type]

    def _prove_convention(self, column_type: str) -> _Convention | None:
        """Return the convention of the first cell that only one convention can read."""
        fields = [
            field
            for field, field_type in self.types.items()
            if field_type == column_type and field.stored_type not in ("number", "date")
        ]
        if not fields:
            return None
        fields.sort(key=lambda field: field.position)
        for table in self._batches():
            for row, cells in enumerate(zip(*map(table.cells, fields), strict=True)):
                for cell in cells:
                    if not isinstance(cell, str) or cell.isdecimal():
                        continue
                    readings = READINGS[column_type](cell)
                    if len(readings) == 1:
                        evidence = f"{cell.strip()[:40]!r} on {table.place(row)}"
                        return _Convention(next(iter(readings)), evidence)
        return None


def stored_numbers(cells: Cells) -> np.ndarray | None:
    """Return a column in float64 if its format stores every cell as a number, or else None."""
    if isinstance(cells, np.ndarray):
        return cells.astype(float) if cells.dtype.kind in "biuf" else None
    if not all(cell is None or isinstance(cell, _NUMBER_CLASSES) for cell in cells):
        return None
    try:
        return np.array(cells, float)
    except OverflowError:
        return None


def plain_numbers(cells: Cells) -> np.ndarray | None:
    """Return a column in float64 if every cell is a string in Python's notation, or else None."""
    strings: list[str] = cells  # type: ignore[assignment]  # Any other cell raises a TypeError.
    try:
        values = np.fromiter(map(float, strings), float, len(strings))
        has_underscores = "_" in "".join(strings)  # Python reads 1_0 as ten.
    except (TypeError, ValueError, OverflowError):
        return None
    return values if np.isfinite(values).all() and not has_underscores else None


def _stored_value(cell: Cell, column_type: str) -> float | None:
    """Return the number, or the date's seconds, of a cell that is stored as one."""
    if column_type == "date":
        return seconds(cell) if isinstance(cell, date) else None
    if isinstance(cell, _NUMBER_CLASSES) and not isinstance(cell, bool):
        return float(str(cell))  # A huge integer then becomes infinite, and does not overflow.
    return None


def _invalid_cell(table: Table, field: Field, row: int, column_type: str, cause: str) -> InputError:
    """Return the error for a cell that no notation can read."""
    if not table.is_frame:
        return _cell_error(table, field, row, cause)
    return InputError(
        f"{table.source}'s column {field.name!r} holds {str(table.cells(field)[row])[:40]!r} in "
        f"{table.place(row)}; it must be a {_FRAME_REQUIREMENTS[column_type]}, or missing, unless "
        "the column has the dtype 'category' in training"
    )


def _cell_error(table: Table, field: Field, row: int, cause: str) -> InputError:
    text = table.texts(field)[row].strip()
    return table.error(f"{text[:40]!r} in column {field.name!r} {cause}", row)
