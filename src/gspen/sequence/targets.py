"""A tagger's y: checked against X, with its scheme detected and its spans repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from gspen.errors import InputError, check_choice, warn
from gspen.matrices import Indices
from gspen.regions import UNKNOWN
from gspen.schemes import (
    SCHEMES,
    Spelling,
    are_span_tags,
    grammar_of,
    legal_moves,
    scheme_with_letters,
    spelling_of,
)
from gspen.sequence.corpus import Corpus, as_list, sentence_starts
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tag, Tagset

OFF_TOKENS = " (off the tokens)"
"""What follows the type of a span of characters that the tokens cannot express."""

_MAX_ILLEGAL_SHARE = 0.2  # With more, tags only look like those of a scheme.
_MAX_TAGS_SHOWN = 5


@dataclass(frozen=True)
class TagTargets:
    """The true tags of the positions of all sentences in turn.

    Attributes:
        codes: For each position an index into `tags`, or -1 where the tag is unknown.
        tags: Those that occur.
        lengths: Of the sentences.
        spelling: That of the tags, if they mark spans.
        spans_per_text: If y was spans of raw texts, how many each has. Tags may show fewer.
    """

    codes: Indices
    tags: Sequence[Tag]
    lengths: Indices
    spelling: Spelling
    spans_per_text: Indices | None = None

    @classmethod
    def of(cls, y: object, name: str, corpus: Corpus, lengths: Indices) -> Self:
        """Check that y has a tag for each position of the corpus's sentences."""
        sentences = _sentences(y, name, corpus)
        all_tags: list[Tag | None] = []
        for index, (sentence, length) in enumerate(zip(sentences, lengths.tolist(), strict=True)):
            tags = sentence.tolist() if hasattr(sentence, "tolist") else sentence
            is_list_of_strings = type(tags) is list and set(map(type, tags)) <= {str}
            if not is_list_of_strings:
                location = corpus.locate(index, name)
                tags = [_as_tag(tag, location) for tag in as_list(tags, location, "tags")]
            if len(tags) != length:
                raise InputError(
                    f"{corpus.locate(index)} has {length} positions, but "
                    f"{corpus.locate(index, name)} has {len(tags)} tags"
                )
            all_tags += tags

        distinct = [tag for tag in set(all_tags) if tag is not None]
        if len(set(map(type, distinct))) > 1:
            raise InputError(f"{name} mixes tags that are text with tags that are numbers")
        distinct.sort()
        code_of_tag: dict[Tag | None, int] = {tag: code for code, tag in enumerate(distinct)}
        code_of_tag[None] = -1
        codes = np.fromiter(map(code_of_tag.get, all_tags), np.int64, len(all_tags))
        return cls(codes, distinct, lengths, spelling_of(distinct))

    @property
    def span_tags(self) -> SpanTags:
        return SpanTags.of(self.codes, self.tags, sentence_starts(self.lengths), self.spelling)

    def choose_scheme(self, wanted: str | None, *, expect_spans: bool) -> str | None:
        """Return the `wanted` scheme, once checked, or for "auto" the one that the tags follow.

        Without `expect_spans`, tags that often break their scheme are taken to have none.
        """
        if wanted is None:
            return None
        check_choice("scheme, unless it is None,", wanted, ("auto", *SCHEMES))
        if wanted == "auto":
            return self._detect_scheme(expect_spans)
        legal_moves(list(map(str, self.tags)), wanted)  # It refuses a tag of another scheme.
        return wanted

    def in_scheme(self, scheme: str) -> Self:
        """Return the legal tags of a scheme for the same spans."""
        span_tags, spelling = self.span_tags, spelling_of(self.tags, scheme)
        codes, tags = span_tags.written(span_tags.legal_roles(scheme), spelling)
        return replace(self, codes=codes, tags=tags)

    def repaired(self, scheme: str, name: str, corpus: Corpus) -> Self:
        """Return legal tags for the spans that conlleval would read, and warn of any change."""
        legal = self.in_scheme(scheme)
        old_tags = np.array([*self.tags, ""])[self.codes]
        new_tags = np.array([*legal.tags, ""])[legal.codes]
        changed = np.flatnonzero(old_tags != new_tags)
        if len(changed):
            first = changed[0]
            sentence = int(np.searchsorted(self.lengths.cumsum(), first, side="right"))
            position = first - self.lengths[:sentence].sum()
            warn(
                f"repaired {len(changed):,} tags that scheme {scheme} does not allow; the first is "
                f"{corpus.locate(sentence, name)}[{position}], from {old_tags[first]} to "
                f"{new_tags[first]}. If the tags mark no spans, set the scheme to None"
            )
        return legal

    def recoded(self, tags: Sequence[Tag]) -> Indices:
        """Return codes into other `tags`: -1 where unknown, and `len(tags)` if not among them."""
        code_of_tag = {tag: code for code, tag in enumerate(tags)}
        new_codes = [code_of_tag.get(tag, len(tags)) for tag in self.tags]
        return np.array([*new_codes, -1])[self.codes]

    def comparable_with(self, tagset: Tagset) -> Self:
        """Return the targets in a model's scheme, and warn of tags that the model lacks."""
        targets = self if tagset.scheme is None else self._converted(tagset, tagset.scheme)
        tags = {tag for tag in targets.tags if OFF_TOKENS not in str(tag)}
        if unseen := sorted(map(repr, tags - set(tagset.tags))):
            warn(f"tags unseen in training count as misses: {', '.join(unseen)}")
        return targets

    def _detect_scheme(self, expect_spans: bool) -> str | None:
        is_clear = are_span_tags(self.tags)
        letters = set[str]().union(*self.spelling.letters_by_type(self.tags).values())
        scheme = scheme_with_letters(letters)
        strays = [tag for tag in self.tags if self.spelling.parse(tag) is None]
        if strays or scheme is None:
            if is_clear:
                shown = ", ".join(map(repr, (strays or sorted(letters))[:_MAX_TAGS_SHOWN]))
                warn(
                    f"most tags mark spans, but {shown} fit no scheme; so predictions may be "
                    "illegal, and there is no entity F1"
                )
            return None
        # Letters such as E and S may be tags in their own right, or a part of one, as in NOUN_S.
        has_types = bool(self.spelling.joiner)
        if not is_clear and (not has_types or letters.isdisjoint("BI")):
            return None
        span_tags = self.span_tags
        if grammar_of(scheme) != "BIOES":
            scheme = span_tags.detect_grammar()
        if expect_spans and has_types and is_clear:
            return scheme
        num_illegal = (span_tags.legal_roles(scheme) != span_tags.roles).sum()
        is_followed = num_illegal <= _MAX_ILLEGAL_SHARE * (span_tags.roles != "O").sum()
        return scheme if is_followed else None

    def _converted(self, tagset: Tagset, scheme: str) -> Self:
        """Rewrite the spans in a model's scheme and spelling, and keep tags of no scheme."""

        def strays(spelling: Spelling) -> list[bool]:
            return [spelling.parse(tag) is None for tag in self.tags]

        spelling = min(tagset.spelling, self.spelling, key=lambda x: sum(strays(x)))
        is_stray = np.array([*strays(spelling), False])[self.codes]
        known_codes = np.where(is_stray, -1, self.codes)
        span_tags = replace(self, codes=known_codes, spelling=spelling).span_tags
        is_in_scheme = span_tags.detect_grammar() == grammar_of(scheme)
        roles = span_tags.roles if is_in_scheme else span_tags.legal_roles(scheme)
        new_codes, new_tags = span_tags.written(roles, tagset.spelling)

        tags = [*new_tags, *self.tags]
        codes = np.where(is_stray, len(new_tags) + self.codes, new_codes)
        used = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(used, codes))
        return replace(self, codes=codes, tags=[tags[x] for x in used], spelling=tagset.spelling)


