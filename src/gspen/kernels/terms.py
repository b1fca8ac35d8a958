"""Hashes of strings, and of the words, pairs and character n-grams of texts.

Model files hold these hashes in place of the strings, so they must never change.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gspen.kernels.hashing import mixed, slot_of
from gspen.kernels.runtime import Array, kernel, routine

Keys = NDArray[np.uint64]
"""Hashes of strings."""

_SEED = np.uint64(0x243F6A8885A308D3)
_SPACE = ord(" ")
_SHORTEST_GRAM, _LONGEST_GRAM = 2, 5
_NUMERAL = re.compile(r"\+?0*(?P<whole>[0-9]+)(?:\.(?P<fraction>[0-9]*?)0*)?")


def hash_strings(strings: Sequence[str]) -> Keys:
    """Return a 64-bit hash of each string."""
    return _string_keys(*code_points(strings))


def plain_numeral(text: str) -> str:
    """Return the one spelling that 02139, 2139 and 2139.0 are hashed in; other text as it is."""
    numeral = _NUMERAL.fullmatch(text)
    return f"{numeral['whole']}.{numeral['fraction'] or ''}" if numeral else text


def code_points(strings: Sequence[str]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Return the characters of all strings in turn, and where each string ends."""
    joined = "".join(strings).encode("utf-32-le", errors="surrogatepass")
    ends = np.fromiter(map(len, strings), np.int64, len(strings)).cumsum()
    return np.frombuffer(joined, "<u4").astype(np.uint32), ends


@routine
def _hashed(points: Array, start: int, stop: int) -> np.uint64:
    state = _SEED
    for position in range(start, stop):
        state = mixed(state, points[position])
    return state


@kernel
def _string_keys(points: Array, ends: Array) -> Array:
    keys, start = np.empty(len(ends), np.uint64), 0
    for string, stop in enumerate(ends):
        keys[string] = _hashed(points, start, stop)
        start = stop
    return keys


@kernel
def term_keys(points: Array, ends: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The hashes of the texts' words and pairs, and of their n-grams, with how many each text has.

    A text is a space, and then its tokens with a space after each. A token's n-grams include the
    spaces around it. A term's hash is the one that `hash_strings` gives it.
    """
    words, num_words = np.empty(len(points), np.uint64), np.zeros(len(ends), np.int64)
    grams = np.empty((_LONGEST_GRAM - _SHORTEST_GRAM + 1) * len(points), np.uint64)
    num_grams = np.zeros(len(ends), np.int64)
    word, gram, start = 0, 0, 0
    for text, stop in enumerate(ends):
        first_word, first_gram = word, gram
        before, before_previous = start, -1  # The spaces before this token and the last one.
        for after in range(start + 1, stop):
            if points[after] != _SPACE:
                continue
            words[word] = _hashed(points, before + 1, after)
            word += 1
            if before_previous >= 0:
                words[word] = _hashed(points, before_previous + 1, after)
                word += 1
            for first in range(before, after):
                state = _SEED
                for last in range(first, min(first + _LONGEST_GRAM, after + 1)):
                    state = mixed(state, points[last])
                    if last - first + 1 >= _SHORTEST_GRAM:
                        grams[gram] = state
                        gram += 1
            before, before_previous = after, before
        num_words[text], num_grams[text] = word - first_word, gram - first_gram
        start = stop
    return (words[:word], num_words), (grams[:gram], num_grams)


@kernel
def weigh_terms(
    words: tuple[Array, Array, Array, Array], grams: tuple[Array, Array, Array, Array], idf: Array
) -> tuple[Array, Array, Array]:
    """Sublinear TF-IDF in CSR form, where a text's words have length 1, and so have its n-grams.

    Each is what `term_keys` gives, and then a vocabulary's hash table and keys.
    """
    num_texts, most = len(words[1]), len(words[0]) + len(grams[0])
    values, columns = np.empty(most, np.float32), np.empty(most, np.int32)
    starts = np.zeros(num_texts + 1, np.int32)
    counts, weights = np.zeros(len(idf), np.int32), np.empty(min(most, len(idf)))
    next_terms, end = np.zeros(2, np.int64), 0
    for text in range(num_texts):
        for part, (terms, lengths, table, keys) in enumerate((words, grams)):
            start, first_column = end, part * len(words[3])
            for term in terms[next_terms[part] : next_terms[part] + lengths[text]]:
                position = table[slot_of(table, len(table), keys, term)]
                if position >= 0:
                    column = first_column + position
                    columns[end] = column
                    end += counts[column] == 0
                    counts[column] += 1
            next_terms[part] += lengths[text]

            columns[start:end].sort()
            squared_length = 0.0
            for entry, column in enumerate(columns[start:end]):
                frequency = 1.0 if counts[column] == 1 else 1 + np.log(np.float64(counts[column]))
                weights[entry] = frequency * idf[column]
                squared_length += weights[entry] ** 2
                counts[column] = 0
            for entry in range(end - start):
                values[start + entry] = weights[entry] / np.sqrt(squared_length)
        starts[text + 1] = end
    return values[:end].copy(), columns[:end].copy(), starts
