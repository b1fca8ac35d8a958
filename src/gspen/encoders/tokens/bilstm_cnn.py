"""A BiLSTM over word vectors and a convolution of each word's characters (Ma and Hovy 2016)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from gspen.encoders.tokens.base import Lengths, NetworkSettings, TokenEncoder, TokenizedText
from gspen.encoders.tokens.folding import informative_forms
from gspen.encoders.tokens.recurrent import Bilstm
from gspen.encoders.tokens.subwords import Subwords
from gspen.encoders.tokens.word_vectors import Composed, Listed, fit_vectors, fold
from gspen.encoders.vocabulary import Vocabulary, in_hash_order
from gspen.matrices import Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind
from gspen.storage.state import State

_CHARACTER_WIDTH = 30
_NUM_FILTERS = 30
_WORD_WIDTH = 100
_WORD_WIDTH_BESIDE_VECTORS = 50
_RARE_WORD_DROPOUT = 0.5  # Or nothing would train the unknown word's embedding.

# The ids that are set aside. Only characters have a border, at each end of a word.
_UNKNOWN = 0
_BORDER = 1
_FIRST_WORD = 1
_FIRST_CHARACTER = 2


class Lexicon(NamedTuple):
    """What the network reads of each distinct token of a text."""

    characters: Subwords  # with a border at each end
    word_ids: Indices
    form_ids: Indices
    vectors: np.ndarray  # pretrained


@dataclass(frozen=True)
class LexiconRows:
    """Each token's row in a lexicon."""

    lexicon: Lexicon
    rows: Indices

    def __getitem__(self, rows: Indices, /) -> Self:
        return type(self)(self.lexicon, self.rows[rows])


class BilstmCnn(TokenEncoder):
    """The vocabularies of a `WordTagger`, and its pretrained vectors.

    Attributes:
        characters: Those that training saw more than once.
        words: The common ones, and then the rare. They are folded to lower case, with 0 for every
            digit.
        num_common: How many of the words were seen more than once.
        forms: Some tokens as they are written, such as "US" and "404". Each has an
            embedding that is added to its word's.
        vectors: Pretrained and frozen. They may have no columns.
    """

    kind = "bilstm-cnn"

    def __init__(
        self,
        characters: Vocabulary,
        words: Vocabulary,
        num_common: int,
        forms: Vocabulary,
        vectors: Listed | Composed,
    ) -> None:
        self.characters = characters
        self.words = words
        self.num_common = num_common
        self.forms = forms
        self.vectors = vectors

    @classmethod
    def fit(cls, text: TokenizedText, source: str, device: torch.device) -> Self:
        character_counts = Counter(chain.from_iterable(text.tokens))
        word_counts = Counter(map(fold, text.tokens))
        characters = [character for character, count in character_counts.items() if count > 1]
        common = in_hash_order(word for word, count in word_counts.items() if count > 1)
        rare = in_hash_order(word for word, count in word_counts.items() if count == 1)
        return cls(
            characters=Vocabulary.of(in_hash_order(characters)),
            words=Vocabulary.of(common + rare),
            num_common=len(common),
            forms=Vocabulary.of(in_hash_order(_written_forms(text))),
            vectors=fit_vectors(source, set(text.tokens), device),
        )

    def transform(
        self, text: TokenizedText, runtime: Runtime, *, cache: bool = False
    ) -> LexiconRows:
        distinct = list(dict.fromkeys(text.tokens))
        lexicon = Lexicon(
            characters=self._spelt(distinct),
            word_ids=_ids(self.words, list(map(fold, distinct)), _FIRST_WORD),
            form_ids=_ids(self.forms, distinct, _FIRST_WORD + len(self.words)),
            vectors=self.vectors.lookup(distinct),
        )
        rows = map(_numbered(distinct).__getitem__, text.tokens)
        return LexiconRows(lexicon, np.fromiter(rows, np.int64))

    def network(self, settings: NetworkSettings) -> nn.Module:
        return WordTagger(self, settings)

    def to(self, device: torch.device) -> None:
        if isinstance(self.vectors, Composed):
            self.vectors.reference.to(device)

    def get_state(self) -> State:
        return {
            "characters": self.characters,
            "words": self.words,
            "num_common": self.num_common,
            "forms": self.forms,
            "vectors": self.vectors,
        }

    def check(self) -> None:
        for vocabulary in (self.characters, self.words, self.forms):
            check_kind("the encoder's vocabulary", vocabulary, Vocabulary)
        check_kind("the word vectors", self.vectors, Listed, Composed)

    def _spelt(self, tokens: list[str]) -> Subwords:
        """Return the ids of each token's characters, between borders."""
        alphabet = list(set("".join(tokens)))
        ids = _ids(self.characters, alphabet, _FIRST_CHARACTER).tolist()
        id_of = dict(zip(alphabet, ids, strict=True))
        spelt = [[id_of[character] for character in token] or [_UNKNOWN] for token in tokens]
        return Subwords.from_lists([[_BORDER, *inner, _BORDER] for inner in spelt])


