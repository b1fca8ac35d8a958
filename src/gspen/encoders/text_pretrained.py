"""Texts to vectors, by a frozen Hugging Face model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gspen.encoders.hub import TextReference
from gspen.encoders.text import TextEncoder
from gspen.matrices import Floats
from gspen.runtime import Runtime

_SUBWORDS_PER_BATCH = 4096
_TEXTS_PER_JOB = 8192


class Pretrained(TextReference, TextEncoder):
    """A text's vector is the mean of its subwords' vectors in the model's last layer."""

    kind = "mean-token-vectors"

    def transform(self, texts: Sequence[str], runtime: Runtime) -> Floats:
        return encode_in_jobs(self, texts, runtime)


class _EmbeddingModel(Protocol):
    def vectors(self, texts: Sequence[str], subwords_per_batch: int) -> Floats: ...


class _EmbeddingReference(Protocol):
    @property
    def num_features(self) -> int: ...

    def loaded(self) -> _EmbeddingModel: ...


def encode_in_jobs(encoder: _EmbeddingReference, texts: Sequence[str], runtime: Runtime) -> Floats:
    """Return a pretrained model's vector for each text, with the work divided among the workers."""

    def encode(start: int) -> Floats:
        return encoder.loaded().vectors(texts[start : start + _TEXTS_PER_JOB], _SUBWORDS_PER_BATCH)

    blocks = runtime.map(None, encode, range(0, len(texts), _TEXTS_PER_JOB))
    return np.concatenate([np.empty((0, encoder.num_features), np.float32), *blocks])
