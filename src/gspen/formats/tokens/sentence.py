"""A sequence of tokens, and where it came from."""

from dataclasses import dataclass, field

from gspen.formats.tokens.character_spans import Span


@dataclass
class Sentence:
    """A sentence of a file, with all that is needed to write its predictions back."""

    tokens: list[str] = field(default_factory=list)
    tags: list[str | int | None] = field(default_factory=list)  # empty unless they were asked for
    document: int = 0  # equal for the sentences of a document
    id: object = None
    lines: list[int] = field(default_factory=list)  # each token's in columns, or else its row's
    text: str | None = None  # the plain text that the tokens were cut from
    offsets: list[tuple[int, int]] = field(default_factory=list)  # each token's, in that text
    record: int | None = None  # which of a file's several texts that is, from 0
    place: str | None = None  # what messages call its row, in a file of spans
    spans: list[Span] | None = None  # of that whole text, if they were asked for
