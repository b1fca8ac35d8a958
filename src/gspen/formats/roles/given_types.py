"""The `types` option, by which the user overrules the types that columns would be given."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias, cast, get_args

from gspen.errors import InputError
from gspen.formats.table import ColumnType, Table, excerpts

TypesSpec: TypeAlias = Mapping[str, str] | str
GivenTypes: TypeAlias = dict[str, ColumnType | Literal["ignore"]]

_CHOICES = (*get_args(ColumnType), "ignore")
_PAIR = re.compile(r"[\s,]*(.*?)\s*=([^,=]*)(?:,|$)")


def given_types(table: Table, spec: TypesSpec | None, labels: Collection[str]) -> GivenTypes:
    """Return the type that the option gives each column it names, by the table's own names."""
    types: dict[str, str] = {}
    for name, written in type_pairs(spec):
        field = table.find(str(name))
        if field is None:
            raise table.error(
                f"types names the column {name!r}, but the header has {excerpts(table.names)}"
            )
        if field.name in labels:
            raise table.error(f"types is for features, but column {field.name!r} holds labels")
        column_type = str(written).strip().lower()
        if column_type not in _CHOICES:
            raise InputError(
                f"the type of column {name!r} must be one of {', '.join(_CHOICES)}; got {written!r}"
            )
        if types.setdefault(field.name, column_type) != column_type:
            raise InputError(f"types gives column {field.name!r} two types")
    return cast(GivenTypes, types)


def type_pairs(spec: TypesSpec | None) -> list[tuple[str, str]]:
    """Return each name with its type. In a string, a name may hold commas and `=`."""
    if spec is None or isinstance(spec, Mapping):
        return list((spec or {}).items())
    if not isinstance(spec, str) or _PAIR.sub("", spec).strip(", "):
        raise InputError(f"types must be written as zip=category,notes=text; got {spec!r:.80}")
    return _PAIR.findall(spec)
