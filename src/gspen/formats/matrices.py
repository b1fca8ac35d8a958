"""X and y from a table and their fields, with every value checked."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gspen.errors import warn
from gspen.formats.fields import Field
from gspen.formats.limits import MAX_CELLS, check_labels, check_size
from gspen.formats.table import Table

Matrix: TypeAlias = np.ndarray | sparse.csr_array

_LARGEST = float(np.finfo(np.float32).max)


def feature_matrix(table: Table, fields: list[Field]) -> Matrix:
    """NaN where a value is missing."""
    if not fields:
        raise table.error("no numeric or nominal column is left to be a feature")
    if not sparse.issparse(table.cells):
        check_size(table.path, len(table.lines) * len(fields), MAX_CELLS, "cells of features")
    matrix = _gather(table, fields)
    if place := _first(matrix, lambda values: np.abs(values) > _LARGEST):
        row, field = place[0], fields[place[1]]
        raise table.error(
            f"column {table.columns[field.column].name!r} holds {_show(table, row, field)}; "
            f"a feature must be a number between -{_LARGEST:.1e} and {_LARGEST:.1e}",
            row,
        )
    return matrix.astype(np.float32)


def has_gaps(matrix: Matrix) -> bool:
    return _first(matrix, np.isnan) is not None


def without_gaps(
    matrix: Matrix, usual: np.ndarray | None, names: list[str], error: Callable[..., Any]
) -> Matrix:
    """For a model whose training data lacked nothing. `error` takes a cause and perhaps a row."""
    if (place := _first(matrix, np.isnan)) is None:
        return matrix
    cause = f"column {names[place[1]]!r} has a missing value, but had none in training"
    if usual is None:
        raise error(f"{cause}; fill it in, or train the model again", place[0])
    warn(str(error(f"{cause}; its mean there stands in")))
    if isinstance(matrix, np.ndarray):
        return np.where(np.isnan(matrix), usual, matrix)
    values = np.where(np.isnan(matrix.data), usual[matrix.indices], matrix.data)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def columns_of(matrix: Matrix) -> Iterator[Any]:
    """For a data frame, in which sparse ones stay so."""
    if isinstance(matrix, np.ndarray):
        return iter(matrix.T)
    from pandas.arrays import SparseArray

    columns = matrix.tocsc()
    dense = (columns[:, [at]].toarray().ravel() for at in range(matrix.shape[1]))
    return (SparseArray(column, fill_value=0) for column in dense)


def label_matrix(table: Table, fields: list[Field]) -> np.ndarray:
    if not fields:
        return np.zeros((len(table.lines), 0), dtype=np.int32)
    check_labels(table.path, len(table.lines), len(fields))
    matrix = _gather(table, fields)
    if place := _first(matrix, lambda values: (values != 0) & (values != 1) & ~np.isnan(values)):
        row, field = place[0], fields[place[1]]
        raise table.error(
            f"label {field.name!r} holds {_show(table, row, field)}; "
            "a label must be 0 or 1, no or yes, false or true, or ? if unknown",
            row,
        )
    return _dense(matrix.astype(np.float32 if _first(matrix, np.isnan) else np.int32))


def _gather(table: Table, fields: list[Field]) -> Matrix:
    """Runs of fields that need no recoding are copied at once; the others, a column at a time."""
    is_sparse = sparse.issparse(table.cells)
    blocks = []
    for is_plain, run in groupby(fields, key=lambda field: field.recode is None):
        if is_plain:
            blocks.append(table.cells[:, [field.column for field in run]])
        else:
            recoded = (f.recode(_dense(table.cells[:, [f.column]])) for f in run if f.recode)
            blocks += map(sparse.csc_array, recoded) if is_sparse else recoded
    if not is_sparse:
        return np.ascontiguousarray(np.hstack(blocks))
    matrix = sparse.csr_array(sparse.hstack(blocks, format="csc"))
    matrix.eliminate_zeros()
    return matrix


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _first(matrix: Matrix, test: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int] | None:
    """The row and column of the first value that passes the test, which 0 must not."""
    if isinstance(matrix, np.ndarray):
        rows, columns = test(matrix).nonzero()
    else:
        entries = matrix.tocoo()
        passed = test(entries.data)
        rows, columns = entries.row[passed], entries.col[passed]
    return (int(rows[0]), int(columns[0])) if len(rows) else None


def _show(table: Table, row: int, field: Field) -> str:
    cell, values = float(table.cells[row, field.column]), table.columns[field.column].values
    if np.isinf(cell):
        return "a value that is not finite"
    return repr(values[int(cell)]) if values else repr(cell).removesuffix(".0")
