"""A text per line, with any labels marked as fastText marks them: `__label__name`."""

import re
from collections.abc import Iterator

from gspen.formats.sheets.sheet import Record, Sheet, untyped_fields
from gspen.formats.text import TextFile

_LABEL = re.compile(r"(?<![^\s,])__label__(\S+?)(?:,(?=\s*__label__)|\s+|$)")


def open_fasttext(source: TextFile) -> Sheet:
    """Return the reader of a table whose columns are the texts and `labels`."""

    def records() -> Iterator[Record]:
        for line, text in enumerate(source.lines(), source.first_line):
            if text.strip():
                yield Record(line, [_LABEL.sub("", text).strip(), _LABEL.findall(text)])

    return Sheet(source.path, untyped_fields(["text", "labels"]), records)
