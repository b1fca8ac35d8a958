"""Encoders from tokens to scores, by name. `base.TokenEncoder` says what each provides."""

import os

from gspen.encoders.tokens.base import TokenEncoder
from gspen.encoders.tokens.bilstm_cnn import BilstmCnn
from gspen.encoders.tokens.flair import Flair
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.transformer import FineTuned, Frozen
from gspen.errors import InputError

_ENCODERS = {encoder.kind: encoder for encoder in (Lexical, BilstmCnn, FineTuned, Flair)}


def find_encoder(name: str | os.PathLike[str] | None) -> tuple[type[TokenEncoder], str]:
    """Return the class and the source for "kind" or "kind:source".

    Any other name is that of a Hugging Face model, which stays frozen.
    """
    if name is None:
        return Lexical, ""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name).strip():
        raise InputError(
            f"encoder must be one of {', '.join(map(repr, _ENCODERS))}, or a Hugging Face model's "
            f"name or folder; got {name!r}"
        )
    kind, _, source = os.fspath(name).partition(":")
    if isinstance(name, str) and kind in _ENCODERS:
        return _ENCODERS[kind], source
    return Frozen, os.fspath(name)
