"""The X and y of `fit`, checked, whether they are sequences with tags or texts with spans."""

from dataclasses import replace

import numpy as np

from gspen.errors import InputError, check_choice
from gspen.formats.tokens.segmenter import Segmenter
from gspen.schemes import SCHEMES
from gspen.sequence import texts
from gspen.sequence.corpus import Corpus
from gspen.sequence.inputs import detect_input_kind
from gspen.sequence.params import SequenceParams
from gspen.sequence.preprocessor import Positions, SequencePreprocessor
from gspen.sequence.segmenter_choice import segmenter_for_texts, segmenter_for_tokens
from gspen.sequence.tagset import Tagset, with_needed_tags
from gspen.sequence.targets import TagTargets


def check_training_data(
    X: object, y: object, params: SequenceParams
) -> tuple[SequencePreprocessor, Positions, Tagset, TagTargets]:
    """Return how to read every X, this one's positions, the model's tags, and y made legal."""
    corpus = Corpus.of(X, "X")
    if texts.holds_texts(corpus):
        return _check_texts(corpus, y, params)
    input_kind = detect_input_kind(corpus)
    if input_kind != "tokens" and params.tokenizer != "auto":
        raise InputError(f"a tokenizer is for texts and tokens, but X holds {input_kind}")
    positions = SequencePreprocessor(input_kind).check(corpus)
    given = TagTargets.of(y, "y", corpus, positions.lengths)
    if not given.tags:
        raise InputError("y has no known tag")
    scheme = given.choose_scheme(params.scheme, expect_spans=input_kind != "arrays")
    tagset, targets = _tagset_and_targets(given, scheme, corpus, params, input_kind)
    segmenter = Segmenter()
    if input_kind == "tokens":
        segmenter = segmenter_for_tokens(
            positions.per_sentence(positions.items),
            params.tokenizer,
            has_documents=any(corpus.document_sizes),
            coverage=float(np.mean(targets.span_tags.types != "")) if scheme else 0.0,
        )
    preprocessor = SequencePreprocessor(input_kind, positions.layout, segmenter=segmenter)
    return preprocessor, positions, tagset, targets


def check_validation_data(
    X: object, y: object, preprocessor: SequencePreprocessor, tagset: Tagset
) -> tuple[Positions, TagTargets]:
    """Return the positions of `X_val`, and `y_val` in the model's scheme."""
    positions = preprocessor.check(Corpus.of(X, "X_val"))
    targets = preprocessor.targets(y, "y_val", positions, tagset)
    return positions, replace(targets, spans_per_text=None)  # Examples may yet be dropped.


def _check_texts(
    corpus: Corpus, y: object, params: SequenceParams
) -> tuple[SequencePreprocessor, Positions, Tagset, TagTargets]:
    spans = texts.spans_of(y, "y", corpus)
    if not any(spans):
        raise InputError("y has no span, so there is nothing to learn")
    check_choice("for spans of texts, scheme", params.scheme, ("auto", *SCHEMES))
    annotated = [
        (text, x) for text, x in zip(corpus.sentences, spans, strict=True) if x is not None
    ]
    segmenter = segmenter_for_texts(annotated, params.tokenizer)
    consequence = (
        "Training cuts the text where they do, but no prediction can; the tokenizer is "
        f"{segmenter.tokenizer!r}, and 'characters' is the finest"
    )
    texts.warn_of_misfits(spans, "y", texts.cut_texts(corpus, segmenter), consequence)

    corpus = texts.cut_texts(corpus, segmenter, spans)
    given, scheme = texts.span_targets(spans, corpus), "BIO"
    if params.scheme not in (None, "auto", "BIO"):
        scheme = str(params.scheme)
        given = given.in_scheme(scheme)
    preprocessor = SequencePreprocessor("tokens", segmenter=segmenter)
    tagset, targets = _tagset_and_targets(given, scheme, corpus, params, "tokens")
    return preprocessor, preprocessor.check(corpus), tagset, targets


def _tagset_and_targets(
    given: TagTargets, scheme: str | None, corpus: Corpus, params: SequenceParams, input_kind: str
) -> tuple[Tagset, TagTargets]:
    """Return the tags that the model will have, and y with its spans made legal."""
    if scheme is None:
        return Tagset(tuple(given.tags)), given
    legal = given.repaired(scheme, "y", corpus)
    has_unknown = bool((given.codes < 0).any()) or params.entity_ratio is not None
    tags = with_needed_tags({*given.tags, *legal.tags}, scheme, has_unknown=has_unknown)
    # The user's energy, or a recipe of fixed size, knows the tags by their place in classes_.
    expanded = input_kind != "arrays" and params.energy is None and scheme != "IOE1"
    return Tagset(tuple(sorted(tags)), scheme, expanded), legal
