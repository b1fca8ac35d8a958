"""Turns the rows that a format gives into tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gspen.errors import warn
from gspen.formats.limits import MAX_COLUMNS, batches, check_size
from gspen.formats.table import Cell, Field, Table, cell_text, located_error


class Note(str):
    """A text that a worksheet spreads over several columns, as it does a title or a footnote."""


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
        header_line: Where the header of a CSV file or a worksheet is, or 0 if it has none.
        delimiter: That of a CSV file.
        verbatim_records: Those of `verbatim`, if they differ from `records`.
        column_noun: What the format calls a column.
        keeps_empty_rows: Whether `batches` takes a row of empty cells for an example.
        is_array: Whether the rows are the items of a JSON array, and so may share a line.
    """

    path: Path
    fields: list[Field]
    records: Callable[[], Iterator[Record]]
    header_line: int | None = None
    delimiter: str | None = None
    verbatim_records: Callable[[], Iterator[Record]] | None = None
    column_noun: str = "column"
    keeps_empty_rows: bool = False
    is_array: bool = False

    def __post_init__(self) -> None:
        check_size(self.path, len(self.fields), MAX_COLUMNS, "columns", self.header_line)
        for name, count in Counter(field.name for field in self.fields).items():
            if count > 1:
                cause = f"{count} columns are named {name!r}"
                raise located_error(self.path, self.header_line, cause)

    def verbatim(self) -> "Sheet":
        """Return the reader whose texts keep every character, as offsets into them need."""
        return replace(self, records=self.verbatim_records or self.records)

    def read(self, *, may_be_empty: bool = False) -> Table:
        """Return all the examples."""
        examples = self._examples(lambda record: record.is_empty)
        return self._table(examples, may_be_empty=may_be_empty)

    def batches(self, *, may_be_empty: bool = False) -> Iterator[Table]:
        """Yield the examples, in tables of a bounded size."""
        record_batches = batches(self._examples(self._is_blank), len(self.fields))
        if not may_be_empty:
            yield self._table(next(record_batches, []))
        yield from map(self._table, record_batches)

    def _is_blank(self, record: Record) -> bool:
        """Return whether a row is no example. Every record of Parquet or JSON is one."""
        if self.keeps_empty_rows:
            return False
        is_quoted_text = self.delimiter is not None and record.cells == [""]
        return self.header_line is not None and not is_quoted_text and record.is_empty

    def _examples(self, is_blank: Callable[[Record], bool]) -> Iterator[Record]:
        """Yield the rows that are not blank, and then warn of the others."""
        num_blank = first_blank = 0
        for record in self.records():
            if is_blank(record):
                num_blank += 1
                first_blank = first_blank or record.line
            else:
                yield record
        if num_blank:
            warn(f"{self.path}: skipped {num_blank} empty row(s), the first on line {first_blank}")

    def _table(self, records: Iterable[Record], *, may_be_empty: bool = False) -> Table:
        lines: list[int] = []
        columns: list[list[Cell]] = [[] for _ in self.fields]
        for batch in batches(records):  # So that the cells are never held as rows too.
            lines.extend(record.line for record in batch)
            transposed = zip(*(record.cells for record in batch), strict=True)
            for column, cells in zip(columns, transposed, strict=True):
                column.extend(cells)
        if not lines and not may_be_empty:
            raise located_error(self.path, self.header_line, "no row follows the header")
        return Table(
            self.path, self.fields, lines, lambda field: columns[field.position], self.delimiter
        )


def untyped_fields(names: Iterable[str]) -> list[Field]:
    """Return the fields of a format that declares no type for a column."""
    return [Field(name.strip(), position) for position, name in enumerate(names)]
