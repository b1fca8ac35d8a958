"""The mean of a frozen Hugging Face model's token vectors."""

from collections.abc import Sequence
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
        def encode(first: int) -> np.ndarray:
            return self.loaded().means(texts[first : first + _TEXTS_AT_ONCE], _TOKENS_PER_BATCH)

        blocks = jobs.each(None, encode, range(0, len(texts), _TEXTS_AT_ONCE))
        return np.concatenate([np.empty((0, len(self.fingerprint)), np.float32), *blocks])
