"""A column with one class per row: a categorical target, or the labels of nodes."""

from collections.abc import Collection

import numpy as np

from gspen.errors import warn
from gspen.formats.label_checks import warn_of_lookalikes
from gspen.formats.notation import is_error_cell, is_missing, is_numeral
from gspen.formats.spellings import NameIndex, column_spellings, spelling
from gspen.formats.table import Field, Table, excerpts

# What programs write for a missing value. "None" and "-" are classes too often to be among them.
_UNKNOWN = frozenset({"", "?", "\\N", "NULL", "null", "NaN", "nan", "<NA>"})
_UNKNOWN_AMONG_NUMBERS = frozenset({"NA", "N/A", "n/a"})


def read_classes(table: Table, field: Field) -> np.ndarray:
    """Return each row's class as text, or None if it is unknown."""
    texts = column_spellings(table, field)
    first_rows = {
        text: row
        for text, row in _first_rows(texts).items()
        if text not in _UNKNOWN and not is_error_cell(text)
    }
    others = first_rows.keys() - _UNKNOWN_AMONG_NUMBERS
    for text in sorted(first_rows.keys() - others):
        if all(map(is_numeral, others)):
            del first_rows[text]
        elif not table.is_arff:
            cause = f"{text!r} is a class of {field.name!r}; an unknown one is an empty cell"
            warn(str(table.error(cause, first_rows[text])))
    warn_of_lookalikes(table, first_rows, ())
    return np.array([text if text in first_rows else None for text in texts], object)


def match_classes(
    table: Table, field: Field, classes: Collection[object], *, are_given: bool
) -> np.ndarray:
    """Return each row's class as a model has it, or None if it is unknown.

    A class that the model lacks is an error if the cells `are_given` to it, and else stays text.
    """
    values = np.array(list(classes), object).tolist()
    names = [spelling(value.item() if isinstance(value, np.generic) else value) for value in values]
    index = NameIndex(names, ignore_case=True)
    texts = column_spellings(table, field)
    meanings: dict[str, object] = {}
    for text, row in _first_rows(texts).items():
        position = index.find(text) if text else None
        if position is not None:
            meanings[text] = values[position]
        elif is_missing(text) and text.lower() != "none":
            meanings[text] = None
        elif are_given:
            raise table.error(
                f"column {field.name!r} gives the class {text[:40]!r}, which training never saw; "
                f"the model has {excerpts(names)}",
                row,
            )
        else:
            meanings[text] = text
    return np.array([meanings[text] for text in texts], object)


def _first_rows(texts: list[str]) -> dict[str, int]:
    first_rows: dict[str, int] = {}
    for row, text in enumerate(texts):
        first_rows.setdefault(text, row)
    return first_rows
