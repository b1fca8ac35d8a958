"""Parses one cell of labels, as JSON, Python, NumPy, R, SQL or a labelling tool writes it."""

import ast
import json
import math
import re
from typing import TypeAlias

from gspen.errors import InputError
from gspen.formats.notation import BOOLEANS, is_missing
from gspen.formats.table import Cell, cell_text

Labels: TypeAlias = list[str | None] | dict[str, float] | None
"""A list's items, or a flag for each of some names, or None if the labels are unknown."""

_FLAGS = {
    **BOOLEANS,
    **dict.fromkeys(("t", "1", "1.", "1.0", "1.00", "1,0", "1,00"), 1.0),
    **dict.fromkeys(("f", "0", "0.", "0.0", "0.00", "0,0", "0,00"), 0.0),
}
_NULLS = ("NULL", "null", "None", "nan")
_EMPTY = ("[]", "{}", "()", "set()", "frozenset()", "c()", "list()", "character(0)", "integer(0)")
# Any other key beside a label's name, such as `value` or `score`, may say that it is off.
_DESCRIPTIVE_KEYS = {"name", "id", "slug", "url", "color", "description", "node_id", "default"}
_SPAN_KEYS = {"start", "start_offset", "startOffset", "begin"}

_QUOTED = r"""u?"(?:[^"\\]|\\.)*+"|u?'(?:[^'\\]|\\.)*+'|“[^”]*+”|‘[^’]*+’"""
_NUMBER = r"(?:-?\d[\d.]*+(?:e[-+]\d+)?|True|False|nan|\.\.\.)"
_NUMBERS = re.compile(rf"\s*{_NUMBER}(?:[\s,]+{_NUMBER})*+[\s,]*")
# Python prints these around a plain value.
_WRAPPER = re.compile(
    rf"\b(?:np\.\w+|array|tensor|frozenset)\(({_QUOTED}|\[[^][]*+\]|\{{[^{{}}]*+\}}|[^(),]++)"
    r"(?:,\s*dtype=[^()]*+)?\)"
)
_CONTAINER = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|list|set|WrappedArray)?\((.*)\)", re.DOTALL)
_OPENING = re.compile(r"""(?:[\[{]|(?:c|list)?\()\s*u?['"“‘]|[\[{]\s*[\[{(]|\[[^])]*$|\{[^}]*$""")
_ITEM = re.compile(
    rf"""\s*+(?:(?P<quoted>{_QUOTED})(?:\s*+:\s*+(?P<value>[\w.-]++))?(?=[\s,]|$)"""
    r"""|(?P<bare>[^\s,"'\[\]{}(][^,"\[\]{}]*+))\s*+,?\s*+"""
)
_PAIR = re.compile(r"(.+?)(?:=| -> |: )([\w.]+)")  # An entry of a map in DuckDB or Spark.


def parse_flag(text: str) -> float:
    """Return 1 or 0 for a label that is on or off, NaN for unknown, and infinity for a fault."""
    return math.nan if is_missing(text) else _FLAGS.get(text.strip().lower(), math.inf)


def is_container(text: str) -> bool:
    """Return whether a text can be nothing but a list or an object, whole or damaged."""
    text = _WRAPPER.sub(r"\1", text)
    if _OPENING.match(text) or text in _EMPTY:
        return True
    match = _CONTAINER.fullmatch(text)
    is_bracketed_number = text[:1] in "({" and "," not in text
    return bool(match and _NUMBERS.fullmatch(_body(match)) and not is_bracketed_number)


def is_bracketed(text: str) -> bool:
    """Return whether a text is in one pair of brackets, as `{a,b}` and the name `[old]` are."""
    return re.fullmatch(r"\[[^][]*\]|\{[^{}]*\}|WrappedArray\(.*\)", text) is not None


