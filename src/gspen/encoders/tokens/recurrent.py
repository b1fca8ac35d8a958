"""A bidirectional LSTM over sentences, and the frozen features that it may read."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from gspen.encoders.cache import CachedRows
from gspen.encoders.tokens.contract import Extents, Indices, Shape

_TOKENS_PER_CHUNK = 8192
_MAX_CHUNKS = 128  # Each file that is mapped holds a descriptor open.
_TOKENS_PER_BATCH = 8192
_FREE_PADDING = 32  # About the cost of one more call, in tokens.


class Bilstm(nn.Module):
    """From vectors `[tokens, width]` and the sentences' lengths to scores `[tokens, states]`.

    Packed sequences miss the CPU's fused kernel. So each direction is an LSTM of its own, which
    meets a sentence's padding only after its tokens.
    """

    def __init__(self, width: int, shape: Shape) -> None:
        super().__init__()
        self.input_dropout = nn.Dropout(shape.input_dropout)
        self.rightward = nn.LSTM(width, shape.hidden)
        self.leftward = nn.LSTM(width, shape.hidden)
        self.dropout = nn.Dropout(shape.dropout)
        self.output = nn.Linear(2 * shape.hidden, shape.num_states)

    def forward(self, vectors: Tensor, sentences: Indices) -> Tensor:
        vectors = self.input_dropout(vectors)
        starts = np.cumsum(sentences) - sentences
        groups = [(starts[group], sentences[group]) for group in _groups(sentences)]
        states = [
            _read(self.rightward, vectors, groups, reverse=False),
            _read(self.leftward, vectors, groups, reverse=True),
        ]
        return self.output(self.dropout(torch.cat(states, 1)))


class FeatureTagger(Bilstm):
    """The same, over frozen features."""

    def forward(self, rows: CachedRows, extents: Extents) -> Tensor:  # type: ignore[override]
        vectors = torch.from_numpy(rows.read()).to(self.output.weight)
        return super().forward(vectors, extents.sentences)


def chunked(lengths: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Runs of whole sentences or documents, to be cached together: their tokens and lengths."""
    size = max(_TOKENS_PER_CHUNK, lengths.sum() // _MAX_CHUNKS)
    starts = np.cumsum(lengths) - lengths
    firsts = np.flatnonzero(np.diff(starts // size, prepend=-1))
    for first, run in zip(firsts, np.split(lengths, firsts)[1:], strict=True):
        yield starts[first] + np.arange(run.sum()), run


def _groups(sentences: Indices) -> Iterator[list[int]]:
    """Sentences of like length, the longest first."""
    lengths = sentences.tolist()
    group: list[int] = []
    tokens = 0
    for sentence in np.argsort(-sentences, kind="stable").tolist():
        tokens += lengths[sentence]
        padded = lengths[group[0]] * (len(group) + 1) if group else 0
        if padded > min(_TOKENS_PER_BATCH, 1.25 * tokens + _FREE_PADDING):
            yield group
            group, tokens = [], lengths[sentence]
        group.append(sentence)
    if group:
        yield group


def _read(
    lstm: nn.LSTM, vectors: Tensor, groups: list[tuple[Indices, Indices]], *, reverse: bool
) -> Tensor:
    states, places, done = [vectors.new_zeros(0, lstm.hidden_size)], np.empty(len(vectors), int), 0
    for starts, lengths in groups:
        steps = np.arange(lengths[0])[:, None]
        real = steps < lengths
        tokens = np.where(real, starts + (lengths - 1 - steps if reverse else steps), starts)
        padded = vectors.index_select(0, torch.as_tensor(tokens.ravel(), device=vectors.device))
        states.append(lstm(padded.unflatten(0, tokens.shape))[0].flatten(0, 1))
        places[tokens[real]] = done + np.flatnonzero(real)
        done += tokens.size
    return torch.cat(states).index_select(0, torch.as_tensor(places, device=vectors.device))
