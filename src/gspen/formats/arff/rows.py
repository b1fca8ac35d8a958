"""The reader of an ARFF file, and of its rows below `@data`."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from gspen.errors import InputError
from gspen.formats.arff.codes import Numbers, category_code, dense
from gspen.formats.arff.header import read_header
from gspen.formats.arff.syntax import (
    content_lines,
    excerpt,
    has_quotes,
    split_cells,
    split_values,
    split_words,
    unquote,
)
from gspen.formats.limits import batches
from gspen.formats.notation import parse_number
from gspen.formats.table import Cells, Field, Table, located_error
from gspen.formats.text import TextFile


@dataclass(frozen=True)
class ArffReader:
    """The `TableReader` of an ARFF file."""

    source: TextFile

    def read(self) -> Table:
        """Return all the rows as one table."""
        lines = content_lines(self.source.lines())
        relation, fields = read_header(self.source.path, lines)
        return _read_rows(self.source.path, lines, relation, fields)

    def batches(self) -> Iterator[Table]:
        """Yield the rows in tables of a bounded size."""
        lines = content_lines(self.source.lines())
        relation, fields = read_header(self.source.path, lines)
        line_batches = batches(lines)
        yield _read_rows(self.source.path, next(line_batches, []), relation, fields)
        for batch in line_batches:
            yield _read_rows(self.source.path, batch, relation, fields)


class _Codes(dict[str, float]):
    """Maps the words of one attribute to what the table's matrix holds for them.

    That is a number, a category's position, or a string's position in `strings`, to which it is
    added. Only categories are remembered, since the others seldom repeat.
    """

    def __init__(self, field: Field, strings: list[str]) -> None:
        super().__init__({"?": math.nan})
        self._field = field
        self._strings = strings

    def __missing__(self, word: str) -> float:
        field, value = self._field, unquote(word)
        if field.stored_type == "number":
            number = parse_number(value)
            if number is None:
                raise InputError(f"{excerpt(value)} in column {field.name!r} is not a number")
            return number
        if field.stored_type == "relational":
            return 0
        if field.stored_type != "category":
            self._strings.append(value)
            return len(self._strings) - 1
        code = category_code(field, value)
        if code is None:
            raise InputError(
                f"{excerpt(value)} is not a value of column {field.name!r}; "
                f"the header declares {excerpt(','.join(field.categories))}"
            )
        self[word] = code
        return code


def _read_rows(
    path: Path, lines: Iterable[tuple[int, str]], relation: str, fields: list[Field]
) -> Table:
    """Return the rows as a table, whose matrix is sparse if any row is.

    A cell that a sparse row omits is 0, which in a nominal column is the first value.
    """
    strings = [""]
    codes = [_Codes(field, strings) for field in fields]
    values, indices, row_ends = array("d"), array("i"), array("i", [0])
    line_numbers, weights = [], []
    has_sparse_rows = False
    for number, line in lines:
        try:
            row, weight = _split_weight(line)
            is_sparse = row.startswith("{")
            split = _split_sparse if is_sparse else _split_dense
            columns, words = split(row, len(fields))
            pairs = zip(columns, words, strict=True)
            values.extend([codes[column][word] for column, word in pairs])
        except InputError as error:
            raise located_error(path, number, error) from None
        has_sparse_rows |= is_sparse
        indices.extend(columns)
        row_ends.append(len(values))
        line_numbers.append(number)
        weights.append(weight)
    if not line_numbers:
        raise located_error(path, None, "there are no rows after @data")

    shape = (len(line_numbers), len(fields))
    if has_sparse_rows:
        matrix = sparse.csr_array((values, indices, row_ends), shape=shape).tocsc()
    else:
        matrix = np.frombuffer(values).reshape(shape)
    return Table(
        source=path,
        fields=fields,
        lines=line_numbers,
        cells=partial(_cells, matrix, strings),
        matrix=matrix,
        weights=_fill_weights(weights),
        relation=relation,
    )


def _cells(matrix: Numbers, strings: list[str], field: Field) -> Cells:
    values = dense(matrix[:, [field.position]]).ravel()
    if field.stored_type == "number":
        return values
    words = field.categories or strings
    return [None if math.isnan(code) else words[int(code)] for code in values.tolist()]


def _split_weight(line: str) -> tuple[str, float | None]:
    """Split off the weight with which a row may end, as in `1,0,{2.5}`."""
    row, _, last = line.rpartition("{")
    if not row or not last.endswith("}") or has_quotes(last):
        return line, None
    weight = parse_number(last[:-1])
    if weight is None or not 0 <= weight < math.inf:
        raise InputError(f"a row's weight must be a number, at least 0; found {excerpt(last[:-1])}")
    return row.rstrip().removesuffix(",").rstrip(), weight


def _fill_weights(weights: list[float | None]) -> np.ndarray | None:
    if all(weight is None for weight in weights):
        return None
    return np.array([1.0 if weight is None else weight for weight in weights])


def _split_dense(row: str, width: int) -> tuple[Sequence[int], list[str]]:
    """Return a dense row's columns, and the word in each."""
    words = split_values(row)
    if words[width:] == [""]:  # A comma at the end.
        words.pop()
    if len(words) != width:
        raise InputError(f"the header declares {width} attributes, but this row has {len(words)}")
    return range(width), words


def _split_sparse(row: str, width: int) -> tuple[Sequence[int], list[str]]:
    """Return the columns that a sparse row fills, and the word in each."""
    if not row.endswith("}"):
        raise InputError("this sparse row does not end with }; is the file cut short?")
    columns, words = [], []
    split = split_words if has_quotes(row) else str.split
    entries = split_cells(row[1:-1]) if row[1:-1].strip() else []
    for entry in entries:
        pair = split(entry)
        if len(pair) != 2 or not pair[0].isdecimal() or len(pair[0]) > 30:
            raise InputError(f"expected an attribute's index and its value; found {excerpt(entry)}")
        columns.append(int(pair[0]))
        words.append(pair[1])
    last = max(columns, default=0)
    if last >= width:
        raise InputError(f"attribute {last} does not exist; the header declares 0 to {width - 1}")
    if len(set(columns)) < len(columns):
        raise InputError(f"attribute {Counter(columns).most_common(1)[0][0]} is given twice")
    return columns, words
