"""Sequences and documents as users hold them, checked once."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.base.inputs import as_features, column_names
from gspen.documents import Document
from gspen.encoders.tokens.attributes import attributes
from gspen.errors import InputError
from gspen.matrices import Matrix

Indices = NDArray[np.int64]


class ArrayLayout(NamedTuple):
    """What each position of an array must hold, as far as that is settled."""

    width: int | None = None
    names: list[str] | None = None


@dataclass(frozen=True)
class Corpus:
    """The sentences of X, one after another. Each x is an example: one sentence, or a document."""

    name: str
    sentences: list[Any]
    sizes: list[int | None]  # each document's number of sentences; None for a lone sentence

    @classmethod
    def of(cls, X: Any, name: str) -> Self:
        if isinstance(X, Document):
            raise InputError(f"{name} is one Document; give a list of them, such as [document]")
        examples = listed(X, name, "sequences")
        sizes = [len(x) if isinstance(x, Document) else None for x in examples]
        nested = (x if isinstance(x, Document) else [x] for x in examples)
        return cls(name, list(chain.from_iterable(nested)), sizes)

    @cached_property
    def owners(self) -> Indices:
        """The example that each sentence is in."""
        counts = np.array([1 if size is None else size for size in self.sizes], np.int64)
        return np.repeat(np.arange(len(self.sizes)), counts)

    def place(self, sentence: int, name: str | None = None) -> str:
        owner = int(self.owners[sentence])
        within = sentence - int(np.searchsorted(self.owners, owner))
        return f"{name or self.name}[{owner}]" + (
            "" if self.sizes[owner] is None else f"[{within}]"
        )

    def nested(self, per_sentence: Iterable[Any]) -> list[Any]:
        items = iter(per_sentence)
        return [next(items) if n is None else [next(items) for _ in range(n)] for n in self.sizes]

    def input_kind(self) -> str:
        """What the first position holds: "tokens", crfsuite's "features", or a row of "arrays"."""
        for sentence in self.sentences:
            if isinstance(sentence, str | bytes) or len(getattr(sentence, "shape", (0,))) != 1:
                if not _is_empty(sentence):
                    break
            elif isinstance(sentence, Iterable):
                for item in sentence:
                    if isinstance(item, str):
                        return "tokens"
                    if isinstance(item, Mapping | Set):
                        return "features"
                    if not isinstance(item, list | tuple) or item:
                        named = isinstance(item, list | tuple) and isinstance(item[0], str)
                        return "features" if named and not all(map(_is_number, item)) else "arrays"
        return "arrays"

    def tokens(self) -> tuple[list[str], Indices]:
        """All the tokens, and the sentences' lengths."""
        sentences = self._lists("tokens")
        tokens = list(chain.from_iterable(sentences))
        if not all(issubclass(kind, str) for kind in set(map(type, tokens))):
            for index, sentence in enumerate(sentences):
                for at, token in enumerate(sentence):
                    if not isinstance(token, str):
                        advice = "; sentences that belong together go in a gspen.Document"
                        raise InputError(
                            f"{self.place(index)}[{at}] is {token!r:.40}, but this tagger takes "
                            f"tokens, as text{advice if isinstance(token, list | tuple) else ''}"
                        )
        return tokens, _lengths(sentences)

    def features(self) -> tuple[list[list[tuple[str, float]]], Indices]:
        """Each token's names and values, and the sentences' lengths."""
        sentences, tokens = self._lists("features"), []
        for index, sentence in enumerate(sentences):
            for at, item in enumerate(sentence):
                try:
                    tokens.append(list(attributes(item)))
                except InputError as error:
                    raise InputError(f"{self.place(index)}[{at}]: {error}") from None
        return tokens, _lengths(sentences)

    def arrays(self, layout: ArrayLayout) -> tuple[Matrix, Indices, ArrayLayout]:
        """All positions' features as one matrix, the lengths, and the layout that they share."""
        (width, names), parts, lengths = layout, [], []
        for index, sentence in enumerate(self.sentences):
            self._check_not_text(index, sentence)
            if _is_empty(sentence):
                lengths.append(0)
                continue
            if not _is_plain(sentence):  # Slower, but it says what is wrong.
                names = names or column_names(sentence)
                sentence = as_features(sentence, self.place(index), names)
            width = width or sentence.shape[1]
            if sentence.shape[1] != width:
                found = f"{sentence.shape[1]} features per position"
                raise InputError(f"{self.place(index)} has {found}, not {width}")
            parts.append(sentence)
            lengths.append(sentence.shape[0])
        if any(map(sparse.issparse, parts)):
            rows = list(map(sparse.csr_array, parts))
            features = sparse.vstack(rows, format="csr", dtype=np.float32)
        else:
            features = np.concatenate([np.empty((0, width or 0)), *parts], dtype=np.float32)
        return features, np.array(lengths, np.int64), ArrayLayout(width, names)

    def _lists(self, of: str) -> list[list[Any]]:
        if set(map(type, self.sentences)) <= {list}:
            return self.sentences
        for index, sentence in enumerate(self.sentences):
            self._check_not_text(index, sentence)
            if len(getattr(sentence, "shape", ())) > 1:
                raise InputError(f"{self.place(index)} is a matrix, but this tagger takes {of}")
        return [listed(each, self.place(index), of) for index, each in enumerate(self.sentences)]

    def _check_not_text(self, index: int, sentence: Any) -> None:
        if isinstance(sentence, str | bytes):
            raise InputError(
                f"{self.place(index)} is text, but a sequence is a list of tokens, a list of "
                f"features or an array; one sentence goes in a list of its own: [['Hello', '!']]"
            )


def _lengths(sentences: list[list[Any]]) -> Indices:
    return np.fromiter(map(len, sentences), np.int64, len(sentences))


def _is_number(text: str) -> bool:
    """Rows of numbers that are held as text are rows of numbers."""
    try:
        float(text)
    except (TypeError, ValueError):
        return False
    return True


def _is_empty(sequence: Any) -> bool:
    if hasattr(sequence, "shape"):
        return tuple(sequence.shape[:1]) == (0,)
    return isinstance(sequence, list | tuple) and not sequence


def _is_plain(sequence: Any) -> bool:
    if type(sequence) is not np.ndarray or sequence.ndim != 2 or sequence.dtype.kind not in "fiub":
        return False
    return bool(sequence.size and np.abs(sequence).max() <= np.finfo(np.float32).max)


def listed(items: Any, name: str, of: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of {of}; got a {type(items).__name__}")
    return list(items)
