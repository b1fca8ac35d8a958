"""Which format a file of tokens is in, from its name and its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise

from gspen.formats.text import TextFile
from gspen.formats.tokens.conllu import COLUMNS_COMMENT, TEN_COLUMNS
from gspen.formats.tokens.syntax import (
    DOCSTART,
    SENTENCE_END,
    SPAN_TAG,
    is_blank,
    is_header,
    share,
    split_cells,
    split_words,
)
from gspen.schemes import are_span_tags

_NUM_FIRST_LINES = 2000
_ARFF_START = re.compile(r"\s*@(relation|attribute)\b(?!\s+(O|[BI]-\S+)\s*$)", re.IGNORECASE)
_ID_AND_HEAD = re.compile(r"\d+([-.]\d+)? (\d+|_)")
_TAG_IN_CAPITALS = re.compile(r"[A-Z][A-Z0-9$_+|-]+")


def first_lines(source: TextFile) -> list[str]:
    """Return the lines by which a format is detected."""
    return list(islice(source.lines(), _NUM_FIRST_LINES))


def is_arff(source: TextFile) -> bool:
    """Return whether the first line that is not blank or a comment is a declaration of ARFF."""
    content = (line for line in source.lines() if line.strip()[:1] not in ("", "%"))
    return bool(_ARFF_START.match(next(content, "")))


def format_by_syntax(source: TextFile) -> str | None:
    """Return "conllu", or else None, which leaves CoNLL columns and plain text."""
    name = re.sub(r"\.(gz|bz2|xz)$", "", source.path.name.lower())
    lines = first_lines(source)
    first_line = next((line for line in lines if not is_blank(line)), "")
    if COLUMNS_COMMENT.match(first_line):
        return "conllu"
    rows = [split_cells(line) for line in _content_lines(lines)]
    fitting = [cells for cells in rows if len(cells) == len(TEN_COLUMNS)]
    if not name.endswith(".conllu"):
        head = TEN_COLUMNS.index("HEAD")
        fitting = [row for row in fitting if _ID_AND_HEAD.fullmatch(f"{row[0]} {row[head]}")]
    counts_from_zero = any(cells[0] == "0" for cells in rows)
    return "conllu" if 2 * len(fitting) > len(rows) and not counts_from_zero else None


def looks_like_columns(lines: list[str], model_tags: Collection[object] = ()) -> bool:
    """Return whether these lines are CoNLL columns, and not plain text.

    Lines of equal length are not enough, as prose can have them: a column must hold tags. But a
    majority is enough, so that a faulty row is reported and does not turn a file into prose.
    """
    if any(map(DOCSTART.match, lines)):
        return True
    content = _content_lines(lines)
    rows = [split_words(line) for line in content]
    if not rows:
        return bool(lines) and all(len(split_words(line)) < 2 for line in lines)
    if share(rows, lambda row: len(row) > 1 and SPAN_TAG.fullmatch(row[-1])) >= 0.6:
        return True
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if count < 0.7 * len(rows) or len(rows) == 1:
        return False
    rows = [row for row in rows if len(row) == width]
    if width > 1 and are_span_tags({row[-1] for row in rows}):
        return True
    if width == 1:  # Text in a script without spaces has a whole sentence on each line.
        return share(rows, lambda row: len(row[0]) > 1 and SENTENCE_END.search(row[0])) <= 0.5
    if share(content, lambda line: "\t" in line.strip() and " " not in line.strip()) >= 0.7:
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
    if share(last_words, model_tags.__contains__) >= 0.8:
        return True
    if any(share(column, SPAN_TAG.fullmatch) >= 0.9 for column in middle):
        return True
    # Only the tokens have small letters; text that is all in capitals has none.
    num_with_small_letters = sum(map(_has_small_letters, (first, *middle)))
    if share(last_words, _TAG_IN_CAPITALS.fullmatch) >= 0.8 and num_with_small_letters == 1:
        return True
    has_few_values = len(set(last)) <= min(len(rows) / 4, len(set(first)) / 2)
    ends_sentences = share(last, SENTENCE_END.search) > 0.5
    return (has_few_values or is_numbered) and not ends_sentences and has_sentence_breaks(lines)


def _counts_on(above: str, below: str) -> bool:
    """Return whether `below` is the number after `above`, or starts the count again."""
    return above.isdecimal() and below in ("1", str(int(above[:9]) + 1))


def _has_small_letters(column: Sequence[str]) -> bool:
    return any(cell != cell.upper() for cell in column)


def _content_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if not is_blank(line) and line[0] != "#"]
