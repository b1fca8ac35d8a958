"""A vocabulary that knows its strings by their hashes, so that a model file cannot be read."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from gspen.kernels import hashing
from gspen.kernels.terms import Keys, hash_strings
from gspen.matrices import Indices
from gspen.storage.checks import check_array, check_columns
from gspen.storage.state import Saveable, State


class Vocabulary(Saveable):
    """Numbers distinct strings from 0.

    Attributes:
        keys: Their hashes.
        table: The hash table of those.
    """

    kind = "vocabulary"

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.table = hashing.index(keys)

    @classmethod
    def of(cls, strings: Sequence[str]) -> Self:
        """Return the vocabulary of these strings, in their order."""
        return cls(hash_strings(strings))

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, strings: Sequence[str]) -> Indices:
        """Return each string's number, or -1."""
        return hashing.find(self.table, self.keys, hash_strings(strings)).astype(np.int64)

    def get_state(self) -> State:
        return {"keys": self.keys}

    @classmethod
    def from_state(cls, state: State) -> Self:
        # The constructor builds a hash table of the keys, so they cannot wait for `check`.
        check_array("the vocabulary", state["keys"], np.uint64, len(state["keys"]))
        return cls(state["keys"])

    def check(self) -> None:
        check_columns(hashing.find(self.table, self.keys, self.keys).tolist(), range(len(self)))


def in_hash_order(strings: Iterable[str]) -> list[str]:
    """Sort strings by their hashes. The order of first use would spell out the training text."""
    listed = list(strings)
    return [listed[index] for index in hash_strings(listed).argsort().tolist()]
