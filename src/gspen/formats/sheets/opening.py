"""Chooses the reader of a table by its name, or else by its first line."""

import re
from pathlib import Path

from gspen.formats.compression import has_suffix
from gspen.formats.sheets.csv import open_csv
from gspen.formats.sheets.excel import open_workbook
from gspen.formats.sheets.grid import IsExpected
from gspen.formats.sheets.jsonl import open_jsonl
from gspen.formats.sheets.parquet import open_parquet
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.text import TextFile

_PARQUET = re.compile(r"\.(parquet(\.(gzip|gz|snappy))?|pq)$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
_JSON_OBJECT = re.compile(r'\s*\{\s*"')


def is_csv(path: Path) -> bool:
    """Return whether the name is that of a CSV or TSV file."""
    return has_suffix(path, ".csv", ".tsv")


def is_binary(path: Path) -> bool:
    """Return whether the name is that of a Parquet file or a workbook."""
    return bool(_PARQUET.search(path.name) or _WORKBOOK.search(path.name))


def is_json(source: TextFile) -> bool:
    """Return whether the name or the first line is that of JSON Lines."""
    if is_csv(source.path):
        return False
    if has_suffix(source.path, ".jsonl", ".ndjson", ".json"):
        return True
    first_line = next(filter(str.strip, source.lines()), "")
    return _JSON_OBJECT.match(first_line) is not None


def open_sheet(source: TextFile, is_expected: IsExpected) -> Sheet:
    """Return a table's reader. `is_expected` helps to find a header that is below a title."""
    if _PARQUET.search(source.path.name):
        return open_parquet(source.path)
    if _WORKBOOK.search(source.path.name):
        return open_workbook(source.path, is_expected)
    if is_json(source):
        return open_jsonl(source)
    return open_csv(source, is_expected)
