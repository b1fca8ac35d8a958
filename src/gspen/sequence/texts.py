"""Raw texts and their spans, as the sequences of tokens and tags that a model works on."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gspen.errors import InputError, warn
from gspen.formats.tokens.character_spans import Span, check_spans, parse_span, quote_span
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.sentence import Sentence
from gspen.matrices import Indices
from gspen.schemes import Spelling
from gspen.sequence.corpus import Corpus, as_list
from gspen.sequence.targets import OFF_TOKENS, TagTargets

TextSpans = list[list[Span] | None]
"""The spans of each text, or None where they are unknown."""


def holds_texts(corpus: Corpus) -> bool:
    """Return whether X is a list of raw texts, by its first example."""
    return corpus.document_sizes[:1] == [None] and isinstance(corpus.sentences[0], str)


def check_texts(corpus: Corpus) -> list[str]:
    """Return the examples, once each is seen to be a text."""
    for index, text in enumerate(corpus.sentences):
        if not isinstance(text, str) or corpus.document_sizes[index] is not None:
            raise InputError(
                f"{corpus.name}[0] is a text, but {corpus.name}[{index}] is not; give only texts, "
                "or only lists of tokens"
            )
    return corpus.sentences


def spans_of(y: object, name: str, corpus: Corpus) -> TextSpans:
    """Return y, checked against a corpus of raw texts. What pandas takes for missing is None."""
    import pandas as pd  # Slow to load, and a tagger of tokens does without it.

    texts, examples = check_texts(corpus), as_list(y, name, "lists of spans")
    if len(examples) != len(texts):
        raise InputError(f"{corpus.name} has {len(texts)} texts, but {name} has {len(examples)}")
    checked: TextSpans = []
    for index, (text, items) in enumerate(zip(texts, examples, strict=True)):
        if isinstance(items, Mapping) and "entities" in items:  # As spaCy's examples have them.
            items = items["entities"]
        if pd.api.types.is_scalar(items) and pd.isna(items):
            checked.append(None)
            continue
        is_list = isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)
        items = list(items) if is_list else items
        if not is_list or any(isinstance(item, str) for item in items):
            raise InputError(
                f"{corpus.name}[{index}] is text, so {name}[{index}] must be a list of (start, "
                f"end, type); got {items!r:.40}. A sentence of tokens goes in a list of its own: "
                "[['Hello', '!']]"
            )
        try:
            checked.append(check_spans(map(parse_span, items), text))
        except InputError as error:
            raise InputError(f"{name}[{index}]: {error}") from None
    return checked


def cut_texts(corpus: Corpus, segmenter: Segmenter, spans: TextSpans | None = None) -> Corpus:
    """Return raw texts as tokens, which also end wherever one of the `spans` starts or ends."""
    texts = check_texts(corpus)
    pairs = zip(texts, spans or [None] * len(texts), strict=True)
    cut = [segmenter.cut(text, text_spans or ()) for text, text_spans in pairs]
    return replace(
        corpus,
        sentences=[sentence.tokens for text in cut for sentence in text],
        document_sizes=[len(text) if segmenter.splits_sentences else None for text in cut],
        texts=cut,
    )


def span_targets(spans: TextSpans, corpus: Corpus) -> TagTargets:
    """Return tags in BIO for a corpus of cut texts. They name every tag of the spans' types.

    A span that the tokens cannot express gets a type of its own, which no model predicts.
    """
    assert corpus.texts is not None
    tags = [tag for pair in zip(corpus.texts, spans, strict=True) for tag in _tags(*pair)]
    types = {tag[2:] for tag in tags if tag not in (None, "O") and tag is not None}
    names = sorted({"O", *(f"{role}-{name}" for name in types for role in "BI")})
    code_of_tag: dict[str | None, int] = {tag: code for code, tag in enumerate(names)}
    codes = np.array([code_of_tag.get(tag, -1) for tag in tags], np.int64)
    lengths = np.array(list(map(len, corpus.sentences)), np.int64)
    return TagTargets(codes, names, lengths, Spelling())


def count_spans(spans: TextSpans) -> Indices:
    return np.array([len(text_spans or ()) for text_spans in spans], np.int64)


def warn_of_misfits(spans: TextSpans, name: str, corpus: Corpus, consequence: str) -> None:
    """Warn of the spans that a corpus of cut texts cannot express."""
    assert corpus.texts is not None
    misfits = [
        (index, span)
        for index, (text, text_spans) in enumerate(zip(corpus.texts, spans, strict=True))
        for span, _, fits in token_ranges(text, text_spans or ())
        if not fits
    ]
    if misfits:
        index, span = misfits[0]
        quoted = quote_span(span, corpus.texts[index][0].text or "")
        warn(
            f"{len(misfits):,} of {count_spans(spans).sum():,} spans start or end inside a token, "
            f"or cross a sentence's end; the first is {quoted}, in {name}[{index}]. {consequence}"
        )


def token_ranges(text: list[Sentence], spans: Sequence[Span]) -> list[tuple[Span, range, bool]]:
    """Return each span, the text's tokens that it touches, and whether it is exactly those."""
    starts = [start for sentence in text for start, _ in sentence.offsets]
    ends = [end for sentence in text for _, end in sentence.offsets]
    sentences = [index for index, sentence in enumerate(text) for _ in sentence.offsets]
    ranges = []
    for span in spans:
        tokens = range(bisect_right(ends, span.start), bisect_left(starts, span.end))
        fits = bool(tokens) and (starts[tokens[0]], ends[tokens[-1]]) == (span.start, span.end)
        ranges.append((span, tokens, fits and sentences[tokens[0]] == sentences[tokens[-1]]))
    return ranges


def _tags(text: list[Sentence], spans: list[Span] | None) -> list[str | None]:
    tags: list[str | None] = [None if spans is None else "O"] * sum(len(x.tokens) for x in text)
    for span, tokens, fits in token_ranges(text, spans or ()):
        entity_type = span.type if fits else span.type + OFF_TOKENS
        for token in tokens:
            tags[token] = f"{'B' if token == tokens[0] else 'I'}-{entity_type}"
    return tags
