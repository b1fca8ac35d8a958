"""What an encoder of texts provides, and which X are texts."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gspen.errors import InputError
from gspen.matrices import Matrix
from gspen.runtime import Runtime
from gspen.storage.state import Saveable


class TextEncoder(Saveable):
    """It is safe to call from several threads."""

    @abstractmethod
    def transform(self, texts: Sequence[str], runtime: Runtime) -> Matrix:
        """Return a float32 row per text."""

    @property
    @abstractmethod
    def num_features(self) -> int:
        """The length of a row."""

    def to(self, device: torch.device) -> None:
        """Have a pretrained model compute on this device."""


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
