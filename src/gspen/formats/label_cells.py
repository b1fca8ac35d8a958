"""Reads the columns that list each row's labels, as one cell alone may be read in several ways."""

import math
import re
from collections.abc import Collection, Sequence
from typing import TypeAlias

from gspen.errors import InputError
from gspen.formats.label_checks import SEPARATOR_OPTION, check_not_joined
from gspen.formats.label_syntax import (
    Labels,
    is_bracketed,
    is_container,
    parse_container,
    parse_flag,
    stored_labels,
)
from gspen.formats.notation import is_error_cell, is_missing, is_numeral
from gspen.formats.table import Field, Table, cell_text

RowLabels: TypeAlias = list[str] | dict[str, float] | None
"""The labels that are on, or a flag for each of some labels, or None if all are unknown."""

_SEPARATORS = "|;,\n"
_NULLS = ("NULL", "\\N", "<NA>", "nan", "NaN")  # But `NA` and `None` may well be names.
_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")
_LINE_BREAK_AT_SEPARATOR = re.compile(r"(?<=[|;,])\n|\n(?=[|;,])")
_SPACED_BITS = re.compile(r"[01](?: [01])+")
# Stack Exchange's tags, hashtags and fastText's labels need no separator.
_MARKED_NAME = re.compile(r"<[^<>]+>|(?:#|__label__)[^\s|;,]+")
_WHOLE_FLOAT = re.compile(r"(\d+)\.0")
_FRACTION = re.compile(r"0?\.\d+(?:e-\d+)?")
# Label Studio and R write one label bare, and several as a list.
_LIST_OF_SEVERAL = re.compile(r"""\{\s*["']choices["']|c\(["']""")
# Flags and ratings recur within most rows, and names only by a slip.
_MAX_SHARE_WITH_REPEATS = 0.1
_MAX_SHARE_OF_FLAGS = 0.25  # With more, the other words are typos, or one column is no label.
_MIN_SHARE_OF_IDS = 0.1  # With fewer numbers above 1, those are typos among flags.


def listed_labels(
    table: Table, fields: list[Field], separator: str | None, known: Sequence[str]
) -> list[RowLabels]:
    """Return each row's labels. A model's `known` labels can tell how to split a cell."""
    if separator is not None and (not isinstance(separator, str) or not separator):
        raise InputError(f"{SEPARATOR_OPTION} must be one or more characters; got {separator!r}")
    separator = {"\\n": "\n", "\\t": "\t"}.get(separator or "", separator)
    columns = [_parse_column(table, field, separator, known) for field in fields]
    texts: dict[str, int] = {}
    for row, cells in enumerate(zip(*columns, strict=True)):
        for cell in cells:
            if isinstance(cell, str):
                texts.setdefault(cell, row)
    marks = _SEPARATORS if len(fields) == 1 else "|"
    split_on = separator or _find_separator(table, texts, marks, known)
    pieces = {text: _split(text, split_on) for text in texts}
    parsed: list[list[Labels]] = [
        [pieces[cell] if isinstance(cell, str) else cell for cell in column] for column in columns
    ]

    if len(fields) > 1:
        rows = _join_columns(table, parsed)
    elif _are_vectors(parsed[0], known):
        rows = _vector_flags(table, parsed[0], known)
    else:
        rows = [_checked_names(table, row, labels) for row, labels in enumerate(parsed[0])]
    has_flags = any(isinstance(labels, dict) and 0 in labels.values() for labels in rows)
    if has_flags:
        # Where "none" is spelt out in zeros, an empty cell is one that was not filled in.
        return [None if cell == "" else row for cell, row in zip(columns[0], rows, strict=True)]
    if separator is None:
        first_rows: dict[str, int] = {}
        for text, row in texts.items():
            for name in filter(None, pieces[text]):
                first_rows.setdefault(name, row)
        has_sets = any(len(labels or ()) > 1 for labels in rows)
        check_not_joined(table, first_rows, known, is_split=has_sets)
    return rows


