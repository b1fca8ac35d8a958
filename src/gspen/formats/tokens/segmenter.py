"""How a model cuts a text into sequences and tokens. Saved models depend on these rules."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from gspen.formats.tokens.character_spans import Span
from gspen.formats.tokens.prose import english_offsets, sentences_of
from gspen.formats.tokens.sentence import Sentence
from gspen.storage.checks import require
from gspen.storage.state import Saveable, State

Offsets = tuple[int, int]

# Unicode's default boundaries (UAX #29), with its tailoring for elisions such as d'Airbus, and
# one for the possessive.
_WORD_BOUNDARY = regex.compile(
    r"\b|(?<=\p{L}['\u2019])(?=[aeiouyhàâäéèêëìîïòôöùûüœ])|(?<=\p{L})(?=['\u2019]s\b)"
    r"|(?<=(?<!\w)['\u2019])(?=\p{L})",  # Older releases of regex keep an opening quote on a vowel.
    regex.WORD | regex.IGNORECASE,
)
_GRAPHEME = regex.compile(r"(?=\S)\X")
_NOT_SPACE = re.compile(r"\S+")
_ORDINAL = re.compile(r"(?<!\d)\d{1,2}\. \Z")  # As in "Am 3. Oktober".


def _whitespace_offsets(text: str) -> Iterator[Offsets]:
    return (match.span() for match in _NOT_SPACE.finditer(text))


def _word_offsets(text: str) -> Iterator[Offsets]:
    boundaries = [0, *(match.start() for match in _WORD_BOUNDARY.finditer(text)), len(text)]
    for start, end in pairwise(boundaries):
        yield from (match.span() for match in _NOT_SPACE.finditer(text, start, end))


def _character_offsets(text: str) -> Iterator[Offsets]:
    for start, end in _whitespace_offsets(text):
        yield from (match.span() for match in _GRAPHEME.finditer(text, start, end))


TOKENIZERS: dict[str, Callable[[str], Iterable[Offsets]]] = {
    "whitespace": _whitespace_offsets,
    "english": english_offsets,
    "words": _word_offsets,
    "characters": _character_offsets,
}
"""From the coarsest to the finest."""


@dataclass(frozen=True)
class Segmenter(Saveable):
    """Cuts texts as those of training were cut.

    Attributes:
        tokenizer: One of `TOKENIZERS`.
        splits_sentences: Whether a text is a document of sentences, and not one sequence.
        from_spans: Whether training had texts with spans, and not tokens.
    """

    kind = "segmenter"

    tokenizer: str = "english"
    splits_sentences: bool = True
    from_spans: bool = False

    def cut(self, text: str, spans: Sequence[Span] = ()) -> list[Sentence]:
        """Return a text's sequences: at least one, which may be empty.

        A token ends wherever one of the ordered `spans` starts or ends, and no sentence ends
        within one.
        """
        if self == Segmenter() and not spans:
            return list(sentences_of(text)) or [Sentence(text=text)]
        starts = set(self.sentence_starts(text)) if self.splits_sentences else set()
        span_ends = [span.end for span in spans]
        sentences = [Sentence(text=text)]
        for start, end in _cut_at(TOKENIZERS[self.tokenizer](text), spans):
            if start in starts and sentences[-1].tokens:
                following = bisect_right(span_ends, start)
                if following == len(spans) or spans[following].start >= start:
                    sentences.append(Sentence(text=text))
            sentences[-1].tokens.append(text[start:end])
            sentences[-1].offsets.append((start, end))
        return sentences

    def sentence_starts(self, text: str) -> list[int]:
        """Return the offset of each sentence but the first."""
        starts = [sentence.offsets[0][0] for sentence in sentences_of(text)][1:]
        if self.tokenizer == "english" and not self.from_spans:
            return starts
        return [start for start in starts if not _ORDINAL.search(text, max(start - 4, 0), start)]

    def get_state(self) -> State:
        return {
            "tokenizer": self.tokenizer,
            "splits_sentences": self.splits_sentences,
            "from_spans": self.from_spans,
        }

    def check(self) -> None:
        require(self.tokenizer in tuple(TOKENIZERS), f"the tokenizer is {self.tokenizer!r:.40}")
        flags = self.splits_sentences, self.from_spans
        require(all(isinstance(flag, bool) for flag in flags), "a flag is not true or false")


def _cut_at(tokens: Iterable[Offsets], spans: Sequence[Span]) -> Iterator[Offsets]:
    """Yield the tokens, in pieces where a span starts or ends within one."""
    cuts = sorted({offset for span in spans for offset in (span.start, span.end)})
    for start, end in tokens:
        inner = cuts[bisect_right(cuts, start) : bisect_right(cuts, end - 1)]
        yield from pairwise([start, *inner, end])
