"""A text per line, with any labels marked as fastText marks them: `__label__name`."""

import re
from collections.abc import Iterator
from itertools import islice

from gspen.formats.compression import has_suffix
from gspen.formats.sheets.sheet import Record, Sheet, untyped_fields
from gspen.formats.text import TextFile

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_WHOLE_LABEL = re.compile(r"(?<!\S)__label__[^\s,;]+(?!\S)")  # No cell of a CSV file follows it.
_HEADING = re.compile(r'(^|[\t,;|]) ?"?text"? ?($|[\t,;|])', re.IGNORECASE | re.MULTILINE)
_DELIMITER = re.compile(r"\t|[,;|][^\s\d]")
_SAMPLE_SIZE = 30


def is_fasttext(source: TextFile) -> bool:
    """Return whether the first lines have labels, and no header of a table is above them."""
    lines = list(islice(filter(str.strip, source.lines()), _SAMPLE_SIZE))
    is_labelled = [_WHOLE_LABEL.search(line) is not None for line in lines]
    if not any(is_labelled) or is_labelled[0]:
        return any(is_labelled)
    is_text = " " in lines[0] and "\t" not in lines[0] and not has_suffix(source.path, ".csv")
    return is_text and 2 * sum(is_labelled) >= len(lines)


def is_plain_texts(source: TextFile) -> bool:
    """Return whether the first line is a sentence, with no heading `text` and no columns."""
    lines = list(islice(filter(str.strip, source.lines()), _SAMPLE_SIZE))
    if not lines or len(lines[0].split()) < 3 or _HEADING.search("\n".join(lines)):
        return False
    return not all(map(_DELIMITER.search, lines))


def open_fasttext(source: TextFile) -> Sheet:
    """Return the reader of a table whose columns are the texts and `labels`."""

    def records() -> Iterator[Record]:
        for line, text in enumerate(source.lines(), 1):
            if text.strip():
                yield Record(line, [_LABEL.sub("", text).strip(), _LABEL.findall(text)])

    return Sheet(source.path, untyped_fields(["text", "labels"]), records)