def holds_names(table: Table, fields: list[Field], known: Collection[str] = ()) -> bool:
    """Return whether several columns hold labels' names or ids, and not a flag for a label each.

    Flags with a typo, marks such as `x`, and ratings are no names, so that they stay an error.
    """
    columns = [set(table.texts(field)) for field in fields]
    names = {text: _name_in_column(text) for text in set().union(*columns)}
    names = {text: name for text, name in names.items() if not is_missing(name)}
    is_flag = {name: parse_flag(name) != math.inf for name in names.values()}
    are_numbered = len({re.sub(r"\d+", "", field.name) for field in fields}) == 1
    if is_flag and is_flag.keys() <= set(known) and (are_numbered or not any(is_flag.values())):
        return any(field.name not in known for field in fields) or not all(is_flag.values())
    if all(is_flag.values()):
        return False

    rows = [list(map(names.get, row)) for row in zip(*map(table.texts, fields), strict=True)]
    sets = [[name for name in row if name] for row in rows]
    several = [row for row in sets if len(row) > 1]
    if sum(len(set(row)) < len(row) for row in several) > _MAX_SHARE_WITH_REPEATS * len(several):
        return False
    flags = [is_flag[name] for row in sets for name in row]
    has_gaps = len(flags) < len(rows) * len(fields)
    if not all(map(is_numeral, is_flag)):
        are_marks = len(is_flag) <= (1 if has_gaps else 2)  # As x alone is, or oui and non.
        return not are_marks and sum(flags) < _MAX_SHARE_OF_FLAGS * len(flags)
    are_packed = all(all(row[: len(filled)]) for row, filled in zip(rows, sets, strict=True))
    are_ids = all(map(str.isdecimal, is_flag)) and flags.count(False) > max(
        1, _MIN_SHARE_OF_IDS * len(flags)
    )
    return are_ids and are_packed and (are_numbered or has_gaps)


def _parse_column(
    table: Table, field: Field, separator: str | None, known: Collection[str]
) -> list[Labels | str]:
    """Return each cell's list or object, or else its text, which is yet to be split."""
    cells = table.cells(field)
    texts = {cell: cell.strip() for cell in cells if isinstance(cell, str)}
    filled = {text for text in texts.values() if not is_missing(text)}
    containers = {text for text in filled if text not in known and is_container(text)}
    bracketed = {text for text in filled - containers if text not in known and is_bracketed(text)}
    has_only_lists = bool(filled) and filled == containers | bracketed
    if has_only_lists or (separator is None and any("," in text for text in bracketed)):
        containers |= bracketed
    has_bare_names = separator is None and any(map(_LIST_OF_SEVERAL.match, containers))

    def parse_text(text: str) -> Labels | str:
        if text in containers:
            return parse_container(text, separator)
        if text and text not in known:
            is_null = text in _NULLS or is_error_cell(text)
            if is_null or (has_only_lists and is_missing(text)):
                return None
            if _SPACED_BITS.fullmatch(text):
                return [*text.split()]
            marked = _MARKED_NAME.findall(text) if separator is None else []
            if len(marked) > 1 and text in ("".join(marked), " ".join(marked)):
                return marked
        if has_bare_names:
            return [text]
        return _LINE_BREAK_AT_SEPARATOR.sub("", _LINE_BREAK.sub("\n", text))

    meanings: dict[str, Labels | str] = {}
    parsed: list[Labels | str] = []
    for row, cell in enumerate(cells):
        try:
            if isinstance(cell, str):
                if cell not in meanings:
                    meanings[cell] = parse_text(texts[cell])
                parsed.append(meanings[cell])
            elif isinstance(cell, list | dict):
                parsed.append(stored_labels(cell))
            else:
                parsed.append(cell_text(cell) or None)
        except InputError as error:
            raise table.error(str(error), row) from None
    return parsed


