"""Encoders from tokens to scores, by name. `contract` says what each provides."""

import os

from gspen.encoders.tokens.bilstm_cnn import BilstmCnn
from gspen.encoders.tokens.contract import TokenEncoder
from gspen.encoders.tokens.flair import Flair
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.transformer import FineTuned, Frozen
from gspen.errors import InputError

_NAMED = {each.kind: each for each in (Lexical, BilstmCnn, FineTuned, Flair)}


def find_encoder(name: str | os.PathLike[str] | None) -> tuple[type[TokenEncoder], str]:
    """The class and the source for "kind" or "kind:source". Any other name is a model's."""
    if name is None:
        return Lexical, ""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name).strip():
        raise InputError(
            f"encoder must be one of {', '.join(map(repr, _NAMED))}, or a Hugging Face model's "
            f"name or folder; got {name!r}"
        )
    kind, _, source = os.fspath(name).partition(":")
    if isinstance(name, str) and kind in _NAMED:
        return _NAMED[kind], source
    return Frozen, os.fspath(name)
