"""How well tags and spans match the truth."""

import numpy as np
from numpy.typing import ArrayLike

from gspen.base.inputs import scored_weights
from gspen.errors import InputError
from gspen.matrices import Indices
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.spans import Marks
from gspen.sequence.tagset import Tagset
from gspen.sequence.targets import TagTargets


def tagging_metrics(
    tagset: Tagset, examples: SequenceExamples, targets: TagTargets, predicted: Indices
) -> dict[str, float]:
    """Return all metrics of the `predicted` codes: those of spans too, if there is a scheme."""
    sentences = examples.sentences()
    right, known = targets.recoded(tagset.tags) == predicted, targets.codes >= 0
    metrics = sequence_metrics(right, known, sentences.lengths, sentences.weights)
    if tagset.scheme is None:
        return metrics
    marks = Marks.of(predicted, tagset.tags, examples.starts_sentence)
    weights = np.repeat(examples.weights, examples.lengths)
    return metrics | span_metrics(targets.marks, marks, weights)


def sequence_metrics(
    right: np.ndarray, known: np.ndarray, lengths: np.ndarray, weights: ArrayLike | None = None
) -> dict[str, float]:
    """`accuracy` and `exact_match`, from a flag per position of all the sequences in turn."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    scored, wrong = (
        np.bincount(owners[at], minlength=len(lengths)) for at in (known, known & ~right)
    )
    if not scored.any():
        raise InputError("no true tag is known, so there is nothing to score")
    shares = scored_weights(weights, scored=scored > 0)
    return {
        "accuracy": float(1 - (shares @ wrong) / (shares @ scored)),
        "exact_match": float(np.average(wrong == 0, weights=shares)),
    }


def span_metrics(truth: Marks, predicted: Marks, weights: np.ndarray) -> dict[str, float]:
    """Entity `f1`, `precision` and `recall` as conlleval counts them, weighted by position."""
    right, true, claimed = (weights[at].sum(dtype=float) for at in matched_spans(truth, predicted))
    shares = {"f1": (true + claimed) / 2, "precision": claimed, "recall": true}
    return {name: float(right / total) if total else 0.0 for name, total in shares.items()}


def matched_spans(truth: Marks, predicted: Marks) -> tuple[np.ndarray, ...]:
    """Where the spans begin that are in both, that are true, and that are predicted.

    A span that touches an unknown tag is skipped, since its true extent is not known.
    """
    doubtful = (truth.prefixes == "?") | truth.after_unknown | truth.before_unknown
    before, spans = np.append(0, doubtful.cumsum()), []
    for marks in (truth, predicted):
        starts, stops, kinds = marks.spans()
        clear = before[starts] == before[stops]
        spans.append((starts[clear], stops[clear], kinds[clear]))
    (starts, stops, kinds), (found, found_stops, found_kinds) = spans
    common, own, other = np.intersect1d(starts, found, assume_unique=True, return_indices=True)
    same = (stops[own] == found_stops[other]) & (kinds[own] == found_kinds[other])
    return common[same], starts, found
