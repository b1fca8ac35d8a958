"""A bidirectional LSTM over sentences, and the frozen features that it may read."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from gspen.encoders.cache import CachedRows
from gspen.encoders.tokens.base import Lengths, NetworkSettings
from gspen.matrices import Indices

_TOKENS_PER_CHUNK = 8192
_MAX_CHUNKS = 128  # Each file that is mapped holds a descriptor open.
_TOKENS_PER_BATCH = 8192
_MAX_PADDING_RATIO = 1.25
_FREE_PADDING = 32  # About the cost of one more call, in tokens.
_HEAD_DROPOUT = 0.2


class Bilstm(nn.Module):
    """From vectors `[tokens, width]` and the sentences' lengths to scores `[tokens, states]`.

    Packed sequences miss the CPU's fused kernel. So each direction is an LSTM of its own, which
    meets a sentence's padding only after its tokens.
    """

    def __init__(self, width: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.rightward = nn.LSTM(width, settings.hidden)
        self.leftward = nn.LSTM(width, settings.hidden)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(2 * settings.hidden, settings.num_states)

    def forward(self, vectors: Tensor, sentence_lengths: Indices) -> Tensor:
        outputs = self.read(self.input_dropout(vectors), sentence_lengths)
        return self.output(self.dropout(outputs))

    def read(self, vectors: Tensor, sentence_lengths: Indices) -> Tensor:
        """Return both directions' outputs side by side, `[tokens, 2 * hidden]`."""
        starts = np.cumsum(sentence_lengths) - sentence_lengths
        batches = [(starts[batch], sentence_lengths[batch]) for batch in _batches(sentence_lengths)]
        rightward = _run_lstm(self.rightward, vectors, batches, reverse=False)
        leftward = _run_lstm(self.leftward, vectors, batches, reverse=True)
        return torch.cat([rightward, leftward], 1)


class BilstmWithHead(Bilstm):
    """Adds the scores of a hidden layer over both directions' outputs and the token's own vector.

    A linear layer can only add what the left context says to what the right one does. The caller
    applies any dropout to the input, whose columns may need different rates.
    """

    def __init__(self, width: int, settings: NetworkSettings) -> None:
        super().__init__(width, settings)
        self.head = nn.Sequential(
            nn.Linear(2 * settings.hidden + width, settings.hidden),
            nn.GELU(),
            nn.Dropout(_HEAD_DROPOUT),
            nn.Linear(settings.hidden, settings.num_states),
        )

    def forward(self, vectors: Tensor, sentence_lengths: Indices) -> Tensor:
        outputs = self.read(vectors, sentence_lengths)
        outputs = variational_dropout(outputs, sentence_lengths, self.dropout)
        return self.output(outputs) + self.head(torch.cat([outputs, vectors], 1))


class FeatureTagger(Bilstm):
    """The network of an encoder whose `transform` gives frozen vectors, as `CachedRows`."""

    def forward(self, rows: CachedRows, lengths: Lengths) -> Tensor:  # type: ignore[override]
        vectors = torch.from_numpy(rows.read()).to(self.output.weight)
        return super().forward(vectors, lengths.sentences)


def variational_dropout(vectors: Tensor, sentence_lengths: Indices, dropout: nn.Dropout) -> Tensor:
    """Drop the same columns from all the tokens of a sentence (Gal and Ghahramani 2016)."""
    if not dropout.training:
        return vectors
    masks = dropout(vectors.new_ones(len(sentence_lengths), vectors.shape[1]))
    sentence_of_token = np.repeat(np.arange(len(sentence_lengths)), sentence_lengths)
    return vectors * masks.index_select(0, torch.as_tensor(sentence_of_token, device=masks.device))


def cache_chunks(lengths: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield runs of whole sentences or documents to cache together: their tokens, and lengths."""
    chunk_size = max(_TOKENS_PER_CHUNK, lengths.sum() // _MAX_CHUNKS)
    starts = np.cumsum(lengths) - lengths
    firsts = np.flatnonzero(np.diff(starts // chunk_size, prepend=-1))
    for first, chunk_lengths in zip(firsts, np.split(lengths, firsts)[1:], strict=True):
        yield starts[first] + np.arange(chunk_lengths.sum()), chunk_lengths


def _batches(sentence_lengths: Indices) -> Iterator[list[int]]:
    """Yield the indices of sentences of like length, the longest first."""
    lengths = sentence_lengths.tolist()
    batch: list[int] = []
    num_tokens = 0
    for sentence in np.argsort(-sentence_lengths, kind="stable").tolist():
        num_tokens += lengths[sentence]
        padded_size = lengths[batch[0]] * (len(batch) + 1) if batch else 0
        if padded_size > min(_TOKENS_PER_BATCH, _MAX_PADDING_RATIO * num_tokens + _FREE_PADDING):
            yield batch
            batch, num_tokens = [], lengths[sentence]
        batch.append(sentence)
    if batch:
        yield batch


def _run_lstm(
    lstm: nn.LSTM, vectors: Tensor, batches: list[tuple[Indices, Indices]], *, reverse: bool
) -> Tensor:
    """Return the LSTM's output at each token. A batch is its sentences' starts and lengths."""
    outputs = [vectors.new_zeros(0, lstm.hidden_size)]
    output_of_token = np.empty(len(vectors), int)
    num_outputs = 0
    for starts, lengths in batches:
        steps = np.arange(lengths[0])[:, None]
        is_token = steps < lengths
        offsets = lengths - 1 - steps if reverse else steps
        tokens = np.where(is_token, starts + offsets, starts)  # [steps, sentences]
        padded = vectors.index_select(0, torch.as_tensor(tokens.ravel(), device=vectors.device))
        output, _ = lstm(padded.unflatten(0, tokens.shape))
        outputs.append(output.flatten(0, 1))
        output_of_token[tokens[is_token]] = num_outputs + np.flatnonzero(is_token)
        num_outputs += tokens.size
    rows = torch.as_tensor(output_of_token, device=vectors.device)
    return torch.cat(outputs).index_select(0, rows)
