"""CoNLL-U (universaldependencies.org/format.html), and CoNLL-X, which has the same ten columns."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gspen.formats.text import TextFile
from gspen.formats.tokens.columns import NEW_DOCUMENT, NO_TOKEN, SENTENCE_ID, split_cells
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

NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
DECLARATION = re.compile(r"# ?global\.columns ?=(.*)")
_UNIVERSAL_TAG = re.compile(
    "ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X"
)


class Conllu(TokenFile):
    format_name = "CoNLL-U"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        declared = DECLARATION.match(next(source.lines(), ""))
        self._names = declared[1].upper().split() if declared else list(NAMES)
        if self._names[:1] != ["ID"] or "FORM" not in self._names:
            raise self.error("global.columns must start with ID, and have FORM", 1)
        self.has_documents = any(map(NEW_DOCUMENT.match, source.lines()))
        self._tag, self._key = -1, ""
        self._absent: str | None = None

    def choose_tags(self, column: TagColumn) -> None:
        if (number := column_number(column)) is not None:
            if not 1 <= number <= len(self._names):
                raise self.error(f"there is no column {number}; the file has {len(self._names)}")
            column = self._names[number - 1]
        name = "UPOS" if column is None else str(column).strip()
        if name.upper() in ("ID", "FORM"):
            raise self.error(f"column {name.upper()} holds no tags; columns are counted from 1")
        if name.upper() in self._names:
            self.tag_column, self._tag = name.upper(), self._names.index(name.upper())
        else:
            self._choose_key(name)
        self.labelled = True

    def understands(self, column: TagColumn) -> bool:
        return not isinstance(column, int)

    def roles(self) -> dict[str, str]:
        roles = {0: "token numbers", self._names.index("FORM"): "tokens", self._tag: "tags"}
        if self._key:
            missing = "unknown" if self._absent is None else self._absent
            roles[self._tag] = f"tags, as {self._key}= ({missing} where it is absent)"
        return {name: roles.get(at, "ignored") for at, name in enumerate(self._names)}

    def sentences(self) -> Iterator[Sentence]:
        sentence, form = Sentence(), self._names.index("FORM")
        for number, line in enumerate(self.source.lines(), 1):
            if is_blank(line) or line[0] == "#":
                if sentence.tokens and (line[:1] != "#" or NEW_DOCUMENT.match(line)):
                    yield sentence
                    sentence = Sentence(document=sentence.document)
                sentence.document += bool(NEW_DOCUMENT.match(line))
                if found := SENTENCE_ID.match(line):
                    sentence.id = found[1]
                continue
            cells = split_cells(line)
            if len(cells) != len(self._names):
                cause = f"the row has {len(cells)} column(s), but CoNLL-U has {len(self._names)}"
                raise self.error(f"{cause}, with tabs between them", number)
            if cells[0] != str(expected := len(sentence.tokens) + 1):
                if NO_TOKEN.fullmatch(cells[0]):
                    continue
                hint = "; a blank line must end each sentence" * (cells[0] == "1")
                raise self.error(f"expected the ID {expected}; found {cells[0]!r}{hint}", number)
            if not cells[form]:
                raise self.error("the token, in column FORM, is empty", number)
            sentence.tokens.append(cells[form])
            sentence.lines.append(number)
            if self.labelled:
                sentence.tags.append(self._tag_of(cells[self._tag]))
        if sentence.tokens:
            yield sentence

    def as_conll(self, tagged: Tagged, column: TagColumn, names: Sequence[Any]) -> Iterator[str]:
        target = column if isinstance(column, str) else _usual_column([*map(str, names)])
        in_misc = target.upper() not in self._names
        if in_misc and "MISC" not in self._names:
            raise self.error(f"there is no column {target}, nor MISC, to write the tags in")
        at = self._names.index("MISC" if in_misc else target.upper())
        for line, end, tag in self._lines_with_tags(tagged):
            if tag is not None:
                cells = split_cells(line)
                cells[at] = _with_entry(cells[at], target, tag) if in_misc else tag
                line = "\t".join(cells)
            yield line + end

    def _tag_of(self, cell: str) -> str | None:
        tag = _entries(cell).get(self._key, self._absent) if self._key else cell
        return None if tag in ("_", "") else tag

    def _choose_key(self, name: str) -> None:
        values: dict[str, set[str]] = {}
        if "MISC" in self._names:
            self._tag = self._names.index("MISC")
            for line in self.source.lines():
                if line[:1] != "#" and len(cells := split_cells(line)) == len(self._names):
                    for key, value in _entries(cells[self._tag]).items():
                        values.setdefault(key, set()).add(value)
        same = [key for key in values if key.lower() == name.lower()]
        if not same:
            raise self.error(
                f"{name!r} is neither a column nor a key in MISC; choose one of "
                f"{', '.join([*self._names[2:], *sorted(values)[:8]])} with {OPTION}"
            )
        self.tag_column = self._key = name if name in same else same[0]
        # Some treebanks mark only the tokens that are in an entity.
        tags = values[self._key] - {"_"}
        if tags and "O" not in tags and all(map(SPAN_TAG.fullmatch, tags)):
            self._absent = "O"


def _entries(misc: str) -> dict[str, str]:
    parts = (entry.partition("=") for entry in misc.split("|"))
    return {key: value for key, equals, value in parts if equals}


def _with_entry(misc: str, key: str, tag: str) -> str:
    entries = [] if misc in ("_", "") else misc.split("|")
    kept = [entry for entry in entries if entry.partition("=")[0].lower() != key.lower()]
    return "|".join([*kept, f"{key}={tag}"])


def _usual_column(names: list[str]) -> str:
    """The place for the tags of a model that was not trained on CoNLL-U."""
    if all(map(SPAN_TAG.fullmatch, names)):
        return "NER"
    return "UPOS" if all(map(_UNIVERSAL_TAG.fullmatch, names)) else "XPOS"
