"""The declarations above `@data`."""

import re
from collections import Counter
from pathlib import Path

from gspen.errors import InputError
from gspen.formats.arff.syntax import QUOTED, Lines, excerpt, split_values, unquote
from gspen.formats.limits import MAX_COLUMNS
from gspen.formats.table import Field, StoredType, located_error

_DECLARATION = re.compile(r"(@[a-zA-Z]+\b|)\s*(.*)")
_NAME_AND_TYPE = re.compile(rf"({QUOTED}|[^\s{{]++)\s*(.+)")
_TYPES: dict[StoredType, re.Pattern[str]] = {
    "number": re.compile(r"(numeric|real|integer)\s*([\[(].*[\])])?"),  # Old files add a range.
    "string": re.compile("string"),
    # A date's format is no type: `birth date numeric` is a name that lacks its quotes.
    "date": re.compile(r"date(?!.*(\s(numeric|real|integer|string)|\})$)(\s.*)?"),
    "relational": re.compile("relational"),
}


def read_header(path: Path, lines: Lines) -> tuple[str, list[Field]]:
    """Return the relation's name and the attributes. Consume the lines up to `@data`, and that."""
    relation = ""
    fields: dict[str, Field] = {}
    number = None
    for number, line in lines:
        keyword, rest = _split_keyword(line)
        try:
            if keyword == "@relation":
                relation = rest
            elif keyword == "@attribute":
                field = _parse_attribute(rest, len(fields))
                if field.name in fields:
                    raise InputError(f"attribute {field.name!r} is declared twice")
                fields[field.name] = field
                if len(fields) > MAX_COLUMNS:
                    raise InputError(f"the limit is {MAX_COLUMNS:,} attributes")
                if field.stored_type == "relational":
                    _skip_nested_attributes(lines)
            elif keyword == "@data" and not rest:
                if not fields:
                    raise InputError("no @attribute comes before @data")
                return relation, list(fields.values())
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


def _parse_attribute(text: str, position: int) -> Field:
    parts = _NAME_AND_TYPE.fullmatch(text)
    if not parts:
        raise InputError(f"@attribute needs a name and a type; found {excerpt(text)}")
    name, declared = unquote(parts[1]), parts[2]
    if declared.startswith("{"):
        return Field(name, position, "category", _parse_categories(name, declared))
    for stored_type, syntax in _TYPES.items():
        if syntax.fullmatch(declared.lower()):
            pattern = unquote(declared[len("date") :].strip()) if stored_type == "date" else ""
            return Field(name, position, stored_type, date_pattern=pattern)
    raise InputError(
        f"attribute {name!r} has the unknown type {excerpt(declared)}; use numeric, string, date "
        "or a list such as {0,1}, and quote a name that holds spaces"
    )


def _parse_categories(name: str, declared: str) -> tuple[str, ...]:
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
