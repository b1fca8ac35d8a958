"""What every encoder of tokens takes, and what it provides."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import nn

from gspen.matrices import Indices
from gspen.runtime import Runtime
from gspen.storage.state import Saveable


class Lengths(NamedTuple):
    """How many tokens each sentence has, and each document. None of them is empty."""

    sentences: Indices
    documents: Indices


class TokenizedText(NamedTuple):
    """The tokens of some documents, one after another."""

    tokens: list[Any]  # strings; or, for `Attributes`, each token's features
    lengths: Lengths
    tags: Indices | None = None  # for `fit`: a code per token, negative if unknown


class EncodedTokens(Protocol):
    """What a network reads: a row per token, as an array has. Rows are taken by whole sentences."""

    def __getitem__(self, rows: Indices, /) -> Self: ...


class NetworkSettings(NamedTuple):
    """What the tagset and the recipe's stage say about an encoder's network."""

    num_states: int
    hidden: int
    dropout: float
    input_dropout: float
    reads_whole_sequence: bool = False  # even if it would otherwise read only a window


class TokenEncoder(Saveable):
    """The part that training never changes: a vocabulary, or the name of a pretrained model.

    A tagger calls `fit` once, and `transform` once for each X. It then trains the `network` on
    batches of the encoded rows. Folds and stages share one encoder, and each has its own network.

    To add one:

    1. Write a subclass in this package, with `fit`, `transform` and `network`. Several threads may
       call `transform` at once. It must take no tokens, empty ones and lone surrogates. Two
       networks are ready: `bags.WindowTagger` for sparse features, and `recurrent.FeatureTagger`
       for frozen vectors, which `cache.compute_rows` can keep on disk.
    2. Give it a `kind`, `get_state`, and a `check` of every array's type and size. The state's keys
       are the constructor's arguments, unless you write `from_state`. The kind, the keys and the
       names in the network's `state_dict` become part of the model file's format.
    3. List it in `_ENCODERS` in this package's `__init__.py`. Users then choose it with
       `encoder="kind"` or `encoder="kind:source"`, and `gspen.load` knows its kind.
    4. Give its kind a stage in `_SCORES` in `gspen.sequence.token_recipes`, and an entry in
       `_FOLDS` unless two folds suit it.
    5. Add it to `test_saving_and_pickling_change_nothing` in tests/sequence/test_token_tagger.py,
       to the docstring of `SequenceTagger`, and to docs/sequences.md.

    Attributes:
        is_fine_tuned: Whether the network is a pretrained model, whose own files give its size.
        is_quick_to_train: Whether the default recipe can afford to train the network once more, on
            the validation examples too.
        reads_documents: Whether the network looks past a sentence, so that batches must hold whole
            documents.
    """

    is_fine_tuned: ClassVar[bool] = False
    is_quick_to_train: ClassVar[bool] = False
    reads_documents: ClassVar[bool] = False

    def __deepcopy__(self, memo: object) -> Self:
        """Let the copies of a model share their encoder, which never changes and may be large."""
        return self

    @classmethod
    @abstractmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        """Return the encoder for this training text.

        `source` is what follows the colon in the encoder's name, and may be empty.
        """

    @abstractmethod
    def transform(
        self, text: TokenizedText, runtime: Runtime, *, cache: bool = False
    ) -> EncodedTokens:
        """Return a row per token. With `cache`, what is costly to compute is kept on disk."""

    @abstractmethod
    def network(self, settings: NetworkSettings) -> nn.Module:
        """Return a new module, from `EncodedTokens` and their `Lengths` to `[tokens, states]`.

        Loading calls it too, and then fills in the weights. So its size must follow from `settings`
        and the encoder's state. A token's scores must not depend on the batch's other documents.
        """

    def to(self, device: torch.device) -> None:
        """Have a pretrained model compute on this device."""
