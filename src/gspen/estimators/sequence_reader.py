"""From a tagger's X to the examples that its model takes."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.encoders.tokens import find_encoder
from gspen.encoders.tokens.attributes import Attributes
from gspen.encoders.tokens.contract import Extents, Indices, Text, TokenEncoder
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.mentions import mentions
from gspen.encoders.tokens.spelling import Spelling
from gspen.errors import InputError
from gspen.estimators.sequence_inputs import Corpus, Layout
from gspen.estimators.tag_inputs import Truth, openings
from gspen.regions import UNKNOWN
from gspen.training.examples import Sequences
from gspen.work.team import team

_FEW_LONE = 0.1


class Positions(NamedTuple):
    """X once it is checked, and before the encoder's costly work."""

    corpus: Corpus
    items: Any  # a matrix or a list, with an entry per position
    lengths: Indices  # of the sentences

    @property
    def example_lengths(self) -> Indices:
        totals = np.bincount(self.corpus.owners, self.lengths, len(self.corpus.sizes))
        return totals.astype(np.int64)

    @property
    def lone(self) -> NDArray[np.bool_]:
        """Which examples have just one sentence that is not empty."""
        return np.bincount(self.corpus.owners, self.lengths > 0, len(self.corpus.sizes)) == 1

    @property
    def text(self) -> Text:
        return Text(self.items, Extents(*(n[n > 0] for n in (self.lengths, self.example_lengths))))

    def per_sentence(self, values: list[Any]) -> list[list[Any]]:
        ends = self.lengths.cumsum().tolist()
        return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@dataclass(frozen=True)
class Reader:
    takes: str  # "arrays", "tokens" or "features"
    layout: Layout = field(default_factory=Layout)
    encoder: TokenEncoder | None = None
    documents: bool = False  # whether training had few sentences that stood alone

    def checked(self, corpus: Corpus) -> tuple[Positions, Self]:
        """Also the reader with the layout that the arrays have."""
        if self.takes == "arrays":
            matrix, lengths, layout = corpus.arrays(self.layout)
            return Positions(corpus, matrix, lengths), replace(self, layout=layout)
        found = corpus.tokens() if self.takes == "tokens" else corpus.features()
        return Positions(corpus, *found), self

    def fitted(
        self, positions: Positions, truth: Truth, name: str | os.PathLike[str] | None, device: str
    ) -> Self:
        kind, source = find_encoder(name)
        if self.takes != "tokens" and kind is not Lexical:
            held = "arrays" if self.takes == "arrays" else "features of your own"
            raise InputError(f"encoder {name!r} reads tokens, but X holds {held}")
        if self.takes == "arrays":
            return self
        kind = kind if self.takes == "tokens" else Attributes
        documents = bool(positions.lone.sum() < _FEW_LONE * (positions.example_lengths > 0).sum())
        encoder = kind.fit(positions.text._replace(tags=truth.codes), source, device)
        return replace(self, encoder=encoder, documents=documents)

    def essentials(self, data: list[tuple[Positions, Truth]]) -> object:
        """All that tells one training's data from another's."""
        own = [(each.items, each.lengths, each.corpus.sizes, truth) for each, truth in data]
        # A pretrained model's folder, and the rounding in its fingerprint, differ by machine.
        return own, self.encoder.describe() if self.encoder and team().size == 1 else None

    def __call__(self, positions: Positions, **options: bool) -> Sequences:
        """Unlabelled. `options` are the encoder's."""
        features, opens, keys = positions.items, openings(positions.lengths), None
        if self.takes == "tokens":
            keys = mentions(spelling := Spelling.of(positions.items), opens)
            if self.documents:  # An energy that has seen only documents does harm to a sentence.
                lone = np.flatnonzero(np.repeat(positions.lone, positions.example_lengths))
                keys[lone, :-1] = lone[:, None]  # So no token is related to another.
        if isinstance(self.encoder, Lexical):
            features = self.encoder.bags(spelling)
        elif self.encoder is not None:
            features = self.encoder(positions.text, **options)
        lengths = positions.example_lengths
        labels, weights = np.full(len(opens), UNKNOWN), np.ones(len(lengths), np.float32)
        return Sequences(features, labels, weights, lengths, opens, keys)
