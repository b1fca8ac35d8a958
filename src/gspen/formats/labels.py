"""The label columns that the `labels` option, a Mulan XML file or MEKA's `-C` option names."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from gspen.errors import InputError
from gspen.formats.mulan import Rule, read_mulan
from gspen.formats.table import Table, folded
from gspen.formats.text import TextFile

LabelSpec = str | os.PathLike[str] | Iterable[str | int]

LABEL_HEADINGS = ("labels", "tags")
LABELS_OPTION = "labels= (--labels on the command line)"

# Weka's filters append their own options to the name, as in `Remove-C2`, with no space before.
_MEKA_OPTION = re.compile(r"""(?<![^\s:'"])-C\s*(-?\d{1,18})(?![.\d])""")
_NUMBER_OR_RANGE = re.compile(r"(0|[1-9]\d*)(?:\s*-\s*(\d+))?")


@dataclass(frozen=True)
class LabelColumns:
    """The columns that hold a table's labels.

    Attributes:
        names: The columns' names. An XML file may give some that the table lacks.
        source: What named them, for messages.
        rules: The hierarchy of an XML file.
        are_listed: Whether the cells name each row's labels. Otherwise each label has a column.
        is_guess: Whether the columns are merely those left over, which their cells must confirm.
    """

    names: list[str]
    source: str
    rules: tuple[Rule, ...] = ()
    are_listed: bool = False
    is_guess: bool = False


def requested_labels(table: Table, spec: LabelSpec, option: str = "labels") -> LabelColumns:
    """Return the columns that the `labels` option, or `targets`, names. There is at least one."""
    if isinstance(spec, str) and spec in table.by_name:
        spec = [spec]
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and spec.lower().endswith(".xml")):
        labels = _from_xml(table, Path(spec))
    else:
        labels = _from_items(table, spec, option)
    check_not_empty(table, labels)
    return labels


def declared_labels(table: Table) -> LabelColumns | None:
    """Return the columns that an XML file beside the table, or else MEKA's option, names."""
    return _from_xml_beside(table) or _from_meka_option(table)


def expected_headings(
    spec: LabelSpec | None, features: Collection[str] = ()
) -> Callable[[str], bool]:
    """Return a test for the headings of labels and of a model's features, which show a header.

    A model's labels are not among them: a cell that lists several would outvote the header.
    """
    if isinstance(spec, str):
        spec = [spec, *spec.split(",")]
    items = spec if isinstance(spec, list | tuple) else []
    requested = [folded(item) for item in items if isinstance(item, str)]
    names = {*LABEL_HEADINGS, *(name for name in requested if not name.isdecimal())}
    # A row of data may hold a number or two by chance.
    names.update(folded(name) for name in features if len(features) > 2 or not name.isdecimal())
    patterns = [name for name in requested if "*" in name or "?" in name]

    def is_expected(heading: str) -> bool:
        name = folded(heading)
        return name in names or any(fnmatchcase(name, pattern) for pattern in patterns)

    return is_expected


def check_not_empty(table: Table, labels: LabelColumns) -> None:
    if not labels.names:
        raise table.error(f"{labels.source} names no labels")


def xml_files_beside(data: Path) -> list[Path]:
    """Return the files that may name the labels: `a-b.xml`, then `a.xml`, for `a-b.arff`."""
    ends = reversed(list(re.finditer(r"[-_. ]|$", data.name)))
    stems = [data.name[: end.start()] for end in ends]
    paths = [data.parent / (stem + suffix) for stem in stems for suffix in (".xml", ".XML")]
    return list(filter(os.path.isfile, paths))  # Unlike Path's, it takes a name that is too long.


def _from_xml_beside(table: Table) -> LabelColumns | None:
    """Return the labels of the first XML file that names any of the table's columns."""
    for path in xml_files_beside(table.path):
        labels = _from_xml(table, path)
        if any(name in table.by_name for name in labels.names):
            return labels
    return None


def _from_xml(table: Table, path: Path) -> LabelColumns:
    names, rules = read_mulan(TextFile(path))
    names.sort(key=lambda name: table.by_name[name].position if name in table.by_name else -1)
    return LabelColumns(names, path.name, tuple(rules))


def _from_meka_option(table: Table) -> LabelColumns | None:
    option = _MEKA_OPTION.search(table.relation)
    if not option:
        return None
    count, names = int(option[1]), table.names
    if abs(count) > len(names):
        raise table.error(f"the relation name says -C {count}, but there are {len(names)} columns")
    chosen = names[:count] if count >= 0 else names[count:]
    return LabelColumns(chosen, f"-C {count} in the relation name")


def _from_items(table: Table, spec: Iterable[str | int], option: str) -> LabelColumns:
    if isinstance(spec, str):
        spec = [item.strip() for item in spec.split(",") if item.strip()]
    if not isinstance(spec, Iterable):
        raise InputError(f"{option} must be a list, a string or an XML file's path; got {spec!r}")
    items = list(spec)
    # Where columns are named 1, 2 and so on, "1,2,3" must not mean two names and a position.
    digits_are_names = any(_is_digits(item) and item in table.by_name for item in items)
    names = [name for item in items for name in _expand(table, item, option, digits_are_names)]
    return LabelColumns(list(dict.fromkeys(names)), f"the {option} option")


def _is_digits(item: str | int) -> bool:
    return isinstance(item, str) and item.isdecimal()


def _expand(table: Table, item: str | int, option: str, digits_are_names: bool) -> list[str]:
    """Return the columns that a name, a number, a range or a pattern stands for."""
    if item in table.by_name:
        return [str(item)]
    names = table.names
    numbers = _NUMBER_OR_RANGE.fullmatch(str(item))
    if numbers and not (digits_are_names and _is_digits(item)):
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if not 1 <= first <= last <= len(names):
            raise table.error(f"{option} has {item}, but columns are numbered 1 to {len(names)}")
        return names[first - 1 : last]
    if matches := [name for name in names if fnmatchcase(name, str(item))]:
        return matches
    if matches := [name for name in names if fnmatchcase(folded(name), folded(str(item)))]:
        return matches
    raise table.error(f"{option} has {item!r}, which matches no column's name")
