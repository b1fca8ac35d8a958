"""How a tagger's probabilities become tags. `tuning` chooses among the ways."""

from dataclasses import dataclass

import numpy as np

from gspen.matrices import Flags, Indices
from gspen.sequence.spans import Spans, SpanTags
from gspen.sequence.tagset import Tagset
from gspen.storage.checks import require
from gspen.storage.state import Saveable, State


@dataclass(frozen=True)
class Decision(Saveable):
    """By default the tags are those of the likeliest labelling.

    Attributes:
        min_confidence: Entities with less confidence are dropped.
        by_position: Whether each position takes its own likeliest tag (posterior decoding). Only
            tags of no scheme can, as spans might become illegal.
    """

    kind = "tag-decision"

    min_confidence: float = 0.0
    by_position: bool = False

    def get_state(self) -> State:
        return {"min_confidence": self.min_confidence, "by_position": self.by_position}

    def check(self) -> None:
        is_number = isinstance(self.min_confidence, float)
        require(is_number and self.min_confidence >= 0, "the entities' threshold is no number")
        require(isinstance(self.by_position, bool), "by_position is not true or false")

    def check_fits(self, tagset: Tagset) -> None:
        """Check a file's decision against its tags."""
        require(not self.min_confidence or can_drop_entities(tagset), "no entity can be dropped")
        require(not self.by_position or tagset.scheme is None, "spans are decided by position")


def can_drop_entities(tagset: Tagset) -> bool:
    """Return whether the tags mark spans, and there is one for what lies outside them."""
    return tagset.scheme is not None and tagset.spelling.outside in tagset.tags


def drop_entities(tagset: Tagset, codes: Indices, starts_sentence: Flags, spans: Spans) -> Indices:
    """Return the legal codes for all the entities but `spans`."""
    if not len(spans.starts):
        return codes
    assert tagset.scheme is not None
    steps = np.zeros(len(codes) + 1, np.int64)
    steps[spans.starts] += 1
    steps[spans.stops] -= 1
    is_dropped = steps.cumsum()[:-1] > 0
    codes = np.where(is_dropped, tagset.tags.index(tagset.spelling.outside), codes)
    # Under IOB1 and IOE1 an entity's tags depend on whether it has a neighbour.
    kept = SpanTags.of(codes, tagset.tags, starts_sentence, tagset.spelling)
    codes, tags = kept.written(kept.legal_roles(tagset.scheme), tagset.spelling)
    return np.array([tagset.tags.index(tag) for tag in tags])[codes]
