"""The mean of a frozen Hugging Face model's token vectors."""

from collections.abc import Callable, Sequence

import numpy as np

from gspen.encoders.hub import TextReference
from gspen.encoders.text import TextEncoder
from gspen.runtime import Runtime

_TOKENS_PER_BATCH = 4096
_TEXTS_AT_ONCE = 8192


class Pretrained(TextReference, TextEncoder):
    kind = "mean-token-vectors"

    def transform(self, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
        return encode_in_blocks(
            lambda block, size: self.loaded().means(block, size), texts, self.num_features, runtime
        )


def encode_in_blocks(
    encode: Callable[[Sequence[str], int], np.ndarray],
    texts: Sequence[str],
    width: int,
    runtime: Runtime,
) -> np.ndarray:
    """Return a row per text. `encode` takes a block of them, and how many tokens make a batch."""

    def encode_block(first: int) -> np.ndarray:
        return encode(texts[first : first + _TEXTS_AT_ONCE], _TOKENS_PER_BATCH)

    blocks = runtime.map(None, encode_block, range(0, len(texts), _TEXTS_AT_ONCE))
    return np.concatenate([np.empty((0, width), np.float32), *blocks])
