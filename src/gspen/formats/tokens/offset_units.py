"""What a file's offsets count. A tool that runs in a browser may not count as Python does."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

from gspen.errors import InputError, warn
from gspen.formats.tokens.character_spans import Span, quote_span

_COUNTED_DIFFERENTLY = re.compile("[\U00010000-\U0010ffff]|\r\n")
_LAYOUT = re.compile(r"\s|\\[nr]")  # Label Studio quotes a line break as a backslash and an n.


class QuotedSpan(NamedTuple):
    """A span as a file has it, with its text if the file gives that too."""

    span: Span
    quote: str | None


class Unit(NamedTuple):
    description: str
    is_utf16: bool
    joins_crlf: bool
    doubles_lf: bool = False


_UNITS = (
    Unit("characters", False, False),
    Unit("UTF-16 units, in which an emoji is two", True, False),
    Unit("characters, with CR LF as one", False, True),
    Unit("UTF-16 units, with CR LF as one", True, True),
)
# XML reads an unescaped CR LF as LF, so a workbook's text may lack what its offsets count.
_LOST_CR = Unit("characters, with each line end as CR LF", False, False, doubles_lf=True)


class QuotedText(NamedTuple):
    """A text with its spans as a file has them, and what messages call its row."""

    place: str
    text: str
    spans: list[QuotedSpan]


def choose_unit(rows: Iterable[QuotedText], path: Path, *, is_workbook: bool = False) -> Unit:
    """Return the unit in which most spans fit their texts. Characters win a tie."""
    units = (*_UNITS, _LOST_CR) if is_workbook else _UNITS
    telling = [
        row
        for row in rows
        if _COUNTED_DIFFERENTLY.search(row.text) or (is_workbook and "\n" in row.text)
    ]

    def count_misfits(unit: Unit) -> int:
        return sum(
            not _fits(span, text)
            for _, text, spans in telling
            for span in _converted(spans, text, unit)
        )

    misfits = {unit: count_misfits(unit) for unit in units}
    fewest = min(misfits.values())
    unit, *tied = (unit for unit in units if misfits[unit] == fewest)
    if unit != _UNITS[0]:
        warn(
            f"{path}: the spans fit their texts best if offsets count {unit.description}, so they "
            "are read in that way. Predictions count characters"
        )
    _warn_of_tie(telling, unit, tied)
    return unit


def count_matching_quotes(spans: list[QuotedSpan], text: str) -> int:
    """Return how many spans find their quotes in a text, in the unit that suits them best."""
    quoted = [span for span in spans if span.quote]
    units = _UNITS if _COUNTED_DIFFERENTLY.search(text) else _UNITS[:1]
    return max(sum(_fits(span, text) for span in _converted(quoted, text, unit)) for unit in units)


def in_characters(spans: list[QuotedSpan], text: str, unit: Unit) -> list[Span]:
    """Return the spans in Python's offsets. Their own quotes overrule the file's `unit`."""
    if (matching := _matching_quotes(spans, text, unit)) is not None:
        return matching
    span, quote = next(x for x in _converted(spans, text, unit) if x.quote and not _fits(x, text))
    if span.end > len(text):
        return [span]  # `check_spans` has the better message.
    raise InputError(
        f"the span {quote_span(span, text)} is said to be {quote!r:.40}; was the text changed "
        "after it was annotated?"
    )


def _warn_of_tie(rows: list[QuotedText], unit: Unit, tied: list[Unit]) -> None:
    """Warn of the first span that would be another in a unit that fits as well."""
    for (place, text, spans), rival in product(rows, tied):
        taken = _matching_quotes(spans, text, unit) or []
        others = _matching_quotes(spans, text, rival) or []
        for span, other in zip(taken, others, strict=False):
            if span != other:
                warn(
                    f"{place}: offsets are taken to count {unit.description}, which gives "
                    f"{quote_span(span, text)}. But the file's spans fit as well if they count "
                    f"{rival.description}, which gives {quote_span(other, text)}. To settle it, "
                    "write the spans as dicts with start, end, label and their own text"
                )
                return


def _matching_quotes(spans: list[QuotedSpan], text: str, unit: Unit) -> list[Span] | None:
    """Return the spans in the first unit, from `unit` on, in which all match their quotes."""
    for candidate in (unit, *_UNITS):
        converted = _converted(spans, text, candidate)
        if all(_fits(span, text) for span in converted if span.quote):
            return [span for span, _ in converted]
    return None


def _converted(spans: list[QuotedSpan], text: str, unit: Unit) -> list[QuotedSpan]:
    if unit == _UNITS[0] or not spans:
        return spans
    places = []  # For each unit, the character in which it lies.
    for index, character in enumerate(text):
        if character != "\n":
            width = 2 if unit.is_utf16 and ord(character) > 0xFFFF else 1
        elif text[index - 1 : index] == "\r":
            width = 0 if unit.joins_crlf else 1
        else:
            width = 2 if unit.doubles_lf else 1
        places += [index] * width

    def place(offset: int) -> int:
        if offset >= len(places):
            return len(text) + offset - len(places)
        return places[offset] if offset >= 0 else offset

    return [
        QuotedSpan(Span(place(span.start), place(span.end), span.type), quote)
        for span, quote in spans
    ]


def _fits(quoted: QuotedSpan, text: str) -> bool:
    """Return whether a span is its quote or, if it has none, looks like whole words."""
    (start, end, _), quote = quoted
    content = text[start:end]
    if quote:
        return _LAYOUT.sub("", content) == _LAYOUT.sub("", quote)
    if not content or content != content.strip() or end > len(text):
        return False
    pairs = text[start - 1 : start + 1], text[end - 1 : end + 1]
    # In a script without case, such as Chinese, a span may well end between two letters.
    return not any(len(x) == 2 and x.isalnum() and x.lower() != x.upper() for x in pairs)
