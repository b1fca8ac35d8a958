"""The columns that identify a row, and say nothing about it: ids, and pandas' row numbers."""

import re
from collections.abc import Collection

import numpy as np

from gspen.formats.column_types import infer_type, second_type
from gspen.formats.conversion import plain_numbers, stored_numbers
from gspen.formats.identifiers import name_words
from gspen.formats.images import are_image_names
from gspen.formats.notation import is_missing
from gspen.formats.table import Field, Table, cell_text

_INDEX_HEADINGS = ("", "Unnamed: 0", "__index_level_0__")
_KEY_NAME = re.compile(
    r"(?:.* )?(?:id|uid|uuid|guid)|id .*|(?:row|record|ticket|user|item|order|case|sample)id"
    r"|(?:(?:row|record|line) )?(?:index|idx|key|no|nr|number)|row|rownum|row num|unnamed"
)
# These may well have a row for each value.
_QUANTITY_WORDS = frozenset(
    {"time", "timestamp", "date", "year", "month", "week", "day", "hour", "minute", "second"}
    | {"years", "months", "weeks", "days", "hours", "minutes", "seconds", "duration", "age"}
    | {"amount", "price", "cost", "income", "salary", "count", "size", "score", "rank", "dose"}
    | {"length", "height", "weight", "depth", "distance", "temperature", "speed", "quantity"}
)
_FRACTION = re.compile(r"\s*[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*(?:[eE][-+]?[0-9]+)?\s*")
_MIN_NAMED_ROWS, _MIN_UNNAMED_ROWS = 10, 20
_MIN_DISTINCT_SHARE = 0.9  # An export may have a few rows twice.
_MAX_KEY_WORDS = 2
_MIN_TIES, _MIN_TIES_IF_ORDERED = 10, 3


def is_id_name(name: str) -> bool:
    return name.lower() == "id"


def find_id(table: Table, taken: Collection[str]) -> Field | None:
    """Return the first column named `id` that is not `taken` by another role."""
    fields = (field for field in table.fields if is_id_name(field.name))
    return next((field for field in fields if field.name not in taken), None)


def is_row_numbers(table: Table, field: Field) -> bool:
    """Return whether the column is the index that pandas saves with a data frame."""
    if field.name not in _INDEX_HEADINGS:
        return False
    return all(text.strip().isdecimal() for text in table.texts(field))


def free_fields(table: Table, taken: Collection[str]) -> list[Field]:
    """Return the columns that are neither `taken` by another role, nor the id or row numbers."""
    id_field = find_id(table, taken)
    return [
        field
        for field in table.fields
        if field.name not in taken and field is not id_field and not is_row_numbers(table, field)
    ]


def find_keys(table: Table) -> dict[str, str]:
    """Return the features that only identify a row, by name, each with the reason.

    A column whose type is given is none. If nothing else is left to learn from, only names count.
    """
    fields = [field for field in table.fields if field.given_type is None and not field.is_sparse]
    named = {field.name: reason for field in fields if (reason := _named_key(table, field))}
    others = (field for field in fields if field.name not in named)
    unnamed = {field.name: reason for field in others if (reason := _unnamed_key(table, field))}
    return next((keys for keys in (named | unnamed, named) if len(keys) < len(table.fields)), {})


def is_named_key(table: Table, field: Field) -> bool:
    """Return whether a column is named as keys are, such as `ticket_id`, and its values differ."""
    if not _KEY_NAME.fullmatch(" ".join(name_words(field.name))):
        return False
    texts = [text.strip() for text in table.texts(field) if not is_missing(text)]
    if len(texts) < _MIN_NAMED_ROWS or any(map(_FRACTION.fullmatch, texts)):
        return False
    if sum(len(text.split()) for text in texts) > _MAX_KEY_WORDS * len(texts):
        return False
    return len(set(texts)) >= _MIN_DISTINCT_SHARE * len(texts)


def _named_key(table: Table, field: Field) -> str | None:
    if is_row_numbers(table, field):
        return "row numbers"
    return "an id" if is_id_name(field.name) or is_named_key(table, field) else None


def _unnamed_key(table: Table, field: Field) -> str | None:
    if table.num_rows < _MIN_UNNAMED_ROWS or field.stored_type == "date":
        return None
    cells = table.cells(field)
    first = set(map(cell_text, cells[:_MIN_UNNAMED_ROWS]))  # They rule out most columns quickly.
    if len(first) < _MIN_UNNAMED_ROWS or any(map(_FRACTION.fullmatch, first)):
        return None
    column_type = infer_type(table, field)
    numbers = stored_numbers(cells)
    if numbers is None:
        numbers = plain_numbers(cells)
    is_quantity = not _QUANTITY_WORDS.isdisjoint(name_words(field.name))
    if numbers is not None and not is_quantity and _are_serial_numbers(numbers):
        return "serial numbers"
    if column_type != "category" or second_type(table, field, column_type):
        return None
    texts = table.texts(field)
    is_key = len(set(texts)) == len(texts) and not are_image_names(texts)
    return "no value recurs" if is_key else None


def _are_serial_numbers(values: np.ndarray) -> bool:
    """Return whether whole numbers all differ, though they lie too close for that to be chance.

    Of n independent draws among m values, n² / 2m pairs or more are expected to be equal: the
    birthday problem. Less evidence will do if the numbers are in order.
    """
    if not (np.abs(values) < 2**53).all() or (values > np.floor(values)).any():
        return False
    gaps = np.diff(np.sort(values)).astype(np.int64)
    if not gaps.all():
        return False
    num_possible = gaps.sum() // np.gcd.reduce(gaps) + 1
    expected_ties = len(values) ** 2 / (2 * num_possible)
    steps = np.diff(values)
    is_ordered = (steps > 0).all() or (steps < 0).all()
    return bool(expected_ties >= (_MIN_TIES_IF_ORDERED if is_ordered else _MIN_TIES))
