"""Reads the cells of labels: a flag for one label, or the list of an example's labels."""

import ast
import io
import json
import math
import re
import tokenize
import unicodedata
from collections.abc import Collection

from gspen.errors import InputError, warn
from gspen.formats.notation import BOOLEANS, is_missing
from gspen.formats.table import Cell, Field, Table, cell_text

_SEPARATORS = "|;,"
_OPTION = "separator= (--separator on the command line)"
_BRACKETED = re.compile(r"\[.*\]", re.DOTALL)
_OPENS_WITH_STRING = re.compile(r"""[\[({]\s*['"]""")
_BITS = {"0", "1", "0.0", "1.0"}
_FLAGS = {
    **BOOLEANS,
    **dict.fromkeys(("t", "1", "1.0", "1.00", "1,0", "1,00"), 1.0),
    **dict.fromkeys(("f", "0", "0.0", "0.00", "0,0", "0,00"), 0.0),
}


def parse_flag(text: str) -> float:
    """Return 1 or 0 for a label that is on or off, NaN for unknown, and infinity for a fault."""
    return math.nan if is_missing(text) else _FLAGS.get(text.strip().lower(), math.inf)


def label_sets(
    table: Table, field: Field, separator: str | None, known: Collection[str] = ()
) -> list[list[str]]:
    """Return each row's label names. A model's `known` labels can tell how to split a cell."""
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
        raise InputError(f"{_OPTION} must be one character; got {separator!r}")
    cells = [
        _parse_cell(table, row, cell, separator, known)
        for row, cell in enumerate(table.cells(field))
    ]
    joined = {row: cell for row, cell in enumerate(cells) if isinstance(cell, str)}
    split_on = separator or _find_separator(table, joined, known)
    sets = []
    for names in cells:
        if isinstance(names, str):
            names = names.split(split_on) if split_on else [names]
        sets.append([name.strip() for name in names if name.strip()])

    if _are_multi_hot(sets):
        raise table.error("the cells of labels hold a 0 or 1 per label; list the labels' names")
    if separator is None and known:
        _check_fully_split(table, sets, set(known))
    _warn_of_lookalikes(table, sets, known)
    return sets


def _parse_cell(
    table: Table, row: int, cell: Cell, separator: str | None, known: Collection[str]
) -> list[str] | str:
    """Return the names of a cell that holds a list, or else its text, which is yet to be split."""
    if isinstance(cell, list) and all(isinstance(name, str) for name in cell):
        return cell
    text = cell_text(cell).strip()
    opens_with_string = _OPENS_WITH_STRING.match(text) is not None
    if not opens_with_string and not _BRACKETED.fullmatch(text):
        return text
    try:
        names = json.loads(text, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        if not opens_with_string and (separator or text in known):
            return text  # A name such as [old].
        names = _python_list(text) if opens_with_string else None
    if isinstance(names, dict):
        names = list(names)
    if names is None or not all(isinstance(name, str) for name in names):
        raise table.error(
            f'the labels {text[:40]!r} are not a JSON array of names, such as ["a", "b"]', row
        )
    return names


def _python_list(text: str) -> list[object] | None:
    """Return a list of strings as pandas writes it, or else None."""
    try:
        names = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if not isinstance(names, list):
        return None
    if repr(names) == text:
        return names
    # Python would join NumPy's ['a' 'b'] into one name, and drop whatever follows a #.
    tokens = [token.type for token in tokenize.generate_tokens(io.StringIO(text).readline)]
    is_whole = tokens.count(tokenize.STRING) == len(names) and tokenize.COMMENT not in tokens
    return names if is_whole else None


def _find_separator(table: Table, texts: dict[int, str], known: Collection[str]) -> str | None:
    """Return the one separator of the whole file: beside `a|b`, `c, d` may well be one name."""
    in_names = set("".join(known))
    first_rows: dict[str, int] = {}
    for row, text in texts.items():
        for mark in _SEPARATORS:
            if mark in text and mark not in in_names:
                first_rows.setdefault(mark, row)
        if len(first_rows) > 1:
            first, second, *_ = first_rows
            raise table.error(
                f"the labels hold {second!r} here and {first!r} on "
                f"{table.place(first_rows[first])}; say which one separates them with {_OPTION}",
                row,
            )
    return next(iter(first_rows), None)


def _are_multi_hot(sets: list[list[str]]) -> bool:
    have_one_size = len(set(map(len, sets))) == 1 and len(sets[0]) > 1
    return have_one_size and all(_BITS.issuperset(names) for names in sets)


def _warn_of_lookalikes(table: Table, sets: list[list[str]], known: Collection[str]) -> None:
    """Warn of names that may be a slip. They are not merged, as `US` and `us` may be two labels."""
    spellings = {_normalize(name): name for name in known}
    seen = set(known)
    for row, names in enumerate(sets):
        for name in names:
            if name in seen:
                continue
            seen.add(name)
            other = spellings.setdefault(_normalize(name), name)
            if other != name:
                cause = f"{name!a} and {other!a} are spelt differently, so they are two labels"
                warn(str(table.error(cause, row)))


def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _check_fully_split(table: Table, sets: list[list[str]], known: set[str]) -> None:
    """Catch an unusual separator. A model does not keep that of its training file."""
    unseen = [(row, name) for row, names in enumerate(sets) for name in names if name not in known]
    joined = [(row, name) for row, name in unseen if _joins_known_names(name, known)]
    if 2 * len(joined) > len(unseen):
        row, name = joined[0]
        raise table.error(
            f"{name[:40]!r} may be one new label or several of the model's; say what separates "
            f"labels with {_OPTION}",
            row,
        )


def _joins_known_names(name: str, known: set[str]) -> bool:
    marks = (character for character in set(name) if not character.isalnum())
    return any(known.issuperset(map(str.strip, name.split(mark))) for mark in marks)
