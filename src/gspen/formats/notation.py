"""Numbers and missing values as people write them."""

import math
import re
from typing import NamedTuple

import numpy as np

BOOLEANS = {"yes": 1.0, "true": 1.0, "y": 1.0, "no": 0.0, "false": 0.0, "n": 0.0}
_PLACEHOLDERS = {
    "",
    "?",
    "-",
    "--",
    "–",
    "—",
    ".",
    "na",
    "n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
}
# Excel's and Google Sheets' errors, as they are exported in English, German, French and Spanish.
_ERROR_CELL = re.compile(
    r"#(?:n/a|n/d|nv|name\?|nom\?|¿nombre\?|getting_data|#{3,}|¡?(?:div/0|value|ref|num|null|spill"
    r"|calc|field|blocked|connect|busy|unknown|error|wert|bezug|zahl|valeur|nombre|valor)!)",
    re.IGNORECASE,
)
MAX_FLOAT32 = float(np.finfo(np.float32).max)

_TO_ASCII = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_NUMBER = re.compile(
    r"""(?P<bracket>\()?                     # Accountants write -3 as (3).
    (?P<sign>[-+]?)\ ?[$€£¥₹]?\ ?(?P<second_sign>[-+]?)
    (?P<digits>[0-9.,](?:[0-9.,'\ ]*[0-9.,])?)
    (?P<exponent>[eE][-+]?[0-9]+)?\ ?
    (?P<unit>[%$€£¥₹]?)
    (?(bracket)\))""",
    re.VERBOSE,
)
_THOUSANDS = r"[1-9][0-9]{{0,2}}([{}' ])(?:[0-9]{{2,3}}\1)*[0-9]{{3}}"
_DIGITS_BY_MARK = {
    mark: re.compile(rf"(?:[0-9]*|{_THOUSANDS.format(separator)})(?:[{mark}][0-9]*)?")
    for mark, separator in (".,", ",.")
}
_MAX_LENGTH = 400
_NUMERAL = re.compile(r"\W*\d[\d\W]*")
_LETTER = re.compile("[a-df-zA-DF-Z]")  # But for an exponent's.


class Notation(NamedTuple):
    """How a table writes numbers and dates. None stands for what no cell has shown.

    Attributes:
        delimiter: That of a CSV file.
        decimal: The decimal mark, "." or ",".
        order: Which of "day" and "month" comes first in a date.
    """

    delimiter: str | None = None
    decimal: str | None = None
    order: str | None = None


def is_missing(text: str) -> bool:
    """Return whether a text stands for no value: a placeholder, NULL's `\\N`, or an error cell."""
    text = text.strip()
    return text.lower() in _PLACEHOLDERS or text == "\\N" or is_error_cell(text)


def is_error_cell(text: str) -> bool:
    """Return whether a text is what a spreadsheet shows for a formula that failed."""
    return "#" in text and _ERROR_CELL.fullmatch(text.strip()) is not None


def is_numeral(text: str) -> bool:
    """Return whether a text has digits and no letters, as an amount or a date has."""
    return _NUMERAL.fullmatch(text) is not None


def number_readings(text: str) -> dict[str, float]:
    """Return the text's value under each decimal mark that can read it as a number."""
    text = text.strip()
    if text.lower() in BOOLEANS:
        return dict.fromkeys(_DIGITS_BY_MARK, BOOLEANS[text.lower()])
    may_be_number = len(text) <= _MAX_LENGTH and not _LETTER.search(text)
    match = _NUMBER.fullmatch(text.translate(_TO_ASCII)) if may_be_number else None
    if match is None:
        return {}
    bracket, first_sign, second_sign, digits, exponent, unit = match.groups("")
    sign = ("-" if bracket else "") + first_sign + second_sign
    if len(sign) > 1 or not digits.strip(".,' "):
        return {}
    readings = {}
    for mark, pattern in _DIGITS_BY_MARK.items():
        if pattern.fullmatch(digits):
            mantissa = re.sub(f"[^0-9{mark}]", "", digits).replace(",", ".")
            value = float(sign + mantissa + exponent)
            readings[mark] = value / 100 if unit == "%" else value
    return readings


def parse_number(text: str) -> float | None:
    """Return a number that is written as programs write it, or else None.

    A written `nan` becomes infinite, because NaN marks a missing cell.
    """
    try:
        number = float(text)
    except ValueError:
        return None
    if "_" in text:  # Python reads 1_0 as ten.
        return None
    return number if number == number else math.inf
