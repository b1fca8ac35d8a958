"""From the model's beliefs to the labels that suit a metric, and to the confidence in each."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from gspen.base.comparison import RowValues
from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.matrices import Doubles, Indices
from gspen.nodes.examples import GraphExamples
from gspen.nodes.metrics import METRICS, Outcomes
from gspen.nodes.model import NodeModel
from gspen.regions import UNKNOWN
from gspen.runtime import Workers
from gspen.solvers.labels import modal_labels
from gspen.storage.checks import check_array, check_kind, check_positive, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import Batch
from gspen.training.prediction import predict_in_batches

_GRAPHS_PER_BATCH = 256
_MIN_PROBABILITY = 1e-7
_EXPONENTS = (0.0, 0.125, 0.25, 0.375, 0.5, 0.75, 1.0)  # of a class's rarity, for macro F1


class NodePrediction(NamedTuple):
    probabilities: Doubles  # [n, K]
    classes: Indices  # [n]

    def probability_of(self, classes: Indices) -> Doubles:
        """Return each node's probability of this class, or 0 if the model lacks the class."""
        exists = (classes >= 0) & (classes < self.probabilities.shape[1])
        return self.probabilities[np.arange(len(classes)), classes * exists] * exists

    def log_losses(self, examples: GraphExamples) -> RowValues:
        """Return each scored node's log loss, which is 0 for a class that the model lacks."""
        likelihoods = self.probability_of(examples.labels).clip(min=_MIN_PROBABILITY)
        losses = -np.log(likelihoods) * (examples.labels < self.probabilities.shape[1])
        weights = examples.weights[examples.graph_of].astype(float)
        return RowValues(losses[examples.is_scored], weights[examples.is_scored])


@dataclass(frozen=True)
class NodeDecoder(Saveable):
    """For "exact_match" it takes the likeliest labelling, and else each node's best class.

    Attributes:
        class_weights: For "macro_f1", what each class's probability is multiplied by.
        calibrator: That of the confidence, in a graph none of whose labels is known.
        informed_calibrator: And in any other.
    """

    kind = "node-decoder"

    metric: str = "accuracy"
    class_weights: Doubles | None = None
    calibrator: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)
    informed_calibrator: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)

    def predict(
        self, model: NodeModel, examples: GraphExamples, workers: Workers | None = None
    ) -> NodePrediction:
        """Run the model, and decode. The prediction keeps to the examples' known labels."""

        def predict_batch(batch: Batch[GraphExamples]) -> list[np.ndarray]:
            objective, solution = model.infer(batch)
            is_node, beliefs = objective.polytope.mask, solution.beliefs.unary
            if self.metric == "exact_match":
                classes = modal_labels(objective, solution)[is_node]
            else:
                classes = beliefs[is_node].argmax(1)
            return [beliefs[is_node].cpu().numpy(), classes.cpu().numpy()]

        count = len(examples.labels)
        outputs = np.zeros((count, model.num_states)), np.zeros(count, np.int64)
        batches = examples.batch_indices(_GRAPHS_PER_BATCH)
        predict_in_batches(predict_batch, examples, batches, outputs, workers or Workers())
        probabilities, classes = outputs
        probabilities /= probabilities.sum(1, keepdims=True)
        if self.class_weights is not None:
            classes = (probabilities * self.class_weights).argmax(1)
        return NodePrediction(probabilities, classes)

    def confidence(self, prediction: NodePrediction, examples: GraphExamples) -> Doubles:
        """Return the probability that each node's label is right."""
        estimates, is_known = _log_estimates(prediction), examples.known != UNKNOWN
        is_informed = (np.bincount(examples.graph_of, is_known) > 0)[examples.graph_of]
        informed = self.informed_calibrator.predict(estimates)
        return np.select([is_known, is_informed], [1, informed], self.calibrator.predict(estimates))

    def aim_for(
        self, metric: str, model: NodeModel, held_out: GraphExamples, workers: Workers
    ) -> Self:
        """Return the decoder for a metric, from nodes that the model was not trained on."""
        class_weights = None
        if metric == "macro_f1":
            probabilities = NodeDecoder().predict(model, held_out, workers).probabilities
            class_weights = _best_class_weights(probabilities, held_out)
        return replace(self, metric=metric, class_weights=class_weights)

    def calibrate(self, model: NodeModel, held_out: GraphExamples, workers: Workers) -> Self:
        """Return the decoder with its confidence calibrated on such nodes."""

        def fit(calibrator: ConfidenceCalibrator, examples: GraphExamples) -> ConfidenceCalibrator:
            prediction = self.predict(model, examples, workers)
            outcomes = outcomes_of(prediction.classes, examples)
            estimates = _log_estimates(prediction)[examples.is_scored]
            return calibrator.fit(estimates, outcomes.is_right, outcomes.weights)

        informed = held_out if (held_out.known != UNKNOWN).any() else held_out.with_half_known()
        return replace(
            self,
            calibrator=fit(self.calibrator, held_out.with_none_known()),
            informed_calibrator=fit(self.informed_calibrator, informed),
        )

    def get_state(self) -> State:
        return {
            "metric": self.metric,
            "class_weights": self.class_weights,
            "calibrator": self.calibrator,
            "informed_calibrator": self.informed_calibrator,
        }

    def check_fits(self, num_classes: int) -> None:
        """Check a file's decoder against its model."""
        require(self.metric in METRICS, f"the metric is {self.metric!r:.40}")
        for calibrator in (self.calibrator, self.informed_calibrator):
            check_kind("a calibrator", calibrator, ConfidenceCalibrator)
            calibrator.check_fits()
        if self.class_weights is not None:
            check_array("the classes' weights", self.class_weights, np.float64, num_classes)
            check_positive("the classes' weights", self.class_weights)


def outcomes_of(classes: Indices, examples: GraphExamples) -> Outcomes:
    """Return how these classes fare on the nodes that are scored."""
    is_scored, graphs = examples.is_scored, examples.graph_of[examples.is_scored]
    weights = examples.weights[graphs].astype(float)
    return Outcomes(
        examples.labels[is_scored].astype(np.int64), classes[is_scored], graphs, weights
    )


def _log_estimates(prediction: NodePrediction) -> Doubles:
    return np.log(prediction.probability_of(prediction.classes).clip(min=_MIN_PROBABILITY))


def _best_class_weights(probabilities: Doubles, held_out: GraphExamples) -> Doubles:
    """Favour rare classes by a power of their rarity (logit adjustment: Menon et al. 2021)."""
    frequencies = probabilities[held_out.is_scored].sum(0) + 1
    candidates = [(frequencies.max() / frequencies) ** exponent for exponent in _EXPONENTS]

    def macro_f1(weights: Doubles) -> float:
        return outcomes_of((probabilities * weights).argmax(1), held_out).score("macro_f1")

    return max(candidates, key=macro_f1)
