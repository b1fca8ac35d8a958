"""Where a format's records end, so that input which is still arriving can be cut there."""

import csv
from functools import partial

from gspen.formats.data_file import DataFile
from gspen.formats.delimited import DELIMITERS, declared_delimiter
from gspen.formats.detection import first_lines
from gspen.formats.limits import MAX_LINE_LENGTH
from gspen.formats.tokens.syntax import starts_document


def cut_into_records(file: DataFile, file_format: str, *, has_text_per_line: bool = False) -> None:
    """Have arriving input come in pieces of whole records or, if its format forbids that, whole."""
    source = file.open_text()
    if source.is_whole:
        return
    lines = first_lines(file)
    start = "".join(lines).lstrip()
    if file_format == "csv":
        delimiter = declared_delimiter(source) or max(DELIMITERS + "|", key=lines[0].count)
        source.cut(partial(_whole_rows, delimiter), min_lines=2 if file.header else 1)
    elif file_format in ("conll", "conllu"):
        source.cut(_whole_sentences)  # Its comments, which come first, may start a document.
        if any(map(starts_document, source.lines())):
            source.cut(_whole_documents)
    elif file_format == "text":  # A file's prose runs on from line to line.
        source.cut(len if source.is_typed or has_text_per_line else None)
    else:
        has_lines = file_format == "fasttext" or (file_format == "jsonl" and start[:1] == "{")
        source.cut(len if has_lines else None)


def _whole_rows(delimiter: str, lines: list[str]) -> int:
    """A row of CSV goes on for as long as a cell's quotes are open."""
    if not any('"' in line for line in lines):
        return len(lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    # An open quote takes the added line into its row. Otherwise that line is the last row.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    return [0, *(reader.line_num for _ in reader)][-2]


def _whole_sentences(lines: list[str]) -> int:
    blanks = (number for number, line in enumerate(lines, 1) if not line.strip(" \t\f\r\n"))
    return max(blanks, default=0)


def _whole_documents(lines: list[str]) -> int:
    """A document's sentences bear on each other's tags, so it is whole once the next one starts."""
    starts = (index for index, line in enumerate(lines) if starts_document(line.rstrip("\r\n")))
    return max(starts, default=0)
