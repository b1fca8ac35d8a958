"""A network over tokens that are bags of sparse features, with a window on their neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import fast_dropout
from gspen.encoders.tokens.base import Lengths, NetworkSettings
from gspen.matrices import Flags, Indices
from gspen.storage.checks import check_array, check_within

_EMBEDDING_WIDTH = 64
_RADIUS = 2
_WINDOW = 2 * _RADIUS + 1
_FEATURE_DROPOUT = 0.15
_MAX_FEATURES = 1 << 18
_FEW_FEATURES = 20_000


@dataclass(frozen=True)
class Bags:
    """Token i has the features in row `rows[i]` of `matrix`, so equal words share their work."""

    matrix: sparse.csr_array
    rows: Indices

    def __getitem__(self, rows: Indices, /) -> Self:
        return type(self)(self.matrix, self.rows[rows])


class WindowTagger(nn.Module):
    """A token's vector is the sum of its features' embeddings. A hidden layer reads five of them.

    Training drops a feature the more often the rarer it is, by `counts`: new text is full of words
    that lack them. For records, it also reads a token's place, and all that is on either side.
    """

    keep_probabilities: Tensor

    def __init__(self, counts: Indices, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        # From 0, a feature that only other folds have stays as silent as an unknown one.
        self.embeddings = nn.Parameter(torch.zeros(len(counts), _EMBEDDING_WIDTH))
        self.hidden = nn.Linear(_WINDOW * _EMBEDDING_WIDTH, settings.hidden)
        self.output = nn.Linear(settings.hidden, settings.num_states)
        self.direct = nn.Linear(_EMBEDDING_WIDTH, settings.num_states, bias=False)
        self.context = None
        if settings.reads_whole_sequence:
            self.context = nn.Linear(2 * _EMBEDDING_WIDTH + 3, settings.hidden, bias=False)
        probabilities = torch.from_numpy((1 - _FEATURE_DROPOUT) * counts / (counts + 1))
        self.register_buffer("keep_probabilities", probabilities.float(), persistent=False)

    def forward(self, bags: Bags, lengths: Lengths) -> Tensor:
        distinct_rows, bag_of_token = np.unique(bags.rows, return_inverse=True)
        bag_vectors = self._embed(bags.matrix[distinct_rows])
        if self.training:
            return self._score_with_dropout(bag_vectors, bag_of_token, lengths.sentences)
        return self._score_by_lookup(bag_vectors, bag_of_token, lengths.sentences)

    def _embed(self, matrix: sparse.csr_array) -> Tensor:
        columns = self._tensor(matrix.indices).long()
        values = self._tensor(matrix.data)
        if self.training:
            kept = torch.rand_like(values) < self.keep_probabilities[columns]
            values = values * kept / (1 - _FEATURE_DROPOUT)
        return functional.embedding_bag(
            columns,
            self.embeddings,
            self._tensor(matrix.indptr).long(),
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )

    def _score_with_dropout(
        self, bag_vectors: Tensor, bag_of_token: Indices, sentence_lengths: Indices
    ) -> Tensor:
        num_tokens = len(bag_of_token)
        vectors = bag_vectors.index_select(0, self._tensor(bag_of_token))
        vectors = fast_dropout(vectors, self.settings.input_dropout)
        neighbours = _windows(np.arange(num_tokens), sentence_lengths, padding=num_tokens)
        windows = _with_zero_row(vectors).index_select(0, self._tensor(neighbours).flatten())
        hidden = self.hidden(windows.view(num_tokens, -1))
        if self.context is not None:
            hidden = hidden + self.context(_surroundings(vectors, sentence_lengths))
        return self.output(fast_dropout(hidden.relu(), self.settings.dropout)) + self.direct(
            vectors
        )

    def _score_by_lookup(
        self, bag_vectors: Tensor, bag_of_token: Indices, sentence_lengths: Indices
    ) -> Tensor:
        """Compute the same without dropout, where each distinct bag meets the hidden layer once.

        The layer is linear, so it is a sum over the window of a table's rows for (bag, offset).
        """
        weights = self.hidden.weight.view(-1, _WINDOW, _EMBEDDING_WIDTH).permute(2, 1, 0).flatten(1)
        table = (_with_zero_row(bag_vectors) @ weights).view(-1, self.settings.hidden)
        neighbours = _windows(bag_of_token, sentence_lengths, padding=len(bag_vectors))
        table_rows = neighbours * _WINDOW + np.arange(_WINDOW)
        hidden = functional.embedding_bag(self._tensor(table_rows), table, mode="sum")
        if self.context is not None:
            vectors = bag_vectors.index_select(0, self._tensor(bag_of_token))
            hidden += self.context(_surroundings(vectors, sentence_lengths))
        direct = self.direct(bag_vectors).index_select(0, self._tensor(bag_of_token))
        return self.output(hidden.add_(self.hidden.bias).relu_()) + direct

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.embeddings.device)


def select_features(counts: Indices, keep_if_rare: Flags | bool = False) -> Indices:
    """Return the commonest features. Of many, those that occur once would only be memorised."""
    useful = np.flatnonzero((counts > 1) | keep_if_rare | (len(counts) <= _FEW_FEATURES))
    by_count = useful[np.argsort(-counts[useful], kind="stable")]
    return np.sort(by_count[:_MAX_FEATURES])


def check_counts(counts: np.ndarray) -> None:
    """Check a model file's counts of features."""
    check_array("the encoder's counts", counts, np.int64, None)
    check_within("the encoder's counts", counts, 0, 2**62)


def _windows(values: Indices, sentence_lengths: Indices, padding: int) -> Indices:
    """Return the values around each token, `[tokens, window]`, padded past its sentence's ends."""
    num_sentences = len(sentence_lengths)
    sentence_of_token = np.repeat(np.arange(num_sentences), sentence_lengths)
    window_starts = np.arange(len(values)) + _RADIUS * sentence_of_token
    padded = np.full(len(values) + _RADIUS * (num_sentences + 1), padding)
    padded[window_starts + _RADIUS] = values
    return np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[window_starts]


def _surroundings(vectors: Tensor, sentence_lengths: Indices) -> Tensor:
    """Return for each token the means of the vectors before it and after it, and its place.

    All stay bounded, so that a sequence may be far longer than those of training.
    """
    stops = torch.as_tensor(np.repeat(sentence_lengths.cumsum(), sentence_lengths))
    lengths = torch.as_tensor(np.repeat(sentence_lengths, sentence_lengths))
    stops, lengths = stops.to(vectors.device), lengths.to(vectors.device)
    rows = torch.arange(len(vectors), device=vectors.device)
    # In float64, so that the batch's other sentences cancel.
    sums = functional.pad(vectors.double().cumsum(0), (0, 0, 1, 0))
    before, after = sums[:-1] - sums[stops - lengths], sums[stops] - sums[1:]
    from_end = (stops - rows)[:, None].to(vectors)
    from_start = lengths[:, None] + 1 - from_end
    share = (from_start - 0.5) / lengths[:, None]
    place = torch.cat([share, from_start / (from_start + 6), from_end / (from_end + 6)], 1)
    means = before.to(vectors) / (from_start + 3), after.to(vectors) / (from_end + 3)
    return 4 * torch.cat([*means, place - 0.5], 1)


def _with_zero_row(vectors: Tensor) -> Tensor:
    return functional.pad(vectors, (0, 0, 0, 1))
