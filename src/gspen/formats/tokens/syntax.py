"""What the lines and cells of the CoNLL formats look like."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")

DOCSTART = re.compile(r"[ \t]*(\d+[ \t]+)?-DOCSTART-(?![^ \t])")
NEWDOC_COMMENT = re.compile(r"# ?newdoc(?![^ \t])")
SENTENCE_ID_COMMENT = re.compile(r"# ?(?:sent_id|id)(?: ?= ?| )(\S+)")
RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")  # The ID of a row that is not a token.
SPAN_TAG = re.compile(r"O|[BIESLUMW][-_]\S+|\S\S+[-_][BI]")
SENTENCE_END = re.compile(r"[.!?。\uff01\uff1f…][\"'”\u2019)]*$")

TOKEN_HEADINGS = ("tokens", "words", "token", "word", "form", "text")
TAG_HEADING = re.compile(r"((ner|[ux]?pos|bio|iob|chunk)[-_ ]?)?(tag|label)s?|ner|[ux]?pos|entity")
SENTENCE_HEADING = re.compile(
    r"(sent(ence)?|sequence|utterance)[-_ .]*(id|idx|index|no|nr|num|number|#)?"
)


def is_blank(line: str) -> bool:
    """Return whether a line is empty. Other white space, such as U+00A0, may be a token."""
    return not line.strip(" \t\f")


def starts_document(line: str) -> bool:
    """Return whether a line is a -DOCSTART- row or a `# newdoc` comment."""
    if "-DOCSTART-" in line:
        return bool(DOCSTART.match(line))
    return line.startswith("#") and bool(NEWDOC_COMMENT.match(line))


def split_words(line: str) -> list[str]:
    """Split at spaces and tabs. Unlike `str.split`, this leaves Unicode's other spaces alone."""
    return [word for word in line.replace("\t", " ").split(" ") if word]


def split_cells(line: str) -> list[str]:
    """Split at tabs or, if there are none, at spaces."""
    if "\t" not in line:
        return split_words(line)
    return [cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")]


def is_header(cells: list[str]) -> bool:
    """Return whether a row names a column of tokens and, last, a column of tags."""
    names = [cell.lower() for cell in cells]
    if set(TOKEN_HEADINGS).isdisjoint(names[:-1]) or not TAG_HEADING.fullmatch(names[-1]):
        return False
    # `word POS` could be a token and its Penn tag, but no sentence starts with a possessive.
    return not any(map(SPAN_TAG.fullmatch, cells))


def share(items: Sequence[Item], holds: Callable[[Item], object]) -> float:
    """Return the share of the items for which something holds, or 0 if there are none."""
    return sum(bool(holds(item)) for item in items) / max(len(items), 1)
