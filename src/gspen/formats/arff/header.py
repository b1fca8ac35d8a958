"""The declarations above `@data`."""

import re
from collections import Counter
from pathlib import Path

from gspen.errors import InputError
from gspen.formats.arff.syntax import QUOTED, Lines, excerpt, split_values, unquote
from gspen.formats.limits import MAX_COLUMNS
from gspen.formats.table import Column, located_error

_DECLARATION = re.compile(r"(@[a-zA-Z]+\b|)\s*(.*)")
_NAME_AND_TYPE = re.compile(rf"({QUOTED}|[^\s{{]++)\s*(.+)")
_KINDS = {
    "numeric": re.compile(r"(numeric|real|integer)\s*([\[(].*[\])])?"),  # Old files add a range.
    "string": re.compile("string"),
    # A date's format is no type: `birth date numeric` is a name that lacks its quotes.
    "date": re.compile(r"date(?!.*(\s(numeric|real|integer|string)|\})$)(\s.*)?"),
    "relational": re.compile("relational"),
}


def read_header(path: Path, lines: Lines) -> tuple[str, list[Column]]:
    """The relation's name and the attributes. Consumes the lines up to and including `@data`."""
    relation = ""
    columns: dict[str, Column] = {}
    number = None
    for number, line in lines:
        keyword, rest = _split_keyword(line)
        try:
            if keyword == "@relation":
                relation = rest
            elif keyword == "@attribute":
                column = _parse_attribute(rest)
                if column.name in columns:
                    raise InputError(f"attribute {column.name!r} is declared twice")
                columns[column.name] = column
                if len(columns) > MAX_COLUMNS:
                    raise InputError(f"the limit is {MAX_COLUMNS:,} attributes")
                if column.kind == "relational":
                    _skip_nested_attributes(lines)
            elif keyword == "@data" and not rest:
                if not columns:
                    raise InputError("no @attribute comes before @data")
                return relation, list(columns.values())
            else:
                raise InputError(
                    f"expected ARFF's @relation, @attribute or @data; found {excerpt(line)}"
                )
        except InputError as error:
            raise located_error(path, number, error) from None
    cause = "the file ends before @data" if number else "the file is empty"
    raise located_error(path, number, cause)


def _split_keyword(line: str) -> tuple[str, str]:
    keyword, rest = _DECLARATION.findall(line)[0]
    return keyword.lower(), rest


def _parse_attribute(text: str) -> Column:
    parts = _NAME_AND_TYPE.fullmatch(text)
    if not parts:
        raise InputError(f"@attribute needs a name and a type; found {excerpt(text)}")
    name, declared = unquote(parts[1]), parts[2]
    if declared.startswith("{"):
        return Column(name, "nominal", _parse_values(name, declared))
    for kind, pattern in _KINDS.items():
        if pattern.fullmatch(declared.lower()):
            return Column(
                name, kind, pattern=unquote(declared[4:].strip()) if kind == "date" else ""
            )
    raise InputError(
        f"attribute {name!r} has the unknown type {excerpt(declared)}; use numeric, string, date "
        "or a list such as {0,1}, and quote a name that holds spaces"
    )


def _parse_values(name: str, declared: str) -> tuple[str, ...]:
    if not declared.endswith("}"):
        raise InputError(f"the values of attribute {name!r} do not end with }}")
    values = tuple(unquote(word) for word in split_values(declared[1:-1]) if word)
    if not values:
        raise InputError(f"attribute {name!r} declares no values")
    if len(set(values)) < len(values):
        repeated = Counter(values).most_common(1)[0][0]
        raise InputError(f"attribute {name!r} declares the value {repeated!r} twice")
    return values


def _skip_nested_attributes(lines: Lines) -> None:
    if not any(_split_keyword(line)[0] == "@end" for _, line in lines):
        raise InputError("this relational attribute has no @end")
