"""Which format a file is in, by its name or else by its first lines."""

import re
from itertools import islice, zip_longest
from typing import Literal, TypeAlias

from gspen.formats.compression import has_suffix
from gspen.formats.data_file import DataFile
from gspen.formats.delimited import DELIMITERS
from gspen.formats.labels import LABEL_HEADINGS, expected_headings
from gspen.formats.libsvm import is_libsvm
from gspen.formats.npz import holds_sequences
from gspen.formats.tokens import syntax
from gspen.formats.tokens.base import column_number, sole_column
from gspen.formats.tokens.conllu import is_conllu
from gspen.formats.tokens.detection import has_sentence_breaks, looks_like_columns
from gspen.schemes import are_span_tags

Format: TypeAlias = Literal[
    "npz", "libsvm", "arff", "fasttext", "parquet", "xlsx", "jsonl", "csv", "conllu", "conll"
]
"""A text that has the marks of no other format is "conll". A model may take it as plain text."""

_NUM_FIRST_LINES = 2000  # Enough for several sentences, at a token per line.
_NUM_SAMPLE_LINES = 30
_MAX_HEADER_LINE = 10
_MIN_SENTENCE_WORDS = 3  # A token or a heading may have two, as New York has.

_PARQUET_NAME = re.compile(r"\.(parquet(\.(gzip|gz|snappy))?|pq)$", re.IGNORECASE)
_WORKBOOK_NAME = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_ARFF_START = re.compile(r"\s*@(relation|attribute)\b(?!\s+(O|[BI]-\S+)\s*$)", re.IGNORECASE)
_FASTTEXT_LABEL = re.compile(r"(?<!\S)(,?__label__[^\s,;]++)+(?!\S)")  # No CSV cell follows it.
_ID_HEADING = re.compile(rf"(\w+_)?id|position|{syntax.SENTENCE_HEADING.pattern}")
_TEXT_HEADING = re.compile(r'[\t,;|] ?"?text"? ?($|[\t,;|])|^"?text"? ?[\t,;|]', re.IGNORECASE)
# Prose puts a space after its commas, except within a number.
_CELL_ENDS = [re.compile(mark) for mark in ("\t", ",(?! )", ";(?! )")]
_ANY_CELL_END = re.compile(r"\t|[,;|][^\s\d]")


def detect_format(file: DataFile) -> Format:
    """Return the format that a file's name, its syntax or its header shows."""
    path, source = file.path, file.open_text()
    if holds_sequences(path):
        return "npz"
    if _PARQUET_NAME.search(path.name):
        return "parquet"
    if _WORKBOOK_NAME.search(path.name):
        return "xlsx"
    if has_suffix(path, ".csv"):
        return "fasttext" if _is_fasttext(file) else "csv"
    if has_suffix(path, ".arff") or _is_arff(file):
        return "arff"
    if has_suffix(path, ".jsonl", ".ndjson", ".json") or _JSON_START.match("".join(_sample(file))):
        return "jsonl"
    if _is_fasttext(file):
        return "fasttext"
    if not has_suffix(path, ".tsv") and is_libsvm(source):
        return "libsvm"
    lines = first_lines(file)
    if _has_header_of_tokens(file, lines) or not (file.header or has_sentence_breaks(lines)):
        return "csv"
    return "conllu" if is_conllu(path, lines) else "conll"


def detect_training_format(file: DataFile) -> Format:
    """Return the format of a file for which no model says whether it holds tokens or a table."""
    file_format = detect_format(file)
    if file_format != "conll":
        return file_format
    if _has_cells_of_sentences(file):
        return "csv"
    if has_suffix(file.path, ".tsv"):
        delimiter: str | None = "\t"
    else:  # A stream has no name to say that it is CSV or TSV.
        delimiter = _delimiter_of_header(file) if file.open_text().is_stream else None
    return "conll" if delimiter is None or (delimiter == "\t" and _is_tsv_conll(file)) else "csv"


def is_plain_texts(file: DataFile) -> bool:
    """Return whether each line is a text: the first is a sentence, and nothing shows a table."""
    lines = _sample(file)
    if not lines or has_suffix(file.path, ".tsv"):
        return False
    # A program that waits for its first answer may have sent a text as short as "Thanks!".
    awaits_answer = len(lines) == 1 and not file.open_text().is_whole and not is_lone_word(lines)
    if not (_is_sentence(lines[0]) or awaits_answer):
        return False
    has_cells = all(map(_ANY_CELL_END.search, lines)) or _has_cells_of_sentences(file)
    return not has_cells and not any(map(_TEXT_HEADING.search, lines))


