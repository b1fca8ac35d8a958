"""Lists of names, such as of towns or journals, and where their phrases occur among tokens."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from gspen.encoders.tokens.base import TokenizedText
from gspen.errors import InputError
from gspen.kernels.terms import Keys, hash_strings
from gspen.matrices import Indices
from gspen.storage.checks import check_array, check_names, require
from gspen.storage.state import Saveable, State

_BEGIN, _INSIDE, _END, _SINGLE = range(_NUM_ROLES := 4)
_MATCH_VALUE = 4  # At 1, a word's many spelling features learn the training data first.
_MAX_PHRASE_LENGTH = 200  # Matching takes time in proportion to the longest phrase.


@dataclass(frozen=True, eq=False, repr=False)
class Gazetteers(Saveable):
    """Phrases are matched without their case and white space, and so under any tokenizer.

    Attributes:
        names: Of the lists.
        keys: For each list, its phrases' hashes.
        longest: The most characters that a phrase has.
    """

    kind = "gazetteers"

    names: list[str]
    keys: list[Keys]
    longest: int

    @classmethod
    def of(cls, gazetteers: object) -> Self | None:
        """Hash `{name: [phrases]}`. Return None if there is no list."""
        if gazetteers is None or isinstance(gazetteers, cls):
            return gazetteers
        if not isinstance(gazetteers, Mapping):
            raise InputError(
                "gazetteers must be a dict such as {'town': ['Oslo', 'New York']}; got a "
                f"{type(gazetteers).__name__}"
            )
        lists = [_folded_phrases(name, phrases) for name, phrases in gazetteers.items()]
        if not lists:
            return None
        keys = [np.unique(hash_strings(phrases)) for phrases in lists]
        longest = max(len(phrase) for phrases in lists for phrase in phrases)
        return cls(list(map(str, gazetteers)), keys, longest)

    @property
    def num_features(self) -> int:
        return _NUM_ROLES * len(self.names)

    def features(self, text: TokenizedText) -> sparse.csr_array:
        """Return for each token and list if a phrase begins, goes on, ends or is whole there."""
        folded = {token: _folded(token) for token in set(text.tokens)}
        tokens = np.array([folded[token] for token in text.tokens], object)
        sentence_ends = np.repeat(text.lengths.sentences.cumsum(), text.lengths.sentences)
        rows: list[Indices] = [np.zeros(0, np.int64)]
        columns = rows.copy()
        starts, runs, length = np.arange(len(tokens)), tokens, 1
        while len(starts) and length <= self.longest:
            roles = [_SINGLE] if length == 1 else [_BEGIN, *[_INSIDE] * (length - 2), _END]
            hashes = hash_strings(runs.tolist())
            for index, keys in enumerate(self.keys):
                places = np.searchsorted(keys, hashes).clip(max=len(keys) - 1)
                matches = starts[keys[places] == hashes]
                rows.append((matches[:, None] + np.arange(length)).ravel())
                columns.append(np.tile(roles, len(matches)) + _NUM_ROLES * index)
            is_short = np.fromiter(map(len, runs), np.int64) < self.longest
            goes_on = is_short & (starts + length < sentence_ends[starts])
            starts = starts[goes_on]
            runs = runs[goes_on] + tokens[starts + length]
            length += 1
        entries = np.concatenate(rows), np.concatenate(columns)
        shape = len(tokens), self.num_features
        counts = sparse.csr_array((np.ones(len(entries[0]), np.float32), entries), shape)
        return counts.sign() * _MATCH_VALUE

    def get_state(self) -> State:
        return {"names": self.names, "keys": self.keys, "longest": self.longest}

    def check(self) -> None:
        require(isinstance(self.keys, list), "the gazetteers' keys are not a list")
        check_names("gazetteers", self.names, len(self.keys))
        for keys in self.keys:
            check_array("a gazetteer's keys", keys, np.uint64, None)
        is_usable = type(self.longest) is int and 0 < self.longest <= _MAX_PHRASE_LENGTH
        require(is_usable, f"the gazetteers' longest phrase is {self.longest!r:.40}")

    def __repr__(self) -> str:
        return f"<hashed gazetteers: {', '.join(self.names)}>"


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())


def _folded_phrases(name: object, phrases: object) -> list[str]:
    place = f"gazetteers[{name!r}]"
    if isinstance(phrases, str | bytes) or not isinstance(phrases, Iterable):
        raise InputError(f"{place} must be a list of phrases; got {phrases!r:.40}")
    folded = []
    for phrase in phrases:
        if not isinstance(phrase, str) or not 0 < len(_folded(phrase)) <= _MAX_PHRASE_LENGTH:
            raise InputError(
                f"{place} holds {phrase!r:.40}; a phrase is text of 1 to {_MAX_PHRASE_LENGTH} "
                "characters, apart from white space"
            )
        folded.append(_folded(phrase))
    if not folded:
        raise InputError(f"{place} has no phrase")
    return folded
