"""Texts to vectors of numbers, by TF-IDF or by a pretrained model."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from gspen.encoders.hub import open_repository
from gspen.encoders.images import Pictures
from gspen.encoders.text_pretrained import Pretrained
from gspen.encoders.text_sentences import SentenceEncoder, is_sentence_transformer
from gspen.encoders.text_tfidf import Tfidf
from gspen.errors import InputError
from gspen.matrices import Matrix


class TextEncoder(Protocol):
    """Picklable, and safe to call from several threads."""

    def __call__(self, texts: Sequence[str], /) -> Matrix:
        """A float32 row per text."""

    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON and arrays, from which `restore_text_encoder` builds it again."""


def as_texts(X: Any, name: str) -> list[str] | None:
    """The strings of a list, tuple, series or single column; None if `X` is something else."""
    if isinstance(X, str | bytes):
        raise InputError(f"{name} is a single string; give a list of texts, such as [text]")
    if not isinstance(X, list | tuple):
        shape = getattr(X, "shape", ())
        if not (shape and shape[1:] in ((), (1,)) and hasattr(X, "__array__")):
            return None
        if getattr(getattr(X, "dtype", None), "kind", "O") not in "OUT" or torch.is_tensor(X):
            return None
        if (column := np.asarray(X)).dtype.kind not in "OUT":
            return None
        X = column.ravel().tolist()
    is_text = [isinstance(item, str) for item in X]
    if all(is_text):
        return list(map(str, X))
    if not any(is_text):
        return None
    row = is_text.index(False)
    raise InputError(
        f"{name}[{row}] is {X[row]!r:.40}, but other rows are texts; every text must be a string, "
        'so write "" for a missing one'
    )


def fit_text_encoder(
    texts: Sequence[str], encoder: str | os.PathLike[str] | None, device: str
) -> tuple[TextEncoder, Matrix]:
    """The encoder that `encoder` names, and its vectors for the training texts."""
    if encoder is None or (isinstance(encoder, str) and encoder == "tfidf"):
        return Tfidf.fit(texts)
    if not isinstance(encoder, str | os.PathLike) or not os.fspath(encoder).strip():
        raise InputError(
            f"encoder must be 'tfidf', or a Hugging Face model's name or folder; got {encoder!r}"
        )
    name = os.fspath(encoder)
    repository = open_repository(name)
    load = SentenceEncoder.load if is_sentence_transformer(repository) else Pretrained.load
    pretrained = load(name, repository, device)
    return pretrained, pretrained(texts)


def restore_text_encoder(
    description: Mapping[str, Any], arrays: Mapping[str, np.ndarray], device: str
) -> TextEncoder:
    """A pretrained model is not loaded until the first text is encoded."""
    if description["kind"] == "tfidf":
        return Tfidf.restore(arrays)
    kinds: dict[str, Callable[..., TextEncoder]] = {
        "pretrained": Pretrained.restore,
        "sentence-transformers": SentenceEncoder.restore,
        "pictures": Pictures.restore,
    }
    if restore := kinds.get(description["kind"]):
        return restore(description, arrays, device)
    raise InputError(f"this release has no text encoder {description['kind']!r}; upgrade gspen")
