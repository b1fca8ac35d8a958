"""From a file to its reader, and from the reader to a data set."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import islice, zip_longest
from numbers import Integral
from typing import Any

from gspen.errors import InputError, warn
from gspen.formats.delimited import DELIMITERS
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets import is_binary, is_csv
from gspen.formats.text import TextFile
from gspen.formats.tokens import detection
from gspen.formats.tokens.columns import DOCUMENT_START, Columns, split_cells
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.jsonl import JsonLines
from gspen.formats.tokens.prose import Prose
from gspen.formats.tokens.sentences import OPTION, SPAN_TAG, TagColumn, TokenFile, is_blank

_READERS: dict[str, type[TokenFile]] = {
    "conll": Columns,
    "conllu": Conllu,
    "jsonl": JsonLines,
    "text": Prose,
}
_HEADER_LINES = 10
_NAMED_TABLE = re.compile(r"\.(arff|csv)(\.(gz|bz2|xz))?$", re.IGNORECASE)


def holds_tokens(source: TextFile, labels: LabelSpec | None) -> bool:
    """Whether a text file is neither ARFF nor a table of texts."""
    if _NAMED_TABLE.search(source.path.name):
        return False
    if is_csv(source.path):
        return _tsv_holds_tokens(source, labels)
    if source.is_stream and (delimiter := _delimiter_of_header(source, labels)):
        return delimiter == "\t" and _tsv_holds_tokens(source, labels)
    return not detection.is_arff(source)


def open_tokens(source: TextFile, form: str | None = None) -> TokenFile:
    """The reader of a file that should have tags."""
    if form is None:
        _check_no_table(source)
    return _READERS[form or detection.marked_format(source) or "conll"](source)


def open_for_tagging(source: TextFile, form: str | None, known_tags: Collection[Any]) -> TokenFile:
    """The reader of a file that needs no tags, and so may be plain text."""
    if form is None:
        _check_no_table(source)
        form = detection.marked_format(source)
    if form is None:
        columns = detection.looks_like_columns(detection.first_lines(source), known_tags)
        form = "conll" if columns else "text"
    return _READERS[form](source)


def read_tokens(
    file: TokenFile, labels: LabelSpec | None, usual: TagColumn = None
) -> SequenceDataset:
    """`usual` is the column that a model learnt from; `labels` overrides it."""
    if next(file.sentences(), None) is None:
        raise file.error("the file is empty, or has no tokens")
    if labels is None:
        file.choose_tags(usual if file.understands(usual) else None)
    else:
        file.choose_tags(_one_column(file, labels))
    documents = list(file.documents())
    tags = [tag for document in documents for sentence in document for tag in sentence.tags]
    names = sorted({tag for tag in tags if tag is not None})
    if isinstance(file, Columns) and labels is None and len(names) > max(len(tags) / 2, 10):
        warn(
            f"{file.source.path}: the last column has {len(names)} values in {len(tags)} rows, so "
            f"it may hold words and not tags; choose the column with {OPTION}"
        )
    X, y = file.nested_tokens(documents), file.nested_tags(documents)
    return SequenceDataset(X, y, names, file.roles(), file.tag_column)


def _one_column(file: TokenFile, labels: object) -> str | int:
    if isinstance(labels, Iterable) and not isinstance(labels, str):
        chosen = list(labels)
        labels = chosen[0] if len(chosen) == 1 else chosen
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        return int(labels)
    if not isinstance(labels, str):
        raise file.error(f"tokens have one column of tags, by name or number; got {labels!r}")
    return labels


def _check_no_table(source: TextFile) -> None:
    path = source.path
    named = holds_sequences(path) or is_binary(path) or _NAMED_TABLE.search(path.name)
    if named or detection.is_arff(source):
        raise InputError(
            f"{path}: the model tags tokens, which are read from CoNLL columns, CoNLL-U, JSON "
            "Lines or plain text"
        )


def _delimiter_of_header(source: TextFile, labels: LabelSpec | None) -> str | None:
    """Return the delimiter that makes a line at the top a header with a column of labels.

    A stream has no name to say that it is a CSV or TSV file.
    """
    if detection.marked_format(source):
        return None
    wanted = labels.lower().split(",") if isinstance(labels, str) else ["labels", "tags"]
    patterns = [name.strip() for name in wanted if not name.strip().isdecimal()]
    lines = [line.lower() for line in islice(source.lines(), _HEADER_LINES)]
    for number, (line, below) in enumerate(zip_longest(lines, lines[1:], fillvalue="")):
        # A title may come first. But further down, "tags<TAB>O" is likelier to be a token's row.
        for delimiter in DELIMITERS if number == 0 else [mark for mark in ",;" if mark in below]:
            cells = [cell.strip('" ') for cell in line.split(delimiter)]
            if len(cells) > 1 and any(fnmatchcase(x, name) for x in cells for name in patterns):
                return delimiter
    return None


def _tsv_holds_tokens(source: TextFile, labels: LabelSpec | None) -> bool:
    """A `.tsv` is a table of texts if its first row can be the header of one."""
    lines = detection.first_lines(source)
    rows = [split_cells(line) for line in lines if not is_blank(line)]
    if any(DOCUMENT_START.match(line) for line in lines[:1]) or detection.marked_format(source):
        return True
    if not rows or not detection.looks_like_columns(lines):
        return False
    spans = [any(map(SPAN_TAG.fullmatch, row[1:])) for row in rows if row[0][:1] != "#"]
    if spans and spans[0] and 2 * sum(spans) > len(spans):
        return True
    headings = {cell.strip('"').lower() for cell in rows[0]}
    if headings & {"labels", "tags"}:
        if detection.has_sentence_breaks(lines) and any(row[-1][:2] == "B-" for row in rows):
            warn(
                f"{source.path}: its header makes it a table of texts; if its rows are tokens, "
                "remove the header or give --input-format conll"
            )
        return False
    if labels is not None and not re.fullmatch(r"\[?'?\d+'?\]?", str(labels)):
        return False
    return detection.has_sentence_breaks(lines) and len(rows[-1]) > 1
