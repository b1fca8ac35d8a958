"""Incomplete annotation, in which an O may hide an entity."""

import math
from dataclasses import replace

import numpy as np

from gspen.errors import InputError
from gspen.matrices import Indices
from gspen.regions import UNKNOWN
from gspen.sequence.decision import can_drop_entities
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.metrics import matched_spans
from gspen.sequence.span_losses import Annotation
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from gspen.training.recipes import Recipe

_MAX_RECALL = 0.95
_TOLERANCE = 1.25  # "About this share" may be somewhat less than what is marked.


def find_annotation(data: LabelledSequences, tagset: Tagset, ratio: float) -> Annotation:
    """Return how incomplete the tags are, if this share of all positions lies in spans."""
    if not can_drop_entities(tagset):
        raise InputError("entity_ratio needs tags that mark spans, and one for what is outside")
    if (marked := _marked_share(data)) > _TOLERANCE * ratio:
        raise InputError(
            f"entity_ratio={ratio} is the share of all tokens that lie in entities, marked or not, "
            f"but {marked:.2f} of them are marked"
        )
    return Annotation(ratio, min(marked / ratio, _MAX_RECALL))


def without_outside(data: LabelledSequences, tagset: Tagset) -> LabelledSequences:
    """Return the examples with every label outside the marked spans unknown."""
    labels = data.examples.labels
    labels = np.where(labels == tagset.states.index(tagset.spelling.outside), UNKNOWN, labels)
    return replace(data, examples=replace(data.examples, labels=labels))


def for_incomplete(recipe: Recipe) -> Recipe:
    """Train the scores for half as long. Any longer, they learn which entities were overlooked."""
    scores, *later = recipe.stages
    return replace(recipe, stages=(replace(scores, epochs=math.ceil(scores.epochs / 2)), *later))


def estimated_f1(codes: Indices, data: LabelledSequences, tagset: Tagset, ratio: float) -> float:
    """Estimate the F1 against all entities, if the marked ones are a fair sample of them."""
    predicted = SpanTags.of(codes, tagset.tags, data.examples.starts_sentence)
    num_correct, num_marked, num_predicted = map(
        len, matched_spans(data.targets.span_tags, predicted)
    )
    if not num_marked:
        return 0.0
    scale = max(1.0, ratio / _marked_share(data))
    return 2 * min(scale * num_correct, num_predicted) / (scale * num_marked + num_predicted)


def _marked_share(data: LabelledSequences) -> float:
    span_tags = data.targets.span_tags
    spans = span_tags.spans()
    return float((spans.stops - spans.starts).sum() / len(span_tags.roles))
