"""A file of rules between labels."""

import csv
import os
from pathlib import Path

from gspen.errors import InputError
from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.mulan import Rule, read_mulan
from gspen.formats.table import located_error
from gspen.formats.text import TextFile
from gspen.streams import as_path

_KINDS = ("implies", "excludes")
# Any other first row is an error: a misspelt rule must not be dropped as a header.
_HEADINGS = {"rule", "rules", "kind", "type", "relation", "constraint", "keyword", "op", "operator"}
_FORM = "a rule is implies,a,b or excludes,a,b"


def read_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """Read a CSV of `implies,a,b` and `excludes,a,b` rows, or the hierarchy of a Mulan XML."""
    file = as_path(path)
    source = TextFile(file)
    text = source.text()
    if text.lstrip().startswith("<"):
        _, rules = read_mulan(source)
        if rules:
            return rules
        raise InputError(f"{file}: no label is nested in another, so it gives no rules")
    records = split_records(source, declared_delimiter(source) or _find_delimiter(text))
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in records)
    rows = [(line, cells) for line, cells in stripped if any(cells)]
    if rows and _is_header(rows[0][1]):
        del rows[0]
    if not rows:
        raise InputError(f"{file}: it holds no rules; {_FORM}")
    return [_parse_rule(file, line, cells) for line, cells in rows]


def _find_delimiter(text: str) -> str:
    """Return the delimiter that splits the first row into three cells, or else into the most."""
    first = next((line for line in text.split("\n") if any(map(str.isalnum, line))), "")[:10_000]
    counts = {mark: len(next(csv.reader([first], delimiter=mark), [])) for mark in DELIMITERS}
    return max(counts, key=lambda mark: (counts[mark] == 3, counts[mark]))


def _is_header(cells: list[str]) -> bool:
    words = cells[0].lower().replace("_", " ").split()
    return bool(words) and _HEADINGS.issuperset(words)


def _parse_rule(path: Path, line: int, cells: list[str]) -> Rule:
    while not cells[-1]:
        cells.pop()
    if cells[0].lower() not in _KINDS:
        raise located_error(path, line, f"the row starts with {cells[0][:40]!r}, but {_FORM}")
    if len(cells) != 3 or not all(cells):
        num_labels = sum(map(bool, cells[1:]))
        cause = "has an empty cell" if num_labels == 2 else f"names {num_labels} label(s)"
        raise located_error(path, line, f"the row {cause}, but {_FORM}")
    return cells[0].lower(), cells[1], cells[2]
