"""What every reader of tokens provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from numbers import Integral
from operator import attrgetter
from typing import Any, TypeAlias

from gspen.documents import Document
from gspen.errors import InputError
from gspen.formats.table import located_error
from gspen.formats.text import TextFile
from gspen.formats.tokens.sentence import Sentence

TagColumn: TypeAlias = str | int | None
"""A name, a number from 1, or None for the format's usual column."""


Predictions: TypeAlias = Iterable[tuple[Sentence, Sequence[object]]]
"""Each sentence of a file in turn, with its predicted tags."""


class TokenFile(ABC):
    """A file of sentences, which are read as they are asked for.

    Attributes:
        format_name: What messages call the format.
        has_documents: Whether the file says which sentences belong together.
        reads_tags: Whether `select_tags` has been called.
        tag_column: What it selected, in the form that a model file keeps.
    """

    format_name: str
    has_documents: bool

    def __init__(self, source: TextFile) -> None:
        self.source = source
        self.reads_tags = False
        self.tag_column: TagColumn = None

    @abstractmethod
    def select_tags(self, column: TagColumn) -> None:
        """Have `sentences` read tags from this column, or raise if it cannot hold them."""

    @abstractmethod
    def understands(self, column: TagColumn) -> bool:
        """Return whether a column that was selected in another file means the same in this one."""

    @abstractmethod
    def roles(self) -> dict[str, str]:
        """Return what each column is taken for."""

    @abstractmethod
    def sentences(self) -> Iterator[Sentence]:
        """Yield the sentences, from the file's start."""

    def documents(self) -> Iterator[list[Sentence]]:
        """Yield the documents. Where the file marks none, each sentence is alone."""
        if not self.has_documents:
            return ([sentence] for sentence in self.sentences())
        return (list(group) for _, group in groupby(self.sentences(), attrgetter("document")))

    def nested_tokens(self, documents: list[list[Sentence]]) -> list[Any]:
        """Return some of its documents as a tagger's X."""
        if not self.has_documents:
            return [sentence.tokens for (sentence,) in documents]
        return [Document(sentence.tokens for sentence in document) for document in documents]

    def nested_tags(self, documents: list[list[Sentence]]) -> list[Any]:
        """Return some of its documents as a tagger's y."""
        if not self.has_documents:
            return [sentence.tags for (sentence,) in documents]
        return [[sentence.tags for sentence in document] for document in documents]

    def as_conll(
        self, predictions: Predictions, column: TagColumn, model_tags: Sequence[object]
    ) -> Iterator[str]:
        """Yield lines with the predictions of a model that learnt `model_tags` from `column`."""
        document = None if self.source.first_line == 1 else -1  # Earlier pieces had theirs.
        for sentence, tags in predictions:
            if self.has_documents and document not in (None, sentence.document):
                yield "-DOCSTART-\tO\n\n"
            document = sentence.document
            for token, tag in zip(sentence.tokens, tags, strict=True):
                if not token or re.search(r"[\t\r\n]", token):
                    raise self.error(f"CoNLL columns cannot hold the token {token!r}")
                yield f"{token}\t{tag}\n"
            yield "\n"

    def error(self, cause: str, line: int | None = None) -> InputError:
        """Return an error that names the file, and the line if there is one."""
        return located_error(self.source.path, line, cause)

    def _lines_with_tags(self, predictions: Predictions) -> Iterator[tuple[str, str, str | None]]:
        """Yield each line of the file, its line end, and its token's tag if it has a token."""
        numbered_tags = (
            (number, str(tag))
            for sentence, tags in predictions
            for number, tag in zip(sentence.lines, tags, strict=True)
        )
        tagged_number, tag = next(numbered_tags, (0, ""))
        lines = self.source.lines(own_line_ends=True)
        for number, whole_line in enumerate(lines, self.source.first_line):
            line = whole_line.rstrip("\r\n")
            line_end = whole_line[len(line) :] or "\n"
            if number == tagged_number:
                yield line, line_end, tag
                tagged_number, tag = next(numbered_tags, (0, ""))
            else:
                yield line, line_end, None


def column_number(column: TagColumn) -> int | None:
    """Return the number that a column is given by, or None if it is not given by number."""
    if isinstance(column, str):
        return int(column) if column.strip().isdecimal() else None
    return column


def sole_column(labels: object) -> TagColumn:
    """Return the one name or number that the `labels` option is or holds, or else None."""
    if isinstance(labels, Collection) and not isinstance(labels, str) and len(labels) == 1:
        (labels,) = labels
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        return int(labels)
    return labels if isinstance(labels, str) else None
