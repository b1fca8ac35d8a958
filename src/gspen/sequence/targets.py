"""A tagger's y: checked against X, with its scheme detected and its spans repaired."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from gspen.errors import InputError, check_choice, warn
from gspen.regions import UNKNOWN
from gspen.schemes import SCHEMES, legal_moves
from gspen.sequence.corpus import Corpus, listed
from gspen.sequence.spans import Codes, Flags, Marks, parse, rewrite
from gspen.sequence.tagset import Tag, Tagset

_MAX_BROKEN = 0.2


def sentence_starts(lengths: Codes) -> Flags:
    """For the positions of all sentences in turn, whether each begins one."""
    opens = np.zeros(lengths.sum(), bool)
    opens[(lengths.cumsum() - lengths)[lengths > 0]] = True
    return opens


@dataclass(frozen=True)
class TagTargets:
    """The true tags of all positions in turn, as codes into `tags`, or -1 where unknown."""

    codes: Codes
    tags: list[Any]
    lengths: Codes  # of the sentences

    @classmethod
    def of(cls, y: Any, name: str, corpus: Corpus, lengths: Codes) -> Self:
        sentences = _sentences(y, name, corpus)
        flat: list[Tag | None] = []
        for index, (sentence, length) in enumerate(zip(sentences, lengths.tolist(), strict=True)):
            tags = sentence.tolist() if hasattr(sentence, "tolist") else sentence
            if type(tags) is not list or not set(map(type, tags)) <= {str}:
                place = corpus.place(index, name)
                tags = [_tag(tag, place) for tag in listed(tags, place, "tags")]
            if len(tags) != length:
                raise InputError(
                    f"{corpus.place(index)} has {length} positions, but "
                    f"{corpus.place(index, name)} has {len(tags)} tags"
                )
            flat += tags
        distinct: set[Any] = set(flat) - {None}
        if len(set(map(type, distinct))) > 1:
            raise InputError(f"{name} mixes tags that are text with tags that are numbers")
        codes = {None: -1, **{tag: code for code, tag in enumerate(sorted(distinct))}}
        return cls(
            np.fromiter(map(codes.get, flat), np.int64, len(flat)), sorted(distinct), lengths
        )

    @property
    def marks(self) -> Marks:
        return Marks.of(self.codes, self.tags, sentence_starts(self.lengths))

    def scheme(self, wanted: str | None, *, wary: bool) -> str | None:
        """The scheme that is `wanted`, once checked, or for "auto" the one that the tags follow.

        If `wary`, tags that often break the scheme are taken only to look like its tags.
        """
        if wanted is None:
            return None
        check_choice("scheme, unless it is None,", wanted, ("auto", *SCHEMES))
        if wanted != "auto":
            legal_moves(list(map(str, self.tags)), wanted)
            return wanted
        odd = [tag for tag in self.tags if parse(tag) is None]
        with_kind = [tag for tag in self.tags if parse(tag) and "-" in tag]
        if odd and len(with_kind) > len(odd):
            warn(
                f"most tags mark spans, but {', '.join(map(repr, odd[:5]))} fit no scheme; so "
                "predictions may be illegal, and there is no entity F1"
            )
        # Letters such as E and S may be tags in their own right.
        spans = with_kind or {"B", "I"} <= set(self.tags)
        if odd or not spans:
            return None
        marks = self.marks
        broken = (marks.written(scheme := marks.scheme()) != marks.prefixes).sum()
        if (wary or not with_kind) and broken > _MAX_BROKEN * (marks.prefixes != "O").sum():
            return None
        return scheme

    def in_scheme(self, scheme: str) -> Self:
        codes, tags = rewrite(self.marks, scheme)
        return replace(self, codes=codes, tags=tags)

    def repaired(self, scheme: str, name: str, corpus: Corpus) -> Self:
        """Legal tags for the spans that conlleval would read, with a warning of any change."""
        legal = self.in_scheme(scheme)
        old, new = (np.array([*each.tags, ""])[each.codes] for each in (self, legal))
        if len(changed := np.flatnonzero(old != new)):
            first, ends = changed[0], self.lengths.cumsum()
            sentence = int(np.searchsorted(ends, first, side="right"))
            at = first - ends[sentence] + self.lengths[sentence]
            warn(
                f"repaired {len(changed):,} tags that scheme {scheme} does not allow; the first is "
                f"{corpus.place(sentence, name)}[{at}], from {old[first]} to {new[first]}. If "
                "the tags mark no spans, set the scheme to None"
            )
        return legal

    def recoded(self, tags: tuple[Tag, ...]) -> Codes:
        """As codes into other `tags`: -1 where unknown, and past their end where unseen."""
        codes = {tag: code for code, tag in enumerate(tags)}
        return np.array([*(codes.get(tag, len(tags)) for tag in self.tags), -1])[self.codes]

    def like(self, tagset: Tagset) -> Self:
        """To be compared with a model's tags. It warns of those that the model lacks."""
        truth = self
        if tagset.scheme:
            strays = np.array([*(parse(tag) is None for tag in self.tags), False])[self.codes]
            rest = replace(self, codes=np.where(strays, -1, self.codes))
            if rest.marks.scheme() != tagset.scheme:
                truth = rest.in_scheme(tagset.scheme)
                codes = np.where(strays, self.codes + len(truth.tags), truth.codes)
                used, codes = np.unique(np.append(-1, codes), return_inverse=True)
                tags = [[*truth.tags, *self.tags][code] for code in used[1:]]
                truth = replace(self, codes=codes[1:] - 1, tags=tags)
        if unseen := sorted(map(repr, set(truth.tags) - set(tagset.tags))):
            message = f"tags unseen in training count as misses: {', '.join(unseen)}"
            warn(message)
        return truth


def _sentences(y: Any, name: str, corpus: Corpus) -> list[Any]:
    examples = listed(y, name, "lists of tags")
    if len(examples) != len(corpus.sizes):
        unit = "sequences" if set(corpus.sizes) <= {None} else "examples"
        raise InputError(
            f"{corpus.name} has {len(corpus.sizes)} {unit}, but {name} has {len(examples)}"
        )
    sentences = []
    for index, (tags, size) in enumerate(zip(examples, corpus.sizes, strict=True)):
        own = [tags] if size is None else listed(tags, f"{name}[{index}]", "lists of tags")
        if size is not None and len(own) != size:
            raise InputError(
                f"{corpus.name}[{index}] is a document of {size} sequences, but {name}[{index}] "
                f"has {len(own)} items; it needs a list of tags for each sequence"
            )
        sentences += own
    return sentences


def _tag(tag: Any, place: str) -> Tag | None:
    if isinstance(tag, str):
        return str(tag)
    if type(tag).__name__ == "NAType":  # pandas' own, which cannot even be compared.
        return None
    if tag is None or (isinstance(tag, Real) and (tag != tag or tag == UNKNOWN)):
        return None
    if isinstance(tag, Real | np.bool_) and float(tag).is_integer():
        return int(tag)  # type: ignore[arg-type]
    advice = "; if this is a document, its x must be a gspen.Document" * isinstance(tag, list)
    raise InputError(
        f"{place} holds {tag!r:.40}; a tag is text or a whole number, or None if unknown{advice}"
    )
