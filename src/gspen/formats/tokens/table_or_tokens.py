"""Whether a text file holds tokens, or a table with a row per example."""

import re
from fnmatch import fnmatchcase
from itertools import islice, zip_longest

from gspen.errors import InputError, warn
from gspen.formats.delimited import DELIMITERS
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences
from gspen.formats.sheets import is_binary, is_csv
from gspen.formats.text import TextFile
from gspen.formats.tokens import detection
from gspen.formats.tokens.syntax import DOCSTART, SPAN_TAG, is_blank, split_cells

_MAX_HEADER_LINE = 10
_LABEL_HEADINGS = ("labels", "tags")
_TABLE_SUFFIX = re.compile(r"\.(arff|csv)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_ONE_NUMBER = re.compile(r"\[?'?\d+'?\]?")  # As `str` gives it, alone or in a list.


def holds_tokens(source: TextFile, labels: LabelSpec | None) -> bool:
    """Return whether a text file is neither ARFF nor a table of texts."""
    if _TABLE_SUFFIX.search(source.path.name):
        return False
    if is_csv(source.path):
        return _tsv_holds_tokens(source, labels)
    if source.is_stream and (delimiter := _delimiter_of_header(source, labels)):
        return delimiter == "\t" and _tsv_holds_tokens(source, labels)
    return not detection.is_arff(source)


def check_not_table(source: TextFile) -> None:
    """Refuse a file whose format cannot hold tokens."""
    path = source.path
    is_other_format = holds_sequences(path) or is_binary(path) or _TABLE_SUFFIX.search(path.name)
    if is_other_format or detection.is_arff(source):
        raise InputError(
            f"{path}: the model tags tokens, which are read from CoNLL columns, CoNLL-U, JSON "
            "Lines or plain text"
        )


def _delimiter_of_header(source: TextFile, labels: LabelSpec | None) -> str | None:
    """Return the delimiter that makes a line at the top a header with a column of labels.

    A stream has no name to say that it is a CSV or TSV file.
    """
    if detection.format_by_syntax(source):
        return None
    wanted = labels.lower().split(",") if isinstance(labels, str) else _LABEL_HEADINGS
    patterns = [name.strip() for name in wanted if not name.strip().isdecimal()]
    lines = [line.lower() for line in islice(source.lines(), _MAX_HEADER_LINE)]
    for index, (line, below) in enumerate(zip_longest(lines, lines[1:], fillvalue="")):
        # A title may come first. But further down, "tags<TAB>O" is likelier to be a token's row.
        delimiters = DELIMITERS if index == 0 else [mark for mark in ",;" if mark in below]
        for delimiter in delimiters:
            cells = [cell.strip('" ') for cell in line.split(delimiter)]
            has_labels = any(fnmatchcase(cell, pattern) for cell in cells for pattern in patterns)
            if len(cells) > 1 and has_labels:
                return delimiter
    return None


def _tsv_holds_tokens(source: TextFile, labels: LabelSpec | None) -> bool:
    """Return whether a TSV file has tokens. It is a table if its first row can be the header."""
    lines = detection.first_lines(source)
    if (lines and DOCSTART.match(lines[0])) or detection.format_by_syntax(source):
        return True
    rows = [split_cells(line) for line in lines if not is_blank(line)]
    if not rows or not detection.looks_like_columns(lines):
        return False
    has_span_tag = [any(map(SPAN_TAG.fullmatch, row[1:])) for row in rows if row[0][:1] != "#"]
    if has_span_tag and has_span_tag[0] and 2 * sum(has_span_tag) > len(has_span_tag):
        return True
    if any(cell.strip('"').lower() in _LABEL_HEADINGS for cell in rows[0]):
        if detection.has_sentence_breaks(lines) and any(row[-1][:2] == "B-" for row in rows):
            warn(
                f"{source.path}: its header makes it a table of texts; if its rows are tokens, "
                "remove the header or give --input-format conll"
            )
        return False
    if labels is not None and not _ONE_NUMBER.fullmatch(str(labels)):
        return False
    return detection.has_sentence_breaks(lines) and len(rows[-1]) > 1
