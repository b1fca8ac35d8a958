"""A column whose cells each list an example's labels."""

import json
import re
import unicodedata
from collections.abc import Collection

from gspen.errors import InputError, warn
from gspen.formats.table import Table

_SEPARATORS = "|;,"
_OPTION = "separator= (--separator on the command line)"
_ARRAY = re.compile(r"""\[.*\]|[\[({]\s*['"].*""", re.DOTALL)
# How pandas writes a list of strings.
_PYTHON_ITEM = r"""'[^'\\]*'|"[^"\\]*\""""
_PYTHON_LIST = re.compile(rf"\[\s*(?:{_PYTHON_ITEM})(?:\s*,\s*(?:{_PYTHON_ITEM}))*\s*\]")
_FLAGS = {"0", "1", "0.0", "1.0"}


def label_sets(
    table: Table, cells: list[str], separator: str | None, known: Collection[str] = ()
) -> list[list[str]]:
    """Each row's label names. `known` are those of a model, which can tell how to split."""
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
        raise InputError(f"{_OPTION} must be one character; got {separator!r}")
    cells = [cell.strip() for cell in cells]
    arrays = [_array(table, row, cell, separator, known) for row, cell in enumerate(cells)]
    plain = {row: cell for row, cell in enumerate(cells) if arrays[row] is None}
    split_on = separator or _find_separator(table, plain, known)
    sets = []
    for cell, names in zip(cells, arrays, strict=True):
        if names is None:
            names = cell.split(split_on) if split_on else [cell]
        sets.append([name.strip() for name in names if name.strip()])
    if _are_flags(sets):
        raise table.error("the cells of labels hold a 0 or 1 per label; list the labels' names")
    if separator is None and known:
        _check_fully_split(table, sets, set(known))
    _warn_of_lookalikes(table, sets, known)
    return sets


def _array(
    table: Table, row: int, cell: str, separator: str | None, known: Collection[str]
) -> list[str] | None:
    if not _ARRAY.fullmatch(cell):
        return None
    try:
        names = json.loads(cell, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        if _PYTHON_LIST.fullmatch(cell):
            return [item[1:-1] for item in re.findall(_PYTHON_ITEM, cell)]
        if (separator or cell in known) and not re.match(r""".\s*['"]""", cell):
            return None
        names = None
    if names is None or not all(isinstance(name, str) for name in names):
        raise table.error(
            f'the labels {cell[:40]!r} are not a JSON array of names, such as ["a", "b"]', row
        )
    return names


def _find_separator(table: Table, cells: dict[int, str], known: Collection[str]) -> str | None:
    """One for the whole file: in `a|b`, `c, d`, the comma may well be part of a name."""
    in_names = set("".join(known))
    found: dict[str, int] = {}
    for row, cell in cells.items():
        for mark in _SEPARATORS:
            if mark in cell and mark not in in_names:
                found.setdefault(mark, row)
        if len(found) > 1:
            first, second, *_ = found
            raise table.error(
                f"the labels hold {second!r} here and {first!r} on line "
                f"{table.lines[found[first]]}; say which one separates them with {_OPTION}",
                row,
            )
    return next(iter(found), None)


def _are_flags(sets: list[list[str]]) -> bool:
    same_size = len(set(map(len, sets))) == 1 and len(sets[0]) > 1
    return same_size and all(_FLAGS.issuperset(names) for names in sets)


def _warn_of_lookalikes(table: Table, sets: list[list[str]], known: Collection[str]) -> None:
    """Names are never merged, since `US` and `us` may be two labels, but they may be a slip."""
    spellings = {_plain(name): name for name in known}
    seen = set(known)
    for row, names in enumerate(sets):
        for name in names:
            if name not in seen and (other := spellings.setdefault(_plain(name), name)) != name:
                cause = f"{name!a} and {other!a} are spelt differently, so they are two labels"
                warn(str(table.error(cause, row)))
            seen.add(name)


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _check_fully_split(table: Table, sets: list[list[str]], known: set[str]) -> None:
    """A model does not keep its training file's separator, so an unusual one is caught here."""
    unseen = [(row, name) for row, names in enumerate(sets) for name in names if name not in known]
    joined = [
        (row, name)
        for row, name in unseen
        if any(
            known.issuperset(part.strip() for part in name.split(mark))
            for mark in set(name)
            if not mark.isalnum()
        )
    ]
    if 2 * len(joined) > len(unseen):
        row, name = joined[0]
        raise table.error(
            f"{name[:40]!r} may be one new label or several of the model's; say what separates "
            f"labels with {_OPTION}",
            row,
        )
