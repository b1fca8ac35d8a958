"""A user's own features for each token, in the forms that python-crfsuite takes as attributes."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from itertools import count
from numbers import Real
from typing import Self

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.tokens.bags import Bags, WindowTagger, check_counts, select_features
from gspen.encoders.tokens.base import NetworkSettings, TokenEncoder, TokenizedText
from gspen.errors import InputError
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_columns, check_positive
from gspen.storage.state import State

TokenFeatures = list[tuple[str, float]]
"""The names and values that `flatten_features` gives for one token."""

_MAX_VALUE = float(np.finfo(np.float32).max)
_MIN_VALUE = 1e-37  # A smaller one counts as 0, since float32 could not divide by it.


class Attributes(TokenEncoder):
    """The encoder for tokens that are `TokenFeatures`.

    Attributes:
        columns: The column for each feature's name.
        counts: How many tokens of training had each feature.
        scales: Each feature's largest magnitude in training, by which its values are divided.
    """

    kind = "features"
    is_quick_to_train = True

    def __init__(self, names: list[str], counts: Indices, scales: Floats) -> None:
        self.columns = {name: column for column, name in enumerate(names)}
        self.counts = counts
        self.scales = scales

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        columns: dict[str, int] = defaultdict(count().__next__)
        values, indices, _ = _csr_parts(text.tokens, columns.__getitem__)
        if not columns:
            raise InputError("no token has a feature, so there is nothing to learn from")
        counts = np.bincount(indices)
        scales = np.zeros(len(columns), np.float32)
        np.maximum.at(scales, indices, np.abs(values))
        names = list(columns)
        kept = select_features(counts)
        return cls([names[column] for column in kept], counts[kept], scales[kept])

    def transform(self, text: TokenizedText, runtime: Runtime, *, cache: bool = False) -> Bags:
        values, indices, starts = _csr_parts(text.tokens, self.columns.get)
        shape = len(text.tokens), len(self.counts)
        matrix = sparse.csr_array((values / self.scales[indices], indices, starts), shape)
        return Bags(matrix, np.arange(len(text.tokens)))

    def network(self, settings: NetworkSettings) -> WindowTagger:
        return WindowTagger(self.counts, settings)

    def get_state(self) -> State:
        # As bytes, since safetensors limits the size of its JSON.
        names = np.frombuffer(json.dumps(list(self.columns)).encode(), np.uint8)
        return {"names": names, "counts": self.counts, "scales": self.scales}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(json.loads(state["names"].tobytes()), state["counts"], state["scales"])

    def check(self) -> None:
        check_counts(self.counts)
        check_array("the encoder's scales", self.scales, np.float32, len(self.counts))
        check_positive("the encoder's scales", self.scales)
        check_columns(self.columns.values(), range(len(self.counts)))


def flatten_features(item: object, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield names and values, from a list of names or a dict of numbers, texts, lists and dicts."""
    if isinstance(item, Mapping):
        for key, value in item.items():
            name = prefix + _as_text(key, "a feature's name")
            if isinstance(value, str | bytes):
                yield f"{name}:{_as_text(value, name)}", 1.0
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


def _csr_parts(
    tokens: list[TokenFeatures], column_of: Callable[[str], int | None]
) -> tuple[Floats, Indices, Indices]:
    """Return values, their columns and each token's first. A name with no column is skipped."""
    values, columns, starts = [], [], [0]
    for features in tokens:
        for name, value in features:
            if abs(value) > _MIN_VALUE and (column := column_of(name)) is not None:
                values.append(value)
                columns.append(column)
        starts.append(len(columns))
    return np.array(values, np.float32), np.array(columns, np.int64), np.array(starts)
