"""A network over tokens that are bags of sparse features, with a window on their neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.tokens.base import Lengths, NetworkSettings
from gspen.encoders.tokens.window_layers import WindowWeights, draw_seed, embed, score_windows
from gspen.kernels.products import Csr
from gspen.kernels.sparse_rows import KEEP_ALL, distinct, take
from gspen.kernels.windows import RADIUS, WINDOW, around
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
        settings = self.settings
        input_dropout = settings.input_dropout if self.training else 0.0
        dropout = settings.dropout if self.training else 0.0
        rows, bag_of_token = distinct(bags.rows, bags.matrix.shape[0])
        vectors = embed(self._features(bags.matrix, rows), self.embeddings, input_dropout)
        windows = around(bag_of_token, lengths.sentences, len(rows))
        biases = self.hidden.bias[None]
        if self.context is not None:
            own = vectors.index_select(0, torch.from_numpy(windows[:, RADIUS]).to(vectors.device))
            biases = biases + self.context(_surroundings(own, lengths.sentences))
        weights = WindowWeights(
            self.hidden.weight, biases, self.output.weight, self.output.bias, self.direct.weight
        )
        return score_windows(vectors, windows, weights, dropout)

    def _features(self, matrix: sparse.csr_array, rows: Indices) -> Csr:
        """Return these bags, less what training drops, and then an empty one for padding."""
        entries = matrix.indptr, matrix.indices, matrix.data
        if not self.training:
            return take(entries, rows, KEEP_ALL, 0)
        starts, columns, values = take(entries, rows, self.keep_probabilities, draw_seed())
        return starts, columns, values / (1 - _FEATURE_DROPOUT)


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
