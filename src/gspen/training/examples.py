"""Examples, and the batches that a model takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.matrices import Floats, Indices, Matrix
from gspen.regions import UNKNOWN


@dataclass(frozen=True)
class Examples(ABC):
    """Weighted examples. Each has one or more rows, and each row its features and labels."""

    labels: NDArray[np.integer]  # UNKNOWN where not known
    weights: Floats  # one per example

    def __len__(self) -> int:
        return len(self.weights)

    @abstractmethod
    def rows(self, indices: Indices) -> Indices:
        """Return the rows of these examples, one example after another."""

    @abstractmethod
    def subset(self, indices: Indices) -> Self:
        """Return these examples."""

    @abstractmethod
    def batch_indices(self, size: int, *, shuffle: bool = False) -> list[Indices]:
        """Return the examples of each batch. Shuffling draws from torch's generator."""

    def batch(self, indices: Indices) -> "Batch[Self]":
        return Batch(indices, self.subset(indices))

    def _order(self, shuffle: bool) -> Indices:
        return torch.randperm(len(self)).numpy() if shuffle else np.arange(len(self))


ExamplesT = TypeVar("ExamplesT", bound=Examples)


@dataclass(frozen=True)
class Batch(Generic[ExamplesT]):
    indices: Indices  # the examples' numbers among all, for error messages
    examples: ExamplesT


@dataclass(frozen=True)
class RowExamples(Examples):
    """An example is one row of features, with a row of labels."""

    features: Matrix
    embeddings: Matrix | None = None  # only to predict with a released mixture's `Neighbours`

    @classmethod
    def unlabelled(
        cls, features: Matrix, num_labels: int, embeddings: Matrix | None = None
    ) -> Self:
        count = features.shape[0]
        labels = np.broadcast_to(np.int8(UNKNOWN), (count, num_labels))
        return cls(labels, np.ones(count, np.float32), features, embeddings)

    def rows(self, indices: Indices) -> Indices:
        return indices

    def subset(self, indices: Indices) -> Self:
        embeddings = None if self.embeddings is None else self.embeddings[indices]
        labels, weights = self.labels[indices], self.weights[indices]
        return type(self)(labels, weights, self.features[indices], embeddings)

    def batch_indices(self, size: int, *, shuffle: bool = False) -> list[Indices]:
        order = self._order(shuffle)
        return [order[start : start + size] for start in range(0, len(self), size)]

    def batch(self, indices: Indices) -> Batch[Self]:
        """Return a batch without embeddings, which no model reads."""
        labels, weights = self.labels[indices], self.weights[indices]
        return Batch(indices, type(self)(labels, weights, self.features[indices]))
