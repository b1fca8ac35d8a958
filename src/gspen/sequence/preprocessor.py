"""From a tagger's X to the examples that its model takes."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gspen.encoders.tokens import find_encoder
from gspen.encoders.tokens.attributes import Attributes
from gspen.encoders.tokens.base import Lengths, TokenEncoder, TokenizedText
from gspen.encoders.tokens.gazetteers import Gazetteers
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.mentions import mentions
from gspen.encoders.tokens.spelling import Spelling
from gspen.errors import InputError
from gspen.formats.tokens.segmenter import Segmenter
from gspen.matrices import Flags, Indices
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.sequence import texts
from gspen.sequence.corpus import Corpus, sentence_starts
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.inputs import ArrayLayout, check_arrays, check_features, check_tokens
from gspen.sequence.tagset import Tagset
from gspen.sequence.targets import TagTargets

_FEW_LONE_SENTENCES = 0.1


class Positions(NamedTuple):
    """X once it is checked, and before the encoder's costly work."""

    corpus: Corpus
    items: Any  # an entry per position: a row of a matrix, a token, or a list of features
    lengths: Indices  # of the sentences
    layout: ArrayLayout

    @property
    def example_lengths(self) -> Indices:
        return self._sum_by_example(self.lengths)

    @property
    def is_lone_sentence(self) -> Flags:
        """Which examples have just one sentence that is not empty."""
        return self._sum_by_example(self.lengths > 0) == 1

    @property
    def text(self) -> TokenizedText:
        """The tokens as an encoder takes them, without the empty sentences and documents."""
        sentences, documents = self.lengths, self.example_lengths
        return TokenizedText(
            self.items, Lengths(sentences[sentences > 0], documents[documents > 0])
        )

    def per_sentence(self, values: list[Any]) -> list[list[Any]]:
        """Cut a value per position into a list per sentence."""
        ends = self.lengths.cumsum().tolist()
        return [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def nested(self, values: list[Any]) -> list[Any]:
        """Nest a value per position as X is nested. For raw texts, add each token to its dict."""
        if self.corpus.texts is None:
            return self.corpus.nested(self.per_sentence(values))
        remaining = iter(values)
        return [
            [
                {"text": token, "start_char": start, "end_char": end, **next(remaining)}
                for sentence in text
                for token, (start, end) in zip(sentence.tokens, sentence.offsets, strict=True)
            ]
            for text in self.corpus.texts
        ]

    def _sum_by_example(self, per_sentence: Indices | Flags) -> Indices:
        corpus = self.corpus
        totals = np.bincount(corpus.example_of_sentence, per_sentence, corpus.num_examples)
        return totals.astype(np.int64)


@dataclass(frozen=True)
class SequencePreprocessor:
    """Reads every X as that of training was read.

    Attributes:
        input_kind: "tokens", "arrays", or the user's own "features".
        layout: The columns of arrays.
        encoder: For tokens and features.
        expects_documents: Whether training had few sentences that stood alone.
        segmenter: What cuts raw texts into tokens.
    """

    input_kind: str
    layout: ArrayLayout = field(default_factory=ArrayLayout)
    encoder: TokenEncoder | None = None
    expects_documents: bool = False
    segmenter: Segmenter = field(default_factory=Segmenter)

    def takes_as_texts(self, corpus: Corpus) -> bool:
        """Return whether X is raw texts. For a model of words, single words are a slip."""
        if self.input_kind != "tokens" or not texts.holds_texts(corpus):
            return False
        if self.segmenter.from_spans or self.segmenter.tokenizer == "characters":
            return True
        is_from_file = corpus.places is not None
        return is_from_file or any(len(text.split()) > 1 for text in texts.check_texts(corpus))

    def check(self, corpus: Corpus) -> Positions:
        """Return the corpus's positions, which must be of this preprocessor's kind."""
        if self.takes_as_texts(corpus):
            corpus = texts.cut_texts(corpus, self.segmenter)
        if self.input_kind == "arrays":
            return Positions(corpus, *check_arrays(corpus, self.layout))
        if self.input_kind == "tokens":
            return Positions(corpus, *check_tokens(corpus), self.layout)
        return Positions(corpus, *check_features(corpus), self.layout)

    def targets(self, y: object, name: str, positions: Positions, tagset: Tagset) -> TagTargets:
        """Return y, checked against X, and ready to be compared with a model's tags."""
        corpus = positions.corpus
        if corpus.texts is None:
            return TagTargets.of(y, name, corpus, positions.lengths).comparable_with(tagset)
        if tagset.scheme is None:
            raise InputError("this tagger's tags mark no spans, so score it on lists of tokens")
        raw = Corpus.of([text[0].text for text in corpus.texts], corpus.name)
        spans = texts.spans_of(y, name, raw)
        texts.warn_of_misfits(spans, name, corpus, "They count as misses")
        targets = texts.span_targets(spans, corpus).comparable_with(tagset)
        return replace(targets, spans_per_text=texts.count_spans(spans))

    def fit(
        self,
        positions: Positions,
        targets: TagTargets,
        encoder_name: str | os.PathLike[str] | None,
        runtime: Runtime,
        gazetteers: Gazetteers | None = None,
    ) -> Self:
        """Return the preprocessor with these positions' layout, or an encoder fitted to them."""
        encoder_type, source = find_encoder(encoder_name)
        if self.input_kind != "tokens" and encoder_type is not Lexical:
            held = "arrays" if self.input_kind == "arrays" else "features of your own"
            raise InputError(f"encoder {encoder_name!r} reads tokens, but X holds {held}")
        if gazetteers is not None and self.input_kind != "tokens":
            raise InputError(f"gazetteers are for texts and tokens, but X holds {self.input_kind}")
        if gazetteers is not None and encoder_type is not Lexical:
            raise InputError(
                f"gazetteers are features of the encoder 'lexical', and {encoder_name!r} cannot "
                "read them; leave out one of the two"
            )
        if self.input_kind == "arrays":
            return replace(self, layout=positions.layout)
        if self.input_kind == "features":
            encoder_type = Attributes
        text = positions.text._replace(tags=targets.codes)
        encoder = encoder_type.fit(text, source, runtime.device)
        if gazetteers is not None and isinstance(encoder, Lexical):
            encoder = encoder.with_gazetteers(gazetteers, text)
        num_lone = positions.is_lone_sentence.sum()
        expects_documents = bool(num_lone < _FEW_LONE_SENTENCES * len(text.lengths.documents))
        return replace(self, encoder=encoder, expects_documents=expects_documents)

    def transform(
        self, positions: Positions, runtime: Runtime, *, cache: bool = False
    ) -> SequenceExamples:
        """Return the examples, without tags. With `cache`, costly features are kept on disk."""
        features = positions.items
        starts = sentence_starts(positions.lengths)
        keys = None
        if self.input_kind == "tokens":
            spelling = Spelling.of(positions.items)
            keys = mentions(spelling, starts)
            if self.expects_documents:  # An energy that has seen only documents harms a sentence.
                lone = np.repeat(positions.is_lone_sentence, positions.example_lengths).nonzero()[0]
                keys[lone, :-1] = lone[:, None]  # So no token is related to another.
        if isinstance(self.encoder, Lexical):  # It need not spell the tokens again.
            features = self.encoder.bags(positions.text, spelling)
        elif self.encoder is not None:
            features = self.encoder.transform(positions.text, runtime, cache=cache)
        lengths = positions.example_lengths
        labels = np.full(len(starts), UNKNOWN)
        weights = np.ones(len(lengths), np.float32)
        return SequenceExamples(labels, weights, features, lengths, starts, keys)
