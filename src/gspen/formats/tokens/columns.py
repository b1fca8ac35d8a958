"""CoNLL columns: a line per token, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from gspen.formats.text import TextFile
from gspen.formats.tokens.sentences import (
    OPTION,
    SPAN_TAG,
    Sentence,
    TagColumn,
    Tagged,
    TokenFile,
    column_number,
    is_blank,
)

DOCUMENT_START = re.compile(r"[ \t]*(\d+[ \t]+)?-DOCSTART-(?![^ \t])")
NEW_DOCUMENT = re.compile(r"# ?newdoc(?![^ \t])")
NO_TOKEN = re.compile(r"\d+[-.]\d+")  # The ID of a multiword range or an empty node.
SENTENCE_ID = re.compile(r"# ?(?:sent_id|id)(?: ?= ?| )(\S+)")
_SURE_COMMENT = re.compile(r"# (?:[\w.-]+(?: id)? ?=|id [^\t]+\t|newpar\b|newdoc\b)")
_TOKEN_HEADINGS = {"token", "tokens", "word", "words", "form", "text"}
_TAG_HEADING = re.compile(r"((ner|pos|bio|iob|chunk)[-_]?)?(tag|label)s?|ner|[ux]?pos|entity")
_MAX_TAGS = 10_000


def split_words(line: str) -> list[str]:
    """Unlike `str.split`, this leaves Unicode's other spaces in their tokens."""
    return [word for word in line.replace("\t", " ").split(" ") if word]


