"""A Hugging Face model of text: its tokenizer, and the vectors that it gives to subwords."""

import math
import re
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from gspen.encoders.hub_files import TRANSFORMERS_LOCK, Repository, load_pretrained
from gspen.errors import InputError
from gspen.matrices import Floats

PROBE = "The quick brown fox jumps over 13 lazy dogs, and isn't sorry! Où est le café?"
"""The text whose vector is a model's fingerprint. Saved models depend on it."""

_MAX_WINDOW = 512


class TextModel:
    """A tokenizer and its transformer, in float32 and in evaluation mode.

    Attributes:
        width: The length of a subword's vector.
        prefix: The special tokens that go before a text.
        suffix: Those that go after it.
        window_size: How many subwords fit between them.
    """

    def __init__(self, repository: Repository, device: str) -> None:
        source = repository.source
        model, self.tokenizer = load_pretrained(repository, _load_tokenizer)
        if model.main_input_name != "input_ids" or not hasattr(model.config, "hidden_size"):
            raise InputError(f"encoder {source!r} is not a model of text alone")
        self.width = model.config.hidden_size
        self.transformer = model.get_encoder() if model.config.is_encoder_decoder else model
        self.transformer.eval().to(device=device, dtype=torch.float32)
        self.device = device

        sample = self.tokenizer("a", return_special_tokens_mask=True)
        ids, is_special = sample["input_ids"], sample["special_tokens_mask"]
        if all(is_special) or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"cannot load encoder {source!r}: its tokenizer's files are missing")
        self.prefix = ids[: is_special.index(0)]
        self.suffix = ids[len(ids) - is_special[::-1].index(0) :]

        max_length = min(self.tokenizer.model_max_length, _MAX_WINDOW)
        num_positions = getattr(model.config, "max_position_embeddings", None) or max_length
        if 0 < num_positions < max_length:
            max_length = num_positions - 2  # RoBERTa and its kin number their positions from 2.
        self.window_size = max_length - len(self.prefix) - len(self.suffix)

    @property
    def padding_id(self) -> int:
        return self.tokenizer.pad_token_id or 0

    def fingerprint(self) -> Floats:
        return self.vectors([PROBE], _MAX_WINDOW)[0]

    def tokenize(self, texts: Sequence[str], **options: bool) -> list[list[int]]:
        """Return the ids of each text's subwords, without special tokens."""
        if not len(texts):
            return []
        # A tokenizer refuses the lone surrogates that a Python string may hold.
        texts = [text.encode(errors="replace").decode() for text in texts]
        with TRANSFORMERS_LOCK:
            encoding = self.tokenizer(texts, add_special_tokens=False, verbose=False, **options)
        return encoding["input_ids"]

    def vectors(self, texts: Sequence[str], subwords_per_batch: int) -> Floats:
        """Return the mean of each text's subword vectors. A long text is read in windows."""
        windows, text_of_window = [], []
        for index, ids in enumerate(self.tokenize(texts)):
            for window in self._windows(ids):
                windows.append(window)
                text_of_window.append(index)
        sums = np.zeros((len(texts), self.width))
        for batch in batches_by_length(windows, subwords_per_batch):
            subword_vectors = self.last_layer([windows[index] for index in batch])
            rows = [text_of_window[index] for index in batch]
            np.add.at(sums, rows, subword_vectors.sum(1).cpu().numpy())
        lengths = list(map(len, windows))
        counts = np.bincount(np.array(text_of_window, np.int64), lengths, len(texts))
        return (sums / counts.clip(min=1)[:, None]).astype(np.float32)

    @torch.inference_mode()
    def last_layer(self, batch: Sequence[list[int]]) -> torch.Tensor:
        """Return `[texts, subwords, width]`, padded with 0 to the length of the first text."""
        longest = len(batch[0])
        padded = [ids + [self.padding_id] * (longest - len(ids)) for ids in batch]
        lengths = torch.tensor(list(map(len, batch)), device=self.device)
        mask = torch.arange(longest, device=self.device) < lengths[:, None]
        input_ids = torch.tensor(padded, device=self.device)
        vectors = self.transformer(input_ids=input_ids, attention_mask=mask.long())[0]
        return vectors.masked_fill(~mask[..., None], 0)

    def _windows(self, ids: list[int]) -> Iterator[list[int]]:
        """Yield windows of about equal length, so that no last few subwords lack context."""
        count = max(1, math.ceil(len(ids) / self.window_size))
        for index in range(count):
            part = ids[index * len(ids) // count : (index + 1) * len(ids) // count]
            if window := [*self.prefix, *part, *self.suffix]:
                yield window


def batches_by_length(texts: Sequence[list[int]], subwords_per_batch: int) -> Iterator[list[int]]:
    """Yield the indices of texts of like length, the longest first. No text may be empty."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    start = 0
    while start < len(order):
        size = max(1, subwords_per_batch // len(texts[order[start]]))
        yield order[start : start + size]
        start += size


def _load_tokenizer(transformers: ModuleType, repository: Repository) -> Any:
    for file in ("config.json", "tokenizer_config.json"):
        # transformers takes any of its classes here, and some would load code that the files name.
        name = repository.read_json(file).get("tokenizer_class")
        if name and not re.fullmatch(r"(?!Auto|Rag)\w*(Tokenizer|TokenizerFast|Backend)", name):
            raise ValueError(f"{file} gives {name!r:.60} as its tokenizer, and that is none")
    return transformers.AutoTokenizer.from_pretrained(
        repository.source, revision=repository.commit, trust_remote_code=False
    )
