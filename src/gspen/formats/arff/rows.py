"""The rows below `@data`."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from gspen.errors import InputError
from gspen.formats.arff.syntax import (
    Lines,
    excerpt,
    has_quotes,
    split_cells,
    split_values,
    split_words,
    unquote,
)
from gspen.formats.table import Column, Table, located_error, parse_number


class _Cells(dict[str, float]):
    """A column's cells by their spelling. Only nominal ones are kept: numbers seldom repeat."""

    def __init__(self, column: Column, texts: list[str]) -> None:
        super().__init__({"?": math.nan})
        self.column, self.texts = column, texts

    def __missing__(self, word: str) -> float:
        column, value = self.column, unquote(word)
        if column.kind == "numeric":
            if (number := parse_number(value)) is None:
                raise InputError(f"{excerpt(value)} in column {column.name!r} is not a number")
            return number
        if column.kind == "relational":
            return 0
        if column.kind != "nominal":
            self.texts.append(value)
            return len(self.texts) - 1
        if (code := column.code(value)) is None:
            raise InputError(
                f"{excerpt(value)} is not a value of column {column.name!r}; "
                f"the header declares {excerpt(','.join(column.values))}"
            )
        return self.setdefault(word, code)


def read_rows(path: Path, lines: Lines, relation: str, columns: list[Column]) -> Table:
    """A cell that a sparse row omits is 0, which in a nominal column is the first value."""
    texts = [""]
    readers = [_Cells(column, texts) for column in columns]
    values, indices, ends = array("d"), array("i"), [0]
    numbers, weights = [], []
    any_sparse = False
    for number, line in lines:
        try:
            row, weight = _split_weight(line)
            is_sparse = row.startswith("{")
            places, words = (_split_sparse if is_sparse else _split_dense)(row, len(columns))
            values.extend([readers[place][word] for place, word in zip(places, words, strict=True)])
        except InputError as error:
            raise located_error(path, number, error) from None
        any_sparse |= is_sparse
        indices.extend(places)
        ends.append(len(values))
        numbers.append(number)
        weights.append(weight)
    if not numbers:
        raise located_error(path, None, "there are no rows after @data")

    shape = (len(numbers), len(columns))
    if any_sparse:
        cells = sparse.csr_array((values, indices, array("i", ends)), shape=shape).tocsc()
    else:
        cells = np.frombuffer(values).reshape(shape)
    return Table(path, columns, cells, numbers, _fill_weights(weights), relation, texts)


def _split_weight(line: str) -> tuple[str, float | None]:
    """A row may end with its weight, as in `1,0,{2.5}`."""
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
    words = split_values(row)
    if words[width:] == [""]:  # A comma at the end.
        words.pop()
    if len(words) != width:
        raise InputError(f"the header declares {width} attributes, but this row has {len(words)}")
    return range(width), words


def _split_sparse(row: str, width: int) -> tuple[Sequence[int], list[str]]:
    if not row.endswith("}"):
        raise InputError("this sparse row does not end with }; is the file cut short?")
    places, words = [], []
    split = split_words if has_quotes(row) else str.split
    for entry in split_cells(row[1:-1]) if row[1:-1].strip() else []:
        pair = split(entry)
        if len(pair) != 2 or not pair[0].isdecimal() or len(pair[0]) > 30:
            raise InputError(f"expected an attribute's index and its value; found {excerpt(entry)}")
        places.append(int(pair[0]))
        words.append(pair[1])
    if (last := max(places, default=0)) >= width:
        raise InputError(f"attribute {last} does not exist; the header declares 0 to {width - 1}")
    if len(set(places)) < len(places):
        raise InputError(f"attribute {Counter(places).most_common(1)[0][0]} is given twice")
    return places, words
