"""Texts with spans of characters, as doccano, Prodigy and Label Studio export them."""

import ast
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gspen.errors import InputError, warn
from gspen.formats.labels import LABELS_OPTION, LabelSpec
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import cell_text, folded
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import TagColumn, TokenFile, column_number, sole_column
from gspen.formats.tokens.character_spans import Span, check_spans, is_span, parse_span
from gspen.formats.tokens.offset_units import (
    QuotedSpan,
    QuotedText,
    choose_unit,
    count_matching_quotes,
    in_characters,
)
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.sentence import Sentence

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
    place: str  # What messages call the row
    id: object
    text: str
    spans: list[Span] | None  # None if they are unknown, or were not asked for


def holds_spans(sheet: Sheet, labels: LabelSpec | None) -> bool:
    """Return whether a table's annotation is spans of characters, and not labels or tags."""
    with_spans = span_headings(sheet)
    if labels is not None:
        return _heading(sheet, sole_column(labels)) in with_spans
    others = [name for name in _OTHER_LABEL_HEADINGS if name not in with_spans]
    return bool(with_spans) and not _has_labels(sheet, others)


def span_headings(sheet: Sheet) -> list[str]:
    """Return the columns that hold spans of characters."""
    if len(sheet.fields) > _MAX_WIDTH:
        return []
    rows = _first_rows(sheet)
    if _has_tokens(rows) and not any(row.get("text") for row in rows):
        return []  # Then the spans count tokens.
    return _span_columns(rows)


def warn_of_unused_spans(sheet: Sheet) -> None:
    """Say how to choose the spans of a table that is read for its labels or tags."""
    if headings := span_headings(sheet):
        name = "annotations" if "annotations" in headings else headings[0]
        warn(
            f"{sheet.path}: it has labels or tags, so the spans under {name!r} are not learned; "
            f"labels={name!r} (--labels {shlex.quote(name)} on the command line) would take them"
        )


def holds_token_lists(sheet: Sheet) -> bool:
    """Return whether the rows have lists of strings under `tokens`."""
    return _has_tokens(_first_rows(sheet))


def holds_bare_texts(sheet: Sheet) -> bool:
    """Return whether JSON has a text per record, as a tool's tasks do before they have spans."""
    rows = _first_rows(sheet) if sheet.header_line is None else []
    has_texts = any(isinstance(row.get("text"), str) for row in rows)
    return has_texts and not (_has_tokens(rows) or _has_labels(sheet, ("tags", "ner_tags")))


