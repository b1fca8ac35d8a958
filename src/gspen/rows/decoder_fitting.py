"""Fits the decoder of a model whose features are out-of-fold log-odds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.decisions.mixture import LabelSetMixture
from gspen.decisions.mixture_fitting import fit_mixture
from gspen.decisions.set_sizes import SetScores, SizePrior, label_ranks
from gspen.matrices import Doubles, Flags
from gspen.regions import UNKNOWN
from gspen.rows.decoder import LabelSetDecoder
from gspen.rows.model import LabelSetModel
from gspen.rows.sizes import batch_size
from gspen.runtime import Workers
from gspen.training.examples import Batch, RowExamples
from gspen.training.prediction import predict_in_batches

_MAX_ROWS = 10_000
_MAX_ENTRIES = 1 << 23  # rows × labels
_BATCH_SIZE = 256


@dataclass(frozen=True)
class DecoderSample:
    """Some of the examples, and what a model makes of them."""

    examples: RowExamples
    sets: Flags  # the true ones, with unknown labels filled in
    probabilities: Doubles
    top_scores: Doubles  # see `SetScores.of_top_sets`

    @classmethod
    def draw(cls, model: LabelSetModel, examples: RowExamples, workers: Workers) -> Self:
        """Run the model on evenly spaced examples."""
        step = max(len(examples) // _MAX_ROWS, examples.labels.size // _MAX_ENTRIES) + 1
        sample = examples.subset(np.arange(0, len(examples), step))
        sets = _filled_sets(model, sample, workers)
        # One size more than was seen stands for all larger ones.
        max_size = min(int(sets.sum(1).max()) + 1, sets.shape[1])

        def predict_batch(batch: Batch[RowExamples]) -> list[np.ndarray]:
            _, solution = model.infer(batch)
            beliefs = solution.beliefs.unary[..., 1].numpy(force=True).astype(float).clip(0, 1)
            scores = SetScores.from_tables(solution.gradient, model.active_graph)
            return [beliefs, scores.of_top_sets(label_ranks(beliefs), max_size)]

        probabilities, top_scores = np.zeros(sets.shape), np.zeros((len(sets), max_size + 1))
        batches = sample.batch_indices(batch_size(_BATCH_SIZE, sets.shape[1]))
        predict_in_batches(predict_batch, sample, batches, [probabilities, top_scores], workers)
        return cls(sample, sets, probabilities, top_scores)

    def fit_decoder(self, *, with_size_prior: bool) -> LabelSetDecoder:
        """Return a decoder without a mixture."""
        data = self.probabilities, self.sets, self.examples.weights.astype(np.float64)
        size_prior = SizePrior.fit(self.top_scores, *data) if with_size_prior else None
        return LabelSetDecoder(expected_f1=ExpectedF1Decoder.fit(*data), size_prior=size_prior)

    def fit_mixture(self) -> LabelSetMixture | None:
        """Return the mixture of the sets that recur, or None if it does not help."""
        log_odds, weights = (
            self.examples.features.astype(float),
            self.examples.weights.astype(float),
        )
        return fit_mixture(log_odds, self.probabilities, self.sets, weights)


def _filled_sets(model: LabelSetModel, examples: RowExamples, workers: Workers) -> Flags:
    """Draw the unknown labels from the model: the complete rows alone would be a biased sample."""
    sets, unknown = examples.labels == 1, examples.labels == UNKNOWN
    if unknown.any():
        prediction = LabelSetDecoder().predict(model, examples, None, given=True, workers=workers)
        chances = prediction.probabilities[unknown]
        sets[unknown] = np.random.default_rng(0).random(len(chances)) < chances
    return sets
