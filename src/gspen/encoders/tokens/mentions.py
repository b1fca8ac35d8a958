"""What makes two tokens of a document alike, for the energy that compares them."""

import numpy as np
from numpy.typing import NDArray

from gspen.encoders.tokens.spelling import Spelling
from gspen.energies.documents import NUM_RELATIONS
from gspen.kernels import hashing

Keys = NDArray[np.uint64]

_ODD = np.uint64(0xD6E8FEB86659FD93)


def mentions(spelling: Spelling, opens: NDArray[np.bool_]) -> Keys:
    """For each token, a key per relation and then its class: its case, and whether it is first.

    Tokens are related if they are the same word in any case; the same word after, or before, the
    same word; of the same outline between the same outlines, as in a table; or of the same case.
    """
    word, outline = (
        spelling.keys[:, at][spelling.words] for at in (hashing.LOWER, hashing.OUTLINE)
    )
    case = spelling.cases.astype(np.uint64)[spelling.words]

    def before(keys: Keys) -> Keys:
        return np.roll(keys, 1) * ~opens

    def after(keys: Keys) -> Keys:
        return np.roll(keys * ~opens, -1)

    keys = np.empty((len(word), NUM_RELATIONS + 1), np.uint64)
    keys[:, 0] = word
    keys[:, 1] = word * _ODD + before(word)
    keys[:, 2] = word * _ODD + after(word)
    keys[:, 3] = (outline * _ODD + before(outline)) * _ODD + after(outline)
    keys[:, 4] = case
    keys[:, 5] = case * np.uint64(2) + opens
    return keys
