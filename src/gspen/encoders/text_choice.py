"""Chooses an encoder of texts by its name, and fits it."""

import os
from collections.abc import Sequence

from gspen.encoders.hub_files import open_repository
from gspen.encoders.text import TextEncoder
from gspen.encoders.text_pretrained import Pretrained
from gspen.encoders.text_sentences import SentenceEncoder, is_sentence_transformer
from gspen.encoders.text_tfidf import Tfidf
from gspen.errors import InputError
from gspen.matrices import Matrix
from gspen.runtime import Runtime


def fit_text_encoder(
    texts: Sequence[str], encoder: str | os.PathLike[str] | None, runtime: Runtime
) -> tuple[TextEncoder, Matrix]:
    """Return the encoder that `encoder` names, and its vectors for the training texts."""
    if encoder is None or (isinstance(encoder, str) and encoder == "tfidf"):
        return Tfidf.fit(texts)
    if not isinstance(encoder, str | os.PathLike) or not os.fspath(encoder).strip():
        raise InputError(
            f"encoder must be 'tfidf', or a Hugging Face model's name or folder; got {encoder!r}"
        )
    name = os.fspath(encoder)
    repository = open_repository(name)
    encoder_type = SentenceEncoder if is_sentence_transformer(repository) else Pretrained
    pretrained = encoder_type.from_repository(name, repository, runtime.device)
    return pretrained, pretrained.transform(texts, runtime)
