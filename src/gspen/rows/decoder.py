"""From a model's beliefs to probabilities, and to the label sets that suit a metric."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.decisions.mixture import LabelSetMixture, SetPosterior
from gspen.decisions.rules import Rules
from gspen.decisions.set_sizes import SetScores, SizePrior
from gspen.matrices import Doubles, Flags, row_slice
from gspen.regions import UNKNOWN
from gspen.rows.model import LabelSetModel
from gspen.rows.sizes import batch_size
from gspen.runtime import Workers
from gspen.solvers.labels import best_labels
from gspen.storage.checks import check_array, check_kind, check_number, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import Batch, RowExamples
from gspen.training.prediction import predict_in_batches

_BATCH_SIZE = 256


class LabelSetPrediction(NamedTuple):
    probabilities: Doubles  # [n, labels]
    labels: NDArray[np.int64]  # [n, labels] of 0 and 1


@dataclass(frozen=True)
class LabelSetDecoder(Saveable):
    """For F1 it takes the best set in expectation, or else the labels above `threshold`.

    If it has `thresholds`, one for each label, they decide whatever the metric.
    """

    kind = "label-set-decoder"

    threshold: float = 0.5
    expected_f1: ExpectedF1Decoder | None = None
    mixture: LabelSetMixture | None = None
    thresholds: Doubles | None = None
    size_prior: SizePrior | None = None

    def predict(
        self,
        model: LabelSetModel,
        examples: RowExamples,
        metric: str | None,
        *,
        given: bool = False,
        rules: Rules | None = None,
        workers: Workers | None = None,
    ) -> LabelSetPrediction:
        """Run the model, and decode. With no `metric`, the labels are left as 0.

        If `given`, it keeps to the examples' known labels, which must be closed under the rules.
        """

        def predict_batch(batch: Batch[RowExamples]) -> list[np.ndarray]:
            objective, solution = model.infer(batch, given=given)
            beliefs = solution.beliefs.unary[..., 1].cpu().numpy().astype(float).clip(0, 1)
            known = batch.examples.labels if given else None
            posterior = self._set_posterior(examples, batch, known)
            probabilities = mixed = posterior.mix(beliefs).clip(0, 1) if posterior else beliefs
            if known is not None:
                probabilities = np.where(known == UNKNOWN, probabilities, known)
            if rules:
                probabilities = rules.project(probabilities, known)
            if metric is None:
                return [probabilities]

            if self.thresholds is not None:
                chosen = probabilities > self.thresholds
            elif metric == "exact_match":
                chosen = best_labels(objective, solution).cpu().numpy() == 1
                if self.size_prior is not None:
                    scores = SetScores.from_tables(solution.gradient, model.active_graph)
                    chosen = self.size_prior.likeliest_set(scores, beliefs, chosen, known)
                if posterior is not None:
                    chosen = posterior.likeliest_set(beliefs, chosen, self.size_prior)
            elif metric == "f1" and self.expected_f1 is not None:
                chosen = self._best_for_f1(probabilities, beliefs, mixed, posterior, rules)
            else:
                chosen = probabilities > (self.threshold if metric == "f1" else 0.5)
            if known is not None:
                chosen = np.where(known == UNKNOWN, chosen, known == 1)
            if rules:
                chosen = rules.complete(rules.eligible(chosen, probabilities))
            return [probabilities, chosen]

        shape = len(examples), model.graph.num_nodes
        prediction = LabelSetPrediction(np.zeros(shape), np.zeros(shape, np.int64))
        outputs = [prediction.probabilities] if metric is None else prediction
        batches = examples.batch_indices(batch_size(_BATCH_SIZE, model.graph.num_nodes))
        predict_in_batches(predict_batch, examples, batches, outputs, workers or Workers())
        return prediction

    def get_state(self) -> State:
        return {
            "threshold": self.threshold,
            "expected_f1": self.expected_f1,
            "mixture": self.mixture,
            "thresholds": self.thresholds,
            "size_prior": self.size_prior,
        }

    def check(self) -> None:
        check_number("the threshold", self.threshold, -1, 2)
        check_kind("the decoder for F1", self.expected_f1, ExpectedF1Decoder, type(None))
        check_kind("the mixture", self.mixture, LabelSetMixture, type(None))
        check_kind("the prior on sizes", self.size_prior, SizePrior, type(None))

    def check_fits(self, num_labels: int, embedding_size: int | None) -> None:
        """Check a file's decoder against its model, and against its stack if it has one."""
        if self.thresholds is not None:
            check_array("the thresholds", self.thresholds, np.float64, num_labels)
        if self.expected_f1 is not None:
            count = len(self.expected_f1.offsets)
            require(count == num_labels, f"the decoder has {count} labels, and not {num_labels}")
        if self.mixture is None:
            return
        require(embedding_size, "there is a mixture of label sets, but no stack to give log-odds")
        count = self.mixture.sets.shape[1]
        require(count == num_labels, f"the mixture has {count} labels, and not {num_labels}")
        if self.mixture.neighbours is not None:
            fits = self.mixture.neighbours.embeddings.shape[0] == embedding_size
            require(fits, "the neighbours' embeddings are not the stack's")

    def _set_posterior(
        self, examples: RowExamples, batch: Batch[RowExamples], known: NDArray[np.integer] | None
    ) -> SetPosterior | None:
        if self.mixture is None:
            return None
        rows = slice(batch.indices[0], batch.indices[-1] + 1)
        embeddings = None if examples.embeddings is None else row_slice(examples.embeddings, rows)
        return self.mixture.posterior(batch.examples.features.astype(float), known, embeddings)

    def _best_for_f1(
        self,
        probabilities: Doubles,
        beliefs: Doubles,
        mixed: Doubles,
        posterior: SetPosterior | None,
        rules: Rules | None,
    ) -> Flags:
        """`beliefs` are the model's own, and `mixed` are before known labels and rules."""
        assert self.expected_f1 is not None
        inverse_sizes = self.expected_f1.inverse_sizes(beliefs)
        if posterior is not None:  # The sets of the mixture know their own sizes.
            by_set = 1 / (self.expected_f1.mean_size + posterior.set_sizes)
            joint = posterior.mix(beliefs * inverse_sizes, by_set)
            np.divide(joint, mixed, out=inverse_sizes, where=mixed > 1e-12)
        allowed = probabilities > 0
        if rules:
            allowed = rules.eligible(allowed, probabilities)
        return self.expected_f1.decode(probabilities, inverse_sizes, allowed)
