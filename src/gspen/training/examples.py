"""Examples, and the batches that a model takes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    part: Any = None  # for sequences, these as `Sequences`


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
    def groups(self, size: int, *, shuffle: bool = False) -> list[Indices]:
        """The examples of each batch."""

    @abstractmethod
    def batch(self, indices: Indices) -> Batch: ...

    def batches(self, size: int, *, shuffle: bool = False) -> Iterator[Batch]:
        return map(self.batch, self.groups(size, shuffle=shuffle))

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

    def groups(self, size: int, *, shuffle: bool = False) -> list[Indices]:
        order = self._order(shuffle)
        return [order[start : start + size] for start in range(0, len(self), size)]

    def batch(self, indices: Indices) -> Batch:
        features, labels, weights = self._take(indices)
        return Batch(indices, features, torch.from_numpy(labels).long(), torch.from_numpy(weights))

    def _take(self, indices: Indices) -> tuple[Matrix, NDArray[Any], NDArray[np.float32]]:
        return self.features[indices], self.labels[indices], self.weights[indices]


@dataclass(frozen=True)
class Sequences(Examples):
    """An example is a run of rows, each with one label: a document of one or more sentences."""

    lengths: Indices
    opens: NDArray[np.bool_]  # per row, whether it begins a sentence
    mentions: NDArray[np.uint64] | None = None  # per row, if they are tokens
    scores: NDArray[np.float32] | None = None  # per row, if they need not be computed again

    def rows(self, indices: Indices) -> Indices:
        """The rows of these examples, one example after another."""
        lengths = self.lengths[indices]
        jumps = self._ends[indices] - lengths.cumsum()
        return np.repeat(jumps, lengths) + np.arange(lengths.sum())

    def subset(self, indices: Indices) -> Self:
        rows = self.rows(indices)
        return type(self)(
            self.features[rows],
            self.labels[rows],
            self.weights[indices],
            self.lengths[indices],
            self.opens[rows],
            None if self.mentions is None else self.mentions[rows],
            None if self.scores is None else self.scores[rows],
        )

    @property
    def sentence_lengths(self) -> Indices:
        return np.diff(np.flatnonzero(self.opens), append=len(self.opens))

    def split(self, size: int) -> Self:
        """The same rows, as examples of whole sentences that begin within `size` rows."""
        starts = np.flatnonzero(self.opens)
        owners = np.searchsorted(self._ends, starts, side="right")
        parts = (starts - (self._ends - self.lengths)[owners]) // size
        firsts = (np.diff(owners, prepend=-1) != 0) | (np.diff(parts, prepend=-1) != 0)
        lengths = np.diff(starts[firsts], append=len(self.opens))
        return replace(self, lengths=lengths, weights=self.weights[owners[firsts]])

    def groups(
        self, size: int, *, shuffle: bool = False, most_positions: int = _MOST_POSITIONS
    ) -> list[Indices]:
        """Of `size` sentences, or one document that has more. Empty examples are skipped.

        Like lengths go together, so that little is padding.
        """
        order = self._order(shuffle)
        order = order[self.lengths[order] > 0]
        before = np.append(0, self.opens.cumsum())
        sentences = before[self._ends] - before[self._ends - self.lengths]
        # Sorting only within pools keeps a batch from holding a single kind of sequence.
        pools = (sentences[order].cumsum() - 1) // (4 * size) if shuffle else np.zeros(len(order))
        order = order[np.lexsort((-self.lengths[order], pools))]
        groups, start = [], 0
        while start < len(order):
            following = order[start : start + size]
            positions = np.maximum.accumulate(self.lengths[following]) * (
                np.arange(len(following)) + 1
            )
            count = max(
                1, ((positions <= most_positions) & (sentences[following].cumsum() <= size)).sum()
            )
            groups.append(order[start : start + count])
            start += count
        return [groups[at] for at in torch.randperm(len(groups)).tolist()] if shuffle else groups

    def batch(self, indices: Indices) -> Batch:
        part = self.subset(indices)
        mask = np.arange(part.lengths.max()) < part.lengths[:, None]
        padded = np.full(mask.shape, UNKNOWN)
        padded[mask] = part.labels
        labels, weights, present = map(torch.from_numpy, (padded, part.weights, mask))
        return Batch(indices, part.features, labels, weights, present, part)

    @cached_property
    def _ends(self) -> Indices:
        return self.lengths.cumsum()