def parse_container(text: str, separator: str | None) -> Labels:
    """Return the labels of a list or an object that is written as text."""
    try:
        value = json.loads(text, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        value = parse_printed(text, separator)
    if value is None:
        raise _no_list_error(text)
    return stored_labels(value)


def parse_printed(text: str, separator: str | None) -> Cell:
    """Return the list or object that a language other than JSON has printed, or else None."""
    try:
        return _parse_printed(_WRAPPER.sub(r"\1", text), separator)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def stored_labels(value: Cell) -> Labels:
    """Return the labels of a list or an object."""
    while isinstance(value, dict) and len(value) == 1:  # As in {"choices": ["a", "b"]}.
        [(key, inner)] = value.items()
        if key == "taxonomy" and isinstance(inner, list):
            return [_path_name(path) for path in inner]
        if key in ("choices", "taxonomy") and inner is None:
            return None
        if not isinstance(inner, list | dict):
            break
        value = inner
    if isinstance(value, dict):
        return _flags_by_name(list(value.items()))
    if not isinstance(value, list | tuple | set):
        raise _no_list_error(value)

    items = list(value)
    if not any(isinstance(item, list | tuple | set | dict) for item in items):
        return [None if item is None or item != item else cell_text(item) for item in items]
    if any(map(_is_span, items)):
        raise InputError(
            f"the labels {cell_text(value)[:40]!r} are spans of characters; for a tagger, give "
            "a column of texts, and one with lists of [start, end, type]"
        )
    if all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        return _flags_by_name(items)  # A map, as Arrow gives it.
    if all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
        if others := set().union(*items) - _DESCRIPTIVE_KEYS:
            key = min(map(str, others))[:40]
            raise InputError(
                f"the labels have a {key!r} beside their names, which may turn some off; list "
                'only those that are on, or write them as {"a": 1, "b": 0}'
            )
        return [item["name"] for item in items]
    if len(items) == 1 and isinstance(items[0], dict) and len(items[0]) == 1:
        return stored_labels(items[0])
    raise _no_list_error(value)


def _parse_printed(text: str, separator: str | None) -> Cell:
    if text in _EMPTY:
        return []
    container = _CONTAINER.fullmatch(text)
    if container is None:
        raise ValueError(text)
    body = _body(container).strip()
    if _NUMBERS.fullmatch(body):
        if "..." in body:
            raise ValueError(text)  # NumPy has left out the middle of a long array.
        return [number.removesuffix(".") for number in re.findall(_NUMBER, body)]

    items, end = [], 0
    while item := _ITEM.match(body, end):
        items.append(item)
        end = item.end()
    if re.search(r"[\[{(]", body[end:]):
        return ast.literal_eval(text)  # It is nested.
    if end < len(body):
        raise ValueError(text)
    if items and all(item["value"] for item in items):
        return {_unquote(item["quoted"]): item["value"] for item in items}
    if any(item["value"] for item in items):
        raise ValueError(text)

    pairs = [_PAIR.fullmatch((item["bare"] or "").strip()) for item in items]
    entries = [(pair[1], pair[2]) for pair in pairs if pair and parse_flag(pair[2]) != math.inf]
    if text[0] == "{" and entries and len(entries) == len(items):
        return dict(entries)
    names: list[str | None] = []
    for item in items:
        if item["quoted"]:
            names.append(_unquote(item["quoted"]))
        elif item["bare"].strip() in _NULLS:
            names.append(None)
        else:
            names.extend(item["bare"].split(separator or ","))
    return names


def _body(container: re.Match[str]) -> str:
    return "".join(container.groups(""))


def _unquote(quoted: str) -> str:
    return str(ast.literal_eval(quoted)) if "\\" in quoted else quoted.removeprefix("u")[1:-1]


def _path_name(path: Cell) -> str:
    return "/".join(map(cell_text, path)) if isinstance(path, list) else cell_text(path)


def _is_span(item: Cell) -> bool:
    if isinstance(item, dict):
        return not _SPAN_KEYS.isdisjoint(item)
    offsets = item[:2] if isinstance(item, list | tuple) and len(item) > 2 else [None]
    return all(cell_text(offset).isdecimal() for offset in offsets)


def _flags_by_name(pairs: list[tuple[Cell, Cell]]) -> dict[str, float]:
    flags = {}
    for key, value in pairs:
        name, text = cell_text(key).strip(), cell_text(value)
        flags[name] = parse_flag(text)
        if flags[name] == math.inf:
            raise InputError(
                f"label {name[:40]!r} holds {text[:40]!r}; in an object, a label must be 0 or 1, "
                "false or true, or null if unknown"
            )
    return flags


def _no_list_error(value: Cell) -> InputError:
    return InputError(
        f'the labels {cell_text(value)[:40]!r} are not a whole list of names, such as ["a", "b"]'
    )
