"""A BiLSTM over word vectors and a convolution of each word's characters (Ma and Hovy 2016)."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from gspen.encoders.tokens.contract import Extents, Indices, Shape, Text, TokenEncoder
from gspen.encoders.tokens.folding import informative_forms
from gspen.encoders.tokens.recurrent import Bilstm
from gspen.encoders.tokens.subwords import Subwords
from gspen.encoders.tokens.word_vectors import Composed, Listed, fit_vectors, plain
from gspen.runtime import Runtime
from gspen.storage.checks import check_columns, check_kind
from gspen.storage.state import State

_CHARACTER_WIDTH = 30
_FILTERS = 30
_WORD_WIDTH = 100
_WORD_WIDTH_BESIDE_VECTORS = 50
_RARE_WORD_DROPOUT = 0.5  # Or nothing would train the unknown word's embedding.

_UNKNOWN = 0
_BORDER = 1


class Lexicon(NamedTuple):
    """A row for each distinct word of a text. A spelling has a border at each end."""

    spellings: Subwords
    ids: Indices
    form_ids: Indices
    vectors: np.ndarray


class Words:
    """Each token's row in a lexicon."""

    def __init__(self, lexicon: Lexicon, rows: Indices) -> None:
        self.lexicon, self.rows = lexicon, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Indices, /) -> Self:
        return type(self)(self.lexicon, self.rows[rows])


class BilstmCnn(TokenEncoder):
    """`words` go from common to rare, and the first `num_common` were seen more than once.

    Words are in lower case, with 0 for every digit. `forms` are tokens as they are written, such as
    "US" and "404", each with an embedding that is added to its word's.
    """

    kind = "bilstm-cnn"

    def __init__(
        self,
        characters: Sequence[str],
        words: Sequence[str],
        num_common: int,
        forms: Sequence[str],
        vectors: Listed | Composed,
    ) -> None:
        self.characters = {letter: index for index, letter in enumerate(characters, _BORDER + 1)}
        self.words = {word: index for index, word in enumerate(words, _UNKNOWN + 1)}
        self.forms = {form: index for index, form in enumerate(forms, len(words) + _UNKNOWN + 1)}
        self.num_common, self.vectors = num_common, vectors

    @classmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        characters = Counter(chain.from_iterable(text.tokens))
        words = Counter(map(plain, text.tokens))
        return cls(
            [character for character, count in characters.items() if count > 1],
            [word for word, _ in words.most_common()],
            sum(count > 1 for count in words.values()),
            _written_forms(text),
            fit_vectors(source, set(text.tokens), device),
        )

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> Words:
        rows = {word: row for row, word in enumerate(dict.fromkeys(text.tokens))}
        spellings = list(map(self._spelling, rows))
        lexicon = Lexicon(
            Subwords.from_lists(spellings),
            np.fromiter((self.words.get(plain(word), _UNKNOWN) for word in rows), np.int64),
            np.fromiter((self.forms.get(word, _UNKNOWN) for word in rows), np.int64),
            self.vectors(list(rows)),
        )
        return Words(lexicon, np.fromiter(map(rows.__getitem__, text.tokens), np.int64))

    def network(self, shape: Shape) -> nn.Module:
        return WordTagger(self, shape)

    def to(self, device: torch.device) -> None:
        if isinstance(self.vectors, Composed):
            self.vectors.reference.to(device)

    def get_state(self) -> State:
        return {
            "characters": list(self.characters),
            "words": list(self.words),
            "num_common": self.num_common,
            "forms": list(self.forms),
            "vectors": self.vectors,
        }

    def check(self) -> None:
        first_form = len(self.words) + 1
        check_columns(self.words.values(), range(1, first_form))
        check_columns(self.forms.values(), range(first_form, first_form + len(self.forms)))
        check_columns(self.characters.values(), range(2, len(self.characters) + 2))
        check_kind("the word vectors", self.vectors, Listed, Composed)

    def _spelling(self, word: str) -> list[int]:
        ids = [self.characters.get(character, _UNKNOWN) for character in word]
        return [_BORDER, *(ids or [_UNKNOWN]), _BORDER]


class WordTagger(nn.Module):
    def __init__(self, encoder: BilstmCnn, shape: Shape) -> None:
        super().__init__()
        width = _WORD_WIDTH_BESIDE_VECTORS if encoder.vectors.width else _WORD_WIDTH
        self.num_common = encoder.num_common
        first_form = len(encoder.words) + _UNKNOWN + 1
        self.words = _embedding(first_form + len(encoder.forms), width)
        nn.init.zeros_(self.words.weight[first_form:])
        self.characters = _embedding(len(encoder.characters) + _BORDER + 1, _CHARACTER_WIDTH)
        self.character_dropout = nn.Dropout(shape.input_dropout)
        self.filters = nn.Linear(3 * _CHARACTER_WIDTH, _FILTERS)
        self.bilstm = Bilstm(_FILTERS + encoder.vectors.width + width, shape)

    def forward(self, words: Words, extents: Extents) -> Tensor:
        on_device = partial(torch.as_tensor, device=self.filters.weight.device)
        distinct, places = np.unique(words.rows, return_inverse=True)
        spelled = self.convolve(words.lexicon.spellings[distinct])
        ids = on_device(words.lexicon.ids[words.rows])
        if self.training:
            dropped = torch.rand(len(ids), device=ids.device) < _RARE_WORD_DROPOUT
            ids = ids.masked_fill(dropped & (ids > self.num_common), _UNKNOWN)
        form_ids = on_device(words.lexicon.form_ids[words.rows])
        parts = [
            spelled.index_select(0, on_device(places)),
            on_device(words.lexicon.vectors[words.rows]).to(spelled.dtype),
            self.words(ids) + self.words(form_ids) * (form_ids != _UNKNOWN)[:, None],
        ]
        return self.bilstm(torch.cat(parts, 1), extents.sentences)

    def convolve(self, spellings: Subwords) -> Tensor:
        """Each filter's maximum over a word's trigrams, `[words, filters]`, with no padding."""
        on_device = partial(torch.as_tensor, device=self.filters.weight.device)
        centres = np.flatnonzero(spellings.ids != _BORDER)
        characters = self.character_dropout(self.characters(on_device(spellings.ids)))
        trigrams = characters.index_select(0, on_device((centres[:, None] + [-1, 0, 1]).ravel()))
        responses = self.filters(trigrams.view(-1, self.filters.in_features))
        owners = on_device(np.repeat(np.arange(len(spellings)), spellings.counts - 2))
        return responses.new_zeros(len(spellings), _FILTERS).scatter_reduce(
            0, owners[:, None].expand_as(responses), responses, "amax", include_self=False
        )


def _written_forms(text: Text) -> list[str]:
    """Return the tokens, seen more than once, whose case or digits say something about the tags."""
    counts = Counter(text.tokens)
    tokens = list(counts)
    token_ids = {token: index for index, token in enumerate(tokens)}
    word_ids = {plain(token): index for index, token in enumerate(tokens)}
    written = np.fromiter(map(token_ids.__getitem__, text.tokens), np.int64)
    folded = np.array([word_ids[plain(token)] for token in tokens], np.int64)[written]
    kept = informative_forms(written, folded, np.arange(len(written)), text)
    return [tokens[index] for index in kept if counts[tokens[index]] > 1]


def _embedding(size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(size, width)
    bound = (3 / width) ** 0.5
    nn.init.uniform_(embedding.weight, -bound, bound)
    return embedding
