"""The sequences of tags that training saw, where nearly all of them recur, as words do.

An energy then learns to turn any input into one of them. If it fails to, the input is likely a new
pattern, on which all that it has learned misleads.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gspen.kernels.terms import Keys
from gspen.matrices import Flags, Indices
from gspen.storage.checks import check_array
from gspen.storage.state import Saveable, State

_MAX_NEW_SHARE = 0.1
_MIN_SEQUENCES = 20
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Lexicon(Saveable):
    """`keys` are the sequences' hashes."""

    kind = "lexicon"

    keys: Keys

    @classmethod
    def find(cls, codes: Indices, lengths: Indices) -> Self | None:
        """Return the lexicon of the sequences whose tags are all known, if they have one."""
        is_known = np.logical_and.reduceat(codes >= 0, lengths.cumsum() - lengths)
        keys, counts = np.unique(_hashes(codes, lengths)[is_known], return_counts=True)
        # The share that was seen once is the chance that the next is new (Good 1953).
        is_closed = (counts == 1).sum() <= _MAX_NEW_SHARE * counts.sum()
        return cls(keys) if is_closed and counts.sum() >= _MIN_SEQUENCES else None

    def lacks(self, codes: Indices, lengths: Indices) -> Flags:
        """Return for each sequence whether it is new."""
        return ~np.isin(_hashes(codes, lengths), self.keys)

    def get_state(self) -> State:
        return {"keys": self.keys}

    def check(self) -> None:
        check_array("the lexicon", self.keys, np.uint64, None)


def _hashes(codes: Indices, lengths: Indices) -> Keys:
    """Return a polynomial hash of each sequence. None is empty."""
    starts = lengths.cumsum() - lengths
    positions = np.arange(len(codes)) - np.repeat(starts, lengths)
    powers = _MULTIPLIER ** positions.astype(np.uint64)
    return np.add.reduceat((codes + 1).astype(np.uint64) * powers, starts)
