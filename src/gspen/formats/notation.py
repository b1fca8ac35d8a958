"""Numbers and dates as people write them, and what one cell proves about a file's habits."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

TRUTHS = {"yes": 1.0, "true": 1.0, "y": 1.0, "no": 0.0, "false": 0.0, "n": 0.0}
MISSING = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
)

_SIGNS = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_DRESSED = re.compile(
    r"(\()?([-+]?) ?[$€£¥₹]? ?([-+]?)([0-9.,](?:[0-9.,' ]*[0-9.,])?)([eE][-+]?[0-9]+)? ?"
    r"([%$€£¥₹]?)(?(1)\))"
)
_GROUPED = r"[1-9][0-9]{{0,2}}([{}' ])(?:[0-9]{{2,3}}\1)*[0-9]{{3}}"
_DIGITS = {
    mark: re.compile(rf"(?:[0-9]*|{_GROUPED.format(other)})(?:[{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}
_LONGEST = 400
_ISO_DAY = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?:[T ](.+))?")
_LOCAL_DAY = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?:,? (.+))?")
_WORDED_DAY = re.compile(r"([0-9]{1,2}[- ][A-Za-z]{3,9}|[A-Za-z]{3,9} [0-9]{1,2}),?[- ][0-9]{2,4}")
_WORDED = [f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")]


class Exact(str):
    """A number that its file stores as one, and so is in Python's notation."""

    __slots__ = ()


class Notation(NamedTuple):
    """None stands for what no cell has shown."""

    delimiter: str | None = None
    decimal: str | None = None
    order: str | None = None  # Which of "day" and "month" comes first in a date.


def numbers_in(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that can read it."""
    if isinstance(cell, Exact):
        return dict.fromkeys(".,", float(cell))
    text = cell.strip()
    if text.lower() in TRUTHS:
        return dict.fromkeys(".,", TRUTHS[text.lower()])
    if len(text) > _LONGEST or not (parts := _DRESSED.fullmatch(text.translate(_SIGNS))):
        return {}
    bracket, before, after, digits, power, unit = parts.groups("")
    if len(sign := "-" * len(bracket) + before + after) > 1 or not digits.strip(".,' "):
        return {}
    return {
        mark: float(sign + re.sub(f"[^0-9{mark}]", "", digits).replace(",", ".") + power)
        / (100 if unit == "%" else 1)
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }


def dates_in(cell: str) -> dict[str, float]:
    """The cell's seconds since 1970 under each order of day and month that can read it."""
    text, readings = cell.strip(), {}
    if parts := _ISO_DAY.fullmatch(text):
        moment = _moment(parts[1], parts[3], parts[4], parts[5])
        readings = {"day": moment, "month": moment}
    elif parts := _LOCAL_DAY.fullmatch(text):
        first, mark, second, year, time = parts.groups()
        year = year if len(year) == 4 else f"{19 if year > '68' else 20}{year}"
        readings = {"day": _moment(year, second, first, time)}
        readings["month"] = None if mark == "." else _moment(year, first, second, time)
    elif _WORDED_DAY.fullmatch(text):
        for form in _WORDED:
            with suppress(ValueError):
                moment = seconds(datetime.strptime(re.sub(",?[- ]", " ", text), form))
                return {"day": moment, "month": moment}
    return {order: moment for order, moment in readings.items() if moment is not None}


def seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _moment(year: str, month: str, day: str, time: str | None) -> float | None:
    date, time = f"{year}-{month:0>2}-{day:0>2}", time or "00:00"
    with suppress(ValueError, OverflowError):
        if time[-2:].upper() in ("AM", "PM"):
            form = "%I:%M:%S %p" if time.count(":") == 2 else "%I:%M %p"
            time = datetime.strptime(time, form).time().isoformat()
        return seconds(datetime.fromisoformat(f"{date}T{'0' * (time[1:2] == ':')}{time}"))
    return None
