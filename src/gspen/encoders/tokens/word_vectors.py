"""Pretrained word vectors, from a text file or from a Hugging Face model's table of subwords."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch.nn import functional

from gspen.encoders.hub import TextReference
from gspen.encoders.hub_text import TextModel
from gspen.encoders.tokens.subwords import Subwords
from gspen.encoders.vocabulary import Vocabulary
from gspen.errors import InputError
from gspen.formats.vectors import read_vectors
from gspen.storage.checks import check_array, check_kind
from gspen.storage.state import Saveable, State

_MAX_WORDS = 200_000  # The tools write the most frequent words first.
_MAX_COMPONENTS = 256
_TARGET_RMS = 0.5  # The root mean square of an entry, so that one recipe suits every source.
_FILE_SUFFIXES = {".txt", ".vec", ".bin", ".gz", ".bz2", ".xz", ".zip"}
_DIGIT = re.compile(r"\d")


def fold(word: str) -> str:
    """Return the word in lower case, with 0 for every digit."""
    return _DIGIT.sub("0", word.lower())


class Listed(Saveable):
    """A vector for each listed word, and zeros for the rest."""

    kind = "listed-vectors"

    def __init__(self, words: Vocabulary, table: np.ndarray) -> None:
        self.words = words
        self.table = table
        self.width = table.shape[1]

    @classmethod
    def read(cls, path: Path, training_words: Collection[str]) -> Self:
        """Read a file's first words, and any later ones that training would look up."""
        wanted = {form for word in training_words for form in _variants(word)}
        words, table = read_vectors(path, _MAX_WORDS, wanted)
        table *= _scale_factor(table)
        return cls(Vocabulary.of(words), table.astype(np.float16))

    def lookup(self, words: Sequence[str]) -> np.ndarray:
        """Return a float16 vector for each word: that of its first variant that is listed."""
        vectors = np.zeros((len(words), self.width), np.float16)
        if len(self.words):
            for variants in reversed(list(zip(*map(_variants, words), strict=True))):
                rows = self.words.find(variants)
                vectors[rows >= 0] = self.table[rows[rows >= 0]]
        return vectors

    def get_state(self) -> State:
        return {"words": self.words, "table": self.table}

    def check(self) -> None:
        check_kind("the vectors' words", self.words, Vocabulary)
        check_array("the word vectors", self.table, np.float16, len(self.words), self.width)


class Composed(Saveable):
    """The mean of a word's subwords' vectors, along the table's principal components."""

    kind = "composed-vectors"

    def __init__(
        self, reference: TextReference, centre: np.ndarray, projection: np.ndarray
    ) -> None:
        self.reference = reference
        self.centre = centre
        self.projection = projection
        self.width = projection.shape[1]

    @classmethod
    def named(cls, name: str, device: torch.device) -> Self:
        """Load a Hugging Face model, and find the principal components of its subwords."""
        reference = TextReference.named(name, device)
        table = _subword_table(reference.loaded()).cpu().numpy()
        centre = table.mean(0)
        centred = table - centre
        _, eigenvectors = np.linalg.eigh(centred.T @ centred)  # From the smallest eigenvalue up.
        components = eigenvectors[:, ::-1][:, :_MAX_COMPONENTS]
        return cls(reference, centre, components * _scale_factor(centred @ components))

    def lookup(self, words: Sequence[str]) -> np.ndarray:
        """Return a float16 vector for each word."""
        if not words:
            return np.zeros((0, self.width), np.float16)
        model = self.reference.loaded()
        subwords = Subwords.of(words, model)
        ids = torch.as_tensor(subwords.ids, device=model.device)
        starts = torch.as_tensor(subwords.starts, device=model.device)
        means = (
            functional.embedding_bag(ids, _subword_table(model), starts, mode="mean").cpu().numpy()
        )
        return ((means - self.centre) @ self.projection).astype(np.float16)

    def get_state(self) -> State:
        return {"reference": self.reference, "centre": self.centre, "projection": self.projection}

    def check(self) -> None:
        check_kind("the word vectors' model", self.reference, TextReference)
        check_array("the word vectors' centre", self.centre, np.float32, None)
        check_array("their projection", self.projection, np.float32, len(self.centre), None)


def fit_vectors(
    source: str, training_words: Collection[str], device: torch.device
) -> Listed | Composed:
    """Return the vectors of a file or of a Hugging Face model; with no `source`, empty ones."""
    if not source:
        return Listed(Vocabulary.of([]), np.zeros((0, 0), np.float16))
    path = Path(source).expanduser()
    if path.is_dir():
        return Composed.named(source, device)
    if path.exists() or path.suffix.lower() in _FILE_SUFFIXES:
        return Listed.read(path, training_words)
    if path.is_absolute() or source.startswith("."):
        raise InputError(f"cannot read word vectors from {source}: there is no such file or folder")
    return Composed.named(source, device)


def _variants(word: str) -> tuple[str, ...]:
    """Return the spellings to look up, in order. Google's word2vec writes digits as "#"."""
    return word, word.lower(), fold(word), _DIGIT.sub("#", word)


def _subword_table(model: TextModel) -> torch.Tensor:
    return model.transformer.get_input_embeddings().weight.detach()


def _scale_factor(table: np.ndarray) -> float:
    """Return the factor that gives the table's entries the usual root mean square."""
    rms = float(np.sqrt(np.einsum("ij,ij->", table, table, dtype=np.float64) / table.size))
    return _TARGET_RMS / rms if rms else 1.0
