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
from gspen.encoders.tokens.recurrent import Bilstm, BilstmWithHead, variational_dropout
from gspen.encoders.tokens.subwords import Subwords
from gspen.encoders.tokens.word_vectors import Composed, Listed, fit_vectors, fold
from gspen.encoders.vocabulary import Vocabulary, in_hash_order
from gspen.matrices import Flags, Indices
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind, require
from gspen.storage.state import State

_CHARACTER_WIDTH = 30
_NUM_FILTERS = 96
_NUM_PLAIN_FILTERS = 30
_NUM_SHAPES = 6
_WORD_WIDTH = 100
_WORD_WIDTH_BESIDE_VECTORS = 50
_INITIAL_WORD_SCALE = 0.1  # A rare word's embedding would otherwise stay mostly noise.
_INITIAL_CHARACTER_SCALE = 2.0

_CHARACTER_DROPOUT = 0.15
_VECTOR_DROPOUT = 0.2
# How often a word trains as the unknown one. The network must then tag it by its spelling, its
# pretrained vector and its context, as it will a new word.
_WORD_DROPOUT = 0.6
_RARE_WORD_DROPOUT = 0.9
_TOKEN_DROPOUT = 0.07  # How often it loses its pretrained vector too.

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
    shapes: Flags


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
        with_shapes: Whether the network is a `WordTagger`. Files that lack this key hold a
            `PlainWordTagger`.
    """

    kind = "bilstm-cnn"

    def __init__(
        self,
        characters: Vocabulary,
        words: Vocabulary,
        num_common: int,
        forms: Vocabulary,
        vectors: Listed | Composed,
        with_shapes: bool = False,
    ) -> None:
        self.characters = characters
        self.words = words
        self.num_common = num_common
        self.forms = forms
        self.vectors = vectors
        self.with_shapes = with_shapes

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
            with_shapes=True,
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
            shapes=np.array(list(map(_shape, distinct)), bool).reshape(-1, _NUM_SHAPES),
        )
        rows = map(_numbered(distinct).__getitem__, text.tokens)
        return LexiconRows(lexicon, np.fromiter(rows, np.int64))

    def network(self, settings: NetworkSettings) -> nn.Module:
        return WordTagger(self, settings) if self.with_shapes else PlainWordTagger(self, settings)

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
            "with_shapes": self.with_shapes,
        }

    def check(self) -> None:
        for vocabulary in (self.characters, self.words, self.forms):
            check_kind("the encoder's vocabulary", vocabulary, Vocabulary)
        check_kind("the word vectors", self.vectors, Listed, Composed)
        require(isinstance(self.with_shapes, bool), "with_shapes is not true or false")

    def _spelt(self, tokens: list[str]) -> Subwords:
        """Return the ids of each token's characters, between borders."""
        alphabet = list(set("".join(tokens)))
        ids = _ids(self.characters, alphabet, _FIRST_CHARACTER).tolist()
        id_of = dict(zip(alphabet, ids, strict=True))
        spelt = [[id_of[character] for character in token] or [_UNKNOWN] for token in tokens]
        return Subwords.from_lists([[_BORDER, *inner, _BORDER] for inner in spelt])


class _WordReader(nn.Module):
    """The learned parts of a token's vector: its convolved characters, and its embedding."""

    def __init__(self, encoder: BilstmCnn, num_filters: int, character_dropout: float) -> None:
        super().__init__()
        word_width = _WORD_WIDTH_BESIDE_VECTORS if encoder.vectors.width else _WORD_WIDTH
        first_form = _FIRST_WORD + len(encoder.words)
        self.num_common = encoder.num_common
        self.width = num_filters + encoder.vectors.width + word_width
        self.words = _embedding(first_form + len(encoder.forms), word_width)
        nn.init.zeros_(self.words.weight[first_form:])
        self.characters = _embedding(_FIRST_CHARACTER + len(encoder.characters), _CHARACTER_WIDTH)
        self.character_dropout = nn.Dropout(character_dropout)
        self.filters = nn.Linear(3 * _CHARACTER_WIDTH, num_filters)

    def convolve(self, words: Subwords) -> Tensor:
        """Return each filter's maximum over a word's trigrams of characters, `[words, filters]`."""
        characters = self.character_dropout(self.characters(self._tensor(words.ids)))
        centres = np.flatnonzero(words.ids != _BORDER)
        trigram_rows = (centres[:, None] + [-1, 0, 1]).ravel()
        trigrams = characters.index_select(0, self._tensor(trigram_rows))
        responses = self.filters(trigrams.view(-1, self.filters.in_features))
        word_of_trigram = self._tensor(np.repeat(np.arange(len(words)), words.counts - 2))
        return responses.new_zeros(len(words), self.filters.out_features).scatter_reduce(
            0, word_of_trigram[:, None].expand_as(responses), responses, "amax", include_self=False
        )

    def _convolve_tokens(self, tokens: LexiconRows) -> Tensor:
        distinct_rows, distinct_of_token = np.unique(tokens.rows, return_inverse=True)
        convolved = self.convolve(tokens.lexicon.characters[distinct_rows])
        return convolved.index_select(0, self._tensor(distinct_of_token))

    def _embed(self, tokens: LexiconRows, dropped: Tensor | None = None) -> Tensor:
        """Return each word's embedding, plus that of its written form if it has one.

        The tokens that `dropped` flags get the unknown word's.
        """
        words = self._tensor(tokens.lexicon.word_ids[tokens.rows])
        forms = self._tensor(tokens.lexicon.form_ids[tokens.rows])
        if dropped is not None:
            words = words.masked_fill(dropped, _UNKNOWN)
            forms = forms.masked_fill(dropped, _UNKNOWN)
        # One lookup, since each costs a gradient as large as the table.
        of_words, of_forms = self.words(torch.stack([words, forms]))
        return of_words + of_forms * (forms != _UNKNOWN)[:, None]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.filters.weight.device)