class SpanFile(TokenFile):
    """The reader of a text per row. Its tags are the spans, which `texts` gives."""

    def __init__(self, source: TextFile, sheet: Sheet, segmenter: Segmenter) -> None:
        super().__init__(source)
        self._sheet = sheet.verbatim()
        self._segmenter = segmenter
        self._first_rows = _first_rows(self._sheet)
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
        rows = (self._parse(*numbered) for numbered in _rows(self._sheet))
        if not self.reads_tags:
            yield from (annotated for annotated, _ in rows)
            return
        parsed = list(rows)
        quoted_texts = (QuotedText(x.place, x.text, spans or []) for x, spans in parsed)
        is_workbook = self._sheet.header_line is not None and self._sheet.delimiter is None
        unit = choose_unit(quoted_texts, self.source.path, is_workbook=is_workbook)
        for annotated, quoted in parsed:
            if quoted is None:
                yield annotated
                continue
            try:
                spans = check_spans(in_characters(quoted, annotated.text, unit), annotated.text)
            except InputError as error:
                source = f"the text is under {self._text_heading!r}"
                raise InputError(f"{annotated.place}: {error} ({source})") from None
            yield annotated._replace(spans=spans)

    def sentences(self) -> Iterator[Sentence]:
        for line, place, identifier, text, spans in self.texts():
            for sentence in self._segmenter.cut(text, spans or ()):
                sentence.document = sentence.record = self._num_texts
                sentence.id, sentence.lines, sentence.spans = identifier, [line], spans
                sentence.place = place
                yield sentence
            self._num_texts += 1

    def _find_text_heading(self) -> str:
        """Return the column of texts.

        It is the one that matches most of the spans' quotes. Of several, it is one of the usual,
        or else that of the longest strings.
        """
        sizes: dict[str, int] = {}
        for row in self._first_rows:
            for name, cell in row.items():
                if isinstance(cell, str) and name not in _BOOKKEEPING:
                    sizes[name] = sizes.get(name, 0) + len(cell)
        with_spans = _span_columns(self._first_rows)
        for name in with_spans:
            sizes.pop(name, None)
        if not sizes:
            raise self.error("no column or key holds the spans' texts; name it 'text'")
        matches = dict.fromkeys(sizes, 0)
        for row in self._first_rows:
            spans = _readable_spans(row, with_spans)
            for name in sizes:
                if isinstance(row.get(name), str):
                    matches[name] += count_matching_quotes(spans, row[name])
        most = max(matches.values())
        best = [name for name in sizes if matches[name] == most]
        usual = (name for name in _TEXT_HEADINGS if name in best)
        return next(usual, max(best, key=sizes.__getitem__))

    def _parse(
        self, line: int, number: int, row: Row
    ) -> tuple[AnnotatedText, list[QuotedSpan] | None]:
        identifier = None if row.get("id") == "" else row.get("id")
        if not isinstance(identifier, str | int | float | list | dict | None):
            identifier = cell_text(identifier)
        place = self._place(line, number, identifier)
        text = row.get(self._text_heading)
        if self._sheet.header_line is not None:
            text = cell_text(text)
        if not isinstance(text, str):
            raise InputError(f"{place}: the row has no string under {self._text_heading!r}")
        annotated = AnnotatedText(line, place, identifier, text, None)
        try:
            items = _span_items(row, self._span_heading) if self.reads_tags else None
            return annotated, None if items is None else list(map(_quoted_span, items))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None

    def _place(self, line: int, number: int, identifier: object) -> str:
        """Return what messages call a row. All those of a JSON array may be on one line."""
        place = f"{self.source.path}, line {line}"
        if not self._sheet.is_array:
            return place
        place += f", row {number}"
        return place if identifier is None else f"{place} (id {identifier!r:.40})"


def _own_rows(sheet: Sheet) -> Iterator[tuple[int, int, Row]]:
    """Yield each row that is not blank by heading, after its line and its number from 1."""
    headings = [folded(field.name) for field in sheet.fields]
    # JSON and Parquet can tell an empty text, which is an example, from no value.
    blanks = (None,) if sheet.header_line is None else (None, "")
    for number, (line, cells) in enumerate(sheet.records(), 1):
        if any(cell not in blanks for cell in cells):
            yield line, number, dict(zip(headings, cells, strict=True))


def _rows(sheet: Sheet) -> Iterator[tuple[int, int, Row]]:
    """Yield what `_own_rows` does. A task of Label Studio gains the keys of its `data`."""
    for line, number, row in _own_rows(sheet):
        if _is_task(row):
            data = {folded(key): value for key, value in row["data"].items()}
            own = {key: row[key] for key in _TASK_KEYS if row.get(key) is not None}
            yield line, number, data | own
        else:
            yield line, number, row


def _has_labels(sheet: Sheet, headings: Sequence[str]) -> bool:
    """Return whether one of these columns is filled. A task's `data` is input, not annotation."""
    rows = (row for _, _, row in islice(_own_rows(sheet), _NUM_FIRST_ROWS))
    return any(row.get(name) not in (None, "", [], "[]") for row in rows for name in headings)


def _is_task(row: Row) -> bool:
    return isinstance(row.get("data"), dict) and not isinstance(row.get("text"), list)


def _first_rows(sheet: Sheet) -> list[Row]:
    return [row for _, _, row in islice(_rows(sheet), _NUM_FIRST_ROWS)]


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
    # Prodigy and Label Studio leave out a list that is empty, and pandas then has NaN.
    if cell is None or cell == "" or cell != cell:
        is_annotated = row.get("answer") == "accept" or row.get("annotation_id") not in (None, "")
        return [] if is_annotated else None
    if cell == [] and _is_task(row):
        return None
    items = _items_of_cell(cell)
    if items is None:
        return None
    return [x for x in items if not (isinstance(x, dict) and x.get("answer") == "reject")]


def _readable_spans(row: Row, headings: list[str]) -> list[QuotedSpan]:
    """Return a row's spans in these columns. A fault is reported later, if its column is read."""
    spans: list[QuotedSpan] = []
    for heading in headings:
        with suppress(InputError):
            spans.extend(map(_quoted_span, _span_items(row, heading) or ()))
    return spans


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
