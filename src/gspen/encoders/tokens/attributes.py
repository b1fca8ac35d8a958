"""A user's own features for each token, in the forms that python-crfsuite takes as attributes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import count
from numbers import Real
from typing import Self

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.statistics import MAX_SCALED, magnitudes
from gspen.encoders.tokens.bags import Bags, WindowTagger, check_counts, select_features
from gspen.encoders.tokens.base import NetworkSettings, TokenEncoder, TokenizedText
from gspen.encoders.vocabulary import Vocabulary
from gspen.errors import InputError
from gspen.kernels.terms import hash_strings
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_kind, check_number, check_positive, require
from gspen.storage.state import State

TokenFeatures = list[tuple[str, float]]
"""The names and values that `flatten_features` gives for one token."""

_MAX_VALUE = float(np.finfo(np.float32).max)
_MIN_VALUE = 1e-37  # A smaller one counts as 0, since float32 could not divide by it.


class Attributes(TokenEncoder):
    """The encoder for tokens that are `TokenFeatures`.

    Attributes:
        names: The features' names, in the order of their columns.
        counts: How many tokens of training had each feature.
        scales: What each feature's values are divided by: about their largest usual magnitude.
        limit: Where the divided values are clipped, if anywhere.
    """

    kind = "features"
    is_quick_to_train = True

    def __init__(
        self, names: Vocabulary, counts: Indices, scales: Floats, limit: float | None
    ) -> None:
        self.names = names
        self.counts = counts
        self.scales = scales
        self.limit = limit

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        names, matrix = _as_matrix(text.tokens)
        if not names:
            raise InputError("no token has a feature, so there is nothing to learn from")
        counts = np.bincount(matrix.indices)
        keys = hash_strings(names)
        by_hash = keys.argsort()  # The order of first use would spell out the training text.
        kept = by_hash[select_features(counts[by_hash])]
        return cls(Vocabulary(keys[kept]), counts[kept], magnitudes(matrix)[kept], MAX_SCALED)

    def transform(self, text: TokenizedText, runtime: Runtime, *, cache: bool = False) -> Bags:
        names, given = _as_matrix(text.tokens)
        columns = self.names.find(names)[given.indices]
        is_known = columns >= 0
        columns = columns[is_known]
        with np.errstate(over="ignore"):
            values = given.data[is_known] / self.scales[columns]
        if self.limit is not None:
            values = values.clip(-self.limit, self.limit)
        starts = np.append(0, is_known.cumsum())[given.indptr]
        matrix = sparse.csr_array((values, columns, starts), (len(text.tokens), len(self.counts)))
        return Bags(matrix, np.arange(len(text.tokens)))

    def network(self, settings: NetworkSettings) -> WindowTagger:
        return WindowTagger(self.counts, settings)

    def get_state(self) -> State:
        return {
            "names": self.names,
            "counts": self.counts,
            "scales": self.scales,
            "limit": self.limit,
        }

    def check(self) -> None:
        check_counts(self.counts)
        check_array("the encoder's scales", self.scales, np.float32, len(self.counts))
        check_positive("the encoder's scales", self.scales)
        if self.limit is not None:
            check_number("the encoder's limit", self.limit)
        check_kind("the features' names", self.names, Vocabulary)
        require(len(self.names) == len(self.counts), "its features' names are miscounted")


def flatten_features(item: object, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield names and values, from a list of names or a dict of numbers, texts, lists and dicts.

    A list or an array of numbers, such as a word vector, gives a feature for each.
    """
    if isinstance(item, Mapping):
        for key, value in item.items():
            name = prefix + _as_text(key, "a feature's name")
            if hasattr(value, "shape"):  # Of NumPy or torch.
                value = value.tolist()
            if isinstance(value, str | bytes):
                yield f"{name}:{_as_text(value, name)}", 1.0
            elif isinstance(value, list | tuple) and value and isinstance(value[0], Real):
                yield from flatten_features({str(i): x for i, x in enumerate(value)}, f"{name}:")
            elif isinstance(value, Mapping | Set | list | tuple):
                yield from flatten_features(value, f"{name}:")
            elif isinstance(value, Real | np.bool_) and abs(float(value)) <= _MAX_VALUE:
                yield name, float(value)
            else:
                raise InputError(f"feature {name!r} is {value!r}; give text or a finite number")
    elif isinstance(item, Set | list | tuple):
        names = [_as_text(name, "a feature in a list") for name in item]
        if isinstance(item, Set):  # Its order changes from run to run.
            names.sort()
        for name in names:
            yield prefix + name, 1.0
    else:
        raise InputError(f"a token's features are a dict or a list of names; got {item!r:.40}")


def _as_text(value: object, description: str) -> str:
    if not isinstance(value, str | bytes):
        raise InputError(f"{description} must be text; got {value!r:.40}")
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _as_matrix(tokens: list[TokenFeatures]) -> tuple[list[str], sparse.csr_array]:
    """Return the names that these tokens have, and their values with a column for each name."""
    column_of: dict[str, int] = defaultdict(count().__next__)
    values, columns, starts = [], [], [0]
    for features in tokens:
        for name, value in features:
            if abs(value) > _MIN_VALUE:
                values.append(value)
                columns.append(column_of[name])
        starts.append(len(columns))
    parts = np.array(values, np.float32), np.array(columns, np.int64), np.array(starts)
    return list(column_of), sparse.csr_array(parts, (len(tokens), len(column_of)))
