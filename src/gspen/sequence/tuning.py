"""Choosing a tagger's `Decision`, and calibrating its confidence, on held-out sequences."""

from collections.abc import Mapping

import numpy as np

from gspen.base.tuning import Goal
from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.decisions.thresholds import precision_threshold
from gspen.errors import InputError, check_choice
from gspen.matrices import Doubles, Flags, Indices
from gspen.sequence.decision import Decision, can_drop_entities, drop_entities
from gspen.sequence.decoder import Tagging, decode
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.metrics import matched_spans, tagging_metrics
from gspen.sequence.model import SequenceModel
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset

_METRICS = ("f1", "micro_f1", "accuracy", "exact_match")  # Entity F1 is a micro-average.
_THRESHOLDS = np.arange(20) / 20  # A finer grid would only fit noise.


def check_goal(goal: Goal, tagset: Tagset) -> None:
    """Refuse a goal that means nothing for these tags."""
    if goal.metric is None and goal.precision is None:
        return
    if goal.metric is not None:
        check_choice("a tagger's metric", goal.metric, _METRICS)
    if tagset.scheme is None and goal.metric not in ("accuracy", "exact_match"):
        raise InputError(
            f"{goal.metric or 'precision'} is for entities, but this tagger's tags mark no spans; "
            "tune it for the metric accuracy or exact_match"
        )
    if tagset.scheme is not None and not can_drop_entities(tagset):
        raise InputError(
            "tuning drops doubtful entities, but this tagger's spans fill every sequence: "
            "it has no tag for what lies outside them"
        )


def choose_decision(
    model: SequenceModel, data: LabelledSequences, goal: Goal, rules: Mapping[str, int] | None
) -> Decision:
    """Return the decision that best meets a checked goal. The plainest wins a tie."""
    tagset, examples = model.tagset, data.examples
    metric = "f1" if goal.metric in (None, "micro_f1") else goal.metric

    def score(codes: Indices) -> float:
        return tagging_metrics(tagset, examples, data.targets, codes)[metric]

    if tagset.scheme is None:
        decisions = Decision(), Decision(by_position=True)
        return max(decisions, key=lambda decision: score(decode(model, examples, decision).codes))

    tagging = decode(model, examples, rules=rules, with_confidences=True)
    starts = examples.starts_sentence
    if goal.precision is not None:
        confidences, right = judge_entities(tagset, tagging, data)
        claims = confidences[:, None], right[:, None].astype(np.int8)
        return Decision(precision_threshold(*claims, goal.precision, noun="entities"))
    spans = SpanTags.of(tagging.codes, tagset.tags, starts).spans()

    def score_at(threshold: float) -> float:
        doubtful = spans.subset(tagging.confidences[spans.starts] < threshold)
        return score(drop_entities(tagset, tagging.codes, starts, doubtful))

    return Decision(max(_THRESHOLDS.tolist(), key=score_at))


def calibrate(
    calibrator: ConfidenceCalibrator, tagset: Tagset, tagging: Tagging, data: LabelledSequences
) -> ConfidenceCalibrator:
    """Fit the calibrator to the sentences whose tags are all known."""
    sentences = data.examples.sentences()
    right, known = judge_sentences(tagset, tagging, data)
    log_probabilities = tagging.log_probabilities(sentences.lengths)
    if not known.any():
        return calibrator
    return calibrator.fit(log_probabilities[known], right[known], sentences.weights[known])


def judge_entities(
    tagset: Tagset, tagging: Tagging, data: LabelledSequences
) -> tuple[Doubles, Flags]:
    """Return the confidence of each predicted entity that can be judged, and if it is right."""
    span_tags = SpanTags.of(tagging.codes, tagset.tags, data.examples.starts_sentence)
    correct, _, predicted = matched_spans(data.targets.span_tags, span_tags)
    return tagging.confidences[predicted], np.isin(predicted, correct)


def judge_sentences(
    tagset: Tagset, tagging: Tagging, data: LabelledSequences
) -> tuple[Flags, Flags]:
    """Return for each sentence whether no known tag is missed, and whether all are known."""
    truth = data.targets.recoded(tagset.tags)
    starts = np.flatnonzero(data.examples.starts_sentence)
    right = np.logical_and.reduceat((truth == tagging.codes) | (truth < 0), starts)
    return right, np.logical_and.reduceat(truth >= 0, starts)
