"""What a file's offsets count. A tool that runs in a browser may not count as Python does."""

import re
from collections.abc import Iterable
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


_UNITS = (
    Unit("characters", False, False),
    Unit("UTF-16 units, in which an emoji is two", True, False),
    Unit("characters, with CR LF as one", False, True),
    Unit("UTF-16 units, with CR LF as one", True, True),
)


def choose_unit(rows: Iterable[tuple[str, list[QuotedSpan]]], path: Path) -> Unit:
    """Return the unit in which most spans fit their texts. Characters win a tie."""
    telling = [(text, spans) for text, spans in rows if _COUNTED_DIFFERENTLY.search(text)]

    def count_misfits(unit: Unit) -> int:
        return sum(
            not _fits(span, text)
            for text, spans in telling
            for span in _converted(spans, text, unit)
        )

    unit = min(_UNITS, key=count_misfits)
    if unit != _UNITS[0]:
        warn(
            f"{path}: the spans fit their texts best if offsets count {unit.description}, so they "
            "are read in that way. Predictions count characters"
        )
    return unit


def in_characters(spans: list[QuotedSpan], text: str, unit: Unit) -> list[Span]:
    """Return the spans in Python's offsets. Their own quotes overrule the file's `unit`."""
    for candidate in (unit, *_UNITS):
        converted = _converted(spans, text, candidate)
        if all(_fits(span, text) for span in converted if span.quote):
            return [span for span, _ in converted]
    span, quote = next(x for x in _converted(spans, text, unit) if x.quote and not _fits(x, text))
    if span.end > len(text):
        return [span]  # `check_spans` has the better message.
    raise InputError(
        f"the span {quote_span(span, text)} is said to be {quote!r:.40}; was the text changed "
        "after it was annotated?"
    )


def _converted(spans: list[QuotedSpan], text: str, unit: Unit) -> list[QuotedSpan]:
    if unit == _UNITS[0] or not spans:
        return spans
    places = []  # For each unit, the character in which it lies.
    for index, character in enumerate(text):
        if not (unit.joins_crlf and character == "\n" and text[index - 1 : index] == "\r"):
            places += [index] * (2 if unit.is_utf16 and ord(character) > 0xFFFF else 1)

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
