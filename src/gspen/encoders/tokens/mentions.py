"""What makes two tokens of a document alike, for the energy that compares them."""

import numpy as np

from gspen.encoders.tokens.spelling import Spelling
from gspen.kernels import hashing
from gspen.kernels.agreement import NUM_RELATIONS
from gspen.kernels.terms import Keys
from gspen.matrices import Flags

_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)  # It is odd, so multiplying by it loses nothing.


def mentions(spelling: Spelling, starts_sentence: Flags) -> Keys:
    """Return for each token a key per relation, and then its class: its case, and if it is first.

    Tokens are related if they are the same word in any case; the same word after, or before, the
    same word; of the same outline between the same outlines, as in a table; or of the same case.
    """
    word = spelling.keys[:, hashing.LOWER][spelling.word_of_token]
    outline = spelling.keys[:, hashing.OUTLINE][spelling.word_of_token]
    case = spelling.cases.astype(np.uint64)[spelling.word_of_token]

    def previous(keys: Keys) -> Keys:
        return np.roll(keys, 1) * ~starts_sentence

    def following(keys: Keys) -> Keys:
        return np.roll(keys * ~starts_sentence, -1)

    keys = np.empty((len(word), NUM_RELATIONS + 1), np.uint64)
    keys[:, 0] = word
    keys[:, 1] = _combine(word, previous(word))
    keys[:, 2] = _combine(word, following(word))
    keys[:, 3] = _combine(_combine(outline, previous(outline)), following(outline))
    keys[:, 4] = case
    keys[:, 5] = case * np.uint64(2) + starts_sentence
    return keys


def _combine(first: Keys, second: Keys) -> Keys:
    return first * _MULTIPLIER + second
