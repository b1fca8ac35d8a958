"""Sublinear TF-IDF of words, pairs of words, and character n-grams within words.

A saved vocabulary means something only under this way of splitting text. A new way needs a new
`kind`.
"""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import count, pairwise
from typing import Self

import numpy as np
from scipy import sparse

from gspen.encoders.text import TextEncoder
from gspen.errors import InputError
from gspen.matrices import Floats
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_columns, check_positive
from gspen.storage.state import State

_ColumnOf = Callable[[str], int | None]

_MAX_TERMS = 50_000  # Of words and pairs, and again of character n-grams.
_GRAM_SIZES = range(2, 6)
_FEW_TEXTS = 200  # With fewer, even a term that only one text has is too precious to drop.
_TEXTS_PER_BLOCK = 4096
# Kana and Chinese characters: written without spaces, and each is about as telling as a word.
_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"


class Tfidf(TextEncoder):
    """The columns are the words and pairs, and then the n-grams. Each part has length 1."""

    kind = "tfidf"

    def __init__(self, words: Sequence[str], grams: Sequence[str], idf: Floats) -> None:
        self.words = {word: column for column, word in enumerate(words)}
        self.grams = {gram: column for column, gram in enumerate(grams, len(words))}
        self.idf = idf

    @classmethod
    def fit(cls, texts: Sequence[str]) -> tuple[Self, sparse.csr_array]:
        """Return the encoder for these texts, and their rows."""
        new_columns = count()  # Every term has one at first, and then the rare ones are dropped.
        word_columns: dict[str, int] = defaultdict(new_columns.__next__)
        gram_columns: dict[str, int] = defaultdict(new_columns.__next__)
        blocks = _count_terms(texts, word_columns.__getitem__, gram_columns.__getitem__)
        num_terms = len(word_columns) + len(gram_columns)
        if not num_terms:
            raise InputError("every text is empty, so there is nothing to learn from")

        frequencies = np.zeros(num_terms, np.int64)  # How many texts have each term.
        for block in blocks:
            block.resize(block.shape[0], num_terms)
            frequencies += np.bincount(block.indices, minlength=num_terms)
        min_frequency = 2 if len(texts) >= _FEW_TEXTS and frequencies.max() > 1 else 1
        words = _commonest(word_columns, frequencies.tolist(), min_frequency)
        grams = _commonest(gram_columns, frequencies.tolist(), min_frequency)

        kept = np.array([*map(word_columns.get, words), *map(gram_columns.get, grams)])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies[kept]))
        encoder = cls(words, grams, idf.astype(np.float32))
        return encoder, encoder._weigh([block[:, kept] for block in blocks])

    @property
    def num_features(self) -> int:
        return len(self.idf)

    def get_state(self) -> State:
        return {"words": _as_lines(self.words), "grams": _as_lines(self.grams), "idf": self.idf}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(_from_lines(state["words"]), _from_lines(state["grams"]), state["idf"])

    def check(self) -> None:
        check_array("the texts' idf", self.idf, np.float32, None)
        check_positive("the texts' idf", self.idf)
        check_columns([*self.words.values(), *self.grams.values()], range(len(self.idf)))

    def transform(self, texts: Sequence[str], runtime: Runtime) -> sparse.csr_array:
        if not len(texts):
            return sparse.csr_array((0, len(self.idf)), dtype=np.float32)
        return self._weigh(_count_terms(texts, self.words.get, self.grams.get, len(self.idf)))

    def _weigh(self, blocks: list[sparse.csr_array]) -> sparse.csr_array:
        """Turn blocks of counts into TF-IDF, in place, and return them as one matrix."""
        for block in blocks:
            block.sort_indices()
            weights = (1 + np.log(block.data, dtype=np.float64)) * self.idf[block.indices]
            rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
            is_gram = block.indices >= len(self.words)
            parts = 2 * rows + is_gram
            block.data[:] = weights / np.sqrt(np.bincount(parts, weights**2))[parts]
        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


def _as_lines(terms: Iterable[str]) -> np.ndarray:
    """Return the terms as bytes, since safetensors limits its JSON. None holds a line break."""
    lines = "".join(f"{term}\n" for term in terms)
    return np.frombuffer(lines.encode(errors="surrogatepass"), np.uint8)


def _from_lines(lines: np.ndarray) -> list[str]:
    return lines.tobytes().decode(errors="surrogatepass").split("\n")[:-1]


def tokenize(text: str) -> list[str]:
    """Return the words in lower case, and each emoji, punctuation mark or ideograph on its own."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return _token_pattern().findall(text)


@cache
def _token_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and so would cut Hindi or Thai words at every vowel.
    characters = map(chr, range(0x300, 0xFE00))
    marks = "".join(mark for mark in characters if unicodedata.category(mark)[0] == "M")
    letter = rf"[^\W{_IDEOGRAPHS}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|\S")


def _grams(token: str) -> list[str]:
    """Return the character n-grams of a token that has a space at each end."""
    padded = f" {token} "
    return [
        padded[start : start + size]
        for size in _GRAM_SIZES
        for start in range(len(padded) - size + 1)
    ]


def _count_terms(
    texts: Sequence[str], word_column: _ColumnOf, gram_column: _ColumnOf, width: int | None = None
) -> list[sparse.csr_array]:
    """Return the counts of terms, in blocks of rows. A term whose column is None is skipped."""
    columns_of_token: dict[str, array[int]] = {}
    blocks = []
    for first in range(0, len(texts), _TEXTS_PER_BLOCK):
        columns, starts = array("i"), [0]
        for text in texts[first : first + _TEXTS_PER_BLOCK]:
            tokens = tokenize(text)
            for token in tokens:
                if token not in columns_of_token:
                    terms = word_column(token), *map(gram_column, _grams(token))
                    columns_of_token[token] = array("i", _without_none(terms))
                columns += columns_of_token[token]
            pairs = map(" ".join, pairwise(tokens))
            columns.extend(_without_none(map(word_column, pairs)))
            starts.append(len(columns))
        indices = np.array(columns, np.int32)
        block = sparse.csr_array(
            (np.ones(len(indices), np.float32), indices, np.array(starts, np.int32)),
            shape=(len(starts) - 1, width or indices.max(initial=0) + 1),
        )
        block.sum_duplicates()
        blocks.append(block)
    return blocks


def _without_none(columns: Iterable[int | None]) -> list[int]:
    return [column for column in columns if column is not None]


def _commonest(columns: dict[str, int], frequencies: list[int], min_frequency: int) -> list[str]:
    """Return the commonest terms, sorted. Ties go by spelling, not by the texts' order."""
    terms = sorted(term for term, column in columns.items() if frequencies[column] >= min_frequency)
    terms.sort(key=lambda term: -frequencies[columns[term]])
    return sorted(terms[:_MAX_TERMS])
