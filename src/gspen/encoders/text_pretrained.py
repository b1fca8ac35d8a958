"""The mean of a frozen Hugging Face model's token vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gspen.encoders.hub import TextReference

_TOKENS_PER_BATCH = 4096
_TEXTS_AT_ONCE = 8192


class Pretrained(TextReference):
    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description, arrays = super().describe()
        return {"kind": "pretrained", **description}, arrays

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.empty((len(texts), len(self.fingerprint)), np.float32)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = slice(first, first + _TEXTS_AT_ONCE)
            vectors[rows] = self.loaded().means(texts[rows], _TOKENS_PER_BATCH)
        return vectors
