"""Frozen contextual string embeddings (Akbik et al. 2018), from Flair's language models."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from gspen.encoders.cache import CachedRows, Chunk, digest, features, weights_digest
from gspen.encoders.hub import check_fingerprint
from gspen.encoders.tokens.contract import Indices, Shape, Text, TokenEncoder
from gspen.encoders.tokens.flair_files import LanguageModelFile, read_language_model
from gspen.encoders.tokens.flair_names import fetch_language_model, reads_lower_case
from gspen.encoders.tokens.recurrent import FeatureTagger, chunked
from gspen.errors import InputError
from gspen.runtime import Runtime
from gspen.storage.checks import check_array
from gspen.storage.state import State

_DEFAULT = "news-forward,news-backward"
_PROBE = "The quick brown fox jumps over 13 lazy dogs ! Où est le café ?"
_FEATURES = "contextual strings, 1"  # In the cache's keys: change it whenever the features change.
_SENTENCES_PER_BATCH = 32
_CHARACTERS_AT_ONCE = 256

_LOCK = threading.Lock()


class Flair(TokenEncoder):
    """Names language models, whose files are not opened until text is encoded.

    `files` has, for each name, where a local file was found, or None for one of Flair's own.
    """

    kind = "flair"

    def __init__(
        self,
        names: Sequence[str],
        files: Sequence[str | None],
        fingerprint: np.ndarray,
        device: str = "cpu",
    ) -> None:
        self.names, self.files = list(names), list(files)
        self.fingerprint, self.device = fingerprint, device
        self._readers: list[_Reader] | None = None

    @classmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        names = [name.strip() for name in (source or _DEFAULT).split(",")]
        if not all(names):
            raise InputError(f"an empty name in 'flair:{source}'; write, say, 'flair:{_DEFAULT}'")
        paths = [Path(name).expanduser() for name in names]
        files = [str(path.resolve()) if path.is_file() else None for path in paths]
        with _LOCK:
            readers = _load(names, files, str(device))
        encoder = cls(names, files, _fingerprint(readers), str(device))
        encoder._readers = readers
        return encoder

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> CachedRows:
        readers = self._loaded()
        identity = [_FEATURES, *(reader.identity() for reader in readers if cache)]
        chunks = []
        for rows, sentences in chunked(text.extents.sentences):
            tokens = text.tokens[rows[0] : rows[-1] + 1]
            key = digest([*identity, sentences, *tokens]) if cache else ""
            chunks.append(Chunk(key, len(tokens), partial(_features, readers, tokens, sentences)))
        return features(chunks, len(self.fingerprint), runtime, cache=cache)

    def network(self, shape: Shape) -> nn.Module:
        return FeatureTagger(len(self.fingerprint), shape)

    def to(self, device: torch.device) -> None:
        with _LOCK:
            if str(device) != self.device:
                self.device, self._readers = str(device), None

    def get_state(self) -> State:
        return {"names": self.names, "files": self.files, "fingerprint": self.fingerprint}

    def check(self) -> None:
        check_array("the encoder's fingerprint", self.fingerprint, np.float32, None)

    def _loaded(self) -> "list[_Reader]":
        with _LOCK:
            if self._readers is None:
                readers = _load(self.names, self.files, self.device)
                check_fingerprint(",".join(self.names), _fingerprint(readers), self.fingerprint)
                self._readers = readers
            return self._readers


class _Reader:
    """A language model: an embedding of characters, an LSTM or GRU, and perhaps a projection."""

    def __init__(self, file: LanguageModelFile, lower: bool, device: str) -> None:
        self.characters, self.is_forward = file.characters, file.is_forward
        self.delimiter, self.lower, self.device = file.delimiter, lower, device
        # The sizes are those of the weights, so that a file cannot claim more than it holds.
        weights = {name: w for name, w in file.weights.items() if not name.startswith("decoder.")}
        embeddings, hidden = weights["encoder.weight"], weights["rnn.weight_hh_l0"].shape[1]
        layers = sum(name.startswith("rnn.weight_hh") for name in weights)
        recurrent = {"LSTM": nn.LSTM, "GRU": nn.GRU}[file.recurrent_type]
        self.width = len(weights["proj.weight"]) if "proj.weight" in weights else hidden
        projects = "proj.weight" in weights
        self.model = nn.ModuleDict(
            {
                "encoder": nn.Embedding.from_pretrained(embeddings),
                "rnn": recurrent(embeddings.shape[1], hidden, layers, device="meta"),
                "proj": nn.Linear(hidden, self.width, device="meta") if projects else nn.Identity(),
            }
        )
        self.model.load_state_dict(weights, assign=True)
        self.model.eval().to(device)

    def identity(self) -> str:
        settings = self.lower, self.is_forward, self.delimiter, self.characters
        return digest([repr(settings), weights_digest(self.model)])

    def __call__(self, tokens: Sequence[str], sentences: Indices) -> np.ndarray:
        """A token's vector is the state at the space that follows it, in the order of reading."""
        tokens = [token.lower() for token in tokens] if self.lower else tokens
        rows = np.split(np.arange(len(tokens)), np.cumsum(sentences)[:-1])
        order = slice(None, None, 1 if self.is_forward else -1)
        start = self.delimiter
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
        ids = [[self.characters.get(letter, 0) for letter in text.ljust(longest)] for text in texts]
        characters = torch.tensor(ids, device=self.device).T
        hidden = None
        states = np.empty((len(steps), self.width), np.float32)
        for part, piece in enumerate(characters.split(_CHARACTERS_AT_ONCE)):
            output, hidden = self.model["rnn"](self.model["encoder"](piece), hidden)
            output = self.model["proj"](output)
            here = steps // _CHARACTERS_AT_ONCE == part
            states[here] = output.cpu().numpy()[steps[here] % _CHARACTERS_AT_ONCE, columns[here]]
        return states


def _features(readers: Sequence[_Reader], tokens: Sequence[str], sentences: Indices) -> np.ndarray:
    return np.hstack([reader(tokens, sentences) for reader in readers])


def _fingerprint(readers: Sequence[_Reader]) -> np.ndarray:
    tokens = _PROBE.split()
    return _features(readers, tokens, np.array([len(tokens)])).mean(0)


def _load(names: Sequence[str], files: Sequence[str | None], device: str) -> list[_Reader]:
    readers = []
    for name, file in zip(names, files, strict=True):
        local = None if file is None else _found(name, file)
        try:
            content = read_language_model(local or fetch_language_model(name))
            readers.append(_Reader(content, local is None and reads_lower_case(name), device))
        except Exception as error:  # The download and a damaged file each raise their own kinds.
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
