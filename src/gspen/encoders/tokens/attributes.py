"""A user's own features for each token, in the forms that python-crfsuite takes."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from itertools import count
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.tokens.bags import Bags, WindowTagger, check_counts, commonest
from gspen.encoders.tokens.contract import Indices, Shape, Text, TokenEncoder
from gspen.errors import InputError
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_columns, check_positive
from gspen.storage.state import State

TokenFeatures = list[tuple[str, float]]

_LARGEST = float(np.finfo(np.float32).max)


def flatten_features(item: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Names and values, from a list of names or a dict of numbers, texts, lists and dicts."""
    if isinstance(item, Mapping):
        for key, value in item.items():
            name = prefix + _text(key, "a feature's name")
            if isinstance(value, str | bytes):
                yield f"{name}:{_text(value, name)}", 1.0
            elif isinstance(value, Mapping | Set | list | tuple):
                yield from flatten_features(value, f"{name}:")
            elif isinstance(value, Real | np.bool_) and abs(float(value)) <= _LARGEST:
                yield name, float(value)
            else:
                raise InputError(f"feature {name!r} is {value!r}; give text or a finite number")
    elif isinstance(item, Set | list | tuple):
        names = [_text(each, "a feature in a list") for each in item]
        for name in sorted(names) if isinstance(item, Set) else names:
            yield prefix + name, 1.0
    else:
        raise InputError(f"a token's features are a dict or a list of names; got {item!r:.40}")


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str | bytes):
        raise InputError(f"{what} must be text; got {value!r:.40}")
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


class Attributes(TokenEncoder):
    """Its tokens are lists of what `attributes` gives. `scales` brings the values into [-1, 1]."""

    kind = "features"

    def __init__(self, names: list[str], counts: Indices, scales: NDArray[np.float32]) -> None:
        self.columns = {name: column for column, name in enumerate(names)}
        self.counts, self.scales = counts, scales

    @classmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        columns: dict[str, int] = defaultdict(count().__next__)
        _, indices, values = _entries(text.tokens, columns.__getitem__)
        if not columns:
            raise InputError("no token has a feature, so there is nothing to learn from")
        counts, largest = np.bincount(indices), np.zeros(len(columns), np.float32)
        np.maximum.at(largest, indices, np.abs(values))
        kept, names = commonest(counts), list(columns)
        return cls([names[column] for column in kept], counts[kept], largest[kept])

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> Bags:
        starts, indices, values = _entries(text.tokens, self.columns.get)
        shape = len(text.tokens), len(self.counts)
        matrix = sparse.csr_array((values / self.scales[indices], indices, starts), shape)
        return Bags(matrix, np.arange(shape[0]))

    def network(self, shape: Shape) -> WindowTagger:
        return WindowTagger(self.counts, shape)

    def get_state(self) -> State:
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


def _entries(
    tokens: list[list[tuple[str, float]]], column_of: Callable[[str], int | None]
) -> tuple[Indices, Indices, NDArray[np.float32]]:
    starts, columns, values = [0], [], []
    for token in tokens:
        for name, value in token:
            if abs(value) > 1e-37 and (column := column_of(name)) is not None:
                columns.append(column)
                values.append(value)
        starts.append(len(columns))
    return np.array(starts), np.array(columns, np.int64), np.array(values, np.float32)
