"""Which tokenizer fits the training data, and whether a text is one sequence or a document."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from gspen.formats.tokens.character_spans import Span
from gspen.formats.tokens.segmenter import TOKENIZERS, Segmenter

Item = TypeVar("Item")
AnnotatedText = tuple[str, list[Span]]

_SAMPLE_SIZE = 2000
_STRAY_SHARE = 0.005  # So many spans may be slips of the annotator's hand.
_MAX_MISSED_SHARE = 0.05  # Characters are much harder to tag than words, so a few misses are less.
_MIN_SHARE_WITH_MARKS = 0.1
_MIN_DOCUMENT_LENGTH = 100  # in tokens
_MIN_SENTENCE_LENGTH = 8  # The lines of a receipt or a form have fewer tokens.
_MAX_PROSE_COVERAGE = 0.5
_MIN_RECORD_COVERAGE = 0.9
_MIN_SHARE_WITH_STOPS = 0.3
_MARKS = tuple(",.;:!?)")
_APOSTROPHES = ("'", "\u2019")


def segmenter_for_texts(annotated: list[AnnotatedText], tokenizer: str) -> Segmenter:
    """Return the segmenter under which these spans can be predicted."""
    annotated = _sample(annotated)
    if tokenizer == "auto":
        tokenizer = _tokenizer_for_spans(annotated)
    segmenter = Segmenter(tokenizer, from_spans=True)
    return replace(segmenter, splits_sentences=_are_documents(annotated, segmenter))


def segmenter_for_tokens(
    sentences: list[list[str]], tokenizer: str, *, has_documents: bool, coverage: float
) -> Segmenter:
    """Return the segmenter that would give these sequences. Spans cover some share of them."""
    sentences = _sample([list(sentence) for sentence in sentences if len(sentence)])
    if tokenizer == "auto":
        tokenizer = _tokenizer_for_tokens(Counter(token for x in sentences for token in x))
    segmenter = Segmenter(tokenizer)
    joiner = "" if tokenizer == "characters" else " "
    num_with_stops = sum(bool(segmenter.sentence_starts(joiner.join(x))) for x in sentences)
    has_stops = num_with_stops > _MIN_SHARE_WITH_STOPS * len(sentences)
    are_records = not has_documents and (has_stops or coverage > _MIN_RECORD_COVERAGE)
    return replace(segmenter, splits_sentences=not are_records)


def _tokenizer_for_spans(annotated: list[AnnotatedText]) -> str:
    """Return the coarsest tokenizer whose tokens start and end where the spans do."""
    contents = [text[span.start : span.end] for text, spans in annotated for span in spans]
    missed = {name: _count_missed(annotated, name) for name in ("whitespace", "english", "words")}
    fewest = min(missed.values())
    if fewest > _MAX_MISSED_SHARE * len(contents):
        return "characters"
    fitting = [name for name in missed if missed[name] <= fewest + _STRAY_SHARE * len(contents)]
    # Unless spans take in the punctuation after them, it is luck that none has stood before any.
    num_with_marks = sum(content.endswith(_MARKS) for content in contents)
    if num_with_marks < _MIN_SHARE_WITH_MARKS * len(contents):
        return next((name for name in fitting if name != "whitespace"), "whitespace")
    return fitting[0]


def _count_missed(annotated: list[AnnotatedText], tokenizer: str) -> int:
    count = 0
    for text, spans in annotated:
        tokens = list(TOKENIZERS[tokenizer](text)) if spans else []
        starts, ends = {start for start, _ in tokens}, {end for _, end in tokens}
        count += sum(span.start not in starts or span.end not in ends for span in spans)
    return count


def _are_documents(annotated: list[AnnotatedText], segmenter: Segmenter) -> bool:
    """Return whether the texts are long prose, whose spans keep within sentences."""
    num_tokens = num_sentences = num_spans = num_crossing = num_covered = 0
    for text, spans in annotated:
        starts = segmenter.sentence_starts(text)
        num_tokens += sum(1 for _ in TOKENIZERS["words"](text))
        num_sentences += len(starts) + 1
        num_spans += len(spans)
        for start, end, _ in spans:
            num_crossing += bisect_right(starts, start) != bisect_right(starts, end - 1)
            num_covered += end - start
    return (
        num_tokens >= _MIN_DOCUMENT_LENGTH * len(annotated)
        and num_tokens >= _MIN_SENTENCE_LENGTH * num_sentences
        and num_crossing <= _STRAY_SHARE * num_spans
        and num_covered <= _MAX_PROSE_COVERAGE * sum(len(text) for text, _ in annotated)
    )


def _tokenizer_for_tokens(counts: Counter[str]) -> str:
    """Return the tokenizer that leaves these tokens whole, and would have parted them."""

    def broken_by(tokenizer: str) -> Counter[str]:
        return Counter({token: n for token, n in counts.items() if _is_broken(token, tokenizer)})

    if broken_by("characters").total() <= _STRAY_SHARE * counts.total():
        return "characters"
    by_english, by_words = broken_by("english"), broken_by("words")
    num_attached = sum(count for token, count in by_english.items() if token.endswith(_MARKS))
    if num_attached > sum(counts[mark] for mark in _MARKS):
        return "whitespace"
    parts_compounds = counts["-"] > 0 and not by_words
    return "words" if parts_compounds or by_words.total() < by_english.total() else "english"


def _is_broken(token: str, tokenizer: str) -> bool:
    """Return whether a tokenizer would cut a token that a word follows."""
    text = token + ("a" if token.endswith(_APOSTROPHES) else " a")
    return next(iter(TOKENIZERS[tokenizer](text))) != (0, len(token))


def _sample(items: Sequence[Item]) -> list[Item]:
    return list(items[:: len(items) // _SAMPLE_SIZE + 1])
