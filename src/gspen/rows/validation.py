"""How a label-set model does on validation data, and what its structure gains there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gspen.base.comparison import RowValues
from gspen.decisions.thresholds import best_threshold
from gspen.matrices import Doubles, Flags, chunks
from gspen.regions import UNKNOWN
from gspen.rows.decoder import LabelSetDecoder
from gspen.rows.metrics import (
    POOLED_METRICS,
    label_set_score,
    label_set_terms,
    pad_unseen,
    with_nan,
)
from gspen.rows.model import LabelSetModel
from gspen.rows.tuning import HeldOut, f1_thresholds
from gspen.runtime import Workers
from gspen.training.examples import RowExamples
from gspen.training.trainer import ValidationScore

_UNINFORMED_WEIGHT = 2 / 3  # Most predictions are made with no label known.


@dataclass(frozen=True)
class Validator:
    """`examples` may have more labels than the model: those that training never saw.

    Thresholds are fitted on `out_of_fold` rows, where there are any, and else on `examples`.
    """

    examples: RowExamples
    metric: str
    workers: Workers
    out_of_fold: RowExamples | None = None

    def by_metric(self, model: LabelSetModel) -> ValidationScore:
        """Score a model by the metric, at its best threshold."""
        probabilities, chosen = LabelSetDecoder().predict(
            model, self.examples, self.metric, workers=self.workers
        )
        if self.metric == "f1":
            chosen = (probabilities > self._best_threshold(probabilities)).astype(np.int64)
        elif self.metric in POOLED_METRICS:
            thresholds = f1_thresholds(self.metric, probabilities, self.examples)
            chosen = (probabilities > thresholds).astype(np.int64)
        log_losses = _log_losses(probabilities, self._labels(model))
        log_likelihood = -float(log_losses @ self.examples.weights)
        return ValidationScore(self._score(self.metric, chosen), log_likelihood)

    def by_log_loss(self, model: LabelSetModel) -> ValidationScore:
        """Score a model by its log loss, with and without half of the labels known.

        That is far less noisy than a metric, and known labels are where structure matters most.
        """
        decoder = LabelSetDecoder()
        probabilities, _ = decoder.predict(model, self.examples, None, workers=self.workers)
        uninformed = self._log_loss(model, probabilities).mean()
        informed = self._log_loss_half_known(model, decoder).mean()
        score = -(_UNINFORMED_WEIGHT * uninformed + (1 - _UNINFORMED_WEIGHT) * informed)
        return ValidationScore(score, score)

    def best_threshold(self, model: LabelSetModel) -> float:
        """Return the threshold that gives the model its highest F1."""
        prediction = LabelSetDecoder().predict(model, self.examples, None, workers=self.workers)
        return self._best_threshold(prediction.probabilities)

    def per_row(self, model: LabelSetModel, decoder: LabelSetDecoder) -> dict[str, RowValues]:
        """Return each row's share in the figures of a `Comparison`."""
        if self.metric in POOLED_METRICS:
            rows = HeldOut(model, self.out_of_fold or self.examples, self.workers).sample()
            decoder = rows.aim_for_metric(decoder, self.metric)
        probabilities, chosen = decoder.predict(
            model, self.examples, self.metric, workers=self.workers
        )
        truth = with_nan(self.examples.labels)
        terms = label_set_terms(
            self.metric, truth, pad_unseen(chosen, truth), self.examples.weights
        )
        return {
            "score": RowValues(*terms),
            "log_loss": self._log_loss(model, probabilities),
            "log_loss_half_known": self._log_loss_half_known(model, decoder),
        }

    def _best_threshold(self, probabilities: Doubles) -> float:
        return best_threshold(lambda threshold: self._score("f1", probabilities > threshold))

    def _score(self, metric: str, chosen: np.ndarray) -> float:
        truth = with_nan(self.examples.labels)
        return label_set_score(metric, truth, pad_unseen(chosen, truth), self.examples.weights)

    def _log_loss(self, model: LabelSetModel, probabilities: Doubles) -> RowValues:
        weights = self.examples.weights.astype(np.float64)
        return RowValues(_log_losses(probabilities, self._labels(model)), weights)

    def _log_loss_half_known(self, model: LabelSetModel, decoder: LabelSetDecoder) -> RowValues:
        labels, unknown = self._labels(model), np.int8(UNKNOWN)
        shown = self._shown[:, : labels.shape[1]]
        informed = replace(self.examples, labels=np.where(shown, labels, unknown))
        probabilities, _ = decoder.predict(model, informed, None, given=True, workers=self.workers)
        losses = _log_losses(probabilities, np.where(shown, unknown, labels))
        return RowValues(losses, self.examples.weights.astype(np.float64))

    def _labels(self, model: LabelSetModel) -> NDArray[np.integer]:
        return self.examples.labels[:, : model.graph.num_nodes]

    @cached_property
    def _shown(self) -> Flags:
        return np.random.default_rng(0).integers(2, size=self.examples.labels.shape, dtype=np.bool_)


def _log_losses(probabilities: Doubles, labels: NDArray[np.integer]) -> Doubles:
    losses = np.empty(len(labels))
    for rows in chunks(labels):
        on, given = probabilities[rows], labels[rows]
        likelihoods = np.select([given == 1, given == 0], [on, 1 - on], 1)
        losses[rows] = -np.log(likelihoods.clip(min=1e-7)).sum(1)
    return losses
