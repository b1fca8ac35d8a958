"""How well predicted tags and spans match the true ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gspen.base.inputs import scored_weights
from gspen.errors import InputError
from gspen.matrices import Flags, Floats, Indices
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.spans import UNKNOWN_ROLE, Spans, SpanTags
from gspen.sequence.tagset import Tagset
from gspen.sequence.targets import TagTargets


class SpanMatches(NamedTuple):
    """The first positions of the spans that are predicted rightly, that are true, and predicted."""

    correct: Indices
    true: Indices
    predicted: Indices


def tagging_metrics(
    tagset: Tagset, examples: SequenceExamples, targets: TagTargets, predicted: Indices
) -> dict[str, float]:
    """Return all metrics of the `predicted` codes: those of spans too, if there is a scheme."""
    # A raw text is right or wrong as a whole.
    sentences = examples.sentences() if targets.spans_per_text is None else examples
    correct = targets.recoded(tagset.tags) == predicted
    metrics = sequence_metrics(correct, targets.codes >= 0, sentences.lengths, sentences.weights)
    if tagset.scheme is None:
        return metrics
    predicted_tags = SpanTags.of(predicted, tagset.tags, examples.starts_sentence)
    weights = np.repeat(examples.weights, examples.lengths)
    num_true = None
    if targets.spans_per_text is not None:
        num_true = float(targets.spans_per_text @ examples.weights)
    return metrics | span_metrics(targets.span_tags, predicted_tags, weights, num_true)


def sequence_metrics(
    correct: Flags, known: Flags, lengths: Indices, weights: ArrayLike | None = None
) -> dict[str, float]:
    """Return `accuracy` and `exact_match`, from flags per position and a weight per sentence."""
    sentence_of_position = np.repeat(np.arange(len(lengths)), lengths)
    num_known = np.bincount(sentence_of_position[known], minlength=len(lengths))
    num_wrong = np.bincount(sentence_of_position[known & ~correct], minlength=len(lengths))
    if not num_known.any():
        raise InputError("no true tag is known, so there is nothing to score")
    shares = scored_weights(weights, scored=num_known > 0)
    return {
        "accuracy": float(1 - (shares @ num_wrong) / (shares @ num_known)),
        "exact_match": float(np.average(num_wrong == 0, weights=shares)),
    }


def span_metrics(
    truth: SpanTags, predicted: SpanTags, weights: Floats, num_true: float | None = None
) -> dict[str, float]:
    """Return entity `f1`, `precision` and `recall`, as conlleval counts them.

    A span has the weight of its first position. `num_true` overrides that of all true spans.
    """
    matches = matched_spans(truth, predicted)
    num_correct, num_tagged, num_predicted = (weights[x].sum(dtype=float) for x in matches)
    num_true = num_tagged if num_true is None else num_true
    totals = {"f1": (num_true + num_predicted) / 2, "precision": num_predicted, "recall": num_true}
    return {name: float(num_correct / total) if total else 0.0 for name, total in totals.items()}


def matched_spans(truth: SpanTags, predicted: SpanTags) -> SpanMatches:
    """Match the predicted spans with the true ones.

    A span that touches an unknown tag is skipped, since its true extent is not known.
    """
    doubtful = (truth.roles == UNKNOWN_ROLE) | truth.after_unknown | truth.before_unknown
    true_spans = _spans_clear_of(doubtful, truth)
    predicted_spans = _spans_clear_of(doubtful, predicted)
    shared_starts, in_true, in_predicted = np.intersect1d(
        true_spans.starts, predicted_spans.starts, assume_unique=True, return_indices=True
    )
    same_stop = true_spans.stops[in_true] == predicted_spans.stops[in_predicted]
    same_type = true_spans.types[in_true] == predicted_spans.types[in_predicted]
    correct = shared_starts[same_stop & same_type]
    return SpanMatches(correct, true_spans.starts, predicted_spans.starts)


def _spans_clear_of(flagged: Flags, span_tags: SpanTags) -> Spans:
    """Return the spans that hold no flagged position."""
    spans = span_tags.spans()
    return spans.subset(~spans.hold_any(flagged))