def _find_separator(
    table: Table, texts: dict[str, int], marks: str, known: Collection[str]
) -> str | None:
    """Return the one separator of the whole file: beside `a|b`, `c, d` may well be one name."""
    in_names = set("".join(known))
    first_rows: dict[str, int] = {}
    for text, row in texts.items():
        for mark in marks:
            if mark in text and mark not in in_names:
                first_rows.setdefault(mark, row)
        if len(first_rows) > 1:
            first, second, *_ = first_rows
            raise table.error(
                f"the labels hold {second!r} here and {first!r} on {table.place(first_rows[first])}"
                f"; say which one separates them with {SEPARATOR_OPTION}",
                row,
            )
    return next(iter(first_rows), None)


def _split(text: str, separator: str | None) -> list[str | None]:
    if separator is None:
        pieces = [text]
    else:
        pieces = text.split() if separator == " " else text.split(separator)
    return [piece.strip() for piece in pieces if piece.strip()]


def _checked_names(table: Table, row: int, labels: Labels) -> RowLabels:
    if not isinstance(labels, list):
        return labels
    if None in labels:
        raise table.error(
            "the list of labels holds a null; write [] for no label, or null alone if unknown", row
        )
    return [name.strip() for name in labels if name and name.strip()]


def _name_in_column(text: str) -> str:
    """Return a name or an id. pandas writes `12.0` in a column that has empty cells."""
    whole = _WHOLE_FLOAT.fullmatch(text.strip())
    return whole[1] if whole else text.strip()


def _join_columns(table: Table, columns: list[list[Labels]]) -> list[RowLabels]:
    """Return the names in all of a row's cells. A row is unknown if all its cells are null."""
    later_names = {name for column in columns[1:] for labels in column for name in labels or ()}
    padding = {name for name in later_names if name and is_missing(name)}
    rows: list[RowLabels] = []
    for row, cells in enumerate(zip(*columns, strict=True)):
        lists = [_checked_names(table, row, labels) for labels in cells]
        if any(isinstance(labels, dict) for labels in lists):
            raise table.error("an object of labels must be the only column of labels", row)
        names = [name for labels in lists for name in labels or () if name not in padding]
        is_unknown = lists[0] is None and not names
        rows.append(None if is_unknown else list(map(_name_in_column, names)))
    return rows


def _are_vectors(cells: list[Labels], known: Sequence[str]) -> bool:
    """Return whether the lists have a value for each label, not the ids of those that are on."""
    lists = [labels for labels in cells if labels and isinstance(labels, list)]
    items = {item or "" for labels in lists for item in labels}
    others = {
        item for item in items if parse_flag(item) == math.inf and not _FRACTION.fullmatch(item)
    }
    widths = set(map(len, lists))
    if max(widths, default=0) < 2 or all(map(is_missing, items)):
        return False
    if others:
        return 2 * sum(labels.count("0") > 1 for labels in lists) > len(lists)
    if max(widths) == 2 != len(known) and items <= set(known):
        return False
    return len(widths) == 1 or any(len(set(labels)) < len(labels) for labels in lists)


def _vector_flags(table: Table, cells: list[Labels], known: Sequence[str]) -> list[RowLabels]:
    """Return the flags of multi-hot lists, whose labels are named by their places from 0."""
    width = len(known) or next(len(labels) for labels in cells if labels)
    names = [str(place) for place in range(width)]
    if known and set(known) != set(names):
        raise table.error("the cells hold a 0 or 1 per label, but the model's labels have names")
    rows: list[RowLabels] = []
    for row, labels in enumerate(cells):
        if not labels:
            rows.append(None if labels is None else [])
            continue
        flags = [parse_flag(item or "") for item in labels]
        if len(flags) != width or math.inf in flags:
            raise table.error(
                f"the labels {cell_text(labels)[:40]} are not a 0 or 1 for each of {width} labels",
                row,
            )
        rows.append(dict(zip(names, flags, strict=True)))
    return rows
