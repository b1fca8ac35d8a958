"""The one rule for what a column of features holds, in a file or in a data frame."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import compress

import numpy as np

from gspen.formats import identifiers
from gspen.formats.conversion import plain_numbers, stored_numbers
from gspen.formats.dates import date_readings, has_date_shape
from gspen.formats.notation import BOOLEANS, is_missing, number_readings
from gspen.formats.table import ColumnType, Field, Table, cell_text, folded

FEW_CATEGORIES = 50

_MAX_CODE_LENGTH = 24
_MAX_VECTOR_LENGTH = 10**5
_VECTOR = re.compile(r"\[[-+0-9.e,\s]*\.[-+0-9.e,\s]*\]")
_DIGIT = re.compile("[0-9]")
_WORD_START = re.compile(r"(?<!\S)[^\W\d]")
_SAMPLE_SIZE = 1000
_BYTES_PER_WORD = 6  # For scripts that put no spaces between words.
_MIN_COMMON_SHARE = 0.1  # Typos are rarer than this.
# The mean number of words that categories may have. Names that hardly recur have fewer.
_MAX_WORDS, _MAX_WORDS_IF_VARIED = 3, 1.5


def infer_type(table: Table, field: Field) -> ColumnType:
    """Return a column's type: the one that is given or stored, or else that of most of its cells.

    Codes are categories, even if they are stored as numbers. The other cells of a column of
    numbers or dates are reported as faults when it is converted.
    """
    if field.given_type is not None:
        return field.given_type
    if field.stored_type in ("date", "category"):
        return field.stored_type
    if _are_clearly_quantities(table, field):
        return "number"
    if _are_clearly_texts(table, field):
        return "text"
    counts = _count_values(table, field)
    if not counts:
        return "number"
    if all(map(_is_vector, counts)):
        raise table.error(
            f"column {field.name!r} holds lists of numbers; give each a column of its own"
        )
    if _is_mostly(counts, _is_number):
        if _are_codes(table, field, counts):
            return "category"
        if not _has_other_values(counts, _is_number):
            return "number"
    elif _are_mostly_dates(counts) and not _has_other_values(counts, date_readings):
        return "date"
    if _is_named_as_codes(field) and max(map(len, counts)) <= _MAX_CODE_LENGTH:
        return "category"
    return "text" if _are_texts(counts) else "category"


def infer_types(table: Table) -> dict[Field, ColumnType]:
    """Return the type of every column."""
    return {field: infer_type(table, field) for field in table.fields}


def second_type(table: Table, field: Field, column_type: ColumnType) -> ColumnType | None:
    """Return what else a column may hold, if nothing tells. A model then gets both readings.

    Scattered whole numbers may be codes. Categories such as 01 to 12, or ages with a recurring
    "unknown", may be quantities.
    """
    if field.given_type is not None or field.stored_type == "category" or field.is_sparse:
        return None
    if column_type == "number":
        values = stored_numbers(table.cells(field))
        if values is None:
            readings = map(number_readings, table.texts(field))
            values = np.array([max(reading.values(), default=np.nan) for reading in readings])
        return "category" if identifiers.may_be_codes(values) else None
    if column_type != "category":
        return None
    counts = _count_values(table, field)
    if _is_mostly(counts, lambda text: _DIGIT.search(text) and _is_number(text)):
        return None if identifiers.are_surely_codes(field.name, counts) else "number"
    return "date" if _are_mostly_dates(counts) else None


def is_text_when_alone(table: Table, field: Field, column_type: ColumnType) -> bool:
    """Return whether a table's only feature is read as texts, as any words are, however few."""
    if column_type != "category" or field.given_type is not None:
        return column_type == "text"
    return not _is_named_as_codes(field) and not _is_mostly(_count_values(table, field), _is_number)


def is_blank(table: Table, field: Field) -> bool:
    """Return whether every cell of a column is missing."""
    return all(is_missing(cell_text(cell)) for cell in table.cells(field))


def _count_values(table: Table, field: Field) -> Counter[str]:
    counts = Counter(map(str.strip, table.texts(field)))
    for text in list(filter(is_missing, counts)):
        del counts[text]
    return counts


def _is_named_as_codes(field: Field) -> bool:
    return identifiers.is_code_name(field.name) or identifiers.is_serial_name(field.name)


def _are_clearly_quantities(table: Table, field: Field) -> bool:
    """Return whether a column is numbers without a sign of codes. That is quick to see."""
    if field.is_sparse and field.stored_type == "number":
        return True
    cells = table.cells(field)
    stored = stored_numbers(cells)
    values = plain_numbers(cells) if stored is None else stored
    if values is None:
        return False
    if np.isinf(values).any():
        return True
    if _is_named_as_codes(field):
        return False
    if stored is not None and (values < identifiers.MIN_LONG_CODE).any():
        return True
    return bool((values > np.floor(values)).any())


def _are_clearly_texts(table: Table, field: Field) -> bool:
    """Return whether a sample of a long column is nearly all different sentences."""
    if table.num_rows < _SAMPLE_SIZE:
        return False
    sample = table.cells(field)[:: table.num_rows // _SAMPLE_SIZE]
    texts = set(map(cell_text, sample))
    num_short = sum(len(_WORD_START.findall(text)) <= _MAX_WORDS for text in texts)
    return len(texts) - num_short >= (1 - _MIN_COMMON_SHARE) * len(sample)


def _are_codes(table: Table, field: Field, counts: Counter[str]) -> bool:
    if identifiers.are_surely_codes(field.name, counts):
        return True
    if identifiers.are_likely_codes(field.name, counts):
        return True
    is_typed = table.delimiter is None
    are_strings = is_typed and all(isinstance(cell, str | None) for cell in table.cells(field))
    return identifiers.are_written_as_codes(counts, are_stored_strings=are_strings)


def _is_number(text: str) -> bool:
    return (text.isascii() and text.isdecimal()) or bool(number_readings(text))


def _is_vector(text: str) -> bool:
    return len(text) < _MAX_VECTOR_LENGTH and _VECTOR.fullmatch(text) is not None


def _is_mostly(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    return 2 * sum(compress(counts.values(), map(reads, counts))) > counts.total()


def _are_mostly_dates(counts: Counter[str]) -> bool:
    return _is_mostly(counts, has_date_shape) and _is_mostly(counts, date_readings)


def _has_other_values(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    """Return whether the cells that cannot be read are values of their own, and not faults.

    They are if they recur among few values, as in 1, 2, 3 and "more", and in "yes", "no" and
    "maybe". Among many values they must also fill a tenth of the column.
    """
    others = Counter({text: count for text, count in counts.items() if not reads(text)})
    if not others:
        return False
    are_few = len(counts) <= FEW_CATEGORIES
    are_common = others.total() >= _MIN_COMMON_SHARE * counts.total()
    if others.total() >= 2 * len(others) or any(text.lower() in BOOLEANS for text in counts):
        return are_few or are_common
    return are_common and len(others) > 2 and not _is_mostly(others, _DIGIT.search)


def _are_texts(counts: Counter[str]) -> bool:
    """Return whether the values have too many words to be categories: fewer, if they vary much."""
    values = set(map(folded, counts))
    num_words = sum(
        len(value.split()) if value.isascii() else len(value.encode()) / _BYTES_PER_WORD
        for value in values
    )
    is_varied = len(values) > min(FEW_CATEGORIES, counts.total() / 2)
    return num_words > (_MAX_WORDS_IF_VARIED if is_varied else _MAX_WORDS) * len(values)
