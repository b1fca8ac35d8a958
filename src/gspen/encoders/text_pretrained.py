"""The mean of a frozen Hugging Face model's token vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gspen.encoders.hub import TextReference
from gspen.work import jobs

_TOKENS_PER_BATCH = 4096
_TEXTS_AT_ONCE = 8192


class Pretrained(TextReference):
    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description, arrays = super().describe()
        return {"kind": "pretrained", **description}, arrays

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return encode_in_blocks(
            lambda block, size: self.loaded().means(block, size), texts, len(self.fingerprint)
        )


def encode_in_blocks(
    encode: Callable[[Sequence[str], int], np.ndarray], texts: Sequence[str], width: int
) -> np.ndarray:
    """Return a row per text. `encode` takes a block of them, and how many tokens make a batch."""

    def encode_block(first: int) -> np.ndarray:
        return encode(texts[first : first + _TEXTS_AT_ONCE], _TOKENS_PER_BATCH)

    blocks = jobs.each(None, encode_block, range(0, len(texts), _TEXTS_AT_ONCE))
    return np.concatenate([np.empty((0, width), np.float32), *blocks])
