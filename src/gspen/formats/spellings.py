"""Names that must stay the same from file to file, although each format writes them its own way."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

from gspen.formats.table import Cell, Field, Table, cell_text, folded

# pandas writes 7 as 7.0 beside a gap, and a workbook stores a day as its midnight.
_PADDED = re.compile(r"(-?[0-9]+)[.,]0|([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]00:00:00")
_NUMBER = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]+)?")


def spelling(cell: Cell) -> str:
    """Return a cell's text, without the spaces and zeros that a format may have added."""
    text = str(cell) if isinstance(cell, bool) else cell_text(cell).strip()
    padded = _PADDED.fullmatch(text)
    return padded[1] or padded[2] if padded else text


def column_spellings(table: Table, field: Field) -> list[str]:
    """Return the spelling of each cell of a column that has one name per row."""
    cells = table.cells(field)
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            cause = f"column {field.name!r} must hold one value per row, but has {cell!r:.40}"
            raise table.error(cause, row)
    return list(map(spelling, cells))


class NameIndex:
    """Finds a name by its spelling, or else as the only one of that value: `7` finds `007`.

    Args:
        spellings: Those of the names, in order.
        ignore_case: Whether `TRUE` may find `True`.
    """

    def __init__(self, spellings: Iterable[str], *, ignore_case: bool = False) -> None:
        self._positions = {text: position for position, text in enumerate(spellings)}
        self._ignore_case = ignore_case

    def find(self, text: str) -> int | None:
        """Return the position of the name that a spelling stands for, or None."""
        position = self._positions.get(text)
        return self._by_value.get(self._value(text)) if position is None else position

    @cached_property
    def _by_value(self) -> dict[Decimal | str, int | None]:
        positions: dict[Decimal | str, int | None] = {}
        for text, position in self._positions.items():
            value = self._value(text)
            positions[value] = None if value in positions else position
        return positions

    def _value(self, text: str) -> Decimal | str:
        if _NUMBER.fullmatch(text):
            return Decimal(text.replace(",", "."))
        return folded(text) if self._ignore_case else unicodedata.normalize("NFC", text)
