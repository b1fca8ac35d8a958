"""The distinct words of a text, and hashes of how each is spelt."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.encoders.tokens.contract import Indices
from gspen.kernels.hashing import spell

_CODE_POINTS = 0x110000


class Spelling(NamedTuple):
    words: Indices  # which distinct word each token is
    keys: NDArray[np.uint64]  # [distinct words, features], with every digit read as 0
    digit_keys: NDArray[np.uint64]  # the same features as written; 0 for those without a digit
    cases: Indices  # per distinct word: lower case, capitals, a capital first, or none of these

    @classmethod
    def of(cls, tokens: list[str]) -> Self:
        numbers: dict[str, int] = defaultdict(count().__next__)
        words = np.fromiter(map(numbers.__getitem__, tokens), np.int64, len(tokens))
        (exact, ends), (lower, lower_ends) = (
            _points(list(numbers)),
            _points([*map(str.lower, numbers)]),
        )
        shapes = _shapes(exact)
        digits, lower_digits = shapes == ord("0"), _shapes(lower) == ord("0")
        # Digits are moved past all characters, so that a written 0 differs from "any digit".
        exact[digits] += _CODE_POINTS
        lower[lower_digits] += _CODE_POINTS
        digit_keys = spell(exact, shapes, ends, lower, lower_ends)
        exact[digits] = lower[lower_digits] = ord("0")
        keys = spell(exact, shapes, ends, lower, lower_ends)
        digit_keys[digit_keys == keys] = 0

        starts = np.append(0, ends)[:-1]
        small, capital = (np.append(0, (shapes == ord(each)).cumsum()) for each in "xX")
        has_small, has_capital = small[ends] > small[starts], capital[ends] > capital[starts]
        leads = capital[np.minimum(starts + 1, ends)] > capital[starts]
        kinds = [has_small & ~has_capital, has_capital & ~has_small, leads]
        return cls(words, keys, digit_keys, np.select(kinds, range(3), 3))

    def all_keys(self) -> NDArray[np.uint64]:
        """Return both kinds of keys, side by side. See `kernels.hashing.spell` for the features."""
        return np.hstack([self.keys, self.digit_keys])


def _points(words: list[str]) -> tuple[NDArray[np.uint32], Indices]:
    joined = "".join(words).encode("utf-32-le", errors="surrogatepass")
    ends = np.fromiter(map(len, words), np.int64, len(words)).cumsum()
    return np.frombuffer(joined, "<u4").astype(np.uint32), ends


def _shapes(points: NDArray[np.uint32]) -> NDArray[np.uint32]:
    present = np.flatnonzero(counts := np.bincount(points))
    shapes = np.zeros(len(counts), np.uint32)
    shapes[present] = [ord(_shape(chr(point))) for point in present.tolist()]
    return shapes[points]


def _shape(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isalpha():
        return "X" if character.isupper() else "x" if character.islower() else "a"
    return character
