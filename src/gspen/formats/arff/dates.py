"""ARFF's dates, whose patterns are those of Java's SimpleDateFormat."""

import math
import re
from datetime import datetime

import numpy as np

from gspen.formats.notation import dates_in, seconds
from gspen.formats.table import Table
from gspen.formats.values import as_dates

_PART = re.compile(r"'([^']*)'|([A-Za-z])\2*|.")
_LETTERS = dict(zip("yMdHhmsSaEDZXz", "YmdHIMSfpajzzz", strict=True))
_RUNS = {"yy": "y", "MMM": "b", "MMMM": "B", "EEEE": "A"}


def python_pattern(pattern: str) -> str | None:
    """The same for `strptime`, or None if that has nothing like it."""
    parts = []
    for part in _PART.finditer(pattern):
        if not part[2]:
            parts.append((part[0] if part[1] is None else part[1] or "'").replace("%", "%%"))
        elif (code := _RUNS.get(part[0], _LETTERS.get(part[2]))) and f"%{code}" not in parts:
            parts.append(f"%{code}")
        else:
            return None
    return "".join(parts)


def _with_offset(text: str, pattern: str) -> str:
    return re.sub(r"(?:UTC|GMT)([-+]?)", lambda m: m[1] or "Z", text) if "%z" in pattern else text


def date_column(table: Table, name: str) -> np.ndarray:
    declared = table.columns[table.positions[name]].pattern
    pattern, moments = python_pattern(declared), []
    for row, text in enumerate(table.strings(name)):
        try:
            if text is None:
                moments.append(math.nan)
            elif pattern:
                moments.append(seconds(datetime.strptime(_with_offset(text, pattern), pattern)))
            else:
                (moment,) = set(dates_in(text).values())
                moments.append(moment)
        except (ValueError, OverflowError):
            form = declared or "yyyy-MM-dd'T'HH:mm:ss"
            cause = f"{(text or '')[:40]!r} in column {name!r} is not a date of the form {form}"
            raise table.error(cause, row) from None
    return as_dates(np.array(moments))
