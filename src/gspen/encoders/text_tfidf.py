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
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_columns, check_positive
from gspen.storage.state import State

_Lookup = Callable[[str], int | None]

_MAX_TERMS = 50_000  # Of words and pairs, and again of character n-grams.
_GRAM_SIZES = range(2, 6)
_FEW_TEXTS = 200  # With fewer, even a term that only one text has is too precious to drop.
_BLOCK = 4096  # Texts counted at once.
_PARTS = ("words", "grams")
# Kana and Chinese characters: written without spaces, and each is about as telling as a word.
_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"


class Tfidf(TextEncoder):
    """The columns are the words and pairs, and then the n-grams. Each part has length 1."""

    kind = "tfidf"

    def __init__(self, words: Sequence[str], grams: Sequence[str], idf: np.ndarray) -> None:
        self.words = {word: column for column, word in enumerate(words)}
        self.grams = {gram: column for column, gram in enumerate(grams, len(words))}
        self.idf = idf

    @classmethod
    def fit(cls, texts: Sequence[str]) -> tuple[Self, sparse.csr_array]:
        columns = count()
        parts: list[dict[str, int]] = [defaultdict(columns.__next__) for _ in _PARTS]
        blocks = _count(texts, parts[0].__getitem__, parts[1].__getitem__)
        if not (total := next(columns)):
            raise InputError("every text is empty, so there is nothing to learn from")
        frequency = np.zeros(total, np.int64)
        for block in blocks:
            frequency += np.bincount(block.indices, minlength=total)
        least = 2 if len(texts) >= _FEW_TEXTS and frequency.max() > 1 else 1
        words, grams = (_commonest(part, frequency.tolist(), least) for part in parts)
        kept = np.array([*map(parts[0].get, words), *map(parts[1].get, grams)])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequency[kept]))
        encoder = cls(words, grams, idf.astype(np.float32))
        for block in blocks:
            block.resize(block.shape[0], total)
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
        return self._weigh(_count(texts, self.words.get, self.grams.get, len(self.idf)))

    def _weigh(self, blocks: list[sparse.csr_array]) -> sparse.csr_array:
        for block in blocks:
            block.sort_indices()
            weights = (1 + np.log(block.data, dtype=np.float64)) * self.idf[block.indices]
            rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
            parts = 2 * rows + (block.indices >= len(self.words))
            block.data[:] = weights / np.sqrt(np.bincount(parts, weights**2))[parts]
        return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


def _as_lines(terms: Iterable[str]) -> np.ndarray:
    """As an array, since safetensors limits the size of its JSON. No term holds a line break."""
    lines = "".join(f"{term}\n" for term in terms)
    return np.frombuffer(lines.encode(errors="surrogatepass"), np.uint8)


def _from_lines(lines: np.ndarray) -> list[str]:
    return lines.tobytes().decode(errors="surrogatepass").split("\n")[:-1]


def tokenize(text: str) -> list[str]:
    """Lower-case words, and each emoji, punctuation mark or ideograph on its own."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return _token_pattern().findall(text)


@cache
def _token_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and so would cut Hindi or Thai words at every vowel.
    marks = "".join(c for c in map(chr, range(0x300, 0xFE00)) if unicodedata.category(c)[0] == "M")
    letter = rf"[^\W{_IDEOGRAPHS}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|\S")


def _grams(token: str) -> list[str]:
    padded = f" {token} "
    return [padded[at : at + size] for size in _GRAM_SIZES for at in range(len(padded) - size + 1)]


def _count(
    texts: Sequence[str], word_column: _Lookup, gram_column: _Lookup, width: int | None = None
) -> list[sparse.csr_array]:
    """Counts of terms, in blocks of rows. The two functions give a term's column, or None."""
    spellings: dict[str, array[int]] = {}
    blocks = []
    for first in range(0, len(texts), _BLOCK):
        columns, starts = array("i"), [0]
        for text in texts[first : first + _BLOCK]:
            tokens = tokenize(text)
            for token in tokens:
                if token not in spellings:
                    found = (word_column(token), *map(gram_column, _grams(token)))
                    spellings[token] = array("i", [at for at in found if at is not None])
                columns += spellings[token]
            pairs = map(word_column, map(" ".join, pairwise(tokens)))
            columns.extend([at for at in pairs if at is not None])
            starts.append(len(columns))
        indices = np.array(columns, np.int32)
        block = sparse.csr_array(
            (np.ones(len(indices), np.float32), indices, np.array(starts, np.int32)),
            shape=(len(starts) - 1, width or indices.max(initial=0) + 1),
        )
        block.sum_duplicates()
        blocks.append(block)
    return blocks


def _commonest(columns: dict[str, int], frequency: list[int], least: int) -> list[str]:
    """Sorted, and with ties broken by spelling, so that the order of the texts does not matter."""
    terms = sorted(term for term, column in columns.items() if frequency[column] >= least)
    return sorted(sorted(terms, key=lambda term: -frequency[columns[term]])[:_MAX_TERMS])
