"""CoNLL-U (universaldependencies.org/format.html), and CoNLL-X, which has the same ten columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gspen.formats.compression import has_suffix
from gspen.formats.labels import LABELS_OPTION
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import Predictions, TagColumn, TokenFile, column_number
from gspen.formats.tokens.sentence import Sentence
from gspen.formats.tokens.syntax import (
    NEWDOC_COMMENT,
    RANGE_OR_EMPTY_NODE,
    SENTENCE_ID_COMMENT,
    SPAN_TAG,
    is_blank,
    split_cells,
)
from gspen.schemes import are_span_tags

_TEN_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_COLUMNS_COMMENT = re.compile(r"# ?global\.columns ?=(.*)")
_ID_AND_HEAD = re.compile(r"\d+([-.]\d+)? (\d+|_)")
_UNIVERSAL_TAG = re.compile(
    "ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X"
)
_MAX_KEYS_SHOWN = 8


def is_conllu(path: Path, lines: list[str]) -> bool:
    """Return whether a file declares its columns, or most of its first rows have the usual ten."""
    filled = [line for line in lines if not is_blank(line)]
    if filled and _COLUMNS_COMMENT.match(filled[0]):
        return True
    rows = [split_cells(line) for line in filled if line[0] != "#"]
    fitting = [cells for cells in rows if len(cells) == len(_TEN_COLUMNS)]
    if not has_suffix(path, ".conllu"):
        head = _TEN_COLUMNS.index("HEAD")
        fitting = [row for row in fitting if _ID_AND_HEAD.fullmatch(f"{row[0]} {row[head]}")]
    counts_from_zero = any(cells[0] == "0" for cells in rows)
    return 2 * len(fitting) > len(rows) and not counts_from_zero


class Conllu(TokenFile):
    """The reader of CoNLL-U. Its tags are in a column, by default UPOS, or under a key in MISC."""

    format_name = "CoNLL-U"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        declared = _COLUMNS_COMMENT.match(next(source.lines(), ""))
        self._columns = declared[1].upper().split() if declared else list(_TEN_COLUMNS)
        if self._columns[:1] != ["ID"] or "FORM" not in self._columns:
            raise self.error("global.columns must start with ID, and have FORM", 1)
        self.has_documents = any(map(NEWDOC_COMMENT.match, source.lines()))
        self._token_index = self._columns.index("FORM")
        self._tag_index = -1
        self._misc_key = ""
        self._tag_if_absent: str | None = None

    def select_tags(self, column: TagColumn) -> None:
        if (number := column_number(column)) is not None:
            if not 1 <= number <= len(self._columns):
                raise self.error(f"there is no column {number}; the file has {len(self._columns)}")
            column = self._columns[number - 1]
        name = "UPOS" if column is None else str(column).strip()
        if name.upper() in ("ID", "FORM"):
            raise self.error(f"column {name.upper()} holds no tags; columns are counted from 1")
        if name.upper() in self._columns:
            self.tag_column = name.upper()
            self._tag_index = self._columns.index(name.upper())
        else:
            self._select_misc_key(name)
        self.reads_tags = True

    def understands(self, column: TagColumn) -> bool:
        return not isinstance(column, int)

    def roles(self) -> dict[str, str]:
        tags = "tags"
        if self._misc_key:
            absent = self._tag_if_absent or "unknown"
            tags += f", as {self._misc_key}= ({absent} where it is absent)"
        roles = {0: "token numbers", self._token_index: "tokens", self._tag_index: tags}
        return {name: roles.get(index, "ignored") for index, name in enumerate(self._columns)}

    def sentences(self) -> Iterator[Sentence]:
        sentence = Sentence()
        for number, line in enumerate(self.source.lines(), self.source.first_line):
            if is_blank(line) or NEWDOC_COMMENT.match(line):
                if sentence.tokens:
                    yield sentence
                    sentence = Sentence(document=sentence.document)
                if NEWDOC_COMMENT.match(line):
                    sentence.document += 1
            elif line[0] != "#":
                self._add_row(sentence, number, split_cells(line))
            elif match := SENTENCE_ID_COMMENT.match(line):
                sentence.id = match[1]
        if sentence.tokens:
            yield sentence

    def as_conll(
        self, predictions: Predictions, column: TagColumn, model_tags: Sequence[object]
    ) -> Iterator[str]:
        """Yield the file's own lines, with the predictions in the column of training."""
        target = column if isinstance(column, str) else _usual_column(list(map(str, model_tags)))
        in_misc = target.upper() not in self._columns
        if in_misc and "MISC" not in self._columns:
            raise self.error(f"there is no column {target}, nor MISC, to write the tags in")
        index = self._columns.index("MISC" if in_misc else target.upper())
        for line, line_end, tag in self._lines_with_tags(predictions):
            if tag is not None:
                cells = split_cells(line)
                cells[index] = _with_entry(cells[index], target, tag) if in_misc else tag
                line = "\t".join(cells)
            yield line + line_end

    def _add_row(self, sentence: Sentence, number: int, cells: list[str]) -> None:
        if len(cells) != len(self._columns):
            cause = f"the row has {len(cells)} column(s), but CoNLL-U has {len(self._columns)}"
            raise self.error(f"{cause}, with tabs between them", number)
        expected_id = str(len(sentence.tokens) + 1)
        if cells[0] != expected_id:
            if RANGE_OR_EMPTY_NODE.fullmatch(cells[0]):
                return
            hint = "; a blank line must end each sentence" if cells[0] == "1" else ""
            raise self.error(f"expected the ID {expected_id}; found {cells[0]!r}{hint}", number)
        if not cells[self._token_index]:
            raise self.error("the token, in column FORM, is empty", number)
        sentence.tokens.append(cells[self._token_index])
        sentence.lines.append(number)
        if self.reads_tags:
            sentence.tags.append(self._tag_in(cells[self._tag_index]))

    def _tag_in(self, cell: str) -> str | None:
        tag = _entries(cell).get(self._misc_key, self._tag_if_absent) if self._misc_key else cell
        return None if tag in ("_", "") else tag

    def _select_misc_key(self, name: str) -> None:
        values_of_key = self._misc_values()
        matches = [key for key in values_of_key if key.lower() == name.lower()]
        if not matches:
            choices = [*self._columns[2:], *sorted(values_of_key)[:_MAX_KEYS_SHOWN]]
            raise self.error(
                f"{name!r} is neither a column nor a key in MISC; choose one of "
                f"{', '.join(choices)} with {LABELS_OPTION}"
            )
        self._tag_index = self._columns.index("MISC")
        self._misc_key = name if name in matches else matches[0]
        self.tag_column = self._misc_key
        # Some treebanks mark only the tokens that are in an entity.
        tags = values_of_key[self._misc_key] - {"_"}
        if tags and "O" not in tags and all(map(SPAN_TAG.fullmatch, tags)):
            self._tag_if_absent = "O"

    def _misc_values(self) -> dict[str, set[str]]:
        """Return every key of the column MISC, with the values that it has."""
        if "MISC" not in self._columns:
            return {}
        index = self._columns.index("MISC")
        values_of_key = defaultdict(set)
        for line in self.source.lines():
            cells = split_cells(line)
            if not line.startswith("#") and len(cells) == len(self._columns):
                for key, value in _entries(cells[index]).items():
                    values_of_key[key].add(value)
        return values_of_key


def _entries(misc: str) -> dict[str, str]:
    """Parse a cell such as "NER=B-PER|SpaceAfter=No"."""
    parts = (entry.partition("=") for entry in misc.split("|"))
    return {key: value for key, equals, value in parts if equals}


def _with_entry(misc: str, key: str, tag: str) -> str:
    """Return a cell of MISC with this entry in place of any that has its key."""
    entries = [] if misc in ("_", "") else misc.split("|")
    kept = [entry for entry in entries if entry.partition("=")[0].lower() != key.lower()]
    return "|".join([*kept, f"{key}={tag}"])


def _usual_column(model_tags: list[str]) -> str:
    """Return the column or key for the tags of a model that was not trained on CoNLL-U."""
    if are_span_tags(model_tags):
        return "NER"
    return "UPOS" if all(map(_UNIVERSAL_TAG.fullmatch, model_tags)) else "XPOS"
