"""Which format a file of tokens is in, from its first lines."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, pairwise
from typing import Any

from gspen.formats.text import TextFile
from gspen.formats.tokens.columns import DOCUMENT_START, is_heading, split_cells, split_words
from gspen.formats.tokens.conllu import DECLARATION, NAMES
from gspen.formats.tokens.sentences import SPAN_TAG, is_blank

_SAMPLE = 2000
_ARFF = re.compile(r"\s*@(relation|attribute)\b(?!\s+(O|[BI]-\S+)\s*$)", re.IGNORECASE)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_ID_AND_HEAD = re.compile(r"\d+([-.]\d+)? (\d+|_)")
_CAPITALS = re.compile(r"[A-Z][A-Z0-9$_+|-]+")
_ENDS_SENTENCE = re.compile(r"[.!?。\uff01\uff1f…][\"'”\u2019)]*$")


def first_lines(source: TextFile) -> list[str]:
    return list(islice(source.lines(), _SAMPLE))


def is_arff(source: TextFile) -> bool:
    content = (line for line in source.lines() if line.strip()[:1] not in ("", "%"))
    return bool(_ARFF.match(next(content, "")))


def marked_format(source: TextFile) -> str | None:
    """A format whose syntax gives it away, or None, which leaves columns and plain text."""
    name = re.sub(r"\.(gz|bz2|xz)$", "", source.path.name.lower())
    lines = first_lines(source)
    first = next((line for line in lines if not is_blank(line)), "")
    if _JSON.match(first) or name.endswith((".jsonl", ".ndjson", ".json")):
        return "jsonl"
    rows = [split_cells(line) for line in _rows(lines)]
    ten = [cells for cells in rows if len(cells) == len(NAMES)]
    if not name.endswith(".conllu"):
        ten = [cells for cells in ten if _ID_AND_HEAD.fullmatch(f"{cells[0]} {cells[6]}")]
    from_zero = any(cells[0] == "0" for cells in rows)
    if DECLARATION.match(first) or (2 * len(ten) > len(rows) and not from_zero):
        return "conllu"
    return None


def looks_like_columns(lines: list[str], known_tags: Collection[Any] = ()) -> bool:
    """Lines of equal length are not enough, as prose can have them: a column must hold tags."""
    if any(map(DOCUMENT_START.match, lines)):
        return True
    filled = _rows(lines)
    rows = [split_words(line) for line in filled]
    if not rows:
        return bool(lines) and all(len(split_words(line)) < 2 for line in lines)
    # A majority is enough, so that a faulty row is reported and does not turn a file into prose.
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if _share([len(row) > 1 and bool(SPAN_TAG.fullmatch(row[-1])) for row in rows]) >= 0.6:
        return True
    if count < 0.7 * len(rows) or len(rows) == 1:
        return False
    rows = [row for row in rows if len(row) == width]
    if width == 1:
        closed = [len(word) > 1 and bool(_ENDS_SENTENCE.search(word)) for (word,) in rows]
        return _share(closed) <= 0.5
    if _share(["\t" in line.strip() and " " not in line.strip() for line in filled]) >= 0.7:
        return True
    return is_heading(rows[0]) or _holds_tags(rows, lines, {*map(str, known_tags)})


def has_sentence_breaks(lines: list[str]) -> bool:
    """Whether blank lines part runs of rows, as they do not in a table or in spaced-out text."""
    shape = "".join(" " if is_blank(line) else "x" for line in lines).strip()
    return " " in shape and "xx" in shape


def _holds_tags(rows: list[list[str]], lines: list[str], known: set[str]) -> bool:
    first, *middle, last = zip(*rows, strict=True)
    counting = [a.isdecimal() and b in ("1", str(int(a[:9]) + 1)) for a, b in pairwise(first)]
    if len(rows[0]) == 2 and all(counting):
        return True
    # A full stop is a Penn tag, but also ends each line of text that is already tokenised.
    words = [cell for cell in last if any(map(str.isalnum, cell))]
    if 2 * len(words) < len(last):
        return False
    if _share([cell in known for cell in words]) >= 0.8:
        return True
    if any(_share([bool(SPAN_TAG.fullmatch(x)) for x in column]) >= 0.9 for column in middle):
        return True
    capitals = _share([bool(_CAPITALS.fullmatch(cell)) for cell in words]) >= 0.8
    # Only the tokens have small letters; text that is all in capitals has none.
    if capitals and sum(any(x != x.upper() for x in column) for column in (first, *middle)) == 1:
        return True
    few = len(set(last)) <= min(len(rows) / 4, len(set(first)) / 2) or all(counting)
    closed = _share([bool(_ENDS_SENTENCE.search(cell)) for cell in last]) > 0.5
    return few and not closed and has_sentence_breaks(lines)


def _rows(lines: list[str]) -> list[str]:
    return [line for line in lines if not is_blank(line) and line[0] != "#"]


def _share(facts: list[bool]) -> float:
    return sum(facts) / max(len(facts), 1)
