"""A file's columns and cells, before any column is a label or a feature."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from gspen.errors import InputError


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "numeric", "nominal", or the format's word for a kind that holds no numbers.
    values: tuple[str, ...] = ()  # Those of a nominal column, as declared.
    pattern: str = ""  # That of a date.

    @property
    def usable(self) -> bool:
        return self.kind in ("numeric", "nominal")

    def code(self, value: str) -> int | None:
        """The position of a nominal value, where 1 may be written 1.0."""
        if value in self._codes:
            return self._codes[value]
        number = parse_number(value)
        same = (code for other, code in self._codes.items() if parse_number(other) == number)
        return None if number is None or math.isinf(number) else next(same, None)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values)}


@dataclass(frozen=True, eq=False)
class Table:
    """A cell holds a number, or the position of a nominal value or a text; NaN if missing."""

    path: Path
    columns: list[Column]
    cells: np.ndarray | sparse.csc_array
    lines: list[int]  # Where in the file each row is.
    weights: np.ndarray | None = None
    title: str = ""
    texts: list[str] = field(default_factory=list)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: position for position, column in enumerate(self.columns)}

    def find(self, name: str) -> str | None:
        """The column of that name or else the only one that differs in case or spaces alone."""
        return name if name in self.positions else self._spellings.get(folded(name))

    def strings(self, name: str) -> list[str | None]:
        """A column's cells as text, with None for missing."""
        column, cells = self.columns[self.positions[name]], self.cells[:, [self.positions[name]]]
        numbers = (cells if isinstance(cells, np.ndarray) else cells.toarray()).ravel().tolist()
        if column.kind == "numeric":
            return [None if x != x else repr(x).removesuffix(".0") for x in numbers]
        words = column.values or self.texts
        return [None if x != x else words[int(x)] or None for x in numbers]

    @cached_property
    def _spellings(self) -> dict[str, str | None]:
        spellings: dict[str, str | None] = {}
        for name in self.positions:
            spellings[folded(name)] = None if folded(name) in spellings else name
        return spellings

    def error(self, cause: str, row: int | None = None) -> InputError:
        return located_error(self.path, None if row is None else self.lines[row], cause)


def located_error(path: Path, line: int | None, cause: object) -> InputError:
    return InputError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def folded(text: str) -> str:
    """Without what people vary unawares: case, spaces and Unicode's form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def excerpts(names: Sequence[str]) -> str:
    return ", ".join([*(repr(name[:24]) for name in names[:4]), *["..."] * (len(names) > 4)])


def parse_number(text: str) -> float | None:
    """A number, or None. A written `nan` becomes infinite, because NaN marks a missing cell."""
    try:
        number = float(text)
    except ValueError:
        return None
    if "_" in text:  # Python reads 1_0 as ten.
        return None
    return number if number == number else math.inf
