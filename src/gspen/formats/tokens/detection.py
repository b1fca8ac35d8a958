"""Tells CoNLL columns from plain text, by a file's first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from gspen.formats.tokens.syntax import (
    DOCSTART,
    SENTENCE_END,
    SPAN_TAG,
    is_blank,
    is_header,
    share,
    split_words,
)
from gspen.schemes import are_span_tags

_TAG_IN_CAPITALS = re.compile(r"[A-Z][A-Z0-9$_+|-]+")
# The shares of rows that must show a sign of columns: the likelier it is in prose, the more.
_MIN_SPAN_TAGS = 0.6
_MIN_ALIGNED = 0.7
_MIN_OTHER_TAGS = 0.8
_MIN_INNER_SPAN_TAGS = 0.9


def looks_like_columns(lines: list[str], model_tags: Collection[object] = ()) -> bool:
    """Return whether these lines are CoNLL columns, and not plain text.

    Lines of equal length are not enough, as prose can have them: a column must hold tags. But a
    majority is enough, so that a faulty row is reported and does not turn a file into prose.
    """
    if any(map(DOCSTART.match, lines)):
        return True
    content = [line for line in lines if not is_blank(line) and line[0] != "#"]
    rows = [split_words(line) for line in content]
    if not rows:
        return bool(lines) and all(len(split_words(line)) < 2 for line in lines)
    if share(rows, lambda row: len(row) > 1 and SPAN_TAG.fullmatch(row[-1])) >= _MIN_SPAN_TAGS:
        return True
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if count < _MIN_ALIGNED * len(rows) or len(rows) == 1:
        return False
    rows = [row for row in rows if len(row) == width]
    if width > 1 and are_span_tags({row[-1] for row in rows}):
        return True
    if width == 1:  # Text in a script without spaces has a whole sentence on each line.
        return share(rows, lambda row: len(row[0]) > 1 and SENTENCE_END.search(row[0])) <= 0.5
    if (
        share(content, lambda line: "\t" in line.strip() and " " not in line.strip())
        >= _MIN_ALIGNED
    ):
        return True
    return is_header(rows[0]) or _has_tag_column(rows, lines, set(map(str, model_tags)))


def has_sentence_breaks(lines: list[str]) -> bool:
    """Return whether blank lines part runs of rows, as they do not in a table or spaced text."""
    outline = "".join(" " if is_blank(line) else "x" for line in lines).strip()
    return " " in outline and "xx" in outline


def _has_tag_column(rows: list[list[str]], lines: list[str], model_tags: set[str]) -> bool:
    """Return whether rows of one width, at least two, seem to have a column of tags."""
    first, *middle, last = zip(*rows, strict=True)
    is_numbered = all(_counts_on(above, below) for above, below in pairwise(first))
    if is_numbered and not middle:
        return True
    # A full stop is a Penn tag, but also ends each line of text that is already tokenised.
    last_words = [cell for cell in last if any(map(str.isalnum, cell))]
    if 2 * len(last_words) < len(last):
        return False
    if share(last_words, model_tags.__contains__) >= _MIN_OTHER_TAGS:
        return True
    if any(share(column, SPAN_TAG.fullmatch) >= _MIN_INNER_SPAN_TAGS for column in middle):
        return True
    # Only the tokens have small letters; text that is all in capitals has none.
    num_with_small_letters = sum(map(_has_small_letters, (first, *middle)))
    if (
        share(last_words, _TAG_IN_CAPITALS.fullmatch) >= _MIN_OTHER_TAGS
        and num_with_small_letters == 1
    ):
        return True
    has_few_values = len(set(last)) <= min(len(rows) / 4, len(set(first)) / 2)
    ends_sentences = share(last, SENTENCE_END.search) > 0.5
    return (has_few_values or is_numbered) and not ends_sentences and has_sentence_breaks(lines)


def _counts_on(above: str, below: str) -> bool:
    """Return whether `below` is the number after `above`, or starts the count again."""
    return above.isdecimal() and below in ("1", str(int(above[:9]) + 1))


def _has_small_letters(column: Sequence[str]) -> bool:
    return any(cell != cell.upper() for cell in column)
