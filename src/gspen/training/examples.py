"""Examples, and the batches that a model takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gspen.matrices import Matrix
from gspen.regions import UNKNOWN

Indices = NDArray[np.int64]

# A batch of sequences holds fewer of them than asked where it would pass this many positions.
_MOST_POSITIONS = 1 << 15


class Batch(NamedTuple):
    indices: Indices  # which examples these are
    features: Matrix  # a row per example or, for sequences, per position
    labels: Tensor  # [B, N]
    weights: Tensor  # [B]
    mask: Tensor | None = None  # [B, N], for sequences


@dataclass(frozen=True)
class Examples(ABC):
    features: Matrix
    labels: NDArray[Any]  # a row for each row of features; UNKNOWN where not known
    weights: NDArray[np.float32]  # one per example

    def __len__(self) -> int:
        return len(self.weights)

    @abstractmethod
    def subset(self, indices: Indices) -> Self: ...

    @abstractmethod
    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]: ...

    def _order(self, shuffle: bool) -> Indices:
        return torch.randperm(len(self)).numpy() if shuffle else np.arange(len(self))


@dataclass(frozen=True)
class Rows(Examples):
    """An example is a row of features, with a row of labels."""

    places: Matrix | None = None  # Where the features are scores: where each row lies.

    @classmethod
    def unlabelled(
        cls, features: Matrix, num_nodes: int, known: NDArray[Any] | None = None
    ) -> Self:
        count = features.shape[0]
        labels = np.broadcast_to(np.int8(UNKNOWN), (count, num_nodes)) if known is None else known
        return cls(features, labels, np.ones(count, np.float32))

    def subset(self, indices: Indices) -> Self:
        places = None if self.places is None else self.places[indices]
        return type(self)(*self._take(indices), places)

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        order = self._order(shuffle)
        for start in range(0, len(self), size):
            features, labels, weights = self._take(indices := order[start : start + size])
            yield Batch(
                indices, features, torch.from_numpy(labels).long(), torch.from_numpy(weights)
            )

    def _take(self, indices: Indices) -> tuple[Matrix, NDArray[Any], NDArray[np.float32]]:
        return self.features[indices], self.labels[indices], self.weights[indices]


@dataclass(frozen=True)
class Sequences(Examples):
    """An example is a run of rows, each with one label."""

    lengths: Indices

    def rows(self, indices: Indices) -> Indices:
        """The rows of these examples, one example after another."""
        lengths = self.lengths[indices]
        jumps = self._ends[indices] - lengths.cumsum()
        return np.repeat(jumps, lengths) + np.arange(lengths.sum())

    def subset(self, indices: Indices) -> Self:
        rows = self.rows(indices)
        return type(self)(
            self.features[rows], self.labels[rows], self.weights[indices], self.lengths[indices]
        )

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        """Like lengths go together, so that little is padding. Empty sequences are skipped."""
        order = self._order(shuffle)
        order = order[self.lengths[order] > 0]
        # Sorting only within pools keeps a batch from holding a single kind of sequence.
        pools = np.arange(len(order)) // (4 * size) if shuffle else np.zeros(len(order))
        order = order[np.lexsort((-self.lengths[order], pools))]
        groups, start = [], 0
        while start < len(order):
            longest = np.maximum.accumulate(self.lengths[order[start : start + size]])
            count = max(1, (longest * np.arange(1, len(longest) + 1) <= _MOST_POSITIONS).sum())
            groups.append(order[start : start + count])
            start += count
        for group in torch.randperm(len(groups)).tolist() if shuffle else range(len(groups)):
            part = self.subset(groups[group])
            mask = np.arange(part.lengths.max()) < part.lengths[:, None]
            labels = np.full(mask.shape, UNKNOWN)
            labels[mask] = part.labels
            tensors = map(torch.from_numpy, (labels, part.weights, mask))
            yield Batch(groups[group], part.features, *tensors)

    @cached_property
    def _ends(self) -> Indices:
        return self.lengths.cumsum()
