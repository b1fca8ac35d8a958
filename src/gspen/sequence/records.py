"""What a tagger says of a sentence, and the record that is written for it."""

from collections.abc import Sequence
from typing import NamedTuple

from gspen.base.pipeline import Record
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


def _entity_record(entity: Entity, tokens: Sequence[str] | None) -> Record:
    start, end = entity["start"], entity["end"]
    text = {} if tokens is None else {"text": " ".join(tokens[start:end])}
    confidence = round(entity["confidence"], _DECIMALS)
    return {"type": entity["type"], **text, "start": start, "end": end, "confidence": confidence}
