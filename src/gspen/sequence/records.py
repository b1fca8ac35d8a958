"""What a tagger says of a sentence, and the record that is written for it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gspen.base.pipeline import Record
from gspen.formats.tokens.character_spans import Span
from gspen.formats.tokens.sentence import Sentence
from gspen.sequence.decoder import Entity
from gspen.sequence.tagset import Tag

_DECIMALS = 4


class TaggedSentence(NamedTuple):
    """`confidence` is the probability that all the tags are right."""

    tags: list[Tag]
    entities: list[Entity] | None = None  # if they were asked for, and there is a scheme
    confidence: float | None = None  # if it was asked for

    def record(self, tokens: Sequence[str] | None = None) -> Record:
        """Return the sentence's line of JSON, as a dict. Entities quote any `tokens`."""
        assert self.confidence is not None
        record: Record = {} if tokens is None else {"tokens": list(tokens)}
        record["tags"] = self.tags
        if self.entities is not None:
            record["entities"] = [_entity_record(entity, tokens) for entity in self.entities]
        record["confidence"] = round(self.confidence, _DECIMALS)
        return record


TaggedText = Sequence[tuple[Sentence, TaggedSentence]]
"""The sentences that a raw text was cut into, with what the tagger says of each."""


def text_spans(text: TaggedText) -> list[Span]:
    """Return a text's entities or, if the tags mark no spans, each token with its tag."""
    if text[0][1].entities is not None:
        return [Span(x["start_char"], x["end_char"], x["type"]) for x in text_entities(text)]
    return [
        Span(start, end, str(tag))
        for sentence, tagged in text
        for (start, end), tag in zip(sentence.offsets, tagged.tags, strict=True)
    ]


def text_entities(text: TaggedText) -> list[Record]:
    """Return a text's entities, with their places in it."""
    return [
        {"type": entity["type"], **_quoted(entity, sentence), "confidence": entity["confidence"]}
        for sentence, tagged in text
        for entity in tagged.entities or ()
    ]


def text_record(text: TaggedText) -> Record:
    """Return the line of JSON for a whole text. Its sentences' errors count as independent."""
    entities = [x | {"confidence": round(x["confidence"], _DECIMALS)} for x in text_entities(text)]
    confidence = math.prod(tagged.confidence or 0.0 for _, tagged in text)
    return {"entities": entities, "confidence": round(confidence, _DECIMALS)}


def sentence_record(sentence: Sentence, tagged: TaggedSentence) -> Record:
    """Return a sentence's line of JSON. If it was cut from a text, its entities quote that."""
    record = tagged.record(sentence.tokens)
    if sentence.text is not None:
        for entity in record.get("entities", ()):
            entity |= _quoted(entity, sentence)
    return record


def _quoted(entity: Entity, sentence: Sentence) -> Record:
    assert sentence.text is not None
    start, end = sentence.offsets[entity["start"]][0], sentence.offsets[entity["end"] - 1][1]
    return {"text": sentence.text[start:end], "start_char": start, "end_char": end}


def _entity_record(entity: Entity, tokens: Sequence[str] | None) -> Record:
    start, end = entity["start"], entity["end"]
    text = {} if tokens is None else {"text": " ".join(tokens[start:end])}
    confidence = round(entity["confidence"], _DECIMALS)
    return {"type": entity["type"], **text, "start": start, "end": end, "confidence": confidence}
