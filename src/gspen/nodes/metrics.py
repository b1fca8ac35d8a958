"""The metrics of nodes' labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gspen.base.comparison import RowValues
from gspen.matrices import Doubles, Indices

METRICS = ("accuracy", "macro_f1", "exact_match")


@dataclass(frozen=True)
class Outcomes:
    """The nodes that are scored. A true class that training never saw has a code of its own.

    Attributes:
        graphs: Each node's graph.
        weights: Each node's weight, which is its graph's.
    """

    truth: Indices
    predicted: Indices
    graphs: Indices
    weights: Doubles

    def counts(self, num_classes: int = 0) -> tuple[np.ndarray, ...]:
        """Return how often each class is predicted rightly, is true, and is predicted."""
        size = max(num_classes, self.truth.max() + 1, self.predicted.max() + 1)
        return (
            np.bincount(self.truth, self.weights * self.is_right, size),
            np.bincount(self.truth, self.weights, size),
            np.bincount(self.predicted, self.weights, size),
        )

    @cached_property
    def is_right(self) -> np.ndarray:
        return self.truth == self.predicted

    def terms(self, metric: str) -> RowValues:
        """Return values whose weighted mean is the metric: one per graph, or else one per node."""
        if metric == "exact_match":
            _, firsts, graphs = np.unique(self.graphs, return_index=True, return_inverse=True)
            return RowValues(1.0 * (np.bincount(graphs, ~self.is_right) == 0), self.weights[firsts])
        values = 1.0 * self.is_right
        if metric == "macro_f1":  # A right node adds to its class's F1, whose denominator is held.
            _, true, predicted = self.counts()
            totals = true + predicted
            shares = 2 * self.weights.sum() / np.count_nonzero(totals) / totals.clip(min=1e-30)
            values *= shares[self.truth]
        return RowValues(values, self.weights)

    def score(self, metric: str) -> float:
        return self.terms(metric).mean()

    def metrics(self, names: list[str]) -> dict[str, Any]:
        """Return every metric, and `per_label` for each class that is true or is predicted."""
        per_label = {
            name: {
                "precision": float(correct / predicted) if predicted else 0.0,
                "recall": float(correct / true) if true else 0.0,
                "f1": float(2 * correct / (true + predicted)),
                "support": round(true),
            }
            for name, correct, true, predicted in zip(names, *self.counts(len(names)), strict=True)
            if true or predicted
        }
        return {**{metric: self.score(metric) for metric in METRICS}, "per_label": per_label}
