"""The distinct words of a text, and hashes of how each is spelt. Saved models depend on them."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.kernels.hashing import spell
from gspen.kernels.terms import Keys, code_points
from gspen.matrices import Indices

_CodePoints = NDArray[np.uint32]

_NUM_CODE_POINTS = 0x110000


class Spelling(NamedTuple):
    """The spelling features of a text's tokens. `kernels.hashing.spell` lists them."""

    word_of_token: Indices  # which distinct word each token is
    keys: Keys  # [distinct words, features], with every digit read as 0
    digit_keys: Keys  # the same features as written; 0 for those without a digit
    cases: Indices  # per distinct word: 0 lower case, 1 capitals, 2 a capital first, 3 other

    @classmethod
    def of(cls, tokens: list[str]) -> Self:
        word_ids: dict[str, int] = defaultdict(count().__next__)
        word_of_token = np.fromiter(map(word_ids.__getitem__, tokens), np.int64, len(tokens))
        exact, ends = code_points(list(word_ids))
        lower, lower_ends = code_points([word.lower() for word in word_ids])
        shapes = _shapes(exact)
        is_digit = shapes == ord("0")
        is_digit_in_lower = _shapes(lower) == ord("0")

        # Digits are moved past all characters, so that a written 0 differs from "any digit".
        exact[is_digit] += _NUM_CODE_POINTS
        lower[is_digit_in_lower] += _NUM_CODE_POINTS
        digit_keys = spell(exact, shapes, ends, lower, lower_ends)

        exact[is_digit] = ord("0")
        lower[is_digit_in_lower] = ord("0")
        keys = spell(exact, shapes, ends, lower, lower_ends)
        digit_keys[digit_keys == keys] = 0
        return cls(word_of_token, keys, digit_keys, _cases(shapes, ends))

    def all_keys(self) -> Keys:
        """Return `keys` and `digit_keys`, side by side."""
        return np.hstack([self.keys, self.digit_keys])


def _shapes(points: _CodePoints) -> _CodePoints:
    """Return each character's `_shape`, which is computed once for each distinct one."""
    counts = np.bincount(points)
    present = np.flatnonzero(counts)
    shape_of_point = np.zeros(len(counts), np.uint32)
    shape_of_point[present] = [ord(_shape(chr(point))) for point in present.tolist()]
    return shape_of_point[points]


def _shape(character: str) -> str:
    """Return 0 for a digit, X or x for a letter, a for one without case, and any other as it is."""
    if character.isdigit():
        return "0"
    if not character.isalpha():
        return character
    if character.isupper():
        return "X"
    return "x" if character.islower() else "a"


def _cases(shapes: _CodePoints, ends: Indices) -> Indices:
    starts = np.append(0, ends)[:-1]
    small_before = np.append(0, (shapes == ord("x")).cumsum())
    capitals_before = np.append(0, (shapes == ord("X")).cumsum())
    has_small = small_before[ends] > small_before[starts]
    has_capital = capitals_before[ends] > capitals_before[starts]
    starts_with_capital = capitals_before[np.minimum(starts + 1, ends)] > capitals_before[starts]
    conditions = [has_small & ~has_capital, has_capital & ~has_small, starts_with_capital]
    return np.select(conditions, [0, 1, 2], default=3)
