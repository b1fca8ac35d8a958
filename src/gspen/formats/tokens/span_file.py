"""Texts with spans of characters, as doccano, Prodigy and Label Studio export them."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gspen.errors import InputError
from gspen.formats.labels import LABELS_OPTION, LabelSpec
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import cell_text, folded
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import TagColumn, TokenFile, column_number, sole_column
from gspen.formats.tokens.character_spans import Span, check_spans, is_span, parse_span
from gspen.formats.tokens.offset_units import QuotedSpan, choose_unit, in_characters
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.sentence import Sentence
from gspen.formats.tokens.table_layout import filled_rows

Row = dict[str, Any]

_NESTED = re.compile(r"\s*(\[\s*[\[({]|\{\s*.entities)")
_NUM_FIRST_ROWS = 1000
_MAX_WIDTH = 200  # A wider table holds features.
_TEXT_HEADINGS = ("text", "data", "content", "sentence")
_SPAN_HEADINGS = ("spans", "entities", "label", "labels", "annotations", "completions")
_OTHER_LABEL_HEADINGS = ("labels", "label", "tags", "ner_tags", "cats")
_TASK_KEYS = ("id", "data", *_SPAN_HEADINGS, *_OTHER_LABEL_HEADINGS)
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "answer")


class AnnotatedText(NamedTuple):
    line: int
    id: object
    text: str
    spans: list[Span] | None  # None if they are unknown, or were not asked for


def holds_spans(sheet: Sheet, labels: LabelSpec | None) -> bool:
    """Return whether a table's annotation is spans of characters, and not labels or tags."""
    if len(sheet.fields) > _MAX_WIDTH:
        return False
    rows = _first_rows(sheet)
    if _has_tokens(rows) and not any(row.get("text") for row in rows):
        return False  # Then the spans count tokens.
    with_spans = _span_columns(rows)
    if labels is not None:
        return _heading(sheet, sole_column(labels)) in with_spans
    others = [name for name in _OTHER_LABEL_HEADINGS if name not in with_spans]
    has_labels = any(row.get(name) not in (None, "", [], "[]") for row in rows for name in others)
    return bool(with_spans) and not has_labels


def holds_token_lists(sheet: Sheet) -> bool:
    """Return whether the rows have lists of strings under `tokens`."""
    return _has_tokens(_first_rows(sheet))


def holds_bare_texts(sheet: Sheet) -> bool:
    """Return whether JSON has a text per record, as a tool's tasks do before they have spans."""
    rows = _first_rows(sheet) if sheet.header_line is None else []
    has_tags = any(row.get(name) for row in rows for name in ("tags", "ner_tags"))
    has_texts = any(isinstance(row.get("text"), str) for row in rows)
    return has_texts and not (_has_tokens(rows) or has_tags)


class SpanFile(TokenFile):
    """The reader of a text per row. Its tags are the spans, which `texts` gives."""

    def __init__(self, source: TextFile, sheet: Sheet, segmenter: Segmenter) -> None:
        super().__init__(source)
        self._sheet = sheet
        self._segmenter = segmenter
        self._first_rows = _first_rows(sheet)
        self._span_heading = ""
        self._text_heading = self._find_text_heading()
        self._num_texts = 0  # Input that is still arriving is read a piece at a time.
        self.has_documents = segmenter.splits_sentences
        self.format_name = f"a table with a text per row, under {self._text_heading!r}"

    def select_tags(self, column: TagColumn) -> None:
        headings = [folded(field.name) for field in self._sheet.fields]
        if column is None:
            usual = [name for name in _SPAN_HEADINGS if name in headings]
            choices = _span_columns(self._first_rows) or usual[:1]
            if "annotations" in choices:  # Label Studio's drafts and predictions are not the truth.
                choices = ["annotations"]
        else:
            choices = [name for name in headings if name == _heading(self._sheet, column)]
        if len(choices) != 1:
            cause = f"any of {choices} could hold" if choices else "no column or key holds"
            raise self.error(f"{cause} the spans; choose with {LABELS_OPTION}")
        self.reads_tags = True
        self._span_heading = choices[0]
        self.tag_column = None if column is None else choices[0]

    def understands(self, column: TagColumn) -> bool:
        return column in _span_columns(self._first_rows)

    def roles(self) -> dict[str, str]:
        roles = {"id": "copied to predictions", "answer": "only accepted rows count"}
        roles |= {self._text_heading: "texts", self._span_heading: "spans"}
        if "data" not in roles and any(_is_task(row) for row in self._first_rows):
            roles["data"] = "texts"
        return {
            f"{self._sheet.column_noun} {field.name!r}": roles.get(folded(field.name), "ignored")
            for field in self._sheet.fields
        }

    def texts(self) -> Iterator[AnnotatedText]:
        """Yield the rows. Their spans are checked, and count characters as Python does."""
        rows = (self._parse(line, row) for line, row in _rows(self._sheet))
        if not self.reads_tags:
            yield from (annotated for annotated, _ in rows)
            return
        parsed = list(rows)
        unit = choose_unit(((x.text, spans or []) for x, spans in parsed), self.source.path)
        for annotated, quoted in parsed:
            if quoted is None:
                yield annotated
                continue
            try:
                spans = check_spans(in_characters(quoted, annotated.text, unit), annotated.text)
            except InputError as error:
                raise self.error(str(error), annotated.line) from None
            yield annotated._replace(spans=spans)

    def sentences(self) -> Iterator[Sentence]:
        for line, identifier, text, spans in self.texts():
            for sentence in self._segmenter.cut(text, spans or ()):
                sentence.document = sentence.record = self._num_texts
                sentence.id, sentence.lines, sentence.spans = identifier, [line], spans
                yield sentence
            self._num_texts += 1

    def _find_text_heading(self) -> str:
        """Return the column of texts: one of the usual, or else that of the longest strings."""
        sizes: dict[str, int] = {}
        for row in self._first_rows:
            for name, cell in row.items():
                if isinstance(cell, str) and name not in _BOOKKEEPING:
                    sizes[name] = sizes.get(name, 0) + len(cell)
        for name in _span_columns(self._first_rows):
            sizes.pop(name, None)
        if not sizes:
            raise self.error("no column or key holds the spans' texts; name it 'text'")
        usual = (name for name in _TEXT_HEADINGS if name in sizes)
        return next(usual, max(sizes, key=sizes.__getitem__))

    def _parse(self, line: int, row: Row) -> tuple[AnnotatedText, list[QuotedSpan] | None]:
        text = row.get(self._text_heading)
        if self._sheet.header_line is not None:
            text = cell_text(text)
        if not isinstance(text, str):
            raise self.error(f"the row has no string under {self._text_heading!r}", line)
        identifier = row.get("id")
        if not isinstance(identifier, str | int | float | list | dict | None):
            identifier = cell_text(identifier)
        annotated = AnnotatedText(line, None if identifier == "" else identifier, text, None)
        try:
            items = _span_items(row, self._span_heading) if self.reads_tags else None
            return annotated, None if items is None else list(map(_quoted_span, items))
        except InputError as error:
            raise self.error(str(error), line) from None