def is_lone_word(lines: list[str]) -> bool:
    """Return whether the lines hold just one word, which ends no sentence."""
    words = " ".join(lines).split()
    return len(words) == 1 and not syntax.SENTENCE_END.search(words[0])


def first_lines(file: DataFile) -> list[str]:
    """Return the lines by which the formats of tokens are told apart, blank ones included."""
    return list(islice(file.open_text().lines(), _NUM_FIRST_LINES))


def _sample(file: DataFile) -> list[str]:
    return list(islice(filter(str.strip, file.open_text().lines()), _NUM_SAMPLE_LINES))


def _is_sentence(text: str) -> bool:
    return len(text.split()) >= _MIN_SENTENCE_WORDS


def _is_arff(file: DataFile) -> bool:
    content = (line for line in file.open_text().lines() if line.strip()[:1] not in ("", "%"))
    return bool(_ARFF_START.match(next(content, "")))


def _is_fasttext(file: DataFile) -> bool:
    """Return whether the first lines have fastText's labels, with no table's header above."""
    lines = _sample(file)
    if not lines or _FASTTEXT_LABEL.search(lines[0]):
        return bool(lines)
    is_text = " " in lines[0] and "\t" not in lines[0] and not has_suffix(file.path, ".csv")
    return is_text and syntax.share(lines, _FASTTEXT_LABEL.search) >= 0.5


def _has_cells_of_sentences(file: DataFile) -> bool:
    """Return whether the first lines have cells and sentences, as those of CoNLL never do."""
    lines = _sample(file)
    for cell_end in _CELL_ENDS:
        rows = list(map(cell_end.split, lines))
        have_cells = len(rows) > 1 and min(map(len, rows)) > 1
        if have_cells and syntax.share(rows, lambda row: any(map(_is_sentence, row))) >= 0.5:
            return True
    return False


def _headings(line: str, delimiter: str) -> list[str]:
    return [cell.strip('" ').lower() for cell in line.split(delimiter)]


def _has_header_of_tokens(file: DataFile, lines: list[str]) -> bool:
    """Return whether the first line is the header of a table that a tagger can read."""
    header, row, *_ = *lines, "", ""
    for delimiter in DELIMITERS:
        names = _headings(header, delimiter)
        ids = list(filter(_ID_HEADING.fullmatch, names))
        tokens = [name for name in names if name in syntax.TOKEN_HEADINGS]
        tags = list(filter(syntax.TAG_HEADING.fullmatch, names))
        if len(ids + tokens + tags) > 1:
            # CoNLL columns may have a header too, but only blank lines end their sentences.
            has_own_ends = bool(ids) or " " in row or "[" in row
            return delimiter != "\t" or (has_own_ends and not has_sentence_breaks(lines))
    return has_suffix(file.path, ".tsv") and " " not in header and _has_cells_of_sentences(file)


def _delimiter_of_header(file: DataFile) -> str | None:
    """Return the delimiter that makes a line at the top a header with a column of labels."""
    is_expected = expected_headings(file.labels)
    lines = first_lines(file)[:_MAX_HEADER_LINE]
    for index, (line, below) in enumerate(zip_longest(lines, lines[1:], fillvalue="")):
        # A title may come first. But further down, "tags<TAB>O" is likelier to be a token's row.
        for delimiter in DELIMITERS if index == 0 else [mark for mark in ",;" if mark in below]:
            if delimiter in line and any(map(is_expected, _headings(line, delimiter))):
                return delimiter
    return None


def _is_tsv_conll(file: DataFile) -> bool:
    """Return whether a TSV file is CoNLL. It is a table if its first row can be the header."""
    lines = first_lines(file)
    rows = [syntax.split_cells(line) for line in lines if not syntax.is_blank(line)]
    if file.separator is not None or not rows or not looks_like_columns(lines):
        return False
    has_tag = [any(map(syntax.SPAN_TAG.fullmatch, row[1:])) for row in rows if row[0][:1] != "#"]
    if syntax.DOCSTART.match(lines[0]) or (syntax.share(has_tag, bool) > 0.5 and has_tag[0]):
        return True
    if any(cell.strip('"').lower() in LABEL_HEADINGS for cell in rows[0]):
        has_span_tags = are_span_tags({row[-1] for row in rows[1:]})
        return has_span_tags and syntax.is_header(rows[0]) and has_sentence_breaks(lines)
    names_no_heading = file.labels is None or column_number(sole_column(file.labels)) is not None
    return names_no_heading and has_sentence_breaks(lines) and len(rows[-1]) > 1
