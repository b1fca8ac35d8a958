"""Fits the last steps to held-out rows: the thresholds for a goal, and the confidence."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.decisions import thresholds
from gspen.matrices import Doubles, Flags
from gspen.rows.confidence import LabelSetConfidence
from gspen.rows.decoder import LabelSetDecoder, LabelSetPrediction
from gspen.rows.metrics import (
    METRICS,
    POOLED_METRICS,
    label_set_metrics,
    label_set_terms,
    pad_unseen,
    precision_and_recall,
    with_nan,
)
from gspen.rows.model import LabelSetModel
from gspen.rows.rules import LabelRules
from gspen.runtime import Workers
from gspen.storage.checks import check_kind, check_number, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import RowExamples

_MAX_SAMPLED_ROWS = 20_000
_MAX_SAMPLED_LABELS = 1 << 23  # rows × labels
_CLEAR_GAIN = 2.0  # in standard errors
_MAX_ROUNDS = 5


@dataclass(frozen=True)
class Tuning(Saveable):
    """What `tune` puts in place of training's results, beside the metric and the thresholds."""

    kind = "label-set-tuning"

    trained_metric: str  # the one that was replaced
    precision: float | None
    rules: list[list[str | int]]
    confidence: LabelSetConfidence

    def get_state(self) -> State:
        return {
            "trained_metric": self.trained_metric,
            "precision": self.precision,
            "rules": self.rules,
            "confidence": self.confidence,
        }

    def check(self) -> None:
        require(self.trained_metric in METRICS, f"the metric was {self.trained_metric!r:.40}")
        if self.precision is not None:
            check_number("the tuned precision", self.precision, high=1)
        check_kind("the tuned rules", self.rules, list)
        check_kind("the tuned confidence", self.confidence, LabelSetConfidence)


@dataclass(frozen=True)
class HeldOut:
    """A model, and rows that its scores were not trained on.

    Their labels are the model's, then those that the rules derive, and then any others.
    """

    model: LabelSetModel
    examples: RowExamples
    workers: Workers
    rules: LabelRules = field(default_factory=LabelRules)

    def sample(self) -> Self:
        """Return as many of the rows as thresholds and a calibration need."""
        count, num_labels = self.examples.labels.shape
        limit = min(_MAX_SAMPLED_ROWS, _MAX_SAMPLED_LABELS // num_labels + 1)
        rows = np.sort(np.random.default_rng(0).permutation(count)[:limit])
        return replace(self, examples=self.examples.subset(rows))

    @torch.inference_mode()
    def predict(
        self, decoder: LabelSetDecoder, metric: str | None, known: NDArray[np.integer] | None = None
    ) -> LabelSetPrediction:
        examples = self.examples if known is None else replace(self.examples, labels=known)
        given, rules = known is not None, self.rules
        return decoder.predict(
            self.model, examples, metric, given=given, rules=rules, workers=self.workers
        )

    def aim_for_metric(self, decoder: LabelSetDecoder, metric: str) -> LabelSetDecoder:
        """Return the decoder with the thresholds that the metric calls for, if any."""
        decoder = replace(decoder, thresholds=None)
        probabilities, chosen = self.predict(decoder, metric)
        probabilities = probabilities[:, : self._num_trained]
        if metric in POOLED_METRICS:
            return replace(decoder, thresholds=f1_thresholds(metric, probabilities, self.examples))

        # The decoder is the best for calibrated probabilities, but these rows may be of a new kind.
        def terms(labels: np.ndarray) -> tuple[Doubles, Doubles]:
            truth = with_nan(self.examples.labels)
            return label_set_terms(metric, truth, pad_unseen(labels, truth), self.examples.weights)

        scores, shares = terms(chosen)
        levels = self._levels(probabilities, 0.0)

        def gains(labels: np.ndarray) -> Doubles:
            return shares * (terms(labels)[0] - scores)

        threshold = thresholds.best_threshold(lambda threshold: gains(levels > threshold).sum())
        by_row = gains(self._above(probabilities, threshold))
        if by_row.sum() <= _CLEAR_GAIN * np.linalg.norm(by_row):
            return decoder
        return replace(decoder, thresholds=np.full(self._num_trained, threshold))

    def aim_for_precision(self, decoder: LabelSetDecoder, precision: float) -> LabelSetDecoder:
        """Return the decoder with the threshold that gives the most recall at this precision."""
        probabilities = self.predict(decoder, None).probabilities[:, : self._num_trained]
        threshold = 1.0
        for _ in range(_MAX_ROUNDS):  # What the rules add and drop depends on the threshold.
            levels = self._levels(probabilities, threshold)
            truth = self.examples.labels[:, : levels.shape[1]]
            threshold = thresholds.precision_threshold(levels, truth, precision)
            if np.array_equal(levels > threshold, self._above(probabilities, threshold)):
                break
        return replace(decoder, thresholds=np.full(self._num_trained, threshold))

    def calibrate(
        self, prior: LabelSetConfidence, decoder: LabelSetDecoder, metric: str
    ) -> LabelSetConfidence:
        """Return the confidence of this decoder's answers."""
        count = self._num_trained
        derived = slice(count, count + len(self.rules.derived_names))
        return prior.fit(
            self.predict(decoder, metric).first(count),
            lambda known: self.predict(decoder, metric, known).first(count),
            np.delete(self.examples.labels, derived, axis=1),
            self.examples.weights,
            self.rules,
        )

    def figures(self, decoder: LabelSetDecoder, metric: str) -> dict[str, float]:
        """Return the precision, the recall and the metrics of this decoder's answers."""
        truth = with_nan(self.examples.labels)
        chosen = pad_unseen(self.predict(decoder, metric).labels, truth)
        return precision_and_recall(truth, chosen) | label_set_metrics(truth, chosen)

    @property
    def _num_trained(self) -> int:
        return self.model.graph.num_nodes

    def _above(self, probabilities: Doubles, threshold: float) -> Flags:
        """Return the labels that one threshold gives, with the derived ones."""
        return self.rules.derived.maxima(self.rules.best(probabilities - threshold))

    def _levels(self, probabilities: Doubles, threshold: float) -> Doubles:
        """Return the threshold below which each label is chosen.

        Without rules that is its probability. With them it is exact only at this `threshold`.
        """
        chosen = self.rules.best(probabilities - threshold)
        if_chosen = np.maximum(probabilities, np.nextafter(threshold, 1))
        levels = np.where(chosen, if_chosen, probabilities * (probabilities <= threshold))
        levels[chosen & self.rules.best(probabilities - 1)] = 1  # The rules insist on these.
        return self.rules.derived.maxima(levels)


def f1_thresholds(metric: str, probabilities: Doubles, examples: RowExamples) -> Doubles:
    """Return each label's threshold for micro or macro F1, from held-out probabilities."""
    count = probabilities.shape[1]
    held_out = probabilities, examples.labels[:, :count], examples.weights
    if metric == "macro_f1":
        return thresholds.macro_f1_thresholds(*held_out)
    return np.full(count, thresholds.micro_f1_threshold(*held_out))
