"""Whether a text file is in one of the CoNLL formats, or is a table."""

import re
from fnmatch import fnmatchcase
from itertools import islice, zip_longest

from gspen.errors import InputError
from gspen.formats.compression import has_suffix
from gspen.formats.delimited import DELIMITERS
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences
from gspen.formats.sheets import is_binary, is_csv, is_json, is_table_of_texts
from gspen.formats.text import TextFile
from gspen.formats.tokens import detection
from gspen.formats.tokens.syntax import (
    DOCSTART,
    SENTENCE_HEADING,
    SPAN_TAG,
    TAG_HEADING,
    TOKEN_HEADINGS,
    is_blank,
    is_header,
    split_cells,
)
from gspen.schemes import are_span_tags

_MAX_HEADER_LINE = 10
_LABEL_HEADINGS = ("labels", "tags")
_ID_HEADING = re.compile(rf"(\w+_)?id|position|{SENTENCE_HEADING.pattern}")
_ONE_NUMBER = re.compile(r"\[?'?\d+'?\]?")  # As `str` gives it, alone or in a list.


def is_conll(source: TextFile, labels: LabelSpec | None) -> bool:
    """Return whether a file for training, of no other format, is CoNLL and not a table."""
    if is_table(source):
        return False
    if is_csv(source.path):
        return _tsv_holds_tokens(source, labels)
    if source.is_stream and (delimiter := _delimiter_of_header(source, labels)):
        return delimiter == "\t" and _tsv_holds_tokens(source, labels)
    return True


def is_table(source: TextFile) -> bool:
    """Return whether a file's name, or its header, says that its tokens would be in a table."""
    if is_binary(source.path) or has_suffix(source.path, ".csv") or is_json(source):
        return True
    lines = detection.first_lines(source)
    header, row, *_ = *lines, "", ""
    for delimiter in DELIMITERS:
        cells = [cell.strip('" ').lower() for cell in header.split(delimiter)]
        num_ids = sum(bool(_ID_HEADING.fullmatch(cell)) for cell in cells)
        num_others = sum(x in TOKEN_HEADINGS or bool(TAG_HEADING.fullmatch(x)) for x in cells)
        if num_ids + num_others > 1:
            # CoNLL columns may have a header too, but only blank lines end their sentences.
            has_own_ends = num_ids > 0 or " " in row or "[" in row
            return delimiter != "\t" or (has_own_ends and not detection.has_sentence_breaks(lines))
    return is_csv(source.path) and " " not in header and is_table_of_texts(source)


def check_may_hold_tokens(source: TextFile) -> None:
    """Refuse a file whose format cannot hold tokens."""
    path = source.path
    is_arff = has_suffix(path, ".arff")
    if holds_sequences(path) or is_arff or (not is_binary(path) and detection.is_arff(source)):
        raise InputError(
            f"{path}: the model tags tokens, which are read from CoNLL columns, CoNLL-U, a table "
            "or plain text"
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
        has_span_tags = are_span_tags({row[-1] for row in rows[1:]})
        return has_span_tags and is_header(rows[0]) and detection.has_sentence_breaks(lines)
    if labels is not None and not _ONE_NUMBER.fullmatch(str(labels)):
        return False
    return detection.has_sentence_breaks(lines) and len(rows[-1]) > 1
