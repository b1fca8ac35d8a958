"""What every reader of tokens gives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeAlias

from gspen.documents import Document
from gspen.errors import InputError
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

TagColumn: TypeAlias = str | int | None
"""A name, a number from 1, or None for the format's usual column."""

OPTION = "labels= (--labels on the command line)"
SPAN_TAG = re.compile(r"O|[BIESLUM][-_]\S+")


@dataclass
class Sentence:
    tokens: list[str] = field(default_factory=list)
    tags: list[Any] = field(default_factory=list)  # Empty if tags were not asked for.
    document: int = 0  # Equal for the sentences of a document.
    id: Any = None
    lines: list[int] = field(default_factory=list)  # Each token's, in a file of columns.
    text: str | None = None  # What the tokens were cut from,
    offsets: list[tuple[int, int]] = field(default_factory=list)  # and where.


Tagged: TypeAlias = Iterable[tuple[Sentence, Sequence[Any]]]


class TokenFile(ABC):
    """A file of sentences, which are read as they are asked for."""

    format_name: str
    has_documents: bool

    def __init__(self, source: TextFile) -> None:
        self.source = source
        self.labelled = False
        self.tag_column: TagColumn = None

    @abstractmethod
    def choose_tags(self, column: TagColumn) -> None:
        """Read tags from now on."""

    @abstractmethod
    def understands(self, column: TagColumn) -> bool:
        """Whether a column that was chosen in another file means the same in this one."""

    @abstractmethod
    def roles(self) -> dict[str, str]:
        """What each column is taken for."""

    @abstractmethod
    def sentences(self) -> Iterator[Sentence]: ...

    def documents(self) -> Iterator[list[Sentence]]:
        """Where the file marks no documents, each sentence is alone."""
        if not self.has_documents:
            return ([sentence] for sentence in self.sentences())
        return (list(group) for _, group in groupby(self.sentences(), attrgetter("document")))

    def nested_tokens(self, documents: list[list[Sentence]]) -> list[Any]:
        """A tagger's X."""
        if not self.has_documents:
            return [sentence.tokens for (sentence,) in documents]
        return [Document(sentence.tokens for sentence in document) for document in documents]

    def nested_tags(self, documents: list[list[Sentence]]) -> list[Any]:
        """A tagger's y."""
        if not self.has_documents:
            return [sentence.tags for (sentence,) in documents]
        return [[sentence.tags for sentence in document] for document in documents]

    def as_conll(self, tagged: Tagged, column: TagColumn, names: Sequence[Any]) -> Iterator[str]:
        """Lines with the predictions of a model that learnt the tags `names` from `column`."""
        document = None
        for sentence, tags in tagged:
            if self.has_documents and document not in (None, sentence.document):
                yield "-DOCSTART-\tO\n\n"
            document = sentence.document
            for token, tag in zip(sentence.tokens, tags, strict=True):
                if not token or re.search(r"[\t\r\n]", token):
                    raise self.error(f"CoNLL columns cannot hold the token {token!r}")
                yield f"{token}\t{tag}\n"
            yield "\n"

    def error(self, cause: str, line: int | None = None) -> InputError:
        return located_error(self.source.path, line, cause)

    def _lines_with_tags(self, tagged: Tagged) -> Iterator[tuple[str, str, str | None]]:
        """Each line of the file, its line end, and its token's tag if it has a token."""
        tags = (
            (number, str(tag))
            for sentence, tags in tagged
            for number, tag in zip(sentence.lines, tags, strict=True)
        )
        wanted, tag = next(tags, (0, ""))
        for number, whole in enumerate(self.source.lines(own_line_ends=True), 1):
            line = whole.rstrip("\r\n")
            yield line, whole[len(line) :] or "\n", tag if number == wanted else None
            if number == wanted:
                wanted, tag = next(tags, (0, ""))


def column_number(column: TagColumn) -> int | None:
    if isinstance(column, str):
        return int(column) if column.strip().isdecimal() else None
    return column


def is_blank(line: str) -> bool:
    """Other white space, such as a no-break space, may be a token."""
    return not line.strip(" \t\f")
