"""Frozen contextual string embeddings (Akbik et al. 2018), from Flair's language models."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from gspen.encoders.cache import Chunk, Rows, digest, features, weights_digest
from gspen.encoders.hub import check_fingerprint
from gspen.encoders.tokens.contract import Indices, Shape, Text, TokenEncoder
from gspen.encoders.tokens.recurrent import FeatureTagger, chunked
from gspen.errors import InputError

_DEFAULT = "news-forward,news-backward"
_PROBE = "The quick brown fox jumps over 13 lazy dogs ! Où est le café ?"
_FEATURES = "contextual strings, 1"  # In the cache's keys: change it whenever the features change.
_SENTENCES_PER_BATCH = 32
_CHARACTERS_AT_ONCE = 256

_LOCK = threading.Lock()


class Flair(TokenEncoder):
    """Names language models. Their files are pickles, so none is opened until text is encoded.

    `files` has, for each name, where a local file was found, or None for one of Flair's own.
    """

    kind = "flair"

    def __init__(
        self,
        names: Sequence[str],
        files: Sequence[str | None],
        fingerprint: np.ndarray,
        device: str,
    ) -> None:
        self.names, self.files = list(names), list(files)
        self.fingerprint, self.device = fingerprint, device
        self._readers: list[_Reader] | None = None

    @classmethod
    def fit(cls, text: Text, source: str, device: str) -> Self:
        names = [name.strip() for name in (source or _DEFAULT).split(",")]
        if not all(names):
            raise InputError(f"an empty name in 'flair:{source}'; write, say, 'flair:{_DEFAULT}'")
        paths = [Path(name).expanduser() for name in names]
        files = [str(path.resolve()) if path.is_file() else None for path in paths]
        with _LOCK:
            readers = _load(names, files, device)
        encoder = cls(names, files, _fingerprint(readers), device)
        encoder._readers = readers
        return encoder

    def __call__(self, text: Text, *, cache: bool = False, verbose: bool = False) -> Rows:
        readers = self._loaded()
        identity = [_FEATURES, *(reader.identity() for reader in readers if cache)]
        chunks = []
        for rows, sentences in chunked(text.extents.sentences):
            tokens = text.tokens[rows[0] : rows[-1] + 1]
            key = digest([*identity, sentences, *tokens]) if cache else ""
            chunks.append(Chunk(key, len(tokens), partial(_features, readers, tokens, sentences)))
        return features(chunks, len(self.fingerprint), cache=cache, verbose=verbose)

    def network(self, shape: Shape) -> nn.Module:
        return FeatureTagger(len(self.fingerprint), shape)

    def describe(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"names": self.names, "files": self.files}, {"fingerprint": self.fingerprint}

    @classmethod
    def restore(
        cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray], device: str
    ) -> Self:
        return cls(description["names"], description["files"], arrays["fingerprint"], device)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": None}

    def _loaded(self) -> "list[_Reader]":
        with _LOCK:
            if self._readers is None:
                readers = _load(self.names, self.files, self.device)
                check_fingerprint(",".join(self.names), _fingerprint(readers), self.fingerprint)
                self._readers = readers
            return self._readers


class _Reader:
    """One language model, run here since Flair drops odd tokens and has one device for all."""

    def __init__(self, embeddings: Any, device: str) -> None:
        self.model, self.device = embeddings.lm.eval(), device
        self.model.to(device)  # Unlike other modules', this returns None.
        self.lower, self.width = embeddings.is_lower, embeddings.embedding_length

    def identity(self) -> str:
        model = self.model
        settings = self.lower, model.is_forward_lm, model.document_delimiter
        return digest([repr((settings, model.dictionary.idx2item)), weights_digest(model)])

    def __call__(self, tokens: Sequence[str], sentences: Indices) -> np.ndarray:
        """A token's vector is the state at the space that follows it, in the order of reading."""
        tokens = [token.lower() for token in tokens] if self.lower else tokens
        rows = np.split(np.arange(len(tokens)), np.cumsum(sentences)[:-1])
        order = slice(None, None, 1 if self.model.is_forward_lm else -1)
        start = self.model.document_delimiter
        texts = [start + "".join(tokens[row][order] + " " for row in run[order]) for run in rows]
        steps = np.empty(len(tokens), np.int64)
        for run in rows:
            sizes = [len(tokens[row]) + 1 for row in run[order]]
            steps[run[order]] = len(start) - 1 + np.cumsum(sizes)

        vectors = np.empty((len(tokens), self.width), np.float32)
        by_length = np.argsort(list(map(len, texts)), kind="stable")
        for first in range(0, len(texts), _SENTENCES_PER_BATCH):
            batch = by_length[first : first + _SENTENCES_PER_BATCH]
            read = np.concatenate([rows[sentence] for sentence in batch])
            columns = np.repeat(np.arange(len(batch)), sentences[batch])
            vectors[read] = self._states([texts[index] for index in batch], steps[read], columns)
        return vectors

    @torch.no_grad()
    def _states(self, texts: Sequence[str], steps: Indices, columns: Indices) -> np.ndarray:
        longest = max(map(len, texts))
        ids = [self.model.dictionary.get_idx_for_items(list(text.ljust(longest))) for text in texts]
        characters = torch.tensor(ids, device=self.device).T
        hidden = self.model.init_hidden(len(texts))
        states = np.empty((len(steps), self.width), np.float32)
        for part, piece in enumerate(characters.split(_CHARACTERS_AT_ONCE)):
            output, hidden = self.model(piece, hidden, decode=False)
            here = steps // _CHARACTERS_AT_ONCE == part
            states[here] = output.cpu().numpy()[steps[here] % _CHARACTERS_AT_ONCE, columns[here]]
        return states


def _features(readers: Sequence[_Reader], tokens: Sequence[str], sentences: Indices) -> np.ndarray:
    return np.hstack([reader(tokens, sentences) for reader in readers])


def _fingerprint(readers: Sequence[_Reader]) -> np.ndarray:
    tokens = _PROBE.split()
    return _features(readers, tokens, np.array([len(tokens)])).mean(0)


def _load(names: Sequence[str], files: Sequence[str | None], device: str) -> list[_Reader]:
    try:
        flair = import_module("flair.embeddings")
    except ImportError:
        raise InputError(
            "encoder 'flair' needs the flair package; in a clone of gspen, run: "
            'pip install ".[flair]"'
        ) from None
    readers = []
    for name, file in zip(names, files, strict=True):
        source = name if file is None else _found(name, file)
        try:
            # Flair draws random weights before it loads the real ones.
            with torch.random.fork_rng(devices=[]):
                readers.append(_Reader(flair.FlairEmbeddings(source), device))
        except Exception as error:  # The download and the unpickling each raise their own kinds.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"cannot load {name!r} as a Flair language model's name or file: {cause}"
            ) from error
    return readers


def _found(name: str, file: str) -> Path:
    for path in (Path(file), Path(name).expanduser()):
        if path.is_file():
            return path
    raise InputError(f"the model needs its encoder's file {name!r}, which is missing")
