"""From the numbers and category codes of an ARFF table to matrices, which stay sparse if it is."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gspen.formats.limits import MAX_CELLS, check_labels, check_size
from gspen.formats.notation import BOOLEANS, MAX_FLOAT32, parse_number
from gspen.formats.table import Field, Table

Numbers: TypeAlias = np.ndarray | sparse.csr_array


class _Selection(NamedTuple):
    """A column of the result. `recode` maps a cell to its value, or to infinity if it has none."""

    field: Field
    recode: Callable[[np.ndarray], np.ndarray] | None = None


def is_coded(field: Field) -> bool:
    """Return whether the attribute is numeric or nominal, and so lies in the table's matrix."""
    return field.stored_type in ("number", "category")


def check_coded(table: Table, field: Field, role: str) -> None:
    if not is_coded(field):
        raise table.error(
            f"{role} {field.name!r} must be numeric or nominal, not {field.stored_type}"
        )


def category_code(field: Field, value: str) -> int | None:
    """Return the position of a value among the declared ones, where 1 may be written 1.0."""
    if value in field.categories:
        return field.categories.index(value)
    number = parse_number(value)
    if number is None or math.isinf(number):
        return None
    numbers = list(map(parse_number, field.categories))
    return numbers.index(number) if number in numbers else None


def feature_matrix(table: Table, columns: list[tuple[Field, str | None]]) -> Numbers:
    """Return float32 features, with NaN where a value is missing.

    Each column is an attribute's number or, if a category is given, the indicator of that.
    """
    if not sparse.issparse(table.matrix):
        check_size(table.path, table.num_rows * len(columns), MAX_CELLS, "cells of features")
    selections = [
        _select_numbers(field) if category is None else _select_indicator(field, category)
        for field, category in columns
    ]
    matrix = _gather(table, selections)
    if fault := find_first(matrix, lambda values: np.abs(values) > MAX_FLOAT32):
        row, column = fault
        field = selections[column].field
        raise table.error(
            f"column {field.name!r} holds {_describe_cell(table, field, row)}; "
            f"a feature must be a number between -{MAX_FLOAT32:.1e} and {MAX_FLOAT32:.1e}",
            row,
        )
    return matrix.astype(np.float32)


def label_matrix(table: Table, fields: list[Field]) -> np.ndarray:
    """Return 0 and 1 in int32, or in float32 with NaN if some label is unknown."""
    for field in fields:
        check_coded(table, field, "label")
    check_labels(table.path, table.num_rows, len(fields))
    matrix = _gather(table, list(map(_select_flags, fields)))
    if fault := find_first(matrix, _is_no_flag):
        row, column = fault
        raise table.error(
            f"label {fields[column].name!r} holds {_describe_cell(table, fields[column], row)}; "
            "a label must be 0 or 1, no or yes, false or true, or ? if unknown",
            row,
        )
    has_unknown = find_first(matrix, np.isnan) is not None
    return dense(matrix.astype(np.float32 if has_unknown else np.int32))


def find_first(matrix: Numbers, test: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int] | None:
    """Return the row and column of the first value that passes the test, which 0 must not."""
    if isinstance(matrix, np.ndarray):
        rows, columns = test(matrix).nonzero()
    else:
        entries = matrix.tocoo()
        passed = test(entries.data)
        rows, columns = entries.row[passed], entries.col[passed]
    return (int(rows[0]), int(columns[0])) if len(rows) else None


def dense(matrix: Numbers) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _is_no_flag(values: np.ndarray) -> np.ndarray:
    return (values != 0) & (values != 1) & ~np.isnan(values)


def _select_numbers(field: Field) -> _Selection:
    return _select_meanings(field, list(map(parse_number, field.categories)))


def _select_flags(field: Field) -> _Selection:
    meanings = [BOOLEANS.get(value.lower(), parse_number(value)) for value in field.categories]
    return _select_meanings(field, meanings)


def _select_meanings(field: Field, meanings: list[float | None]) -> _Selection:
    """Select an attribute with each category's code replaced by the number that it means."""
    if meanings == list(range(len(meanings))):
        return _Selection(field)
    values = [math.inf if meaning is None else meaning for meaning in meanings]
    lookup = np.array([*values, math.nan])
    return _Selection(field, lambda cells: lookup[np.nan_to_num(cells, nan=-1).astype(int)])


def _select_indicator(field: Field, category: str) -> _Selection:
    is_nominal = field.stored_type == "category"
    code = category_code(field, category) if is_nominal else parse_number(category)
    return _Selection(field, lambda cells: np.where(np.isfinite(cells), cells == code, cells))


def _gather(table: Table, selections: list[_Selection]) -> Numbers:
    """Return the selected columns. A run that needs no recoding is copied at once."""
    assert table.matrix is not None
    is_sparse = sparse.issparse(table.matrix)
    blocks = []
    for is_plain, run in groupby(selections, key=lambda selection: selection.recode is None):
        if is_plain:
            blocks.append(table.matrix[:, [field.position for field, _ in run]])
            continue
        for field, recode in run:
            assert recode is not None
            column = recode(dense(table.matrix[:, [field.position]]))
            blocks.append(sparse.csc_array(column) if is_sparse else column)
    if not is_sparse:
        return np.ascontiguousarray(np.hstack(blocks))
    matrix = sparse.csr_array(sparse.hstack(blocks, format="csc"))
    matrix.eliminate_zeros()
    return matrix


def _describe_cell(table: Table, field: Field, row: int) -> str:
    text = table.texts(field)[row]
    if field.categories:
        return repr(text)
    return text if math.isfinite(float(text)) else "a value that is not finite"
