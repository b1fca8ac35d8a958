"""Finding which columns are labels."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from gspen.errors import InputError
from gspen.formats.mulan import Rule, read_mulan
from gspen.formats.table import Table, folded
from gspen.formats.text import TextFile

LabelSpec = str | os.PathLike[str] | Iterable[str | int]

# Weka's filters append their own options to the name, as in `Remove-C2`, with no space before.
_MEKA_OPTION = re.compile(r"""(?<![^\s:'"])-C\s*(-?\d{1,18})(?![.\d])""")
_NUMBERS = re.compile(r"(0|[1-9]\d*)(?:\s*-\s*(\d+))?")


class Labels(NamedTuple):
    """Names of label columns, and what gave them. An XML may name some that the table lacks."""

    names: list[str]
    source: str
    rules: tuple[Rule, ...] = ()


def find_labels(table: Table, spec: LabelSpec | None) -> Labels:
    """The labels that the caller asks for, or else those that the file declares."""
    labels = declared_labels(table) if spec is None else _requested_labels(table, spec)
    if labels is None:
        raise table.error(
            "cannot tell which columns are labels. Give them with labels= (--labels on the "
            "command line) as names, numbers such as 1-6, a pattern such as 'TAG_*' or a Mulan "
            "XML file, or put MEKA's '-C n' in the relation name"
        )
    if not labels.names:
        raise table.error(f"{labels.source} names no labels")
    return labels


def declared_labels(table: Table) -> Labels | None:
    return _from_xml_beside(table) or _from_meka_option(table)


def xml_files_beside(data: Path) -> list[Path]:
    """Return the files that may name the labels: `a-b.xml`, then `a.xml`, for `a-b.arff`."""
    ends = reversed(list(re.finditer(r"[-_. ]|$", data.name)))
    stems = [data.name[: end.start()] for end in ends]
    paths = [data.parent / (stem + suffix) for stem in stems for suffix in (".xml", ".XML")]
    return list(filter(os.path.isfile, paths))  # Unlike Path's, it takes a name that is too long.


def _from_xml_beside(table: Table) -> Labels | None:
    """The first that names any of the table's columns."""
    for path in xml_files_beside(table.path):
        labels = _from_xml(table, path)
        if any(label in table.positions for label in labels.names):
            return labels
    return None


def _from_xml(table: Table, path: Path) -> Labels:
    names, rules = read_mulan(TextFile(path))
    names.sort(key=lambda name: table.positions.get(name, -1))
    return Labels(names, path.name, tuple(rules))


def _from_meka_option(table: Table) -> Labels | None:
    option = _MEKA_OPTION.search(table.title)
    if not option:
        return None
    count, names = int(option[1]), list(table.positions)
    if abs(count) > len(names):
        raise table.error(f"the relation name says -C {count}, but there are {len(names)} columns")
    return Labels(
        names[:count] if count >= 0 else names[count:], f"-C {count} in the relation name"
    )


def _requested_labels(table: Table, spec: LabelSpec) -> Labels:
    if isinstance(spec, str) and spec in table.positions:
        spec = [spec]
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and spec.lower().endswith(".xml")):
        return _from_xml(table, Path(spec))
    if isinstance(spec, str):
        spec = [item.strip() for item in spec.split(",") if item.strip()]
    if not isinstance(spec, Iterable):
        raise InputError(f"labels must be a list, a string or an XML file's path; got {spec!r}")
    items = list(spec)
    # Where columns are named 1, 2 and so on, "1,2,3" must not mean two names and a position.
    digits_are_names = any(_is_digits(item) and item in table.positions for item in items)
    names = [name for item in items for name in _expand(table, item, digits_are_names)]
    return Labels(list(dict.fromkeys(names)), "the labels option")


def _is_digits(item: str | int) -> bool:
    return isinstance(item, str) and item.isdecimal()


def _expand(table: Table, item: str | int, digits_are_names: bool) -> list[str]:
    if item in table.positions:
        return [str(item)]
    names = list(table.positions)
    numbers = _NUMBERS.fullmatch(str(item))
    if numbers and not (digits_are_names and _is_digits(item)):
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if not 1 <= first <= last <= len(names):
            raise table.error(f"labels has {item}, but columns are numbered 1 to {len(names)}")
        return names[first - 1 : last]
    if matches := [name for name in names if fnmatchcase(name, str(item))]:
        return matches
    if matches := [name for name in names if fnmatchcase(folded(name), folded(str(item)))]:
        return matches
    raise table.error(f"labels has {item!r}, which matches no column's name")
