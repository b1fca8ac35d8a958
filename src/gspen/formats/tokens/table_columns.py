"""A table's columns, as candidates for its tokens, its tags and the ends of its sentences."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from gspen.errors import InputError
from gspen.formats.label_syntax import parse_printed
from gspen.formats.table import Cell, Field, cell_text, folded
from gspen.formats.tokens.syntax import share
from gspen.schemes import are_span_tags

MOST = 0.9  # A few faulty rows are to be reported, and must not change the layout.

_PRINTED_LIST = re.compile(r"\[.*\]|\{[^\s].*\}|c\(.*\)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_MAX_TAGS = 5000


@dataclass(frozen=True, eq=False)
class Column:
    """A column, with the cells of the first rows that are not blank."""

    field: Field
    cells: Sequence[Cell]

    @cached_property
    def heading(self) -> str:
        return folded(self.field.name)

    @cached_property
    def texts(self) -> list[str]:
        return [cell_text(cell).strip() for cell in self.cells]

    @cached_property
    def is_list(self) -> bool:
        """Whether its cells are lists, which may be written as text."""
        has_lists = any(isinstance(cell, list) for cell in self.cells)
        return has_lists or self._share(_PRINTED_LIST.fullmatch) >= MOST

    @cached_property
    def is_sequence(self) -> bool:
        """Whether its cells are lists, or texts of several words."""
        return self.is_list or self._share(lambda text: len(self._words(text)) > 1) >= 0.5

    @cached_property
    def is_text(self) -> bool:
        return self._share(lambda text: not _WHOLE_NUMBER.fullmatch(text)) > 1 - MOST

    @cached_property
    def rows(self) -> list[list[str]]:
        """The items of each cell. A cell that cannot be parsed has none."""
        rows: list[list[str]] = [[] for _ in self.cells]
        for row, cell in zip(rows, self.cells, strict=True):
            with suppress(InputError):
                items = self.items(cell)
                for item in items if isinstance(items, list) else ():
                    row += map(cell_text, item if isinstance(item, list) else [item])
        return rows

    @cached_property
    def values(self) -> set[str]:
        rows = self.rows if self.is_sequence else [self.texts]
        return {value for row in rows for value in row if value}

    @cached_property
    def has_span_tags(self) -> bool:
        return len(self.values) < _MAX_TAGS and are_span_tags(self.values)

    @cached_property
    def runs(self) -> list[str]:
        """The value of each run of equal cells. An empty cell continues a run."""
        return [value for value, _ in groupby(filter(None, self.texts))]

    @cached_property
    def counts_tokens(self) -> bool:
        """Whether it counts up, and starts again, as the numbers of tokens do."""
        if not all(map(_WHOLE_NUMBER.fullmatch, self.texts)):
            return False
        numbers = list(map(int, self.texts))
        restarts = [number for above, number in pairwise(numbers) if number != above + 1]
        restarts_seldom = self.heading == "position" or 2 * len(restarts) < len(numbers)
        return restarts_seldom and set(restarts) in ({0}, {1})

    def items(self, cell: Cell) -> Cell:
        """Return a cell of a row per sentence as a list, if it can be one. An empty one is None."""
        if isinstance(cell, list | dict):
            return cell
        text = cell_text(cell).strip()
        if not text:
            return None
        if not self.is_list:
            return self._words(text)
        return _parse_list(text) if _PRINTED_LIST.fullmatch(text) else cell

    def alignment(self, other: "Column") -> float:
        """Return the share of rows in which both columns have equally many items."""
        pairs = [pair for pair in zip(self.rows, other.rows, strict=True) if all(pair)]
        return share(pairs, lambda pair: len(pair[0]) == len(pair[1]))

    @cached_property
    def _joins_by_commas(self) -> bool:
        parts = {part.strip() for text in self.texts for part in text.split(",")}
        return len(parts) < _MAX_TAGS and not parts.issuperset(self.texts) and are_span_tags(parts)

    def _words(self, text: str) -> list[str]:
        parts = text.split(",") if self._joins_by_commas else re.split(r"[ \t\r\n]", text)
        return [part.strip(" ") for part in parts if part]

    def _share(self, holds: Callable[[str], object]) -> float:
        return share(list(filter(None, self.texts)), holds)


def _parse_list(text: str) -> Cell:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if re.search(r"""['"\d]\s+\.\.\.\s+['"\d]""", text):
        raise InputError("NumPy has left out the middle of the list; write it with tolist()")
    items = parse_printed(text, None)
    if items is None:
        raise InputError(f"{text[:40]!r} is not a whole list")
    if not isinstance(items, list) or "'" in text or '"' in text:
        return items
    if all(item is None or _WHOLE_NUMBER.fullmatch(str(item)) for item in items):
        return [None if item is None else int(item) for item in items]
    return items
