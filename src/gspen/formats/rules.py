"""A file of rules between labels."""

import csv
import math
import os
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gspen.errors import InputError
from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.mulan import read_mulan
from gspen.formats.table import located_error
from gspen.formats.text import TextFile
from gspen.streams import as_path

WrittenRule: TypeAlias = tuple[str | int, ...]


class Kind(NamedTuple):
    """How many names a kind of rule takes, and its form in a file."""

    fewest: int
    most: float
    form: str

    def takes(self, num_names: int) -> bool:
        return self.fewest <= num_names <= self.most


IMPLIES, EXCLUDES, ANY_OF, ONE_OF, AT_MOST = "implies", "excludes", "any_of", "one_of", "at_most"
KINDS = {
    IMPLIES: Kind(2, math.inf, "implies,a,b,..."),
    EXCLUDES: Kind(2, 2, "excludes,a,b"),
    ANY_OF: Kind(1, math.inf, "any_of,a,b,..."),
    ONE_OF: Kind(1, math.inf, "one_of,a,b,..."),
    AT_MOST: Kind(1, math.inf, "at_most,k,a,b,..."),
}

# Any other first row is an error: a misspelt rule must not be dropped as a header.
_HEADINGS = {"rule", "rules", "kind", "type", "relation", "constraint", "keyword", "op", "operator"}
_MAX_DIGITS = 18
_FORM = "a rule is " + " or ".join(kind.form for kind in KINDS.values())


def read_rules(path: str | os.PathLike[str]) -> list[WrittenRule]:
    """Read a CSV with a rule per row, as `implies,a,b`, or the hierarchy of a Mulan XML."""
    file = as_path(path)
    source = TextFile(file)
    text = source.text()
    if text.lstrip().startswith("<"):
        _, rules = read_mulan(source)
        if rules:
            return list(rules)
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
    """Return the delimiter that ends the first row's keyword or heading, or else splits it most."""
    first = next((line for line in text.split("\n") if any(map(str.isalnum, line))), "")[:10_000]

    def fit(delimiter: str) -> tuple[bool, int]:
        cells = next(csv.reader([first], delimiter=delimiter), None) or [""]
        return len(cells) > 1 and (_keyword(cells[0]) in KINDS or _is_header(cells)), len(cells)

    return max(DELIMITERS, key=fit)


def _keyword(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _is_header(cells: list[str]) -> bool:
    words = cells[0].lower().replace("_", " ").split()
    return bool(words) and _HEADINGS.issuperset(words)


def _parse_rule(path: Path, line: int, cells: list[str]) -> WrittenRule:
    while not cells[-1]:
        cells.pop()
    keyword, names = _keyword(cells[0]), cells[1:]
    if keyword not in KINDS:
        raise located_error(path, line, f"the row starts with {cells[0][:40]!r}, but {_FORM}")
    form = f"its form is {KINDS[keyword].form}"
    if not all(names):
        raise located_error(path, line, f"the row has an empty cell, but {form}")
    limits = []
    if keyword == AT_MOST and names:
        limit = names.pop(0).removesuffix(".0")
        if not limit.isdecimal() or len(limit) > _MAX_DIGITS:
            raise located_error(path, line, f"k is {limit[:40]!r} and not a count, but {form}")
        limits.append(int(limit))
    if not KINDS[keyword].takes(len(names)):
        hint = "; at_most,1 takes more" if keyword == EXCLUDES and len(names) > 2 else ""
        raise located_error(path, line, f"the row names {len(names)} label(s), but {form}{hint}")
    return keyword, *limits, *names
