"""Sequences as a model takes them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from gspen.encoders.tokens.base import EncodedTokens
from gspen.kernels.terms import Keys
from gspen.matrices import Flags, Floats, Indices, Matrix
from gspen.training.examples import Examples

# A batch holds fewer sequences than asked where it would pass this many positions.
_MAX_POSITIONS = 1 << 15


@dataclass(frozen=True)
class SequenceExamples(Examples):
    """An example is a document of one or more sentences, and a row is one of its positions."""

    features: Matrix | EncodedTokens
    lengths: Indices  # of the examples
    starts_sentence: Flags  # per row
    mentions: Keys | None = None  # per row, if they are tokens
    scores: Floats | None = None  # per row, if they need not be computed again

    @property
    def num_sentences(self) -> int:
        return int(self.starts_sentence.sum())

    @property
    def sentence_lengths(self) -> Indices:
        bounds = np.append(self.starts_sentence, True).nonzero()[0]
        return bounds[1:] - bounds[:-1]

    @property
    def example_of_sentence(self) -> Indices:
        return np.searchsorted(self._ends, np.flatnonzero(self.starts_sentence), side="right")

    def mask(self, length: int) -> Flags:
        """Return which places hold a position, when the examples are padded to `length`."""
        return np.arange(length) < self.lengths[:, None]

    def rows(self, indices: Indices) -> Indices:
        lengths = self.lengths[indices]
        offsets = self._ends[indices] - lengths.cumsum()
        return np.repeat(offsets, lengths) + np.arange(lengths.sum())

    def subset(self, indices: Indices) -> Self:
        rows = self.rows(indices)
        return type(self)(
            self.labels[rows],
            self.weights[indices],
            self.features[rows],
            self.lengths[indices],
            self.starts_sentence[rows],
            None if self.mentions is None else self.mentions.take(rows, 0),
            None if self.scores is None else self.scores.take(rows, 0),
        )

    def split(self, size: int) -> Self:
        """Return the same rows, as examples of whole sentences that begin within `size` rows."""
        starts = np.flatnonzero(self.starts_sentence)
        documents = self.example_of_sentence
        parts = (starts - (self._ends - self.lengths)[documents]) // size
        is_first = (np.diff(documents, prepend=-1) != 0) | (np.diff(parts, prepend=-1) != 0)
        lengths = np.diff(starts[is_first], append=len(self.starts_sentence))
        return replace(self, lengths=lengths, weights=self.weights[documents[is_first]])

    def sentences(self) -> Self:
        """Return the same rows, with each sentence as an example."""
        return self.split(1)

    def batch_indices(
        self, size: int, *, shuffle: bool = False, max_positions: int = _MAX_POSITIONS
    ) -> list[Indices]:
        """Return batches of `size` sentences, or of one document that has more.

        Like lengths go together, so that little is padding. Empty examples are skipped.
        """
        order = self._order(shuffle)
        order = order[self.lengths[order] > 0]
        sentences_before = np.append(0, self.starts_sentence.cumsum())
        sentences = sentences_before[self._ends] - sentences_before[self._ends - self.lengths]
        # Sorting only within pools keeps a batch from holding a single kind of sequence.
        pools = (sentences[order].cumsum() - 1) // (4 * size) if shuffle else np.zeros(len(order))
        order = order[np.lexsort((-self.lengths[order], pools))]

        batches, start = [], 0
        while start < len(order):
            following = order[start : start + size]
            padded_length = np.maximum.accumulate(self.lengths[following])
            positions = padded_length * np.arange(1, len(following) + 1)
            fits = (positions <= max_positions) & (sentences[following].cumsum() <= size)
            batches.append(following[: max(1, fits.sum())])
            start += len(batches[-1])
        if shuffle:
            return [batches[index] for index in torch.randperm(len(batches)).tolist()]
        return batches

    @cached_property
    def _ends(self) -> Indices:
        return self.lengths.cumsum()
