"""A sheet's cells as numbers, dates or texts. Nothing that could mean two things is guessed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gspen.formats.notation import MISSING, TRUTHS, Notation, dates_in, numbers_in
from gspen.formats.sheets import Rows, Sheet

_READINGS: dict[str, Callable[[str], dict[str, float]]] = {"number": numbers_in, "date": dates_in}
_ADVICE = {
    "number": "may have a decimal mark or a thousands separator, and no other cell tells; write "
    "numbers without thousands separators, and one of them with a fourth decimal",
    "date": "may have the day or the month first, and no other cell tells; write dates as "
    "2024-12-31",
}
_FEW_VALUES = 12
_LARGEST = float(np.finfo(np.float32).max)
_VECTOR = re.compile(r"\[[-+0-9.e,\s]*\.[-+0-9.e,\s]*\]")


def kind_of(rows: Rows, name: str) -> str:
    """What most of a training column's cells are. The others will then be reported as faults."""
    cells = rows.columns[name]
    if _plain_numbers(cells) is not None:
        return "number"
    counts = Counter(cell for cell in map(str.strip, cells) if cell.lower() not in MISSING)
    if counts and all(len(cell) < 10**5 and _VECTOR.fullmatch(cell) for cell in counts):
        raise rows.error(f"column {name!r} holds lists of numbers; give each a column of its own")
    for kind, readings in _READINGS.items():
        strays = {cell: count for cell, count in counts.items() if not readings(cell)}
        if 2 * sum(strays.values()) >= counts.total():
            continue
        worded = any(cell.lower() in TRUTHS for cell in counts)
        # Values such as 1, 2, 3 and "more", or yes, no and maybe, are categories.
        graded = len(counts) <= _FEW_VALUES and min(strays.values(), default=0) > 1
        return "text" if strays and (worded or graded) else kind
    return "text"


class Values:
    """Reads all the batches of a sheet in one notation.

    That is the one which the first telling cell of the whole sheet proves. Where no cell tells,
    it is the training file's, if both have the same delimiter.
    """

    def __init__(self, sheet: Sheet, kinds: dict[str, str], trained: Notation) -> None:
        self._sheet, self._kinds = sheet, kinds
        self._trained = trained if trained.delimiter == sheet.delimiter else Notation()
        self._habits: dict[str, tuple[str | None, str]] = {}

    @property
    def notation(self) -> Notation:
        return Notation(self._sheet.delimiter, self._habit("number")[0], self._habit("date")[0])

    def column(self, rows: Rows, name: str) -> Any:
        kind, cells = self._kinds[name], rows.columns[name]
        if kind == "text":
            return [cell.strip() or None for cell in cells]
        values = _plain_numbers(cells) if kind == "number" else None
        if values is None or ((values % 1).any() and self._habit(kind)[0] != "."):
            values = np.array([self._value(rows, name, row) for row in range(len(cells))])
        if kind == "date":
            return as_dates(values)
        if (large := np.abs(values) > _LARGEST).any():
            row = int(large.argmax())
            raise rows.error(f"{cells[row][:40]!r} in column {name!r} is over {_LARGEST:.1e}", row)
        return values

    def _value(self, rows: Rows, name: str, row: int) -> float:
        kind, cell = self._kinds[name], rows.columns[name][row]
        if cell.strip().lower() in MISSING:
            return math.nan
        readings = _READINGS[kind](cell)
        if len(readings) == 2 and len(same := set(readings.values())) == 1:
            return same.pop()
        place = f"{cell.strip()[:40]!r} in column {name!r}"
        if not readings:
            raise rows.error(
                f"{place} is not a {kind}, as the column's other values are; correct it, or leave "
                "the cell empty if it is missing",
                row,
            )
        habit, proof = self._habit(kind)
        if habit in readings:
            return readings[habit]
        # Only where semicolons part the cells is 1.234 likely to be over a thousand.
        if not habit and "." in readings and "," not in cell and self._sheet.delimiter != ";":
            return readings["."]
        if habit:
            raise rows.error(f"{place} is not written as {proof} is; write all {kind}s alike", row)
        raise rows.error(f"{place} {_ADVICE[kind]}", row)

    def _habit(self, kind: str) -> tuple[str | None, str]:
        if kind not in self._habits:
            self._habits[kind] = self._find_habit(kind)
        return self._habits[kind]

    def _find_habit(self, kind: str) -> tuple[str | None, str]:
        places = [at for at, name in enumerate(self._sheet.names) if self._kinds.get(name) == kind]
        for line, cells in self._sheet.records() if places else ():
            for cell in (cells[at] for at in places):
                if not cell.isdecimal() and len(readings := _READINGS[kind](cell)) == 1:
                    return next(iter(readings)), f"{cell.strip()[:40]!r} on line {line}"
        return self._trained.decimal if kind == "number" else self._trained.order, "training's data"


def as_dates(seconds: np.ndarray) -> np.ndarray:
    return (seconds * 1000).round().astype("datetime64[ms]")


def _plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The quick way, for a column that is all in Python's notation."""
    with suppress(ValueError):
        values = np.fromiter(map(float, cells), float, len(cells))
        if np.isfinite(values).all() and not any("_" in cell for cell in cells):
            return values
    return None
