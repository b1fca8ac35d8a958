"""The layout of a file of CoNLL columns. It is found from the whole file, not from a few lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gspen.formats.tokens.syntax import (
    SPAN_TAG,
    TOKEN_HEADINGS,
    is_blank,
    is_header,
    split_cells,
    split_words,
    starts_document,
)

_SURE_COMMENT = re.compile(r"# (?:[\w.-]+(?: id)? ?=|id [^\t]+\t|newpar\b|newdoc\b)")
_MAX_LAST_CELLS = 10_000
_MAX_DIGITS = 9


@dataclass
class ColumnLayout:
    """How to read a file's rows.

    Attributes:
        width: The usual number of columns.
        example_line: A line that has so many.
        has_documents: Whether any line starts a document.
        splits_at_tabs: Whether spaces are part of a cell.
        is_numbered: Whether the first column counts each sentence's tokens.
        token_index: The column of the tokens, from 0.
        header: The columns' names, if the first row gives them.
        header_line: The line of that row, or 0.
        last_cells: What rows end in, which are likely to be tags.
    """

    width: int
    example_line: int
    has_documents: bool
    splits_at_tabs: bool = False
    is_numbered: bool = False
    token_index: int = 0
    header: list[str] = field(default_factory=list)
    header_line: int = 0
    last_cells: set[str] = field(default_factory=set)

    def split(self, line: str) -> list[str]:
        return split_cells(line) if self.splits_at_tabs else split_words(line)

    def is_comment(self, line: str, *, in_sentence: bool) -> bool:
        """Return whether a line that starts with # is a comment, and no hashtag or number sign."""
        if self.is_numbered or _SURE_COMMENT.match(line):
            return True
        cells = self.split(line)
        if self.width == 1:
            return len(cells) > 1
        if len(cells) == 1:
            return not in_sentence and ("=" in line or not line.strip("#- \t"))
        ends_in_tag = cells[-1] in self.last_cells or SPAN_TAG.fullmatch(cells[-1])
        if in_sentence or ends_in_tag:
            return False
        if len(cells) != self.width:
            return True
        return cells[0] == "#" and "\t" not in line and cells[-1] != cells[-1].upper()


def detect_layout(lines: Iterable[str]) -> ColumnLayout:
    """Return the layout that most of these lines have."""
    survey = _Survey()
    survey.read(lines)
    if survey.first_row is None:
        number, line = survey.first_hash_line or (0, "#")
        return ColumnLayout(len(split_words(line)), number, survey.has_documents)

    num_rows = survey.word_widths.total()
    # Only tabs allow a token with a space in it, or an empty cell.
    splits_at_tabs = len(survey.word_widths) > 1 and 2 * survey.num_with_tabs > num_rows
    widths = survey.cell_widths if splits_at_tabs else survey.word_widths
    examples = survey.line_of_cell_width if splits_at_tabs else survey.line_of_word_width
    width = widths.most_common(1)[0][0]
    layout = ColumnLayout(
        width, examples[width], survey.has_documents, splits_at_tabs, last_cells=survey.last_cells
    )

    first_number, first_line = survey.first_row
    first_cells = layout.split(first_line)
    if len(first_cells) == width and is_header(first_cells):
        layout.header = first_cells
        layout.header_line = first_number
        num_rows -= 1

    # Numbers may be tokens too. It takes less to tell if they rise, and other columns are left.
    rises = survey.num_rises > 0
    min_share = 0.6 if rises and width > 2 else 0.9
    min_width = 2 if rises else 3
    layout.is_numbered = survey.num_counting >= min_share * num_rows and width >= min_width
    if layout.header:
        layout.token_index = [name.lower() in TOKEN_HEADINGS for name in layout.header].index(True)
    elif layout.is_numbered:
        layout.token_index = 1
    return layout


class _Survey:
    """Counts over a file's rows. A line that starts with # may be a comment, and is left out."""

    def __init__(self) -> None:
        self.has_documents = False
        self.first_row: tuple[int, str] | None = None
        self.first_hash_line: tuple[int, str] | None = None  # of those that may be rows
        self.word_widths = Counter[int]()
        self.cell_widths = Counter[int]()
        self.line_of_word_width: dict[int, int] = {}
        self.line_of_cell_width: dict[int, int] = {}
        self.num_with_tabs = 0
        self.last_cells: set[str] = set()
        self.num_counting = 0  # rows that start with a number which begins or continues a count
        self.num_rises = 0  # those of them that continue it

    def read(self, lines: Iterable[str]) -> None:
        previous_index = None
        for number, line in enumerate(lines, 1):
            if is_blank(line):
                previous_index = None
            elif starts_document(line):
                self.has_documents = True
                previous_index = None
            elif line[0] != "#":
                previous_index = self._add_row(number, line, previous_index)
            elif self.first_hash_line is None and not _SURE_COMMENT.match(line):
                self.first_hash_line = number, line

    def _add_row(self, number: int, line: str, previous_index: int | None) -> int | None:
        """Count a row, and return the number that it starts with, if any."""
        if self.first_row is None:
            self.first_row = number, line
        words = split_words(line)
        num_cells = len(split_cells(line)) if "\t" in line else len(words)
        self.word_widths[len(words)] += 1
        self.cell_widths[num_cells] += 1
        self.line_of_word_width.setdefault(len(words), number)
        self.line_of_cell_width.setdefault(num_cells, number)
        self.num_with_tabs += "\t" in line.strip(" \t")
        if len(self.last_cells) < _MAX_LAST_CELLS:
            self.last_cells.add(words[-1])

        if not words[0].isdecimal() or len(words[0]) > _MAX_DIGITS:
            return None
        index = int(words[0])
        rises = previous_index is not None and index == previous_index + 1
        self.num_counting += rises or previous_index is None
        self.num_rises += rises
        return index