def split_cells(line: str) -> list[str]:
    """At tabs, if there are any."""
    if "\t" not in line:
        return split_words(line)
    return [cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")]


class Columns(TokenFile):
    """A first pass over the whole file finds its layout, so no guess rests on a few lines."""

    format_name = "CoNLL columns"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        self.has_documents = False
        self._last_cells: set[str] = set()
        self._headings: list[str] = []
        self._heading_line = 0
        self._width, self._example = 1, 0  # The usual number of columns, and a line that has it.
        self._split = split_words
        self._token, self._tag = 0, -1
        self._numbered = False
        self._survey()

    def choose_tags(self, column: TagColumn) -> None:
        headings = [heading.lower() for heading in self._headings]
        number = self._width if column is None else column_number(column)
        if number is None:
            if str(column).lower() not in headings:
                raise self.error(
                    f"no column is named {column!r}; give a number from 1 to {self._width}"
                )
            number = headings.index(str(column).lower()) + 1
        if self._width == 1 or (column is None and number - 1 == self._token):
            raise self.error("the file has tokens, but no column of tags after them")
        if not 1 <= number <= self._width:
            raise self.error(
                f"there is no column {number}; choose one of the {self._width} with {OPTION}"
            )
        if self._width == number == 2:  # So the numbers before the tags are the tokens.
            self._token, self._numbered = 0, False
        if number - 1 == self._token or (number == 1 and self._numbered):
            role = "the tokens" if number - 1 == self._token else "the tokens' numbers"
            raise self.error(f"column {number} holds {role}; columns are counted from 1")
        self.labelled, self._tag = True, number - 1
        self.tag_column = None if column is None else column_number(column) or column

    def understands(self, column: TagColumn) -> bool:
        return not isinstance(column, str) or column.lower() in map(str.lower, self._headings)

    def roles(self) -> dict[str, str]:
        roles = {0: "token numbers"} if self._numbered else {}
        roles |= {self._token: "tokens", self._tag: "tags"}
        names = [f" ({heading})" for heading in self._headings] or [""] * self._width
        return {f"column {at + 1}{name}": roles.get(at, "ignored") for at, name in enumerate(names)}

    def sentences(self) -> Iterator[Sentence]:
        sentence = Sentence()
        for number, line in enumerate(self.source.lines(), 1):
            if is_blank(line) or _starts_document(line):
                document = sentence.document + (not is_blank(line))
                if sentence.tokens:
                    yield sentence
                    sentence = Sentence()
                sentence.document = document
            elif line[0] == "#" and self._is_comment(line, within=bool(sentence.tokens)):
                if found := SENTENCE_ID.match(line):
                    sentence.id = found[1]
            elif number != self._heading_line:
                self._add(sentence, number, self._split(line))
        if sentence.tokens:
            yield sentence

    def as_conll(self, tagged: Tagged, column: TagColumn, names: Sequence[Any]) -> Iterator[str]:
        outside = "O" if "O" in names else "-X-"
        for number, (line, end, tag) in enumerate(self._lines_with_tags(tagged), 1):
            if number == self._heading_line:
                tag = "prediction"
            # conlleval stops at a line that has fewer columns than the rest.
            elif DOCUMENT_START.match(line) and len(self._split(line)) == self._width:
                tag = outside
            if tag is not None:
                line = line.rstrip(" \t")
                line += ("\t" if "\t" in line or self._width == 1 else " ") + tag
            yield line + end

    def _add(self, sentence: Sentence, number: int, cells: list[str]) -> None:
        if len(cells) != self._width:
            raise self.error(
                f"the row has {len(cells)} column(s), but others, such as line {self._example}, "
                f"have {self._width}"
                + "; if a token holds a space, put tabs between the columns"
                * (len(cells) > self._width and self._split is split_words),
                number,
            )
        if self._numbered and not cells[0].isdecimal():
            if NO_TOKEN.fullmatch(cells[0]):
                return
            raise self.error(f"expected the token's number first; found {cells[0]!r}", number)
        if not cells[self._token]:
            raise self.error(f"the token, in column {self._token + 1}, is empty", number)
        sentence.tokens.append(cells[self._token])
        sentence.lines.append(number)
        if self.labelled:
            if not cells[self._tag].strip():
                raise self.error(f"the tag, in column {self._tag + 1}, is empty", number)
            sentence.tags.append(cells[self._tag].strip())

    def _is_comment(self, line: str, *, within: bool) -> bool:
        """Whether a line that starts with # is a comment, rather than a hashtag or the sign."""
        if self._numbered or _SURE_COMMENT.match(line):
            return True
        cells = self._split(line)
        if self._width == 1:
            return len(cells) > 1
        if len(cells) == 1:
            return not within and ("=" in line or not line.strip("#- \t"))
        if within or cells[-1] in self._last_cells or SPAN_TAG.fullmatch(cells[-1]):
            return False
        if len(cells) != self._width:
            return True
        return cells[0] == "#" and "\t" not in line and cells[-1] != cells[-1].upper()

    def _survey(self) -> None:
        by_words, by_tabs = Counter[int](), Counter[int]()
        examples: dict[tuple[bool, int], int] = {}
        first, previous, counting, steps, tabbed, hashed = None, None, 0, 0, 0, None
        for number, line in enumerate(self.source.lines(), 1):
            if is_blank(line) or _starts_document(line):
                self.has_documents |= not is_blank(line)
                previous = None
                continue
            if line[0] == "#":  # It may be a comment, which says nothing of the layout.
                if not _SURE_COMMENT.match(line):
                    hashed = hashed or (number, line)
                continue
            first = first or (number, line)
            words = split_words(line)
            cells = len(split_cells(line)) if "\t" in line else len(words)
            tabbed += "\t" in line.strip(" \t")
            by_words[len(words)] += 1
            by_tabs[cells] += 1
            examples.setdefault((False, len(words)), number)
            examples.setdefault((True, cells), number)
            if len(self._last_cells) < _MAX_TAGS:
                self._last_cells.add(words[-1])
            index = int(words[0]) if words[0].isdecimal() and len(words[0]) < 10 else None
            counting += index is not None and (previous is None or index == previous + 1)
            steps += previous is not None and index == previous + 1
            previous = index
        if first is None:
            self._example, line = hashed or (0, "#")
            self._width = len(split_words(line))
            return
        # Only tabs allow a token with a space in it, or an empty cell.
        tabs = len(by_words) > 1 and 2 * tabbed > by_words.total()
        self._split = split_cells if tabs else split_words
        self._width = (by_tabs if tabs else by_words).most_common(1)[0][0]
        self._example = examples[tabs, self._width]
        if len(cells_above := self._split(first[1])) == self._width and is_heading(cells_above):
            self._heading_line, self._headings = first[0], cells_above
        rows = by_words.total() - bool(self._headings)
        share = 0.6 if steps and self._width > 2 else 0.9
        if counting >= share * rows and self._width > (1 if steps else 2):
            self._token, self._numbered = 1, True
        if self._headings:
            self._token = [name.lower() in _TOKEN_HEADINGS for name in self._headings].index(True)


def is_heading(cells: list[str]) -> bool:
    names = [cell.lower() for cell in cells]
    named = not _TOKEN_HEADINGS.isdisjoint(names[:-1]) and _TAG_HEADING.fullmatch(names[-1])
    # `word POS` could be a token and its Penn tag, but no sentence starts with a possessive.
    return bool(named) and not any(map(SPAN_TAG.fullmatch, cells))


def _starts_document(line: str) -> bool:
    if "-DOCSTART-" in line:
        return bool(DOCUMENT_START.match(line))
    return line[0] == "#" and bool(NEW_DOCUMENT.match(line))
