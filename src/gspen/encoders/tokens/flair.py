"""Frozen contextual string embeddings (Akbik et al. 2018), from Flair's language models."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from gspen.encoders.cache import CachedRows, Chunk, compute_rows, digest
from gspen.encoders.hub import check_fingerprint
from gspen.encoders.tokens.base import NetworkSettings, TokenEncoder, TokenizedText
from gspen.encoders.tokens.flair_files import read_language_model
from gspen.encoders.tokens.flair_model import LanguageModel
from gspen.encoders.tokens.flair_names import fetch_language_model, file_in, reads_lower_case
from gspen.encoders.tokens.recurrent import FeatureTagger, cache_chunks
from gspen.errors import InputError
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_names
from gspen.storage.state import State

_DEFAULT_NAMES = "news-forward,news-backward"
_PROBE = "The quick brown fox jumps over 13 lazy dogs ! Où est le café ?"
_CACHE_VERSION = "contextual strings, 1"  # Change it whenever the features change.

_LOCK = threading.Lock()


class Flair(TokenEncoder):
    """A BiLSTM over the vectors of language models, whose files are opened on first use.

    Attributes:
        names: Of the language models, as the user gave them.
        files: For each name, where a local file was found, or None for one of Flair's own.
        fingerprint: The models' mean vector for a fixed sentence, by which they are known again.
        device: Where the language models compute.
    """

    kind = "flair"

    def __init__(
        self,
        names: Sequence[str],
        files: Sequence[str | None],
        fingerprint: Floats,
        device: str = "cpu",
    ) -> None:
        self.names = list(names)
        self.files = list(files)
        self.fingerprint = fingerprint
        self.device = device
        self._models: list[LanguageModel] | None = None

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        names = [name.strip() for name in (source or _DEFAULT_NAMES).split(",")]
        if not all(names):
            raise InputError(
                f"an empty name in 'flair:{source}'; write, say, 'flair:{_DEFAULT_NAMES}'"
            )
        paths = [Path(name).expanduser() for name in names]
        files = [str(path.resolve()) if path.is_file() else None for path in paths]
        with _LOCK:
            models = _load_models(names, files, str(device))
        encoder = cls(names, files, _fingerprint(models), str(device))
        encoder._models = models
        return encoder

    def transform(
        self, text: TokenizedText, runtime: Runtime, *, cache: bool = False
    ) -> CachedRows:
        models = self._loaded()
        model_keys = [model.cache_key() for model in models] if cache else []
        chunks = []
        for rows, sentence_lengths in cache_chunks(text.lengths.sentences):
            tokens = text.tokens[rows[0] : rows[-1] + 1]
            key = digest([_CACHE_VERSION, *model_keys, sentence_lengths, *tokens]) if cache else ""
            compute = partial(_vectors, models, tokens, sentence_lengths)
            chunks.append(Chunk(key, len(tokens), compute))
        return compute_rows(chunks, len(self.fingerprint), runtime, cache=cache)

    def network(self, settings: NetworkSettings) -> nn.Module:
        return FeatureTagger(len(self.fingerprint), settings)

    def use_copy(self, folder: Path) -> None:
        """Load the language models from this folder, and check that they are those of training."""
        paths = [file_in(folder, name) for name in self.names]
        if missing := [path for path in paths if not path.is_file()]:
            raise InputError(f"the copy of the model's encoder lacks the file {missing[0]}")
        files: list[str | None] = list(map(str, paths))
        with _LOCK:
            models = _load_models(self.names, files, self.device)
            original = ",".join(self.names)
            check_fingerprint(str(folder), _fingerprint(models), self.fingerprint, original)
            self.files, self._models = files, models

    def to(self, device: torch.device) -> None:
        with _LOCK:
            if str(device) != self.device:
                self.device = str(device)
                self._models = None

    def get_state(self) -> State:
        return {"names": self.names, "files": self.files, "fingerprint": self.fingerprint}

    def check(self) -> None:
        check_names("language models", self.names, None)
        check_names("files of language models", self.files, len(self.names), str | None)
        check_array("the encoder's fingerprint", self.fingerprint, np.float32, None)

    def _loaded(self) -> list[LanguageModel]:
        with _LOCK:
            if self._models is None:
                models = _load_models(self.names, self.files, self.device)
                check_fingerprint(",".join(self.names), _fingerprint(models), self.fingerprint)
                self._models = models
            return self._models


def _vectors(
    models: Sequence[LanguageModel], tokens: Sequence[str], sentence_lengths: Indices
) -> Floats:
    """Return the models' vectors for each token, side by side."""
    return np.hstack([model.vectors(tokens, sentence_lengths) for model in models])


def _fingerprint(models: Sequence[LanguageModel]) -> Floats:
    tokens = _PROBE.split()
    return _vectors(models, tokens, np.array([len(tokens)])).mean(0)


def _load_models(
    names: Sequence[str], files: Sequence[str | None], device: str
) -> list[LanguageModel]:
    models = []
    for name, file in zip(names, files, strict=True):
        local_path = None if file is None else _find_file(name, file)
        lower_case = reads_lower_case(name)
        try:
            content = read_language_model(local_path or fetch_language_model(name))
            models.append(LanguageModel(content, lower_case=lower_case, device=device))
        except Exception as error:  # The download and a damaged file each raise their own kinds.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load {name!r} as a Flair language model's name or file: {cause}"
            ) from error
    return models


def _find_file(name: str, file: str) -> Path:
    """Return a local model's file: where it was in training, or else where its name leads."""
    for path in (Path(file), Path(name).expanduser()):
        if path.is_file():
            return path
    raise InputError(f"the model needs its encoder's file {name!r}, which is missing")
