"""Finds the rows of totals that people and spreadsheets add to a table."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from heapq import merge
from typing import TypeAlias

from gspen.formats.notation import is_numeral, number_readings
from gspen.formats.sheets.sheet import Record
from gspen.formats.table import cell_text

Skip: TypeAlias = Callable[[int, str], None]
"""Is told the line of a row that is no example, and what it is instead."""

_TOTAL = re.compile(
    r"(\w+ )?((sub-?)?tot(al|als|ale|alt|aal|aux)|sum|summe|summ?a|somm?[ae]|gesamt\w*|razem"
    r"|toplam|итого|всего|合计|总计|合計|総計|합계)( \w+)?\W*",
    re.IGNORECASE,
)
# "Average" is a common category too, so it counts only at a table's end.
_FOOTER = re.compile(rf"{_TOTAL.pattern}|(average|mean)\W*", re.IGNORECASE)
_ROUNDING = 1e-4  # A spreadsheet adds up digits that it does not export.


def without_totals(rows: Callable[[], Iterator[Record]], skip: Skip) -> Iterator[Record]:
    """Yield the rows that are no totals."""

    @cache
    def values() -> set[str]:
        """Return the words for a total that also start an example, as a company's name may."""
        examples = (row for row in rows() if len(_words(row)) > 1 or "" not in row.cells)
        return set(filter(_FOOTER.fullmatch, map(_first_text, examples)))

    def is_named(row: Record, above: Record, word: re.Pattern[str]) -> bool:
        return (
            _has_name(row, word) and _lacks_cells(row, above) and _first_text(row) not in values()
        )

    above = None
    tail: list[Record] = []  # The latest row, or a run of rows such as Total and Average.
    empty_rows: list[Record] = []  # Those since the tail began, which must not overtake it.
    for row in rows():
        if row.is_empty:
            empty_rows.append(row)
            continue
        may_be_total = bool(tail) and _has_name(row, _FOOTER)
        if may_be_total and is_named(row, tail[-1], _TOTAL):
            skip(row.line, "a row of totals")
        elif may_be_total and _continues(tail, row):
            tail.append(row)
        else:
            yield from merge(tail, empty_rows) if empty_rows else tail
            above = tail[-1] if tail else None
            tail, empty_rows = [row], []
    if above and any(
        is_named(row, above, _FOOTER) or _holds_sums(row, above, tail[0].line, rows) for row in tail
    ):
        for row in tail:
            skip(row.line, "a row of totals")
        tail = []
    yield from merge(tail, empty_rows)


def _has_name(row: Record, word: re.Pattern[str]) -> bool:
    """Return whether a row starts with such a word, and otherwise has only numbers."""
    if not word.fullmatch(_first_text(row)):
        return False
    return len(_words(row)) == 1 and any(map(is_numeral, map(cell_text, row.cells)))


def _continues(tail: list[Record], row: Record) -> bool:
    return _has_name(tail[0], _FOOTER) and _first_text(row) not in map(_first_text, tail)


def _lacks_cells(row: Record, above: Record) -> bool:
    """Return whether a row lacks two cells that the one above has, or has a word for a number."""
    first = next(index for index, cell in enumerate(row.cells) if cell != "")
    replaces_number = "" in row.cells and is_numeral(cell_text(above.cells[first]))
    return replaces_number or _count_gaps(row, above) > 1


def _holds_sums(
    last: Record, above: Record, end: int, rows: Callable[[], Iterator[Record]]
) -> bool:
    """Return whether a row has the sums of the rows before line `end`, beyond chance.

    One sum is enough beside a word for a total. Otherwise the row must lack a cell, and all its
    numbers but one must be sums: at least two, if it has some other word.
    """
    words = _words(last)
    is_named = any(map(_TOTAL.fullmatch, words))
    numbers = {
        (index, mark): value
        for index, text in enumerate(map(cell_text, last.cells))
        for mark, value in number_readings(text).items()
    }
    if len(words) > 1 or not numbers or not (is_named or _count_gaps(last, above)):
        return False
    sums = dict.fromkeys(numbers, 0.0)
    num_terms = Counter[tuple[int, str]]()
    for row in rows():
        if row.line >= end or row.is_empty or _is_subtotal(row, above):
            continue
        if any(word in row.cells for word in words):  # It is an ordinary value.
            return False
        for index, mark in numbers:
            value = number_readings(cell_text(row.cells[index])).get(mark, 0.0)
            sums[index, mark] += value
            num_terms[index, mark] += value != 0
    summed = {
        index
        for (index, mark), value in numbers.items()
        if num_terms[index, mark] >= (2 if is_named else 3)  # Two small terms often fit by chance.
        and math.isclose(sums[index, mark], value, rel_tol=_ROUNDING)
    }
    num_columns = len({index for index, _ in numbers})
    return len(summed) >= (1 if is_named else max(1 + len(words), num_columns - 1))


def _is_subtotal(row: Record, example: Record) -> bool:
    return _has_name(row, _TOTAL) and _lacks_cells(row, example)


def _count_gaps(row: Record, above: Record) -> int:
    return sum(cell == "" != other for cell, other in zip(row.cells, above.cells, strict=True))


def _first_text(row: Record) -> str:
    return cell_text(row.cells[0] or next((cell for cell in row.cells if cell != ""), ""))


def _words(row: Record) -> set[str]:
    texts = {cell_text(cell).strip() for cell in row.cells}
    return {text for text in texts if not is_numeral(text)} - {"", "-"}