def _sentences(y: object, name: str, corpus: Corpus) -> list[Any]:
    """Return what y holds for each sentence, once it is seen to be nested as the corpus is."""
    examples = as_list(y, name, "lists of tags")
    if len(examples) != corpus.num_examples:
        unit = "sequences" if set(corpus.document_sizes) <= {None} else "examples"
        raise InputError(
            f"{corpus.name} has {corpus.num_examples} {unit}, but {name} has {len(examples)}"
        )
    sentences = []
    for index, (example, size) in enumerate(zip(examples, corpus.document_sizes, strict=True)):
        if size is None:
            sentences.append(example)
            continue
        document = as_list(example, f"{name}[{index}]", "lists of tags")
        if len(document) != size:
            raise InputError(
                f"{corpus.name}[{index}] is a document of {size} sequences, but {name}[{index}] "
                f"has {len(document)} items; it needs a list of tags for each sequence"
            )
        sentences += document
    return sentences


def _as_tag(value: Any, location: str) -> Tag | None:
    """Return the value as a plain string or integer, or None if it stands for an unknown tag."""
    if isinstance(value, str):
        return str(value)
    if value is None or type(value).__name__ == "NAType":  # pandas' NA cannot even be compared.
        return None
    if isinstance(value, Real) and (value != value or value == UNKNOWN):
        return None
    if isinstance(value, Real | np.bool_) and float(value).is_integer():
        return int(value)  # type: ignore[arg-type]
    message = f"{location} holds {value!r:.40}; a tag is text or a whole number, or None if unknown"
    if isinstance(value, list):
        message += "; if this is a document, its x must be a gspen.Document"
    raise InputError(message)
