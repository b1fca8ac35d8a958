"""What every encoder of tokens provides."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gspen.runtime import Runtime
from gspen.storage.state import Saveable

Indices = NDArray[np.int64]


class Extents(NamedTuple):
    """How many tokens each sentence has, and each document. None of them is empty."""

    sentences: Indices
    documents: Indices


class Text(NamedTuple):
    """The tokens of some documents, one after another."""

    tokens: list[Any]
    extents: Extents
    tags: Indices | None = None  # for `fit`: a number per token, negative if unknown


class Encoded(Protocol):
    """What a network reads: a row per token, as an array has. Rows are taken by whole sentences."""

    def __getitem__(self, rows: Indices, /) -> Self: ...


class Shape(NamedTuple):
    """What a recipe says about the network."""

    num_states: int
    hidden: int
    dropout: float
    input_dropout: float


class TokenEncoder(Saveable):
    """The part that training never changes: a vocabulary, or the name of a pretrained model.

    It is safe to call from several threads. What is trained is in its `network`.
    """

    is_fine_tuned: ClassVar[bool] = False
    """Whether the network is a pretrained model, which takes its size from its own files."""
    reads_documents: ClassVar[bool] = False
    """Whether the network looks past a sentence, so that batches must hold whole documents."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    @abstractmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        """`source` is what follows the colon in the encoder's name, and may be empty."""

    @abstractmethod
    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> Encoded:
        """With `cache`, what is costly to compute is kept on disk for the next time."""

    @abstractmethod
    def network(self, shape: Shape) -> nn.Module:
        """A new module, from `Encoded` rows and their `Extents` to scores `[tokens, states]`."""

    def to(self, device: torch.device) -> None:
        """Have a pretrained model compute on this device."""
