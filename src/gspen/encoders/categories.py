"""The categories of a table's column, which are known by their hashes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gspen.encoders.vocabulary import Vocabulary
from gspen.formats.notation import is_missing
from gspen.kernels.terms import Keys, hash_strings, plain_numeral
from gspen.storage.checks import check_array, check_kind
from gspen.storage.state import Saveable, State


@dataclass(frozen=True)
class Categories(Saveable):
    """The values that have a feature. "" stands for a missing one.

    Attributes:
        written: The values as training had them.
        loose_keys: The hash of each one's `_loose_form`.
    """

    kind = "categories"

    written: Vocabulary
    loose_keys: Keys

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        """Return the categories of these distinct values, in their order."""
        return cls(Vocabulary.of(values), hash_strings(list(map(_loose_form, values))))

    def __len__(self) -> int:
        return len(self.written)

    def positions(self, values: Collection[str]) -> dict[str, int]:
        """Return the features of known values.

        2139 finds "02139", and the reverse, if no other fits.
        """
        listed = list(values)
        found = dict(zip(listed, self.written.find(listed).tolist(), strict=True))
        if unseen := [value for value in listed if found[value] < 0]:
            keys, firsts, counts = np.unique(self.loose_keys, return_index=True, return_counts=True)
            matches = Vocabulary(keys).find(list(map(_loose_form, unseen)))
            for value, match in zip(unseen, matches.tolist(), strict=True):
                if match >= 0 and counts[match] == 1:
                    found[value] = int(firsts[match])
        return {value: position for value, position in found.items() if position >= 0}

    def get_state(self) -> State:
        return {"written": self.written, "loose_keys": self.loose_keys}

    def check(self) -> None:
        check_kind("a column's categories", self.written, Vocabulary)
        check_array("a column's categories", self.loose_keys, np.uint64, len(self.written))


def _loose_form(value: str) -> str:
    """Return what is left of a value once a program has read it as a number, or as missing."""
    return "" if is_missing(value) else plain_numeral(value)
