"""From a data frame to a table, and from columns to a data frame. pandas is imported on demand."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gspen.errors import InputError
from gspen.formats.notation import Notation
from gspen.formats.table import Cells, ColumnType, Field, StoredType, Table

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# `fit(data.X, data.y)` gets nothing of a file but X, so X carries its notation and its types.
_NOTATION_KEY = "gspen.notation"
_TYPES_KEY = "gspen.types"  # One string, since pandas copies `attrs` for each column it gives.
_COMPOUND_CLASSES = (list, tuple, dict, set, np.ndarray, complex)


def read_frame(frame: "DataFrame", name: str) -> Table:
    """Return a data frame as a table. `name` is what errors call it."""
    columns = [series for _, series in frame.items()]
    types = json.loads(frame.attrs.get(_TYPES_KEY, "{}"))
    fields = [_field(series, position, types) for position, series in enumerate(columns)]
    return Table(name, fields, range(len(frame)), lambda field: _cells(columns[field.position]))


def check_scalar_cells(table: Table) -> None:
    """Refuse a data frame that has a list, or any other compound value, in a cell."""
    for field in table.fields:
        cells = table.cells(field) if field.stored_type is None else ()
        if any(isinstance(cell, _COMPOUND_CLASSES) for cell in cells):
            raise InputError(
                f"{table.source}'s column {field.name!r} must hold one number, date or text per row"
            )


def as_frame(
    columns: Mapping[str, object],
    notation: Notation | None = None,
    types: Mapping[str, ColumnType] | None = None,
) -> "DataFrame":
    """Return a data frame, which remembers the notation and the types of the file it is from."""
    import pandas as pd

    frame = pd.DataFrame(columns)
    if notation is not None:
        frame.attrs[_NOTATION_KEY] = list(notation)
    if types:
        frame.attrs[_TYPES_KEY] = json.dumps(types)
    return frame


def as_categorical(cells: list[str | None]) -> object:
    """Return a column of the dtype `category`."""
    import pandas as pd

    return pd.Categorical(cells)


def notation_of(X: object) -> Notation:
    """Return the notation of the file that X was read from. It is empty for any other X."""
    return Notation(*getattr(X, "attrs", {}).get(_NOTATION_KEY, ()))


def is_frame(X: object) -> TypeGuard["DataFrame"]:
    """Return whether X is a data frame, without importing pandas."""
    return hasattr(X, "iloc") and hasattr(X, "columns")


def is_mixed(X: object) -> TypeGuard["DataFrame"]:
    """Return whether X is a data frame with more in it than numbers, or with some missing."""
    if not is_frame(X) or not X.size:
        return False
    return any(dtype.kind not in "biuf" for dtype in X.dtypes) or bool(X.isna().any().any())


def frame_columns(matrix: np.ndarray | sparse.csr_array) -> Iterator[ArrayLike]:
    """Yield a matrix's columns for a data frame. Those of a sparse matrix stay sparse."""
    if isinstance(matrix, np.ndarray):
        yield from matrix.T
        return
    from pandas.arrays import SparseArray

    by_column = matrix.tocsc()
    for index in range(matrix.shape[1]):
        yield SparseArray(by_column[:, [index]].toarray().ravel(), fill_value=0)


def _field(series: "Series", position: int, types: Mapping[str, ColumnType]) -> Field:
    """Return a column's field. Its type from a file lapses if it has been given another dtype."""
    name, stored_type = str(series.name), _stored_type(series)
    given_type = types.get(name)
    if given_type not in (("category", "text") if stored_type is None else (stored_type,)):
        given_type = None
    return Field(name, position, stored_type, is_sparse=_is_sparse(series), given_type=given_type)


def _stored_type(series: "Series") -> StoredType | None:
    if series.dtype.name == "category":
        return "category"
    if series.dtype.kind == "M":
        return "date"
    return "number" if series.dtype.kind in "biufm" else None


def _is_sparse(series: "Series") -> bool:
    return series.dtype.name.startswith("Sparse")


def _cells(series: "Series") -> Cells:
    kind = series.dtype.kind
    if kind == "M":
        return series.to_numpy("datetime64[ms]")
    if kind == "m":  # A duration is its number of days.
        return np.asarray(series / np.timedelta64(1, "D"), float)
    if kind in "biuf" and (isinstance(series.dtype, np.dtype) or _is_sparse(series)):
        return series.to_numpy()
    pairs = zip(series.tolist(), series.isna().tolist(), strict=True)
    return [None if is_missing else cell for cell, is_missing in pairs]
