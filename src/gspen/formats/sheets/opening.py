"""Chooses the reader of a table by its name, or else by its first line."""

import re
from itertools import islice
from pathlib import Path

from gspen.formats.compression import has_suffix
from gspen.formats.data_file import DataFile
from gspen.formats.sheets.csv import open_csv
from gspen.formats.sheets.excel import open_workbook
from gspen.formats.sheets.grid import IsExpected
from gspen.formats.sheets.jsonl import open_jsonl
from gspen.formats.sheets.parquet import open_parquet
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.text import TextFile

_PARQUET = re.compile(r"\.(parquet(\.(gzip|gz|snappy))?|pq)$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"')
_DELIMITERS = [re.compile(mark) for mark in ("\t", ",(?! )", ";(?! )")]  # Prose adds a space.
_SAMPLE_SIZE = 30


def is_csv(path: Path) -> bool:
    """Return whether the name is that of a CSV or TSV file."""
    return has_suffix(path, ".csv", ".tsv")


def is_binary(path: Path) -> bool:
    """Return whether the name is that of a Parquet file or a workbook."""
    return bool(_PARQUET.search(path.name) or _WORKBOOK.search(path.name))


def is_json(source: TextFile) -> bool:
    """Return whether the name or the first line is that of JSON Lines or a JSON array."""
    if has_suffix(source.path, ".csv"):
        return False
    if has_suffix(source.path, ".jsonl", ".ndjson", ".json"):
        return True
    start = "".join(islice(filter(str.strip, source.lines()), 3))
    return _JSON_OBJECT.match(start) is not None


def check_table_options(file: DataFile) -> None:
    """Refuse an option that the format of a table has no use for."""
    if _PARQUET.search(file.path.name):
        file.check_options("Parquet", "types")
    elif _WORKBOOK.search(file.path.name):
        file.check_options("a workbook", "types", "header", "sheet")
    elif is_json(file.open_text()):
        file.check_options("JSON", "types", "encoding")
    else:
        file.check_options("a table in text", "types", "encoding", "header")


def is_table_of_texts(source: TextFile) -> bool:
    """Return whether the first lines have columns and sentences, as those of tokens never do."""
    lines = list(islice(filter(str.strip, source.lines()), _SAMPLE_SIZE))
    if len(lines) < 2:
        return False
    for delimiter in _DELIMITERS:
        rows = list(map(delimiter.split, lines))
        with_sentence = [row for row in rows if any(len(cell.split()) > 2 for cell in row)]
        if min(map(len, rows)) > 1 and 2 * len(with_sentence) >= len(rows):
            return True
    return False


def open_sheet(
    source: TextFile,
    is_expected: IsExpected,
    *,
    header: bool = True,
    sheet: str | int | None = None,
) -> Sheet:
    """Return a table's reader. `is_expected` helps to find a header that is below a title."""
    if _PARQUET.search(source.path.name):
        return open_parquet(source.path)
    if _WORKBOOK.search(source.path.name):
        return open_workbook(source.path, is_expected if header else None, sheet)
    if is_json(source):
        return open_jsonl(source)
    return open_csv(source, is_expected if header else None)
