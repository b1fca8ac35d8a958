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

_STRING_DTYPES = "OUT"  # NumPy's kinds that can hold strings.


class TextEncoder(Saveable):
    """Turns each text into a row of features. It is fitted once, and training never changes it.

    To add one:

    1. Write a subclass in a file `text_*.py`, with `transform` and `num_features`. Several threads
       may call `transform` at once. It must take no texts, empty ones and lone surrogates, and a
       text's row must not depend on the other texts.
    2. Give it a `kind`, `get_state`, and a `check` of every array's type and size. The state's keys
       are the constructor's arguments, unless you write `from_state`. The kind and the keys become
       part of the model file's format, so another way of encoding needs another kind.
    3. Build it in `text_choice.fit_text_encoder`, which reads the user's `encoder=`. That import
       also makes its kind known to `gspen.load`.
    4. Add it to the fixture `fitted` in tests/encoders/test_text.py, and to docs/label-sets.md.

    For a Hugging Face model, subclass `hub.Reference` first, as `text_pretrained.Pretrained` does.
    It provides the saving, `num_features` and `to`.
    """

    @abstractmethod
    def transform(self, texts: Sequence[str], runtime: Runtime) -> Matrix:
        """Return a float32 row per text, dense or CSR. `runtime.map` divides work among workers."""

    @property
    @abstractmethod
    def num_features(self) -> int:
        """The length of a row."""

    def to(self, device: torch.device) -> None:
        """Have a pretrained model compute on this device."""


def as_texts(X: object, name: str) -> list[str] | None:
    """Return the strings of a list, tuple, series or single column; None if X holds no texts."""
    if isinstance(X, str | bytes):
        raise InputError(f"{name} is a single string; give a list of texts, such as [text]")
    items = X if isinstance(X, list | tuple) else _column_items(X)
    if items is None:
        return None
    is_text = [isinstance(item, str) for item in items]
    if all(is_text):
        return list(map(str, items))
    if not any(is_text):
        return None
    row = is_text.index(False)
    raise InputError(
        f"{name}[{row}] is {items[row]!r:.40}, but other rows are texts; every text must be a "
        'string, so write "" for a missing one'
    )


def _column_items(X: Any) -> list[object] | None:
    """Return the items of an array-like with one column, if its type can hold strings."""
    shape = getattr(X, "shape", ())
    is_column = bool(shape) and shape[1:] in ((), (1,))
    if not is_column or not hasattr(X, "__array__") or torch.is_tensor(X):
        return None
    declared_kind = getattr(getattr(X, "dtype", None), "kind", "O")  # A data frame declares none.
    if declared_kind not in _STRING_DTYPES:
        return None
    column = np.asarray(X)
    return column.ravel().tolist() if column.dtype.kind in _STRING_DTYPES else None
