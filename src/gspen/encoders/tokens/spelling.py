"""The distinct words of a text, and hashes of how each is spelt."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.encoders.tokens.contract import Indices
from gspen.kernels.hashing import spell


class Spelling(NamedTuple):
    words: Indices  # which distinct word each token is
    keys: NDArray[np.uint64]  # [distinct words, features]; see `kernels.hashing.spell`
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
        exact[shapes == ord("0")] = lower[_shapes(lower) == ord("0")] = ord("0")

        starts = np.append(0, ends)[:-1]
        small, capital = (np.append(0, (shapes == ord(each)).cumsum()) for each in "xX")
        has_small, has_capital = small[ends] > small[starts], capital[ends] > capital[starts]
        leads = capital[np.minimum(starts + 1, ends)] > capital[starts]
        kinds = [has_small & ~has_capital, has_capital & ~has_small, leads]
        return cls(
            words, spell(exact, shapes, ends, lower, lower_ends), np.select(kinds, range(3), 3)
        )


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
