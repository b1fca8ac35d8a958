"""How a tagger's X is nested: which sentences make up each example."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from gspen.documents import Document
from gspen.errors import InputError
from gspen.formats.tokens.sentence import Sentence
from gspen.matrices import Flags, Indices


@dataclass(frozen=True)
class Corpus:
    """The sentences of X, one after another. An example is one sentence, or a document of them.

    Attributes:
        name: What errors call it, such as "X_val".
        sentences: As the user gave them. `gspen.sequence.inputs` checks what they hold.
        document_sizes: For each example its number of sentences, or None if it is no document.
        texts: If X was raw texts, the sentences that each was cut into.
        places: If X is from a file, what errors call each example.
    """

    name: str
    sentences: list[Any]
    document_sizes: list[int | None]
    texts: list[list[Sentence]] | None = None
    places: list[str] | None = None

    @classmethod
    def of(cls, X: object, name: str) -> Self:
        """Flatten a list of sentences and documents."""
        if isinstance(X, Document):
            raise InputError(f"{name} is one Document; give a list of them, such as [document]")
        examples = as_list(X, name, "sequences")
        sizes = [len(x) if isinstance(x, Document) else None for x in examples]
        documents = (x if isinstance(x, Document) else [x] for x in examples)
        return cls(name, list(chain.from_iterable(documents)), sizes)

    @property
    def num_examples(self) -> int:
        return len(self.document_sizes)

    @cached_property
    def example_of_sentence(self) -> Indices:
        counts = np.array([1 if size is None else size for size in self.document_sizes], np.int64)
        return np.repeat(np.arange(self.num_examples), counts)

    def locate(self, sentence: int, name: str | None = None) -> str:
        """Return the expression for a sentence, such as "X[3][1]", or for its like in `name`."""
        example = int(self.example_of_sentence[sentence])
        location = self.locate_example(sentence, name)
        if self.document_sizes[example] is None or self.texts is not None:
            return location
        first_sentence = int(np.searchsorted(self.example_of_sentence, example))
        if self.places is not None:
            return f"{location}, sentence {sentence - first_sentence + 1} from there"
        return f"{location}[{sentence - first_sentence}]"

    def locate_example(self, sentence: int, name: str | None = None) -> str:
        """Return the expression for a sentence's example, such as "X[3]"."""
        example = int(self.example_of_sentence[sentence])
        return f"{name or self.name}[{example}]" if self.places is None else self.places[example]

    def nested(self, per_sentence: Iterable[Any]) -> list[Any]:
        """Nest a value per sentence as X is nested."""
        values = iter(per_sentence)
        return [
            next(values) if size is None else list(islice(values, size))
            for size in self.document_sizes
        ]


def sentence_starts(lengths: Indices) -> Flags:
    """Return, for the positions of all sentences in turn, whether each starts its sentence."""
    first_positions = lengths.cumsum() - lengths
    starts_sentence = np.zeros(lengths.sum(), bool)
    starts_sentence[first_positions[lengths > 0]] = True
    return starts_sentence


def as_list(items: object, name: str, content: str) -> list[Any]:
    """Return an ordered collection as a list. The error says that it should hold `content`."""
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of {content}; got a {type(items).__name__}")
    return list(items)
