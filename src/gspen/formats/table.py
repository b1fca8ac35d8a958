"""The table that every reader gives: typed columns, none of which has a role yet."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from gspen.errors import InputError

Cell: TypeAlias = object
"""A value as its format stores it: a string, number, boolean, date or list. None is missing."""

Cells: TypeAlias = Sequence[Cell] | np.ndarray
"""A column's cells. An array holds numbers or dates, with NaN or NaT for a missing one."""

StoredType: TypeAlias = Literal["number", "date", "category", "string", "relational"]
"""The type that a format declares for a whole column."""

ColumnType: TypeAlias = Literal["number", "date", "category", "text"]
"""What a column of features is read as. `column_types.infer_type` decides it."""

_EXCERPT_LENGTH = 40
_MAX_EXCERPTS = 4


@dataclass(frozen=True)
class Field:
    """A column's name and type, as the header gives them.

    Attributes:
        name: The column's name.
        position: Its place among the columns, from 0.
        stored_type: The type of all its cells, or None if the format declares none.
        categories: The values that an ARFF file declares for a nominal attribute.
        date_pattern: The pattern that an ARFF file declares for a date.
        is_sparse: Whether a data frame holds the column as a sparse array.
        given_type: What the user, or an earlier reading, has settled that it is read as.
    """

    name: str
    position: int
    stored_type: StoredType | None = None
    categories: tuple[str, ...] = ()
    date_pattern: str = ""
    is_sparse: bool = False
    given_type: ColumnType | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a file or a data frame, or one batch of them.

    Attributes:
        source: The file, or what errors call the data frame.
        fields: One for each column.
        lines: Each row's line in the file, or its position in the data frame.
        cells: Gives a field's cells. A sparse column becomes dense only when it is asked for.
        delimiter: That of a CSV file.
        matrix: An ARFF file's cells, `[rows, fields]`: numbers, and the codes of categories.
        weights: The weights of an ARFF file's rows, if any row has one.
        relation: The name of an ARFF file's relation.
    """

    source: Path | str
    fields: list[Field]
    lines: Sequence[int]
    cells: Callable[[Field], Cells]
    delimiter: str | None = None
    matrix: np.ndarray | sparse.csc_array | None = None
    weights: np.ndarray | None = None
    relation: str = ""

    @property
    def path(self) -> Path:
        return Path(self.source)

    @property
    def num_rows(self) -> int:
        return len(self.lines)

    @property
    def is_frame(self) -> bool:
        return isinstance(self.source, str)

    @property
    def is_arff(self) -> bool:
        return self.matrix is not None

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    def find(self, name: str) -> Field | None:
        """Return the field of that name, or else the only one that differs in case or spaces.

        ARFF's names are exact.
        """
        if name in self.by_name or self.is_arff:
            return self.by_name.get(name)
        return self._by_folded_name.get(folded(name))

    def texts(self, field: Field) -> list[str]:
        """Return a column's cells as a CSV file would hold them."""
        cells = self.cells(field)
        values = cells.tolist() if isinstance(cells, np.ndarray) else cells
        return [cell if isinstance(cell, str) else cell_text(cell) for cell in values]

    def place(self, row: int) -> str:
        """Return what messages call a row, such as "line 12"."""
        return f"{'row' if self.is_frame else 'line'} {self.lines[row]}"

    def error(self, cause: str, row: int | None = None) -> InputError:
        """Return an error that names the source and, if it is given, the row."""
        where = self.source if row is None else f"{self.source}, {self.place(row)}"
        return InputError(f"{where}: {cause}")

    @cached_property
    def _by_folded_name(self) -> dict[str, Field | None]:
        fields: dict[str, Field | None] = {}
        for field in self.fields:
            key = folded(field.name)
            fields[key] = None if key in fields else field
        return fields


class TableReader(Protocol):
    """The reader of one file."""

    def read(self) -> Table:
        """Return all the examples as one table."""

    def batches(self) -> Iterator[Table]:
        """Yield the rows, from the first, in tables of a bounded size. There is at least one."""


def cell_text(cell: Cell) -> str:
    """Return a cell as a CSV file would hold it. A missing one is empty."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float | Decimal):
        return str(cell).removesuffix(".0")
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    return str(cell)


def located_error(path: Path, line: int | None, cause: object) -> InputError:
    """Return an error that names the file and, if it is known, the line."""
    return InputError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def folded(text: str) -> str:
    """Return a text without what people vary unawares: case, spaces and Unicode's form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def excerpts(names: Sequence[str]) -> str:
    """Return the first few names, quoted and shortened, for a message."""
    shown = [
        repr(name if len(name) <= _EXCERPT_LENGTH else name[:_EXCERPT_LENGTH] + "...")
        for name in names[:_MAX_EXCERPTS]
    ]
    if len(names) > _MAX_EXCERPTS:
        shown.append("...")
    return ", ".join(shown)
