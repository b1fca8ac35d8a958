"""A network over tokens that are bags of sparse features, with a window on their neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import dropped
from gspen.encoders.tokens.contract import Extents, Indices, Shape
from gspen.storage.checks import check_array, check_within

LIGHT = ("lexical", "features")
"""The encoders with this network, which is quick enough to train again."""

_WIDTH = 64
_REACH = 2
_WINDOW = 2 * _REACH + 1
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


def commonest(counts: Indices, precious: NDArray[np.bool_] | bool = False) -> Indices:
    """Which features to keep. Of many, those that occur once would only be memorised."""
    useful = np.flatnonzero((counts > 1) | precious | (len(counts) <= _FEW_FEATURES))
    return np.sort(useful[np.argsort(-counts[useful], kind="stable")[:_MAX_FEATURES]])


class WindowTagger(nn.Module):
    """A token's vector is the sum of its features'. One hidden layer reads five such vectors.

    Training drops a feature the more often the rarer it is, by `counts`: new text is full of words
    that lack them.
    """

    chances: Tensor

    def __init__(self, counts: Indices, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        # From 0, a feature that only other folds have stays as silent as an unknown one.
        self.embeddings = nn.Parameter(torch.zeros(len(counts), _WIDTH))
        self.hidden = nn.Linear(_WINDOW * _WIDTH, shape.hidden)
        self.output = nn.Linear(shape.hidden, shape.num_states)
        self.direct = nn.Linear(_WIDTH, shape.num_states, bias=False)
        chances = (1 - _FEATURE_DROPOUT) * counts / (counts + 1)
        self.register_buffer("chances", torch.from_numpy(chances).float(), persistent=False)

    def forward(self, bags: Bags, extents: Extents) -> Tensor:
        distinct, rows = np.unique(bags.rows, return_inverse=True)
        vectors = self._embedded(bags.matrix[distinct])
        if self.training:
            own = dropped(vectors.index_select(0, self._tensor(rows)), self.shape.input_dropout)
            around = self._tensor(_windows(np.arange(len(rows)), extents.sentences, len(rows)))
            windows = functional.pad(own, (0, 0, 0, 1)).index_select(0, around.flatten())
            hidden = self.hidden(windows.view(len(rows), -1)).relu()
            return self.output(dropped(hidden, self.shape.dropout)) + self.direct(own)
        # The layer is linear in each word, so each distinct one goes through it only once.
        by_place = self.hidden.weight.view(-1, _WINDOW, _WIDTH).permute(2, 1, 0).flatten(1)
        table = (functional.pad(vectors, (0, 0, 0, 1)) @ by_place).view(-1, self.shape.hidden)
        entries = _windows(rows, extents.sentences, len(distinct)) * _WINDOW + np.arange(_WINDOW)
        hidden = functional.embedding_bag(self._tensor(entries), table, mode="sum")
        direct = self.direct(vectors).index_select(0, self._tensor(rows))
        return self.output(hidden.add_(self.hidden.bias).relu_()) + direct

    def _embedded(self, matrix: sparse.csr_array) -> Tensor:
        columns, values = self._tensor(matrix.indices).long(), self._tensor(matrix.data)
        if self.training:
            kept = torch.rand_like(values) < self.chances[columns]
            values = values * kept / (1 - _FEATURE_DROPOUT)
        return functional.embedding_bag(
            columns,
            self.embeddings,
            self._tensor(matrix.indptr).long(),
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.embeddings.device)


def _windows(rows: Indices, sentences: Indices, outside: int) -> Indices:
    """The rows around each token, `[tokens, window]`, with `outside` past its sentence's ends."""
    places = np.arange(len(rows)) + _REACH * np.repeat(np.arange(len(sentences)), sentences)
    spaced = np.full(len(rows) + _REACH * (len(sentences) + 1), outside)
    spaced[places + _REACH] = rows
    return np.lib.stride_tricks.sliding_window_view(spaced, _WINDOW)[places]


def check_counts(counts: np.ndarray) -> None:
    """Check a model file's counts of features."""
    check_array("the encoder's counts", counts, np.int64, None)
    check_within("the encoder's counts", counts, 0, 2**62)
