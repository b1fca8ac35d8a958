"""The one rule for what a column of features holds, in a file or in a data frame."""

import re
from collections import Counter
from collections.abc import Callable

from gspen.formats.conversion import plain_numbers, stored_numbers
from gspen.formats.dates import date_readings, has_date_shape
from gspen.formats.notation import BOOLEANS, MISSING, is_missing, number_readings
from gspen.formats.table import ColumnType, Field, Table, cell_text, folded

FEW_CATEGORIES = 50

_MAX_GRADES = 12
_MAX_VECTOR_LENGTH = 10**5
_VECTOR = re.compile(r"\[[-+0-9.e,\s]*\.[-+0-9.e,\s]*\]")
_BYTES_PER_WORD = 6  # For scripts that put no spaces between words.


def infer_type(table: Table, field: Field) -> ColumnType:
    """Return a column's type: the one that its format stores, or else that of most of its cells.

    The other cells of a column of numbers or dates are reported as faults when it is converted.
    """
    if field.stored_type in ("number", "date", "category"):
        return field.stored_type
    cells = table.cells(field)
    if stored_numbers(cells) is not None or plain_numbers(cells) is not None:
        return "number"

    texts = map(str.strip, table.texts(field))
    counts = Counter(text for text in texts if text.lower() not in MISSING)
    if not counts:
        return "number"
    if all(map(_is_vector, counts)):
        raise table.error(
            f"column {field.name!r} holds lists of numbers; give each a column of its own"
        )
    holds = _strings_hold if table.is_frame else _holds
    if holds(counts, number_readings):
        return "number"
    if _is_mostly(counts, has_date_shape) and holds(counts, date_readings):
        return "date"
    return "text" if _are_texts(counts) else "category"


def infer_types(table: Table) -> dict[Field, ColumnType]:
    """Return the type of every column."""
    return {field: infer_type(table, field) for field in table.fields}


def is_blank(table: Table, field: Field) -> bool:
    """Return whether every cell of a column is missing."""
    return all(is_missing(cell_text(cell)) for cell in table.cells(field))


def _is_vector(text: str) -> bool:
    return len(text) < _MAX_VECTOR_LENGTH and _VECTOR.fullmatch(text) is not None


def _holds(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    """Return whether a column holds what `reads` can read, so that any other cell is a fault."""
    return _is_mostly(counts, reads) and not _are_categories(counts, reads)


def _strings_hold(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    """Likewise for a data frame, whose author chose strings, as for codes such as 17599 and A/5.

    Only among many different values that can be read is a rare other one taken for a fault.
    """
    share = sum(count for text, count in counts.items() if reads(text)) / counts.total()
    return share == 1 or (share > 0.9 and len(counts) > FEW_CATEGORIES and _holds(counts, reads))


def _is_mostly(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    return 2 * sum(count for text, count in counts.items() if reads(text)) > counts.total()


def _are_categories(counts: Counter[str], reads: Callable[[str], object]) -> bool:
    """Return whether the values that cannot be read are further categories, and not faults.

    They are in 1, 2, 3 and "more", where the word recurs, and in "yes", "no" and "maybe".
    """
    has_booleans = any(text.lower() in BOOLEANS for text in counts)
    if len(counts) > _MAX_GRADES and not has_booleans:
        return False
    unread = [count for text, count in counts.items() if not reads(text)]
    if not unread:
        return False
    if not has_booleans:
        return min(unread) > 1
    return len(counts) <= FEW_CATEGORIES or sum(unread) >= 0.1 * counts.total()


def _are_texts(counts: Counter[str]) -> bool:
    """Return whether the values have too many words to be categories: fewer, if they vary much."""
    values = set(map(folded, counts))
    num_words = sum(
        len(value.split()) if value.isascii() else len(value.encode()) / _BYTES_PER_WORD
        for value in values
    )
    is_varied = len(values) > min(FEW_CATEGORIES, counts.total() / 2)
    return num_words > (1.5 if is_varied else 3) * len(values)
