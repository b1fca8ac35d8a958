"""CoNLL columns: a line per token, and a blank line after each sentence."""

from collections.abc import Iterator, Sequence

from gspen.formats.labels import LABELS_OPTION
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import Predictions, TagColumn, TokenFile, column_number
from gspen.formats.tokens.column_layout import detect_layout
from gspen.formats.tokens.sentence import Sentence
from gspen.formats.tokens.syntax import (
    DOCSTART,
    RANGE_OR_EMPTY_NODE,
    SENTENCE_ID_COMMENT,
    is_blank,
    starts_document,
)


class ConllColumns(TokenFile):
    """The reader of any number of columns. Unless told otherwise, it takes the last for tags."""

    format_name = "CoNLL columns"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        self._layout = detect_layout(source.lines())
        self._tag_index = -1
        self.has_documents = self._layout.has_documents

    def select_tags(self, column: TagColumn) -> None:
        layout = self._layout
        number = self._number_of(column)
        if layout.width == 1 or (column is None and number - 1 == layout.token_index):
            raise self.error("the file has tokens, but no column of tags after them")
        if not 1 <= number <= layout.width:
            raise self.error(
                f"there is no column {number}; choose one of the {layout.width} with "
                f"{LABELS_OPTION}"
            )
        if layout.width == number == 2:  # So any numbers before the tags are the tokens.
            layout.token_index = 0
            layout.is_numbered = False
        holds_tokens = number - 1 == layout.token_index
        if holds_tokens or (number == 1 and layout.is_numbered):
            role = "the tokens" if holds_tokens else "the tokens' numbers"
            raise self.error(f"column {number} holds {role}; columns are counted from 1")
        self.reads_tags = True
        self.tag_column = column_number(column) or column
        self._tag_index = number - 1

    def understands(self, column: TagColumn) -> bool:
        return not isinstance(column, str) or column.lower() in map(str.lower, self._layout.header)

    def roles(self) -> dict[str, str]:
        layout = self._layout
        role_of_index = {0: "token numbers"} if layout.is_numbered else {}
        role_of_index |= {layout.token_index: "tokens", self._tag_index: "tags"}
        roles = {}
        for index in range(layout.width):
            heading = f" ({layout.header[index]})" if layout.header else ""
            roles[f"column {index + 1}{heading}"] = role_of_index.get(index, "ignored")
        return roles

    def sentences(self) -> Iterator[Sentence]:
        layout = self._layout
        sentence = Sentence()
        for number, line in enumerate(self.source.lines(), self.source.first_line):
            if is_blank(line) or starts_document(line):
                if sentence.tokens:
                    yield sentence
                    sentence = Sentence(document=sentence.document)
                if starts_document(line):
                    sentence.document += 1
            elif line[0] == "#" and layout.is_comment(line, in_sentence=bool(sentence.tokens)):
                if match := SENTENCE_ID_COMMENT.match(line):
                    sentence.id = match[1]
            elif number != layout.header_line:
                self._add_row(sentence, number, layout.split(line))
        if sentence.tokens:
            yield sentence

    def as_conll(
        self, predictions: Predictions, column: TagColumn, model_tags: Sequence[object]
    ) -> Iterator[str]:
        """Yield the file's own lines, with the predictions as one more column."""
        layout = self._layout
        lines = self._lines_with_tags(predictions)
        for number, (line, line_end, tag) in enumerate(lines, self.source.first_line):
            if number == layout.header_line:
                tag = "prediction"
            elif DOCSTART.match(line) and len(layout.split(line)) == layout.width:
                # conlleval stops at a line that has fewer columns than the rest.
                tag = "O" if "O" in model_tags else "-X-"
            if tag is not None:
                line = line.rstrip(" \t")
                separator = "\t" if "\t" in line or layout.width == 1 else " "
                line += separator + tag
            yield line + line_end

    def _number_of(self, column: TagColumn) -> int:
        """Return the number, from 1, of a column that may be given by its heading."""
        if column is None:
            return self._layout.width
        if (number := column_number(column)) is not None:
            return number
        headings = [heading.lower() for heading in self._layout.header]
        if str(column).lower() not in headings:
            raise self.error(
                f"no column is named {column!r}; give a number from 1 to {self._layout.width}"
            )
        return headings.index(str(column).lower()) + 1

    def _add_row(self, sentence: Sentence, number: int, cells: list[str]) -> None:
        layout = self._layout
        if len(cells) != layout.width:
            cause = (
                f"the row has {len(cells)} column(s), but others, such as line "
                f"{layout.example_line}, have {layout.width}"
            )
            if len(cells) > layout.width and not layout.splits_at_tabs:
                cause += "; if a token holds a space, put tabs between the columns"
            raise self.error(cause, number)
        if layout.is_numbered and not cells[0].isdecimal():
            if RANGE_OR_EMPTY_NODE.fullmatch(cells[0]):
                return
            raise self.error(f"expected the token's number first; found {cells[0]!r}", number)
        token = cells[layout.token_index]
        if not token:
            raise self.error(f"the token, in column {layout.token_index + 1}, is empty", number)
        sentence.tokens.append(token)
        sentence.lines.append(number)
        if self.reads_tags:
            tag = cells[self._tag_index].strip()
            if not tag:
                raise self.error(f"the tag, in column {self._tag_index + 1}, is empty", number)
            sentence.tags.append(tag)
