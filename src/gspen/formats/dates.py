"""Dates as people write them. pandas says which part of a date is which."""

import re
from datetime import UTC, date, datetime, time
from functools import cache, lru_cache

import numpy as np

# What counts as a date. pandas would also take a year alone, or any eight digits.
_SHAPES = (
    re.compile(r"(?P<day>[0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2})(?:[T ](?P<time>[0-9].*))?"),
    re.compile(r"(?P<day>[0-9]{1,2}([-/.])[0-9]{1,2}\2[0-9]{2,4})(?:,? (?P<time>[0-9].*))?"),
    re.compile(r"(?P<day>([0-9]{1,2}[- ][A-Za-z]{3,9}|[A-Za-z]{3,9} [0-9]{1,2}),?[- ][0-9]{2,4})"),
)
_ORDERS = ("day", "month")


def has_date_shape(text: str) -> bool:
    """Return whether a text may be a date. Unlike reading it, this does not import pandas."""
    return _match_shape(text) is not None


def date_readings(text: str) -> dict[str, float]:
    """Return the text's seconds since 1970, under each order of day and month that can read it."""
    match = _match_shape(text)
    if match is None:
        return {}
    try:
        clock = _parse_time(match.groupdict().get("time") or "00:00")
    except ValueError:
        return {}
    days = _day_readings(match["day"])
    return {order: seconds(datetime.combine(day, clock)) for order, day in days.items()}


def seconds(moment: date) -> float:
    """Return the seconds since 1970. A moment without a zone is in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_datetimes(seconds_since_1970: np.ndarray) -> np.ndarray:
    """Return seconds as NumPy's dates, with NaT for NaN."""
    return (seconds_since_1970 * 1000).round().astype("datetime64[ms]")


def _match_shape(text: str) -> re.Match[str] | None:
    text = text.strip()
    for shape in _SHAPES:
        if match := shape.fullmatch(text):
            return match
    return None


@lru_cache(maxsize=2**14)
def _day_readings(text: str) -> dict[str, date]:
    if any(map(str.isalpha, text)):  # Around a month's name, punctuation means nothing.
        text = re.sub(",?[- ]", " ", text)
    readings = {}
    for order, pattern in _patterns(_layout(text)).items():
        try:
            readings[order] = datetime.strptime(text, pattern).date()
        except ValueError:
            continue
    return readings


def _layout(text: str) -> str:
    """Return 11 November 2011, written as the text is.

    pandas is slow to guess, and decides between day and month by their values. Given this, it
    is asked once for all the dates of a layout, and leaves both orders open.
    """
    text = re.sub("[0-9]+", lambda digits: "2011" if len(digits[0]) == 4 else "11", text)
    return re.sub("[A-Za-z]+", lambda word: "Nov" if len(word[0]) == 3 else "November", text)


@cache
def _patterns(layout: str) -> dict[str, str]:
    """Return the pattern for `strptime` under each order of day and month that a layout allows."""
    from pandas.tseries.api import guess_datetime_format  # Slow to import.

    if "2011" not in layout:  # pandas guesses no year of two digits.
        long_patterns = _patterns(layout.removesuffix("11") + "2011")
        return {order: pattern.replace("%Y", "%y") for order, pattern in long_patterns.items()}
    pattern = guess_datetime_format(layout)
    if pattern is None:
        return {}
    if not pattern.startswith("%m"):
        return dict.fromkeys(_ORDERS, pattern)
    day_first = re.sub("%m(.)%d", r"%d\1%m", pattern)
    # Nobody writes the month first between full stops.
    return {"day": day_first} if "." in pattern else {"day": day_first, "month": pattern}


def _parse_time(text: str) -> time:
    if text.upper().endswith(("AM", "PM")):
        pattern = "%I:%M:%S %p" if text.count(":") == 2 else "%I:%M %p"
        return datetime.strptime(text, pattern).time()
    has_short_hour = text[1:2] == ":"
    return time.fromisoformat("0" + text if has_short_hour else text)
