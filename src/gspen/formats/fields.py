"""Fields, the columns of X and y: how each is made from a column of the table."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from gspen.errors import warn
from gspen.formats.table import Table, parse_number

_TRUTHS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


class Field(NamedTuple):
    """`recode` maps cells to the field's values, or to infinity where they have none."""

    name: str
    column: int
    recode: Callable[[np.ndarray], np.ndarray] | None = None


def label_field(table: Table, name: str) -> Field:
    position = _usable_position(table, name, "label")
    values = table.columns[position].values
    return _recoded(name, position, [_TRUTHS.get(v.lower(), parse_number(v)) for v in values])


def own_features(table: Table, label_names: Collection[str]) -> list[Field]:
    """A feature per numeric or {0,1} column, and one per value of any other nominal column."""
    fields = []
    for position, column in enumerate(table.columns):
        if not column.usable or column.name in label_names:
            continue
        if all(parse_number(value) in (0, 1) for value in column.values):
            fields.append(_number(table, position))
        else:
            fields += [_indicator(table, position, value) for value in column.values]
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise table.error(f"two columns give a feature named {name!r}; rename one")
    return fields


def named_features(table: Table, names: Iterable[str]) -> list[Field]:
    """The features that `own_features` found in another file, whose header may differ."""
    fields = []
    seen = defaultdict(set)
    for name in names:
        column_name, value = _split_feature_name(table, name)
        position = _usable_position(table, column_name, "feature")
        if value is None:
            fields.append(_number(table, position))
        else:
            fields.append(_indicator(table, position, value)._replace(name=name))
            seen[position].add(table.columns[position].code(value))
    for position, codes in seen.items():
        column = table.columns[position]
        if unseen := [value for code, value in enumerate(column.values) if code not in codes]:
            warn(
                f"{table.path}: column {column.name!r} declares {unseen}, which the model never "
                "saw; such a value counts as none of those it knows"
            )
    return fields


def _split_feature_name(table: Table, name: str) -> tuple[str, str | None]:
    """The column and the nominal value, either of which may itself hold an `=`."""
    if name in table.positions:
        return name, None
    for at in reversed(range(len(name))):
        if name[at] == "=" and name[:at] in table.positions:
            return name[:at], name[at + 1 :]
    raise table.error(f"there is no column for the model's feature {name!r}")


def _usable_position(table: Table, name: str, role: str) -> int:
    column = table.columns[table.positions[name]]
    if not column.usable:
        raise table.error(f"{role} {name!r} must be numeric or nominal, not {column.kind}")
    return table.positions[name]


def _number(table: Table, position: int) -> Field:
    column = table.columns[position]
    return _recoded(column.name, position, [parse_number(value) for value in column.values])


def _indicator(table: Table, position: int, value: str) -> Field:
    column = table.columns[position]
    code = column.code(value) if column.kind == "nominal" else parse_number(value)
    if code is None and column.kind == "numeric":
        raise table.error(f"column {column.name!r} is numeric; the model knows it as {value!r}")
    return Field(
        f"{column.name}={value}",
        position,
        lambda cells: np.where(np.isfinite(cells), cells == code, cells),
    )


def _recoded(name: str, position: int, meanings: list[float | None]) -> Field:
    if meanings == list(range(len(meanings))):
        return Field(name, position)
    lookup = np.array([math.inf if m is None else m for m in meanings] + [math.nan])
    return Field(name, position, lambda cells: lookup[np.nan_to_num(cells, nan=-1).astype(int)])
