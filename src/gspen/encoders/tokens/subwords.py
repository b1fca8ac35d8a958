"""From tokens to a Hugging Face model's subwords, and from its vectors back to tokens."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.encoders.hub import Model
from gspen.encoders.tokens.contract import Indices

_OVERLAP = 1 / 4
_SUBWORDS_PER_BATCH = 4096
_MAX_PADDING = 1 / 8
_SHORT = 16  # So few subwords that padding to them costs less than another pass over the weights.


class Subwords:
    """Each token's subwords, of which there is at least one."""

    def __init__(self, ids: Indices, counts: Indices) -> None:
        self.ids, self.counts = ids, counts
        self.starts = np.cumsum(counts) - counts

    @classmethod
    def of(cls, tokens: Sequence[str], model: Model) -> Self:
        # Byte-level BPE marks the start of a word only if it is given the space before it.
        both, first, second = model.tokenize(["a b", "a", "b"])
        space = "" if both == first + second else " "
        numbers = {word: number for number, word in enumerate(dict.fromkeys(tokens))}
        # A token that spells "[SEP]" or "<pad>" is text like any other.
        split = model.tokenize([space + word for word in numbers], split_special_tokens=True)
        unknown = [model.tokenizer.unk_token_id or 0]
        split = [ids if ids and word else unknown for word, ids in zip(numbers, split, strict=True)]
        return cls.from_lists(split)[np.fromiter(map(numbers.__getitem__, tokens), np.int64)]

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        ids = np.fromiter(chain.from_iterable(lists), np.int64)
        return cls(ids, np.fromiter(map(len, lists), np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Indices, /) -> Self:
        counts = self.counts[rows]
        shifts = np.repeat(self.starts[rows] - (np.cumsum(counts) - counts), counts)
        return type(self)(self.ids[np.arange(len(shifts)) + shifts], counts)


class Window(NamedTuple):
    """`tokens[i]` takes its vector from position `places[i]` of `ids`."""

    ids: Indices
    tokens: Indices
    places: Indices


class Batch(NamedTuple):
    """Padded windows. `tokens[i]` takes its vector from `places[i]` of the flattened `ids`."""

    ids: Indices
    mask: NDArray[np.bool_]
    tokens: Indices
    places: Indices


class Frame(NamedTuple):
    """What a model reads at once: at most `size` subwords, between its special tokens."""

    prefix: list[int]
    suffix: list[int]
    size: int
    padding: int

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.prefix, model.suffix, model.window, model.tokenizer.pad_token_id or 0)

    def batches(self, subwords: Subwords, documents: Indices) -> Iterator[Batch]:
        """Windows of like length, which between them give every token one vector."""
        windows = sorted(self.windows(subwords, documents), key=lambda window: -len(window.ids))
        group: list[Window] = []
        for window in windows:
            longest = len(group[0].ids) if group else 0
            padded = longest - len(window.ids) > max(_SHORT, longest * _MAX_PADDING)
            if padded or longest * (len(group) + 1) > _SUBWORDS_PER_BATCH:
                yield self._padded(group)
                group = []
            group.append(window)
        if group:
            yield self._padded(group)

    def windows(self, subwords: Subwords, documents: Indices) -> Iterator[Window]:
        overlap = int(self.size * _OVERLAP)
        prefix, suffix = np.array(self.prefix, np.int64), np.array(self.suffix, np.int64)
        for end, num_tokens in zip(np.cumsum(documents), documents, strict=True):
            tokens = np.arange(end - num_tokens, end)
            document = subwords[tokens]
            total = len(document.ids)
            count = max(1, -(-(total - overlap) // (self.size - overlap)))
            length = -(-(total + (count - 1) * overlap) // count)
            starts = np.arange(count) * (total - length) // max(1, count - 1)
            # The windows are equally long, so the nearest centre is where context is greatest.
            borders = (starts[:-1] + starts[1:] + length) // 2
            shares = np.split(np.arange(num_tokens), np.searchsorted(document.starts, borders))
            for start, share in zip(starts, shares, strict=True):
                if len(share):
                    ids = np.concatenate([prefix, document.ids[start : start + length], suffix])
                    yield Window(ids, tokens[share], document.starts[share] - start + len(prefix))

    def _padded(self, windows: Sequence[Window]) -> Batch:
        lengths = np.array([len(window.ids) for window in windows])
        mask = np.arange(lengths[0]) < lengths[:, None]
        ids = np.full(mask.shape, self.padding, np.int64)
        ids[mask] = np.concatenate([window.ids for window in windows])
        places = [row * lengths[0] + window.places for row, window in enumerate(windows)]
        tokens = [window.tokens for window in windows]
        return Batch(ids, mask, np.concatenate(tokens), np.concatenate(places))
