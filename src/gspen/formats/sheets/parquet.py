"""Apache Parquet. A row's number from 1 stands for its line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gspen.errors import InputError
from gspen.formats.limits import check_expansion
from gspen.formats.sheets.sheet import Record, Sheet
from gspen.formats.table import Cell, Field, StoredType, located_error

if TYPE_CHECKING:
    from pyarrow import Array, DataType
    from pyarrow.parquet import ParquetFile

_BATCH_CELLS = 2**15
_BUFFER_SIZE = 2**16


def open_parquet(path: Path) -> Sheet:
    """Return the reader of a Parquet file."""
    with _opened(path) as file:
        # Arrow restores a dictionary only for strings. pandas notes its other categories itself.
        notes = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
        categories = {note["name"] for note in notes if note["pandas_type"] == "categorical"}
        class_names = [_class_names(file, column.name) for column in file.schema_arrow]
        fields = []
        for position, column in enumerate(file.schema_arrow):
            is_categorical = column.name in categories or bool(class_names[position])
            fields.append(
                Field(column.name.strip(), position, _stored_type(column.type, is_categorical))
            )
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        # A run of equal values takes no room even when unpacked, so cells are counted too.
        sizes = (max(group.total_byte_size, group.num_rows * len(fields)) for group in groups)
        check_expansion(path, path.stat().st_size, sum(sizes))
    if not fields:
        raise located_error(path, None, "the file is empty")
    return Sheet(path, fields, partial(_records, path, class_names))


def _class_names(file: "ParquetFile", column: str) -> tuple[str, ...]:
    """Return the names that Hugging Face's datasets notes for a column's numbers."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        feature = json.loads(file.metadata.metadata[b"huggingface"])["info"]["features"][column]
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return tuple(map(str, item["names"]))
    return ()


def _stored_type(arrow_type: "DataType", is_categorical: bool) -> StoredType | None:
    from pyarrow import types

    if is_categorical or types.is_dictionary(arrow_type):
        return "category"
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if any(test(arrow_type) for test in numeric):
        return "number"
    return "date" if types.is_timestamp(arrow_type) or types.is_date(arrow_type) else None


def _records(path: Path, class_names: list[tuple[str, ...]]) -> Iterator[Record]:
    with _opened(path) as file:
        line = 0
        for batch in file.iter_batches(max(1, _BATCH_CELLS // len(class_names)), use_threads=False):
            for cells in zip(*map(_cells, batch.columns, class_names), strict=True):
                line += 1
                yield Record(line, cells)


def _cells(column: "Array", class_names: tuple[str, ...]) -> list[Cell]:
    cells = column.to_pylist()
    if class_names:
        return [_name_classes(cell, class_names) for cell in cells]
    return list(map(_decode_bytes, cells)) if "binary" in str(column.type) else cells


def _name_classes(cell: Cell, names: tuple[str, ...]) -> Cell:
    """Return a cell with each class's name for its number. A negative one is unknown."""
    if isinstance(cell, list):
        return [_name_classes(item, names) for item in cell]
    if not isinstance(cell, int):
        return cell
    if cell >= len(names):
        raise ValueError(f"class {cell} is not among the {len(names)} that it names")
    return names[cell] if cell >= 0 else None


def _decode_bytes(cell: Cell) -> Cell:
    """Return a cell with all its bytes as text, since some programs store strings as bytes."""
    if isinstance(cell, list | tuple):
        return list(map(_decode_bytes, cell))
    if isinstance(cell, dict):
        return {key: _decode_bytes(value) for key, value in cell.items()}
    return cell.decode() if isinstance(cell, bytes) else cell


@contextmanager
def _opened(path: Path) -> Iterator["ParquetFile"]:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file:
            yield parquet.ParquetFile(file, buffer_size=_BUFFER_SIZE, pre_buffer=False)
    except InputError:
        raise
    except (ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = f"it is damaged, or is not Parquet of texts and numbers ({str(error)[:80].strip()})"
        raise located_error(path, None, cause) from None
