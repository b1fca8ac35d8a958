"""Tells codes, such as postcodes and customers' numbers, from the quantities they look like."""

import re
from collections import Counter

import numpy as np

MIN_LONG_CODE = 10**9

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CODE_NAME = re.compile(
    r"(?:.* )?(?:id|(?:zip|post|postal|pin|bar|area)?code|(?:user|item|product|customer)id"
    r"|zip|postal|plz|cep|fips|naics|sku|isbn|ean|upc|gtin|ssn)|id .*"
)
# These also name amounts, as a household's spending on `phone`, but not amounts of five digits.
_SERIAL_NAME = re.compile(r"(?:.* )?(?:(?:tele)?phone|tel|mobile|fax)|.+ (?:number|no|nr)")
_QUANTITY_WORDS = frozenset(
    {"n", "num", "count", "total", "mean", "avg", "lines", "of", "per", "by"}
)
_NEVER_A_QUANTITY = re.compile(r"0[0-9]+|\+[0-9]{9,}|[0-9]{5}-[0-9]{4}")
_LETTERED_CODE = re.compile(r"[A-Z].*[0-9].*|[a-z]+[0-9]+|[0-9]{2,}[A-Z]+|[0-9]{3,}(?:-[0-9]+)+")
_TIMESTAMP = re.compile(r"1(?:[0-9]{3}){3,6}")  # Since 1970, in seconds or down to nanoseconds.
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")
_FRACTION = re.compile(r"[0-9][.,](?!0$)[0-9]")  # pandas writes 2139 as 2139.0 beside a gap.
_FLAG = re.compile(r"[01](?:[.,]0)?|[A-Za-z]+")
_NO_DIGITS = re.compile(r"[+ ]|[.,]0$")
_MIN_SERIAL = 10**4
_MIN_UNIQUE_CODE = 10**14


def is_code_name(name: str) -> bool:
    """Return whether a name says that its column holds codes, as `zip` and `storeId` do."""
    words = name_words(name)
    return _CODE_NAME.fullmatch(" ".join(words)) is not None and _QUANTITY_WORDS.isdisjoint(words)


def is_serial_name(name: str) -> bool:
    """Return whether a name is that of codes if the values are long, as `invoice_no` is."""
    return _SERIAL_NAME.fullmatch(" ".join(name_words(name))) is not None


def are_surely_codes(name: str, counts: Counter[str]) -> bool:
    """Return whether numbers are codes beyond doubt, by their name or their length.

    Args:
        name: The column's name.
        counts: How often each value occurs, as it is written.
    """
    if is_code_name(name):
        is_flag = len(counts) <= 2 and all(map(_FLAG.fullmatch, counts))
        return not is_flag and not any(map(_FRACTION.search, counts))
    return _are_long(_digits(counts), _MIN_UNIQUE_CODE)


def are_likely_codes(name: str, counts: Counter[str]) -> bool:
    """Return whether the name or the length suggests codes, which may yet be quantities."""
    if is_code_name(name):
        return _recur(counts) and any(map(_FRACTION.search, counts))  # ICD's 250.01 is a code.
    digits = _digits(counts)
    if not is_serial_name(name):
        return _recur(counts) and _are_long(digits, MIN_LONG_CODE)
    has_one_width = len(set(map(len, digits))) == 1
    return min(map(float, digits), default=0) >= _MIN_SERIAL and (has_one_width or _recur(counts))


def are_written_as_codes(counts: Counter[str], *, are_stored_strings: bool) -> bool:
    """Return whether values that are mostly numbers are written as no quantity is.

    Args:
        counts: How often each value occurs.
        are_stored_strings: Whether the source could have stored numbers, and stores strings.
    """
    if sum(_LETTERED_CODE.fullmatch(text) is not None for text in counts) > 1:
        return True
    if any(map(_FRACTION.search, counts)):
        return False
    if any(map(_NEVER_A_QUANTITY.fullmatch, counts)):
        return True
    if not are_stored_strings or not all(map(str.isdecimal, counts)):
        return False
    widths = set(map(len, counts))
    return len(widths) == 1 and widths.pop() >= 3 and not all(map(_YEAR.fullmatch, counts))


def may_be_codes(values: np.ndarray) -> bool:
    """Return whether numbers are whole and recur, yet lie far from each other or from 0.

    Counts, ages, years and ratings fill their range, in steps of one or of a round number.
    """
    known = values[np.isfinite(values)]
    if not len(known) or known.min() < 0 or not 100 <= known.max() < 2**53:
        return False
    if (known > np.floor(known)).any():
        return False
    distinct = np.unique(known).astype(np.int64)
    if not 3 <= len(distinct) <= len(known) / 3:
        return False
    steps = distinct // np.gcd.reduce(distinct)
    return bool(steps[0] >= _MIN_SERIAL or np.median(np.diff(steps)) >= 5)


def name_words(name: str) -> list[str]:
    """Return the words of a column's name, such as `storeId`, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def _digits(counts: Counter[str]) -> list[str]:
    """Return the digits of the whole numbers, or nothing if some value has a fraction."""
    if any(map(_FRACTION.search, counts)):
        return []
    return list(filter(str.isdecimal, (_NO_DIGITS.sub("", text) for text in counts)))


def _are_long(digits: list[str], least: int) -> bool:
    """Return whether numbers are all large, and neither round amounts nor timestamps."""
    if not digits or not all(float(text) >= least for text in digits):
        return False
    are_round = all(text.endswith("000") for text in digits)
    return not are_round and not all(map(_TIMESTAMP.fullmatch, digits))


def _recur(counts: Counter[str]) -> bool:
    return counts.total() >= 2 * len(counts)