class WordTagger(_WordReader):
    """A BiLSTM over each token's convolved characters, embedding, pretrained vector and shape.

    The shape is a few flags for case and digits (Chiu and Nichols 2016), and one for a token with
    no pretrained vector. The stage's input dropout applies only to the learned parts, which are the
    ones that can memorise.
    """

    def __init__(self, encoder: BilstmCnn, settings: NetworkSettings) -> None:
        super().__init__(encoder, _NUM_FILTERS, _CHARACTER_DROPOUT)
        self.words.weight.detach().mul_(_INITIAL_WORD_SCALE)
        self.characters.weight.detach().mul_(_INITIAL_CHARACTER_SCALE)
        self.learned_dropout = nn.Dropout(settings.input_dropout)
        self.vector_dropout = nn.Dropout(_VECTOR_DROPOUT)
        self.bilstm = BilstmWithHead(self.width + _NUM_SHAPES + 1, settings)

    def forward(self, tokens: LexiconRows, lengths: Lengths) -> Tensor:
        pretrained = self._tensor(tokens.lexicon.vectors[tokens.rows]).to(self.filters.weight.dtype)
        dropped_words = None
        if self.training:
            dropped_words, dropped_vectors = self._draw_dropped(tokens)
            pretrained = pretrained.masked_fill(dropped_vectors[:, None], 0)
        learned = torch.cat([self._convolve_tokens(tokens), self._embed(tokens, dropped_words)], 1)
        learned = variational_dropout(learned, lengths.sentences, self.learned_dropout)
        lacks_vector = ~pretrained.any(1, keepdim=True)
        shapes = self._tensor(tokens.lexicon.shapes[tokens.rows])
        vectors = torch.cat([learned, self.vector_dropout(pretrained), shapes, lacks_vector], 1)
        return self.bilstm(vectors, lengths.sentences)

    def _draw_dropped(self, tokens: LexiconRows) -> tuple[Tensor, Tensor]:
        """Return which tokens lose their embedding, and which lose their pretrained vector too."""
        is_rare = self._tensor(tokens.lexicon.word_ids[tokens.rows] > self.num_common)
        word_draws, token_draws = torch.rand(2, len(is_rare), device=is_rare.device)
        dropped_words = word_draws < torch.where(is_rare, _RARE_WORD_DROPOUT, _WORD_DROPOUT)
        dropped_tokens = token_draws < _TOKEN_DROPOUT
        return dropped_words | dropped_tokens, dropped_tokens


class PlainWordTagger(_WordReader):
    """The network in files of release 0.1: few filters, no shapes, and a linear output."""

    def __init__(self, encoder: BilstmCnn, settings: NetworkSettings) -> None:
        super().__init__(encoder, _NUM_PLAIN_FILTERS, settings.input_dropout)
        self.bilstm = Bilstm(self.width, settings)

    def forward(self, tokens: LexiconRows, lengths: Lengths) -> Tensor:
        convolved = self._convolve_tokens(tokens)
        pretrained = self._tensor(tokens.lexicon.vectors[tokens.rows]).to(convolved.dtype)
        embedded = self._embed(tokens)
        return self.bilstm(torch.cat([convolved, pretrained, embedded], 1), lengths.sentences)


def _shape(token: str) -> tuple[bool, ...]:
    """Return the flags for a token's case and digits. Saved models depend on them."""
    has_inner_capital = token[1:] != token[1:].lower() and not token.isupper()
    return (
        token.islower(),
        token.isupper(),
        token[:1].isupper(),
        has_inner_capital,
        any(map(str.isdigit, token)),
        not any(map(str.isalpha, token)),
    )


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
