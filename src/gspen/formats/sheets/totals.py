"""Finds the rows of totals that people and spreadsheets add to a table."""

import math
import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

from gspen.formats.sheets.sheet import Record
from gspen.formats.table import Cell, cell_text

Skip: TypeAlias = Callable[[int, str], None]
"""Is told the line of a row that is no example, and what it is instead."""

_WORD = re.compile(
    r"(\w+ )?((sub-?)?tot(al|als|ale|alt|aal|aux)|sum|summe|summ?a|somm?[ae]|gesamt\w*|average|mean"
    r"|razem|toplam|итого|всего|合计|总计|合計|総計|합계)( \w+)?\W*",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_NOT_OF_A_NUMBER = {mark: re.compile(rf"[^\d{mark}-]") for mark in ".,"}


def without_totals(rows: Callable[[], Iterator[Record]], skip: Skip) -> Iterator[Record]:
    """Yield the rows that are no totals. Empty rows may come early."""
    above = None
    tail: list[Record] = []  # The latest row, or a run of rows such as Total and Average.
    for row in rows():
        if row.is_empty:
            yield row
        elif tail and _is_named_total(row, tail[-1]):
            skip(row.line, "a row of totals")
        elif tail and _name(tail[0]) and _name(row) not in ("", *map(_name, tail)):
            tail.append(row)
        else:
            yield from tail
            above = tail[-1] if tail else None
            tail = [row]
    if above and any(_holds_sums(row, above, tail[0].line, rows) for row in tail):
        for row in tail:
            skip(row.line, "a row of totals")
    else:
        yield from tail


def _name(row: Record) -> str:
    """Return the word, such as "Total", that starts a row of numbers, or else nothing."""
    first = cell_text(next(cell for cell in row.cells if cell != ""))
    is_named = _WORD.fullmatch(first) and len(_words(row)) == 1 and any(map(_is_number, row.cells))
    return first if is_named else ""


def _is_named_total(row: Record, above: Record) -> bool:
    """Return whether a row has the name of a total, and lacks what the one above has.

    The word alone could be a text, or the name of a company.
    """
    if "" not in row.cells or not (name := _name(row)):
        return False
    num_lost = sum(cell == "" != other for cell, other in zip(row.cells, above.cells, strict=True))
    return num_lost > 1 or _is_number(above.cells[row.cells.index(name)])


def _holds_sums(
    last: Record, above: Record, end: int, rows: Callable[[], Iterator[Record]]
) -> bool:
    """Return whether a row has the sums of the rows before line `end`, beyond chance."""
    words = _words(last)
    columns = [index for index, cell in enumerate(last.cells) if _is_number(cell)]
    is_named = any(map(_WORD.fullmatch, words))
    # Adding up takes a pass over the file, which few rows are worth.
    grows = all(
        abs(_value(last.cells[i], ".")) >= abs(_value(above.cells[i], ".")) for i in columns
    )
    if len(words) > 1 or not columns or not (is_named or grows or "" in last.cells):
        return False
    sums = {(index, mark): 0.0 for index in columns for mark in ".,"}
    num_terms = dict.fromkeys(sums, 0)
    for row in rows():
        if row.line < end and not row.is_empty and not _is_named_total(row, above):
            for index, mark in sums:
                value = _value(row.cells[index], mark)
                sums[index, mark] += value
                num_terms[index, mark] += value != 0
    summed = {
        index
        for (index, mark), total in sums.items()
        if num_terms[index, mark] >= (2 if is_named else 3)
        and math.isclose(total, _value(last.cells[index], mark), rel_tol=1e-4)
    }
    if is_named:
        return bool(summed)
    is_plain = not words and "" in last.cells
    return len(summed) >= max(1 if is_plain else 2, len(columns) - 1)


def _words(row: Record) -> set[str]:
    return {cell_text(cell).strip() for cell in row.cells if not _is_number(cell)} - {"", "-"}


def _is_number(cell: Cell) -> bool:
    return _NUMBER.fullmatch(cell_text(cell)) is not None


def _value(cell: Cell, decimal_mark: str) -> float:
    """Return the number in a cell, or 0 if it has none."""
    try:
        return float(_NOT_OF_A_NUMBER[decimal_mark].sub("", cell_text(cell)).replace(",", "."))
    except ValueError:
        return 0.0
