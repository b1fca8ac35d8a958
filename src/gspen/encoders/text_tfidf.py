"""Sublinear TF-IDF of words, pairs of words, and character n-grams within words.

A saved vocabulary means something only under this way of splitting text. A new way needs a new
`kind`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Self

import numpy as np
from scipy import sparse

from gspen.encoders.text import TextEncoder
from gspen.encoders.vocabulary import Vocabulary
from gspen.errors import InputError
from gspen.kernels.hashing import first_alike
from gspen.kernels.terms import Keys, code_points, term_keys, weigh_terms
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_kind, check_positive
from gspen.storage.state import State

_Terms = tuple[Keys, Indices]  # The terms of some texts in turn, and how many each text has.
_Tally = tuple[Keys, Indices]  # Distinct terms, sorted, and how many texts have each.

_MAX_TERMS = 50_000  # Of words and pairs, and again of character n-grams.
_FEW_TEXTS = 200  # With fewer, even a term that only one text has is too precious to drop.
_CHARACTERS_PER_BLOCK = 1 << 19
# Kana and Chinese characters: written without spaces, and each is about as telling as a word.
_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"


class Tfidf(TextEncoder):
    """The columns are the words and pairs, and then the n-grams. Each part has length 1."""

    kind = "tfidf"

    def __init__(self, words: Vocabulary, grams: Vocabulary, idf: Floats) -> None:
        self.words = words
        self.grams = grams
        self.idf = idf

    @classmethod
    def fit(cls, texts: Sequence[str]) -> tuple[Self, sparse.csr_array]:
        """Return the encoder for these texts, and their rows. Copies count once in the idf."""
        spaced = list(map(_spaced, texts))
        copies = Counter(spaced)
        tallies = _tally(copies)
        highest_frequency = max(frequencies.max(initial=0) for _, frequencies in tallies)
        if not highest_frequency:
            raise InputError("every text is empty, so there is nothing to learn from")

        drops_rare = len(copies) >= _FEW_TEXTS and highest_frequency > 1
        # A text that recurs, as a product's name does in a table, is likely to come again.
        recurring = _tally(text for text, count in copies.items() if count > 1)
        vocabularies, idfs = [], []
        for (keys, frequencies), (recurring_keys, _) in zip(tallies, recurring, strict=True):
            is_rare = (frequencies == 1) & ~np.isin(keys, recurring_keys, assume_unique=True)
            useful = np.flatnonzero(~(is_rare & drops_rare))
            by_frequency = useful[np.argsort(-frequencies[useful], kind="stable")]
            kept = np.sort(by_frequency[:_MAX_TERMS])
            vocabularies.append(Vocabulary(keys[kept]))
            idfs.append(1 + np.log((1 + len(copies)) / (1 + frequencies[kept])))
        words, grams = vocabularies
        encoder = cls(words, grams, np.concatenate(idfs).astype(np.float32))
        return encoder, encoder._rows(spaced)

    @property
    def num_features(self) -> int:
        return len(self.idf)

    def get_state(self) -> State:
        return {"words": self.words, "grams": self.grams, "idf": self.idf}

    def check(self) -> None:
        check_kind("the texts' words", self.words, Vocabulary)
        check_kind("the texts' n-grams", self.grams, Vocabulary)
        check_array("the texts' idf", self.idf, np.float32, len(self.words) + len(self.grams))
        check_positive("the texts' idf", self.idf)

    def transform(self, texts: Sequence[str], runtime: Runtime) -> sparse.csr_array:
        return self._rows(map(_spaced, texts))

    def _rows(self, spaced: Iterable[str]) -> sparse.csr_array:
        blocks = []
        for words, grams in _terms_in_blocks(spaced):
            values, columns, starts = weigh_terms(
                (*words, self.words.table, self.words.keys),
                (*grams, self.grams.table, self.grams.keys),
                self.idf,
            )
            shape = len(starts) - 1, len(self.idf)
            blocks.append(sparse.csr_array((values, columns, starts), shape))
        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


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


def _spaced(text: str) -> str:
    """Return a text's tokens with a space between them, and at each end."""
    return " ".join(["", *tokenize(text), ""])


def _terms_in_blocks(spaced: Iterable[str]) -> Iterator[tuple[_Terms, _Terms]]:
    """Yield the words and the n-grams of a few texts at a time. There is at least one block."""
    block: list[str] = []
    num_characters = 0
    for text in spaced:
        if num_characters >= _CHARACTERS_PER_BLOCK:
            yield term_keys(*code_points(block))
            block, num_characters = [], 0
        block.append(text)
        num_characters += len(text)
    yield term_keys(*code_points(block))


def _tally(spaced: Iterable[str]) -> list[_Tally]:
    """Return the tally of the texts' words, and that of their n-grams."""
    by_block = [list(map(_tally_block, parts)) for parts in _terms_in_blocks(spaced)]
    return list(map(_merge, zip(*by_block, strict=True)))


def _tally_block(terms: _Terms) -> _Tally:
    keys, lengths = terms
    text_starts = np.repeat(lengths.cumsum() - lengths, lengths)
    is_first_in_text = text_starts + first_alike(keys, lengths) == np.arange(len(keys))
    return np.unique(keys[is_first_in_text], return_counts=True)


def _merge(tallies: Sequence[_Tally]) -> _Tally:
    keys, frequencies = map(np.concatenate, zip(*tallies, strict=True))
    distinct, merged_into = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(merged_into, frequencies).astype(np.int64)
