"""Tokens in a table: a row per sentence, per document, or per token."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from gspen.errors import InputError
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import Cell, cell_text
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import TagColumn, TokenFile, column_number
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.sentence import Sentence
from gspen.formats.tokens.table_columns import Column
from gspen.formats.tokens.table_layout import TableLayout, filled_rows

_UNKNOWN_TAGS = (None, "", -100, "-100")
# The columns that `predict` writes, and the quote that it puts before what could be a formula.
_PREDICTED_COLUMNS = ["sentence_id", "position", "token", "tag"]
_FORMULA_QUOTE = re.compile(r"^'(?=\s*[-+=@＝＋－＠])")


class TokenTable(TokenFile):
    """The reader of tokens, or plain text, in CSV, a workbook, Parquet or JSON."""

    def __init__(self, source: TextFile, sheet: Sheet, segmenter: Segmenter) -> None:
        super().__init__(source)
        self._segmenter = segmenter
        self._num_rows = 0  # Input that is still arriving is read a piece at a time.
        self._sheet = sheet
        self._layout = TableLayout(sheet)

    @property
    def format_name(self) -> str:  # type: ignore[override]
        layout = self._layout
        row = (
            "token" if layout.has_row_per_token else "text" if layout.is_plain_text else "sentence"
        )
        return f"a table with a {row} per row, under {self._tokens.field.name!r}"

    @cached_property
    def has_documents(self) -> bool:  # type: ignore[override]
        layout = self._layout
        if layout.document is not None:
            return True
        if layout.is_plain_text and not self.reads_tags:
            return self._segmenter.splits_sentences
        if not self._tokens.is_list:
            return False
        rows = (record.cells for record, _ in filled_rows(self._sheet))
        return any(self._text_in(row) is not None or _is_nested(self._tokens, row) for row in rows)

    @property
    def has_independent_rows(self) -> bool:
        """Whether no sentence or document goes on from one row to the next."""
        return not self._layout.has_row_per_token and self._layout.document is None

    def select_tags(self, column: TagColumn) -> None:
        if column is not None:
            self._layout = TableLayout(self._sheet, column)
        layout = self._layout
        if layout.tags is None or len(layout.tag_choices) > 1:
            raise layout.tags_error(column)
        name = layout.tags.field.name
        if name in layout.tags.values and layout.tags.has_span_tags:
            raise self.error(f"the heading {name!r} is a tag; without a header, give --no-header")
        if layout.is_plain_text and not layout.tags.has_span_tags:
            raise self.error(
                f"{name!r} does not hold a tag for each token of {self._tokens.field.name!r}; "
                'a tagger takes a tag per token, or spans such as [[0, 3, "PER"]]'
            )
        self.reads_tags = True
        self.tag_column = None if column is None else column_number(name) or name

    def understands(self, column: TagColumn) -> bool:
        if isinstance(column, int) and self._sheet.header_line != 0:
            return False
        return column is None or bool(TableLayout(self._sheet, column).tag_choices)

    def roles(self) -> dict[str, str]:
        layout = self._layout
        roles = {self._id: "copied to predictions"}
        if layout.has_row_per_token:
            roles = {layout.sentence: "sentences", layout.position: "token numbers"}
        roles |= {layout.document: "documents", layout.tags: "tags", layout.tokens: "tokens"}
        return {
            f"{self._sheet.column_noun} {x.field.name!r}": roles.get(x, "ignored")
            for x in layout.columns
        }

    def sentences(self) -> Iterator[Sentence]:
        tag_types: set[type] = set()
        by_rows = self._by_token_rows if self._layout.has_row_per_token else self._by_sentence_rows
        for line, sentence in by_rows():
            tag_types.update(map(type, sentence.tags))
            if {str, int} <= tag_types:
                raise self.error("some tags are text and others numbers; use one kind", line)
            yield sentence

    @property
    def _tokens(self) -> Column:
        if self._layout.tokens is None:
            raise self.error("no column or key holds tokens or text; name it 'tokens' or 'text'")
        return self._layout.tokens

    @cached_property
    def _id(self) -> Column | None:
        return self._named("id") or self._named("sentence_id")

    @cached_property
    def _text(self) -> Column | None:
        return self._tokens if self._layout.is_plain_text else self._named("text")

    def _named(self, heading: str) -> Column | None:
        return next((x for x in self._layout.columns if x.heading == heading), None)

    def _by_sentence_rows(self) -> Iterator[tuple[int, Sentence]]:
        document, previous_id = 0, None
        has_texts = self._layout.is_plain_text and not self.reads_tags
        sheet = self._sheet.verbatim() if has_texts else self._sheet
        for (line, cells), _ in filled_rows(sheet):
            document_id = _cell(self._layout.document, cells)
            document += document_id is None or document_id != previous_id
            previous_id = document_id
            try:
                sentences = self._sentences_in(cells)
            except InputError as error:
                raise self.error(str(error), line) from None
            for sentence in sentences:
                sentence.document = document
                sentence.id = _id_in(self._id, cells)
                sentence.lines = [line]
                sentence.record = None if sentence.text is None else self._num_rows
                yield line, sentence
            self._num_rows += 1

    def _by_token_rows(self) -> Iterator[tuple[int, Sentence]]:
        layout, tokens = self._layout, self._tokens
        layout.check_sentences()
        is_predicted = [column.heading for column in layout.columns] == _PREDICTED_COLUMNS
        is_predicted &= self._sheet.delimiter is not None
        first_position = layout.position and min(layout.position.texts, key=int)
        sentence, document_id = Sentence(), None
        for (line, cells), follows_blank in filled_rows(self._sheet):
            if is_predicted:
                cells = [_FORMULA_QUOTE.sub("", cell_text(cell)) for cell in cells]
            # An id may be written only in the first row that it holds for.
            new_document_id = _id_in(layout.document, cells)
            sentence_id = _id_in(layout.sentence, cells)
            starts_document = new_document_id not in (None, document_id)
            if (
                starts_document
                or sentence_id not in (None, sentence.id)
                or (follows_blank and layout.ends_at_blanks)
                or cell_text(_cell(layout.position, cells)) == first_position
            ):
                if sentence.tokens:
                    yield sentence.lines[0], sentence
                sentence = Sentence(document=sentence.document + starts_document, id=sentence_id)
            if starts_document:
                document_id = new_document_id

            token = cell_text(cells[tokens.field.position])
            if not token:
                raise self.error(f"the token, under {tokens.field.name!r}, is empty", line)
            sentence.tokens.append(token.strip(" ") or token)
            sentence.lines.append(line)
            if self.reads_tags:
                try:
                    sentence.tags.append(_check_tag(_cell(layout.tags, cells)))
                except InputError as error:
                    raise self.error(str(error), line) from None
        if sentence.tokens:
            yield sentence.lines[0], sentence

    def _text_in(self, cells: Sequence[Cell]) -> str | None:
        """Return a row's plain text, if that stands in for its tokens."""
        has_tokens = not self._layout.is_plain_text and _cell(self._tokens, cells) is not None
        if self.reads_tags or has_tokens or self._text is None:
            return None
        text = cells[self._text.field.position]
        is_stored_as_text = isinstance(text, str) or self._sheet.header_line is not None
        return cell_text(text) if is_stored_as_text else None

    def _sentences_in(self, cells: Sequence[Cell]) -> list[Sentence]:
        if (text := self._text_in(cells)) is not None:
            # An empty text keeps its line, so that no id goes missing from the predictions.
            return self._segmenter.cut(text)
        name = self._tokens.field.name
        cell = cells[self._tokens.field.position]
        if cell is None or (self._layout.is_plain_text and not isinstance(cell, str)):
            raise InputError("the row has no tokens, nor a string of text")
        is_nested = _is_nested(self._tokens, cells)
        items: Any = self._tokens.items(cell) or []
        sentences = [Sentence(_check_tokens(name, x)) for x in (items if is_nested else [items])]
        column = self._layout.tags
        if not self.reads_tags or column is None:
            return sentences

        tag_lists = column.items(cells[column.field.position])
        if tag_lists is None or not is_nested:
            tag_lists = [tag_lists] * len(sentences)
        if not isinstance(tag_lists, list) or len(tag_lists) != len(sentences):
            raise InputError(
                f"{column.field.name!r} must hold a list per sentence, as {name!r} does"
            )
        for sentence, tags in zip(sentences, tag_lists, strict=True):
            sentence.tags = _check_tags(column.field.name, tags, len(sentence.tokens))
        return sentences


