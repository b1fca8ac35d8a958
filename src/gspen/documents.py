"""Sequences that belong together."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from gspen.errors import InputError


class Document(list[Any]):
    """A list of sequences that a tagger sees at once, and that cross-validation keeps together.

    A tagger's energy can then make the mentions of one name agree, across sentences.

    Args:
        sequences: The sequences in order, such as the lists of tokens of a text's sentences.

    Examples:
        >>> import gspen
        >>> document = gspen.Document([["Ada", "wrote"], ["Ada", "left"]])
        >>> len(document), document[1]
        (2, ['Ada', 'left'])
    """

    def __init__(self, sequences: Iterable[Any] = ()) -> None:
        is_wrong_iterable = isinstance(sequences, str | bytes | Mapping | Set)
        if is_wrong_iterable or not isinstance(sequences, Iterable):
            raise InputError(
                "a Document is made from a list of sequences, such as lists of tokens; got a "
                f"{type(sequences).__name__}"
            )
        super().__init__(sequences)

    def __repr__(self) -> str:
        return f"Document({super().__repr__()})"