def _rows(sheet: Sheet) -> Iterator[tuple[int, Row]]:
    """Yield each row by heading. A task of Label Studio gains the keys of its `data`."""
    headings = [folded(field.name) for field in sheet.fields]
    for (line, cells), _ in filled_rows(sheet):
        row: Row = dict(zip(headings, cells, strict=True))
        if _is_task(row):
            data = {folded(key): value for key, value in row["data"].items()}
            row = data | {key: row[key] for key in _TASK_KEYS if row.get(key) is not None}
        yield line, row


def _is_task(row: Row) -> bool:
    return isinstance(row.get("data"), dict) and not isinstance(row.get("text"), list)


def _first_rows(sheet: Sheet) -> list[Row]:
    return [row for _, row in islice(_rows(sheet), _NUM_FIRST_ROWS)]


def _heading(sheet: Sheet, column: TagColumn) -> str:
    number = column_number(column)
    if number is not None and 1 <= number <= len(sheet.fields):
        return folded(sheet.fields[number - 1].name)
    return folded(str(column))


def _span_columns(rows: list[Row]) -> list[str]:
    """Return the columns in which some row has a span."""
    names: dict[str, None] = {}
    for row in rows:
        for name, cell in row.items():
            is_nested = isinstance(cell, str) and _NESTED.match(cell)
            if name not in names and (is_nested or isinstance(cell, list | dict)):
                with suppress(InputError):
                    if any(map(is_span, _items_of_cell(cell) or ())):
                        names[name] = None
    return list(names)


def _has_tokens(rows: list[Row]) -> bool:
    return any(isinstance(token, str) for row in rows for token in _as_list(row, "tokens"))


def _as_list(row: Row, name: str) -> list[Any]:
    return row[name] if isinstance(row.get(name), list) else []


def _span_items(row: Row, heading: str) -> list[Any] | None:
    """Return a row's spans as they are written, or None if it was not annotated."""
    if row.get("answer") in ("reject", "ignore"):
        return None
    cell = row.get(heading)
    if cell is None or cell == "":  # Prodigy and Label Studio leave out a list that is empty.
        is_annotated = row.get("answer") == "accept" or row.get("annotation_id") not in (None, "")
        return [] if is_annotated else None
    if cell == [] and _is_task(row):
        return None
    items = _items_of_cell(cell)
    if items is None:
        return None
    return [x for x in items if not (isinstance(x, dict) and x.get("answer") == "reject")]


def _items_of_cell(cell: object) -> list[Any] | None:
    """Return a cell's spans. Of Label Studio's annotations, the ground truth or the last counts."""
    items = _parse_list(cell) if isinstance(cell, str) else cell
    if isinstance(items, dict) and "entities" in items:  # As spaCy's examples have them.
        items = items["entities"]
    if not isinstance(items, list):
        raise InputError(f"expected a list of spans; found {cell!r:.60}")
    if not (items and all(isinstance(item, dict) and "result" in item for item in items)):
        return items
    done = [item for item in items if not (item.get("was_cancelled") or item.get("skipped"))]
    if not done:
        return None
    annotation = next((item for item in done if item.get("ground_truth")), done[-1])
    results = [item for item in _as_list(annotation, "result") if isinstance(item, dict)]
    return [result["value"] for result in results if is_span(result.get("value"))]


def _parse_list(text: str) -> object:
    """Parse a cell of CSV, which holds JSON or what Python prints."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    return text


def _quoted_span(item: object) -> QuotedSpan:
    quote = item.get("text") if isinstance(item, Mapping) else None
    return QuotedSpan(parse_span(item), quote if isinstance(quote, str) else None)
