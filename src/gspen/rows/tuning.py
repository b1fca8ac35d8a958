"""Fits the last steps to held-out rows: the thresholds for a goal, and the confidence."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.decisions import thresholds
from gspen.decisions.rules import Rules
from gspen.matrices import Doubles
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
from gspen.runtime import Workers
from gspen.storage.checks import check_kind, check_number, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import RowExamples

_MAX_SAMPLED_ROWS = 20_000
_MAX_SAMPLED_LABELS = 1 << 23  # rows × labels
_CLEAR_GAIN = 2.0  # in standard errors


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
    """A model, and rows that its scores were not trained on. They may have labels that it lacks."""

    model: LabelSetModel
    examples: RowExamples
    workers: Workers
    rules: Rules = field(default_factory=lambda: Rules((), ()))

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
        if metric in POOLED_METRICS:
            return replace(decoder, thresholds=f1_thresholds(metric, probabilities, self.examples))

        # The decoder is the best for calibrated probabilities, but these rows may be of a new kind.
        def terms(labels: np.ndarray) -> tuple[Doubles, Doubles]:
            truth = with_nan(self.examples.labels)
            return label_set_terms(metric, truth, pad_unseen(labels, truth), self.examples.weights)

        scores, shares = terms(chosen)
        allowed = self._allowed(probabilities)

        def gains(threshold: float) -> Doubles:
            return shares * (terms(allowed > threshold)[0] - scores)

        threshold = thresholds.best_threshold(lambda threshold: gains(threshold).sum())
        by_row = gains(threshold)
        if by_row.sum() <= _CLEAR_GAIN * np.linalg.norm(by_row):
            return decoder
        return replace(decoder, thresholds=np.full(probabilities.shape[1], threshold))

    def aim_for_precision(self, decoder: LabelSetDecoder, precision: float) -> LabelSetDecoder:
        """Return the decoder with the threshold that gives the most recall at this precision."""
        allowed = self._allowed(self.predict(decoder, None).probabilities)
        truth = self.examples.labels[:, : allowed.shape[1]]
        threshold = thresholds.precision_threshold(allowed, truth, precision)
        return replace(decoder, thresholds=np.full(allowed.shape[1], threshold))

    def calibrate(
        self, prior: LabelSetConfidence, decoder: LabelSetDecoder, metric: str
    ) -> LabelSetConfidence:
        """Return the confidence of this decoder's answers."""
        return prior.fit(
            self.predict(decoder, metric),
            lambda known: self.predict(decoder, metric, known),
            self.examples.labels,
            self.examples.weights,
            self.rules,
        )

    def figures(self, decoder: LabelSetDecoder, metric: str) -> dict[str, float]:
        """Return the precision, the recall and the metrics of this decoder's answers."""
        truth = with_nan(self.examples.labels)
        chosen = pad_unseen(self.predict(decoder, metric).labels, truth)
        return precision_and_recall(truth, chosen) | label_set_metrics(truth, chosen)

    def _allowed(self, probabilities: Doubles) -> Doubles:
        """Return the probabilities, with 0 for each label that a likelier one rules out."""
        return probabilities * self.rules.eligible(probabilities > 0, probabilities)


def f1_thresholds(metric: str, probabilities: Doubles, examples: RowExamples) -> Doubles:
    """Return each label's threshold for micro or macro F1, from held-out probabilities."""
    count = probabilities.shape[1]
    held_out = probabilities, examples.labels[:, :count], examples.weights
    if metric == "macro_f1":
        return thresholds.macro_f1_thresholds(*held_out)
    return np.full(count, thresholds.micro_f1_threshold(*held_out))