class WordTagger(nn.Module):
    """A BiLSTM over each token's convolved characters, pretrained vector and learned embedding."""

    def __init__(self, encoder: BilstmCnn, settings: NetworkSettings) -> None:
        super().__init__()
        word_width = _WORD_WIDTH_BESIDE_VECTORS if encoder.vectors.width else _WORD_WIDTH
        first_form = _FIRST_WORD + len(encoder.words)
        self.num_common = encoder.num_common
        self.words = _embedding(first_form + len(encoder.forms), word_width)
        nn.init.zeros_(self.words.weight[first_form:])
        self.characters = _embedding(_FIRST_CHARACTER + len(encoder.characters), _CHARACTER_WIDTH)
        self.character_dropout = nn.Dropout(settings.input_dropout)
        self.filters = nn.Linear(3 * _CHARACTER_WIDTH, _NUM_FILTERS)
        self.bilstm = Bilstm(_NUM_FILTERS + encoder.vectors.width + word_width, settings)

    def forward(self, tokens: LexiconRows, lengths: Lengths) -> Tensor:
        lexicon, rows = tokens.lexicon, tokens.rows
        distinct_rows, distinct_of_token = np.unique(rows, return_inverse=True)
        convolved = self.convolve(lexicon.characters[distinct_rows])
        convolved = convolved.index_select(0, self._tensor(distinct_of_token))
        pretrained = self._tensor(lexicon.vectors[rows]).to(convolved.dtype)
        learned = self._embed(lexicon.word_ids[rows], lexicon.form_ids[rows])
        return self.bilstm(torch.cat([convolved, pretrained, learned], 1), lengths.sentences)

    def convolve(self, words: Subwords) -> Tensor:
        """Return each filter's maximum over a word's trigrams of characters, `[words, filters]`."""
        characters = self.character_dropout(self.characters(self._tensor(words.ids)))
        centres = np.flatnonzero(words.ids != _BORDER)
        trigram_rows = (centres[:, None] + [-1, 0, 1]).ravel()
        trigrams = characters.index_select(0, self._tensor(trigram_rows))
        responses = self.filters(trigrams.view(-1, self.filters.in_features))
        word_of_trigram = self._tensor(np.repeat(np.arange(len(words)), words.counts - 2))
        return responses.new_zeros(len(words), _NUM_FILTERS).scatter_reduce(
            0, word_of_trigram[:, None].expand_as(responses), responses, "amax", include_self=False
        )

    def _embed(self, word_ids: Indices, form_ids: Indices) -> Tensor:
        """Return each word's embedding, plus that of its written form if it has one."""
        words, forms = self._tensor(word_ids), self._tensor(form_ids)
        if self.training:
            dropped = torch.rand(len(words), device=words.device) < _RARE_WORD_DROPOUT
            words = words.masked_fill(dropped & (words > self.num_common), _UNKNOWN)
        return self.words(words) + self.words(forms) * (forms != _UNKNOWN)[:, None]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.filters.weight.device)


def _written_forms(text: TokenizedText) -> list[str]:
    """Return the tokens, seen more than once, whose case or digits say something about the tags."""
    counts = Counter(text.tokens)
    forms = list(counts)
    words = list(map(fold, forms))
    form_ids, word_ids = _numbered(forms), _numbered(words)
    written = np.fromiter(map(form_ids.__getitem__, text.tokens), np.int64)
    folded = np.array([word_ids[word] for word in words], np.int64)[written]
    kept = informative_forms(written, folded, np.arange(len(written)), text)
    return [forms[index] for index in kept if counts[forms[index]] > 1]


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


def _ids(vocabulary: Vocabulary, strings: Sequence[str], first_id: int) -> Indices:
    numbers = vocabulary.find(strings)
    return np.where(numbers < 0, _UNKNOWN, first_id + numbers)


def _embedding(size: int, width: int) -> nn.Embedding:
    """Return an embedding whose vectors have an expected squared length of 1."""
    embedding = nn.Embedding(size, width)
    bound = (3 / width) ** 0.5
    nn.init.uniform_(embedding.weight, -bound, bound)
    return embedding
