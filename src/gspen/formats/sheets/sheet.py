"""What every format of named columns comes to: a header, and rows of cells as text."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from gspen.errors import InputError, warn
from gspen.formats.delimited import Record
from gspen.formats.limits import MAX_COLUMNS, batches, check_size
from gspen.formats.notation import Exact
from gspen.formats.table import located_error


@dataclass(frozen=True)
class Rows:
    """Some of a sheet's rows, by column."""

    path: Path
    lines: list[int]
    columns: dict[str, list[str]]

    def error(self, cause: str, row: int | None = None) -> InputError:
        return located_error(self.path, None if row is None else self.lines[row], cause)


@dataclass(frozen=True)
class Sheet:
    """`records` goes through the rows anew at each call, and gives a cell for each name."""

    path: Path
    names: list[str]
    records: Callable[[], Iterator[Record]]
    header_line: int | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        check_size(self.path, len(self.names), MAX_COLUMNS, "columns", self.header_line)
        for name, count in Counter(self.names).items():
            if count > 1:
                cause = f"{count} columns are named {name!r}"
                raise located_error(self.path, self.header_line, cause)

    def whole(self) -> Rows:
        """For labelled data, in which a row with nothing in it is no example."""
        records = list(self.records())
        if empty := [record.line for record in records if record.is_empty]:
            message = (
                f"{self.path}: skipped {len(empty)} empty row(s), the first on line {empty[0]}"
            )
            warn(message)
        return self._rows([record for record in records if not record.is_empty])

    def batches(self) -> Iterator[Rows]:
        parts = batches(self.records(), len(self.names))
        yield self._rows(next(parts, []))
        yield from map(self._rows, parts)

    def _rows(self, records: list[Record]) -> Rows:
        if not records:
            raise located_error(self.path, self.header_line, "no row follows the header")
        columns = map(list, zip(*(record.cells for record in records), strict=True))
        lines = [record.line for record in records]
        return Rows(self.path, lines, dict(zip(self.names, columns, strict=True)))


def as_cells(values: Iterable[Any]) -> list[str]:
    """The values of a format that has types, as a CSV would hold them."""
    return [value if isinstance(value, str) else _as_cell(value) for value in values]


def _as_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return Exact(str(value).removesuffix(".0"))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_as_cell)
    return value.decode() if isinstance(value, bytes) else str(value)
