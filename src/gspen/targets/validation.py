"""How a model of several targets does on validation data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gspen.base.comparison import RowValues
from gspen.matrices import Doubles
from gspen.runtime import Workers
from gspen.targets.coding import Codes, split_in_half, without_unseen
from gspen.targets.decoder import TargetDecoder, batches_for
from gspen.targets.metrics import row_values
from gspen.targets.model import TargetModel
from gspen.training.examples import Batch, RowExamples
from gspen.training.prediction import predict_in_batches
from gspen.training.randomness import seeded
from gspen.training.trainer import ValidationScore


@dataclass(frozen=True)
class Validator:
    """`examples` may have classes that training never saw, which count in the metric alone."""

    examples: RowExamples
    metric: str
    workers: Workers

    def by_log_loss(self, model: TargetModel) -> ValidationScore:
        """Score a model by both log losses, which are far less noisy than a metric."""
        losses = sum(self._log_losses(model, as_in_training=True))
        score = -float(np.average(losses, weights=self.examples.weights))
        return ValidationScore(score, score)

    def per_row(self, model: TargetModel) -> dict[str, RowValues]:
        """Return each row's share in the figures of a `Comparison`."""
        truth, known, weights = self.examples.labels, None, self.examples.weights.astype(float)
        if not self.examples.features.shape[1]:  # Else all rows would get the same answer.
            known, truth = self._halves
        decoder = TargetDecoder(model, self.metric, workers=self.workers)
        predicted = decoder.predict(self.examples, known).classes
        whole, half_known = self._log_losses(model, as_in_training=False)
        return {
            "score": row_values(self.metric, truth, predicted, weights),
            "log_loss": RowValues(whole, weights),
            "log_loss_half_known": RowValues(half_known, weights),
        }

    def _log_losses(self, model: TargetModel, *, as_in_training: bool) -> list[Doubles]:
        """Return each whole row's log loss, and its cells' when a random half of them is known."""

        def measure(batch: Batch[RowExamples]) -> list[np.ndarray]:
            codes, counts = without_unseen(batch.examples.labels), None
            if as_in_training:
                with seeded(int(batch.indices[0])):
                    counts = model.practice_counts(batch.examples, were_counted=False)
            labels = model.as_tensor(codes)
            known = model.as_tensor(self._halves[0][batch.indices])
            whole = -model.posterior(batch, None, counts).log_probability(labels)
            half_known = model.posterior(batch, known, counts).cell_log_loss(labels)
            return [whole.cpu().numpy(), half_known.cpu().numpy()]

        losses = [np.zeros(len(self.examples)) for _ in range(2)]
        batches = batches_for(model, self.examples)
        predict_in_batches(measure, self.examples, batches, losses, self.workers)
        return losses

    @cached_property
    def _halves(self) -> tuple[Codes, Codes]:
        return split_in_half(self.examples.labels)
