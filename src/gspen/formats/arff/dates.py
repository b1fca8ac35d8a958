"""ARFF's dates, whose declared patterns are those of Java's SimpleDateFormat."""

import math
import re
from datetime import datetime

import numpy as np

from gspen.formats.dates import as_datetimes, date_readings, seconds
from gspen.formats.table import Field, Table

_DEFAULT_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
_PART = re.compile(r"'(?P<quoted>[^']*)'|(?P<letter>[A-Za-z])(?P=letter)*|.")
_CODES_BY_LETTER = dict(zip("yMdHhmsSaEDZXz", "YmdHIMSfpajzzz", strict=True))
_CODES_BY_RUN = {"yy": "y", "MMM": "b", "MMMM": "B", "EEEE": "A"}


def python_pattern(java_pattern: str) -> str | None:
    """Return the same pattern for `strptime`, or None if that has nothing like it."""
    parts = []
    for part in _PART.finditer(java_pattern):
        if part["letter"] is None:
            literal = part[0] if part["quoted"] is None else part["quoted"] or "'"
            parts.append(literal.replace("%", "%%"))
            continue
        code = _CODES_BY_RUN.get(part[0], _CODES_BY_LETTER.get(part["letter"]))
        if code is None or f"%{code}" in parts:
            return None
        parts.append(f"%{code}")
    return "".join(parts)


def date_column(table: Table, field: Field) -> np.ndarray:
    """Return an attribute as NumPy's dates in UTC, with NaT where one is missing."""
    pattern = python_pattern(field.date_pattern)
    moments = []
    for row, text in enumerate(table.texts(field)):
        try:
            moments.append(_parse_date(text, pattern) if text else math.nan)
        except (ValueError, OverflowError):
            expected = field.date_pattern or _DEFAULT_PATTERN
            cause = f"{text[:40]!r} in column {field.name!r} is not a date of the form {expected}"
            raise table.error(cause, row) from None
    return as_datetimes(np.array(moments))


def _parse_date(text: str, pattern: str | None) -> float:
    """Return the seconds since 1970. Without a pattern, the text must have just one reading."""
    if not pattern:
        (moment,) = set(date_readings(text).values())
        return moment
    if "%z" in pattern:  # Java writes UTC and GMT+01:00, where Python reads Z and +01:00.
        text = re.sub(r"(?:UTC|GMT)([-+]?)", lambda zone: zone[1] or "Z", text)
    return seconds(datetime.strptime(text, pattern))