def _cell(column: Column | None, cells: Sequence[Cell]) -> Cell:
    """Return a row's cell in a column, or None if it is empty or there is no such column."""
    cell = None if column is None else cells[column.field.position]
    return None if cell == "" or cell != cell else cell


def _id_in(column: Column | None, cells: Sequence[Cell]) -> Cell:
    """Return an id as JSON can hold it."""
    cell = _cell(column, cells)
    return cell if isinstance(cell, str | int | float | list | dict | None) else cell_text(cell)


def _is_nested(column: Column, cells: Sequence[Cell]) -> bool:
    cell = cells[column.field.position]
    if isinstance(cell, str):
        return column.is_list and cell.startswith(("[['", '[["'))
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], list)


def _check_tokens(name: str, tokens: object) -> list[str]:
    if not isinstance(tokens, list):
        raise InputError(f"{name!r} must be a list of strings; found {_as_json(tokens)}")
    for token in tokens:
        if not isinstance(token, str):
            raise InputError(f"a token must be a string; found {_as_json(token)}")
    return tokens


def _check_tags(name: str, tags: object, count: int) -> list[str | int | None]:
    if tags is None:
        return [None] * count
    if not isinstance(tags, list):
        raise InputError(f"{name!r} must be a list with a tag per token; found {_as_json(tags)}")
    if len(tags) != count:
        raise InputError(f"there are {count} token(s), but {len(tags)} tag(s) in {name!r}")
    return list(map(_check_tag, tags))


def _check_tag(tag: object) -> str | int | None:
    """Return a name, a whole number, or None for what stands for an unknown tag."""
    if tag in _UNKNOWN_TAGS or tag != tag:
        return None
    if isinstance(tag, str) and tag.strip():
        return tag.strip()
    # pandas writes whole numbers as floats when some are missing.
    if type(tag) is not int and not (isinstance(tag, float) and tag.is_integer()):
        raise InputError(f"a tag must be a name, a whole number or null; found {_as_json(tag)}")
    return int(tag)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=cell_text)[:40]
