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
from gspen.encoders.tokens.window_layers import WindowWeights, draw_seed, embed, score_windows
from gspen.kernels.sparse_rows import KEEP_ALL, distinct, take
from gspen.kernels.windows import WINDOW, around
from gspen.matrices import Flags, Indices
from gspen.storage.checks import check_array, check_within

_EMBEDDING_WIDTH = 64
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

    def __init__(self, counts: Indices, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        # From 0, a feature that only other folds have stays as silent as an unknown one.
        self.embeddings = nn.Parameter(torch.zeros(len(counts), _EMBEDDING_WIDTH))
        self.hidden = nn.Linear(WINDOW * _EMBEDDING_WIDTH, settings.hidden)
        self.output = nn.Linear(settings.hidden, settings.num_states)
        self.direct = nn.Linear(_EMBEDDING_WIDTH, settings.num_states, bias=False)
        self.context = None
        if settings.reads_whole_sequence:
            self.context = nn.Linear(2 * _EMBEDDING_WIDTH + 3, settings.hidden, bias=False)
        probabilities = (1 - _FEATURE_DROPOUT) * counts / (counts + 1)
        self.keep_probabilities = probabilities.astype(np.float32)

    def forward(self, bags: Bags, lengths: Lengths) -> Tensor:
        rates = self.settings.input_dropout, self.settings.dropout
        input_dropout, dropout = rates if self.training else (0.0, 0.0)
        # Records are few and quick to train, and lose accuracy by the kernels' short cuts.
        has_kernels = self.embeddings.is_cpu and self.context is None
        score = self._score_by_kernels if has_kernels else self._score_in_torch
        return score(bags, lengths.sentences, input_dropout, dropout)

    def _score_by_kernels(
        self, bags: Bags, sentence_lengths: Indices, input_dropout: float, dropout: float
    ) -> Tensor:
        """The tokens of one bag share its dropout, and so it meets the hidden layer only once."""
        matrix = bags.matrix.indptr, bags.matrix.indices, bags.matrix.data
        rows, bag_of_token = distinct(bags.rows, bags.matrix.shape[0])
        if self.training:
            starts, columns, values = take(matrix, rows, self.keep_probabilities, draw_seed())
            features = starts, columns, values / (1 - _FEATURE_DROPOUT)
        else:
            features = take(matrix, rows, KEEP_ALL, 0)
        vectors = embed(features, self.embeddings, input_dropout)
        hidden, output = self.hidden, self.output
        weights = WindowWeights(
            hidden.weight, hidden.bias, output.weight, output.bias, self.direct.weight
        )
        windows = around(bag_of_token, sentence_lengths, len(rows))  # The last bag is empty.
        return score_windows(vectors, windows, weights, dropout)

    def _score_in_torch(
        self, bags: Bags, sentence_lengths: Indices, input_dropout: float, dropout: float
    ) -> Tensor:
        rows, bag_of_token = np.unique(bags.rows, return_inverse=True)
        vectors = self._embed_in_torch(bags.matrix[rows]).index_select(
            0, self._tensor(bag_of_token)
        )
        vectors, count = fast_dropout(vectors, input_dropout), len(bag_of_token)
        windows = self._tensor(around(np.arange(count, dtype=np.uint32), sentence_lengths, count))
        inputs = functional.pad(vectors, (0, 0, 0, 1)).index_select(0, windows.flatten())
        hidden = self.hidden(inputs.view(count, -1))
        if self.context is not None:
            hidden = hidden + self.context(_surroundings(vectors, sentence_lengths))
        return self.output(fast_dropout(hidden.relu(), dropout)) + self.direct(vectors)

    def _embed_in_torch(self, matrix: sparse.csr_array) -> Tensor:
        values = self._tensor(matrix.data)
        if self.training:
            kept = torch.rand_like(values) < self._tensor(self.keep_probabilities[matrix.indices])
            values = values * kept / (1 - _FEATURE_DROPOUT)
        return functional.embedding_bag(
            self._tensor(matrix.indices).long(),
            self.embeddings,
            self._tensor(matrix.indptr).long(),
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )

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
