"""Which reader a file of named columns needs."""

import re
from contextlib import suppress
from pathlib import Path

from gspen.errors import InputError
from gspen.formats import delimited
from gspen.formats.sheets import excel, grid, jsonl, parquet
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.text import TextFile

_CSV = re.compile(r"\.[ct]sv(\.(gz|bz2|xz))?$", re.IGNORECASE)
_JSON = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_PARQUET = re.compile(r"\.(parquet(\.(gzip|gz|snappy))?|pq)$", re.IGNORECASE)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)


def is_csv(path: Path) -> bool:
    return bool(_CSV.search(path.name))


def is_binary(path: Path) -> bool:
    return bool(_PARQUET.search(path.name) or _WORKBOOK.search(path.name))


def is_json(source: TextFile) -> bool:
    if is_csv(source.path):
        return False
    first = next(filter(str.strip, source.lines()), "")
    return bool(_JSON.search(source.path.name) or re.match(r'\s*\{\s*"', first))


def open_sheet(source: TextFile, known: grid.Known) -> Sheet:
    path = source.path
    if _PARQUET.search(path.name):
        return parquet.open_parquet(path)
    if _WORKBOOK.search(path.name):
        return grid.below_header(path, lambda: excel.records(path), known, None)
    if is_json(source):
        return jsonl.open_jsonl(source)
    delimiter = delimited.declared_delimiter(source) or _likeliest_delimiter(source, known)
    return grid.below_header(path, lambda: delimited.split(source, delimiter), known, delimiter)


def _likeliest_delimiter(source: TextFile, known: grid.Known) -> str:
    def merit(delimiter: str) -> tuple[int, ...]:
        records = []
        with suppress(InputError):  # The wrong delimiter can leave quotes in the middle of a cell.
            for record in grid.sample(delimited.split(source, delimiter)):
                records.append(record)
        if not records:
            return ()
        header = grid.find_header(records, known)
        return header.known, header.is_as_wide, header.width > 1, header.earliness, header.width

    return max(delimited.DELIMITERS + "|", key=merit)
