"""Sequences that belong together."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from gspen.errors import InputError


class Document(list[Any]):
    """A list of sequences that a tagger sees at once, and that cross-validation keeps together."""

    def __init__(self, sequences: Iterable[Any] = ()) -> None:
        if isinstance(sequences, str | bytes | Mapping | Set) or not isinstance(
            sequences, Iterable
        ):
            raise InputError(
                "a Document is made from a list of sequences, such as lists of tokens; got a "
                f"{type(sequences).__name__}"
            )
        super().__init__(sequences)

    def __repr__(self) -> str:
        return f"Document({super().__repr__()})"
