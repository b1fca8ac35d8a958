"""Apache Parquet. A row's number from 1 stands for its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gspen.errors import InputError
from gspen.formats.delimited import Record
from gspen.formats.limits import check_expansion
from gspen.formats.sheets.sheet import Sheet, as_cells
from gspen.formats.table import located_error

_BATCH_CELLS = 2**15
_BUFFER = 2**16


def open_parquet(path: Path) -> Sheet:
    with _opened(path) as file:
        names, about = file.schema_arrow.names, file.metadata
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        # A run of equal values takes no room even when unpacked, so cells are counted too.
        sizes = (max(each.total_byte_size, each.num_rows * len(names)) for each in groups)
        check_expansion(path, path.stat().st_size, sum(sizes))
    if not names:
        raise located_error(path, None, "the file is empty")

    def records() -> Iterator[Record]:
        with _opened(path) as file:
            parts = file.iter_batches(max(1, _BATCH_CELLS // len(names)), use_threads=False)
            columns = ([as_cells(each.to_pylist()) for each in part.columns] for part in parts)
            rows = (row for part in columns for row in zip(*part, strict=True))
            yield from (Record(line, list(row)) for line, row in enumerate(rows, 1))

    return Sheet(path, [name.strip() for name in names], records)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as raw:
            yield parquet.ParquetFile(raw, buffer_size=_BUFFER, pre_buffer=False)
    except InputError:
        raise
    except (ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = f"it is damaged, or is not Parquet of texts and numbers ({str(error)[:80].strip()})"
        raise located_error(path, None, cause) from None
