"""Spans of a text's characters, as Python code and annotation tools write them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

from gspen.errors import InputError

_START_KEYS = ("start_char", "start_offset", "start")
_END_KEYS = ("end_char", "end_offset", "end")
_TYPE_KEYS = ("label", "labels", "type", "entity", "entity_group")
_FORM = "a span is (start, end, type), or a dict with start, end and label"


class Span(NamedTuple):
    """`text[start:end]` is an entity of this type."""

    start: int
    end: int
    type: str


def is_span(item: object) -> bool:
    """Return whether something is meant as a span, even if it has a fault."""
    if isinstance(item, Mapping):
        return all(not item.keys().isdisjoint(keys) for keys in (_START_KEYS, _TYPE_KEYS))
    if not isinstance(item, list | tuple) or len(item) != len(Span._fields):
        return False
    return isinstance(item[0], Real) and isinstance(item[1], Real) and isinstance(item[2], str)


def parse_span(item: object) -> Span:
    """Return the span that a triple or a dict stands for."""
    parts: Any = item.tolist() if hasattr(item, "tolist") else item
    if isinstance(parts, Mapping):
        parts = [_first_value(parts, keys) for keys in (_START_KEYS, _END_KEYS, _TYPE_KEYS)]
    if not isinstance(parts, list | tuple) or len(parts) != len(Span._fields):
        raise InputError(f"{_FORM}; found {item!r:.60}")
    start, end, entity_type = parts
    if not (_is_whole(start) and _is_whole(end)):
        raise InputError(f"a span's start and end must be whole numbers; found {item!r:.80}")
    if isinstance(entity_type, list) and len(entity_type) == 1:  # As Label Studio has it.
        (entity_type,) = entity_type
    if not isinstance(entity_type, str | Integral) or not str(entity_type).strip():
        raise InputError(
            f"the span from {start} to {end} needs one type; found {entity_type!r:.60}"
        )
    return Span(int(start), int(end), str(entity_type).strip())


def check_spans(spans: Iterable[Span], text: str) -> list[Span]:
    """Return the distinct spans in order, without any white space at their ends."""
    checked = sorted({_trimmed(span, text) for span in spans})
    for first, second in pairwise(checked):
        if second.start < first.end:
            raise InputError(
                f"the spans {quote_span(first, text)} and {quote_span(second, text)} overlap, but "
                "a character can lie in only one; keep one of them"
            )
    return checked


def quote_span(span: Span, text: str) -> str:
    """Return a span as messages show it."""
    return f"{tuple(span)} {text[span.start : span.end][:40]!r}"


def _trimmed(span: Span, text: str) -> Span:
    if span.start < 0 or max(span.start, span.end) > len(text):
        raise InputError(
            f"the span {tuple(span)} lies outside its text, which has {len(text)} characters"
        )
    content = text[span.start : span.end]
    if not content.strip():
        raise InputError(
            f"the span {tuple(span)} is empty, or only white space; its end is the offset after "
            "its last character"
        )
    start = span.end - len(content.lstrip())
    return Span(start, start + len(content.strip()), span.type)


def _first_value(item: Mapping[str, object], keys: Sequence[str]) -> object:
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _is_whole(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
