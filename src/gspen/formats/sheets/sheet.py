"""Turns the rows that a format gives into tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gspen.errors import warn
from gspen.formats.limits import MAX_COLUMNS, batches, check_size
from gspen.formats.table import Cell, Field, Table, cell_text, located_error


class Record(NamedTuple):
    """A row, and the line on which it starts."""

    line: int
    cells: Sequence[Cell]

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, map(cell_text, self.cells)))


@dataclass(frozen=True)
class Sheet:
    """The `TableReader` of a format that gives a row at a time.

    Attributes:
        path: The file.
        fields: One for each column.
        records: Goes through the rows anew at each call. Each has a cell per field.
        header_line: Where the header is, if the format has lines.
        delimiter: That of a CSV file.
    """

    path: Path
    fields: list[Field]
    records: Callable[[], Iterator[Record]]
    header_line: int | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        check_size(self.path, len(self.fields), MAX_COLUMNS, "columns", self.header_line)
        for name, count in Counter(field.name for field in self.fields).items():
            if count > 1:
                cause = f"{count} columns are named {name!r}"
                raise located_error(self.path, self.header_line, cause)

    def read(self) -> Table:
        """Return all the examples. A row with nothing in it is none, and is skipped."""
        records, empty_lines = [], []
        for record in self.records():
            if record.is_empty:
                empty_lines.append(record.line)
            else:
                records.append(record)
        if empty_lines:
            warn(
                f"{self.path}: skipped {len(empty_lines)} empty row(s), the first on line "
                f"{empty_lines[0]}"
            )
        return self._table(records)

    def batches(self) -> Iterator[Table]:
        """Yield every row, in tables of a bounded size."""
        record_batches = batches(self.records(), len(self.fields))
        yield self._table(next(record_batches, []))
        yield from map(self._table, record_batches)

    def _table(self, records: list[Record]) -> Table:
        if not records:
            raise located_error(self.path, self.header_line, "no row follows the header")
        columns = list(zip(*(record.cells for record in records), strict=True))
        lines = [record.line for record in records]
        return Table(
            self.path, self.fields, lines, lambda field: columns[field.position], self.delimiter
        )


def untyped_fields(names: Iterable[str]) -> list[Field]:
    """Return the fields of a format that declares no type for a column."""
    return [Field(name.strip(), position) for position, name in enumerate(names)]
