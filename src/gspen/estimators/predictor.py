"""From a label-set model's inputs to probabilities, and to the labels that suit a metric."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.decoding.label_sets import best_threshold
from gspen.decoding.memory import Memory, Neighbours
from gspen.decoding.rules import Rules
from gspen.decoding.sizes import Sizes
from gspen.matrices import Matrix, part
from gspen.regions import UNKNOWN
from gspen.training.examples import Rows
from gspen.training.model import Model
from gspen.work.team import team

Labels = NDArray[np.int8]

_MOST_FITTED_ROWS = 10_000
_BATCH = 256


class Prediction(NamedTuple):
    probabilities: NDArray[np.float64]
    chosen: NDArray[np.int64]


def beliefs(model: Model, inputs: Matrix, known: Labels | None = None) -> NDArray[np.float64]:
    """The model's own probabilities."""
    return Decoder().predict(model, inputs, None, known).probabilities


@dataclass(frozen=True)
class Decoder:
    """For F1 it takes the labels above `threshold` or, with `sizes`, the best in expectation."""

    threshold: float = 0.5
    sizes: Sizes | None = None
    memory: Memory | None = None

    @classmethod
    def by_threshold(cls, probabilities: NDArray[np.float64], validation: Rows) -> Self:
        truth = with_nan(validation.labels)
        return cls(best_threshold(padded(probabilities, truth), truth, validation.weights))

    @classmethod
    def by_expectation(cls, model: Model, examples: Rows, *, whole_sets: bool) -> Self:
        """From held-out log-odds. With `whole_sets` it learns which labels occur together too."""
        some = examples.subset(np.arange(0, len(examples), len(examples) // _MOST_FITTED_ROWS + 1))
        probabilities, sets = beliefs(model, some.features), some.labels == 1
        if (unknown := some.labels == UNKNOWN).any():
            # The complete rows alone would be a biased sample, so the others are filled in.
            chances = beliefs(model, some.features, some.labels)[unknown]
            sets[unknown] = np.random.default_rng(0).random(len(chances)) < chances
        data = probabilities, sets, some.weights.astype(np.float64)
        memory = Memory.fitted(some.features, *data, some.places) if whole_sets else None
        return cls(sizes=Sizes.fitted(*data, per_label=whole_sets), memory=memory)

    def predict(
        self,
        model: Model,
        inputs: Matrix,
        metric: str | None,
        known: Labels | None = None,
        rules: Rules | None = None,
        places: Matrix | None = None,
    ) -> Prediction:
        """`known` is closed under the rules. With no `metric`, no labels are chosen."""
        examples = Rows.unlabelled(inputs, model.graph.num_nodes, known)
        out = Prediction(np.zeros(examples.labels.shape), np.zeros(examples.labels.shape, np.int64))
        write = partial(self._write, out, model, examples, metric, known, rules, places)
        team().fill(write, *out[: 1 if metric is None else 2])
        return out

    def _write(
        self,
        out: Prediction,
        model: Model,
        examples: Rows,
        metric: str | None,
        known: Labels | None,
        rules: Rules | None,
        places: Matrix | None,
    ) -> None:
        batches = map(examples.batch, team().mine(examples.groups(_BATCH)))
        for batch, result in model.results(batches, given=known is not None):
            rows, own = batch.indices, result.unary[..., 1].cpu().numpy().astype(float).clip(0, 1)
            given = None if known is None else known[rows]
            near = None if places is None else part(places, slice(rows[0], rows[-1] + 1))
            recalled = self.memory and self.memory.recall(batch.features.astype(float), given, near)
            mixed = probabilities = recalled.mixed(own).clip(0, 1) if recalled else own
            if given is not None:
                probabilities = np.where(given == UNKNOWN, probabilities, given)
            if rules:
                probabilities = rules.project(probabilities, given)
            out.probabilities[rows] = probabilities
            if metric is None:
                continue

            if metric == "exact_match":
                chosen = result.labels.cpu().numpy() == 1
                chosen = recalled.likeliest(own, chosen) if recalled else chosen
            elif metric == "f1" and self.sizes is not None:
                worth, allowed = self.sizes.worth(own), probabilities > 0
                if recalled:
                    by_set = 1 / (self.sizes.typical + np.diff(recalled.memory.sets.indptr))
                    total = recalled.mixed(own * worth, by_set)
                    worth = np.divide(total, mixed, out=worth, where=mixed > 1e-12)
                allowed = rules.eligible(allowed, probabilities) if rules else allowed
                chosen = self.sizes.best_for_f1(probabilities, worth, allowed)
            else:
                chosen = probabilities > (self.threshold if metric == "f1" else 0.5)
            if given is not None:
                chosen = np.where(given == UNKNOWN, chosen, given == 1)
            out.chosen[rows] = (
                rules.complete(rules.eligible(chosen, probabilities)) if rules else chosen
            )


SAVED = (Decoder, Memory, Neighbours, Sizes)
"""What a model file can hold."""


def with_nan(labels: Labels) -> NDArray[np.float32]:
    return np.where(labels == UNKNOWN, np.float32(np.nan), labels)


def padded(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A label that training never saw is never predicted."""
    return np.pad(predicted, [(0, 0), (0, truth.shape[1] - predicted.shape[1])])
