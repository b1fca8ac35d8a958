"""From tokens to a Hugging Face model's subwords, and the windows in which it reads them."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from gspen.encoders.hub_text import TextModel
from gspen.matrices import Flags, Indices

_OVERLAP_SHARE = 1 / 4
_SUBWORDS_PER_BATCH = 4096
_MAX_PADDING_SHARE = 1 / 8
_FREE_PADDING = 16  # So few subwords cost less than another pass over the weights.


class Subwords:
    """Each token's subwords, of which there is at least one. Indexing it takes tokens.

    Attributes:
        ids: The subwords of all tokens in turn.
        counts: How many each token has.
        starts: Where each token's begin in `ids`.
    """

    def __init__(self, ids: Indices, counts: Indices) -> None:
        self.ids = ids
        self.counts = counts
        self.starts = np.cumsum(counts) - counts

    @classmethod
    def of(cls, tokens: Sequence[str], model: TextModel) -> Self:
        """Split tokens with the model's tokenizer, each distinct word once."""
        # Byte-level BPE marks the start of a word only if it is given the space before it.
        both, first, second = model.tokenize(["a b", "a", "b"])
        space = "" if both == first + second else " "
        word_ids = {word: index for index, word in enumerate(dict.fromkeys(tokens))}
        # A token that spells "[SEP]" or "<pad>" is text like any other.
        splits = model.tokenize([space + word for word in word_ids], split_special_tokens=True)
        unknown = [model.tokenizer.unk_token_id or 0]
        splits = [
            ids if ids and word else unknown for word, ids in zip(word_ids, splits, strict=True)
        ]
        word_of_token = np.fromiter(map(word_ids.__getitem__, tokens), np.int64)
        return cls.from_lists(splits)[word_of_token]

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        """Join a list of ids per token."""
        ids = np.fromiter(chain.from_iterable(lists), np.int64)
        return cls(ids, np.fromiter(map(len, lists), np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Indices, /) -> Self:
        counts = self.counts[rows]
        new_starts = np.cumsum(counts) - counts
        shifts = np.repeat(self.starts[rows] - new_starts, counts)
        return type(self)(self.ids[np.arange(len(shifts)) + shifts], counts)


class Window(NamedTuple):
    """A model's input. Token `tokens[i]` takes its vector from position `positions[i]` of `ids`."""

    ids: Indices
    tokens: Indices
    positions: Indices


class WindowBatch(NamedTuple):
    """Padded windows. Token `tokens[i]` takes its vector from `positions[i]` of `ids.ravel()`."""

    ids: Indices
    mask: Flags
    tokens: Indices
    positions: Indices


class Frame(NamedTuple):
    """The form of a model's windows: at most `size` subwords, between its special tokens."""

    prefix: list[int]
    suffix: list[int]
    size: int
    padding_id: int

    @classmethod
    def of(cls, model: TextModel) -> Self:
        return cls(model.prefix, model.suffix, model.window_size, model.padding_id)

    def batches(self, subwords: Subwords, document_lengths: Indices) -> Iterator[WindowBatch]:
        """Yield batches of windows of like length, which give every token one vector."""
        windows = list(self.windows(subwords, document_lengths))
        windows.sort(key=lambda window: -len(window.ids))
        batch: list[Window] = []
        for window in windows:
            longest = len(batch[0].ids) if batch else 0
            max_padding = max(_FREE_PADDING, longest * _MAX_PADDING_SHARE)
            is_too_short = longest - len(window.ids) > max_padding
            if is_too_short or longest * (len(batch) + 1) > _SUBWORDS_PER_BATCH:
                yield self._pad(batch)
                batch = []
            batch.append(window)
        if batch:
            yield self._pad(batch)

    def windows(self, subwords: Subwords, document_lengths: Indices) -> Iterator[Window]:
        """Yield overlapping windows on each document. A token goes where it has most context."""
        prefix = np.array(self.prefix, np.int64)
        suffix = np.array(self.suffix, np.int64)
        for end, num_tokens in zip(np.cumsum(document_lengths), document_lengths, strict=True):
            tokens = np.arange(end - num_tokens, end)
            document = subwords[tokens]
            starts, length = self._place_windows(len(document.ids))
            # The windows are equally long, so the nearest centre is where context is greatest.
            borders = (starts[:-1] + starts[1:] + length) // 2
            shares = np.split(np.arange(num_tokens), np.searchsorted(document.starts, borders))
            for start, share in zip(starts, shares, strict=True):
                if len(share):
                    ids = np.concatenate([prefix, document.ids[start : start + length], suffix])
                    positions = len(prefix) + document.starts[share] - start
                    yield Window(ids, tokens[share], positions)

    def _place_windows(self, num_subwords: int) -> tuple[Indices, int]:
        """Return the starts and the length of the fewest equal windows that cover a document."""
        overlap = int(self.size * _OVERLAP_SHARE)
        count = max(1, math.ceil((num_subwords - overlap) / (self.size - overlap)))
        length = math.ceil((num_subwords + (count - 1) * overlap) / count)
        return np.arange(count) * (num_subwords - length) // max(1, count - 1), length

    def _pad(self, windows: Sequence[Window]) -> WindowBatch:
        lengths = np.array([len(window.ids) for window in windows])
        longest = lengths[0]
        mask = np.arange(longest) < lengths[:, None]
        ids = np.full(mask.shape, self.padding_id, np.int64)
        ids[mask] = np.concatenate([window.ids for window in windows])
        tokens = [window.tokens for window in windows]
        positions = [row * longest + window.positions for row, window in enumerate(windows)]
        return WindowBatch(ids, mask, np.concatenate(tokens), np.concatenate(positions))
