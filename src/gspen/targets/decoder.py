"""From a model's distribution to probabilities, and to the rows that suit a metric."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.energies.base import full_precision
from gspen.matrices import Doubles, Indices
from gspen.runtime import Workers
from gspen.targets.coding import Codes
from gspen.targets.model import TargetModel
from gspen.targets.posterior import Posterior
from gspen.targets.rules import TargetRules
from gspen.training.examples import Batch, RowExamples
from gspen.training.prediction import predict_in_batches

_MAX_BATCH_SIZE = 512
_ENTRIES_PER_BATCH = 1 << 20  # rows × targets × states
_MAX_SEARCHED_PAIRS = 1 << 13  # edges × states², for an exact search under rules
_MIN_PROBABILITY = 1e-30


class TargetPrediction(NamedTuple):
    probabilities: Doubles  # [n, all classes], one target after another
    classes: Indices  # [n, targets]
    log_probability: Doubles  # [n]: of the whole answer, given the known classes


@dataclass(frozen=True)
class TargetDecoder:
    """For "exact_match" it takes the likeliest legal row, and else the most right cells."""

    model: TargetModel
    metric: str
    rules: TargetRules | None = None
    workers: Workers = field(default_factory=Workers)

    def predict(self, examples: RowExamples, known: Codes | None = None) -> TargetPrediction:
        """Run the model, and decode. `known` must be closed under the rules."""
        model, exist = self.model, self.model.exist.cpu().numpy()
        counts = self._legal_counts()

        def predict_batch(batch: Batch[RowExamples]) -> list[np.ndarray]:
            given = None if known is None else known[batch.indices]
            clamped = None if given is None else model.as_tensor(given)
            posterior = model.posterior(batch, clamped, counts)
            probabilities = self._probabilities(posterior, given)
            if self.metric == "exact_match":
                candidates = self._legal_candidates(posterior, probabilities, given)
            else:
                candidates = [model.as_tensor(self._best(probabilities, given))]
            scores = torch.stack([posterior.log_probability(labels) for labels in candidates])
            best_scores, best = scores.max(0)
            classes = torch.stack(candidates)[best, torch.arange(len(best))]
            return [probabilities[:, exist], classes.cpu().numpy(), best_scores.cpu().numpy()]

        count = len(examples)
        prediction = TargetPrediction(
            np.zeros((count, exist.sum())), np.zeros((count, len(exist)), np.int64), np.zeros(count)
        )
        with full_precision(model.device):
            batches = batches_for(model, examples)
            predict_in_batches(predict_batch, examples, batches, prediction, self.workers)
        return prediction

    def _legal_counts(self) -> Tensor | None:
        """Return the mixture's counts, without the combinations that break a rule."""
        if self.model.mixture is None:
            return None
        counts = self.model.mixture.counts()
        if not self.rules:
            return counts
        return counts * counts.new_tensor(
            self.rules.solver.are_kept(self.model.combinations.classes)
        )

    def _probabilities(self, posterior: Posterior, known: Codes | None) -> Doubles:
        """Return `[B, N, K]`, which keep the rules in expectation."""
        probabilities = posterior.marginals.cpu().numpy().astype(float).clip(min=0)
        probabilities /= probabilities.sum(2, keepdims=True)
        return self.rules.solver.project(probabilities, known) if self.rules else probabilities

    def _best(self, scores: Doubles, known: Codes | None) -> Indices:
        """Return the legal rows with the highest sum of their classes' scores."""
        return self.rules.solver.best(scores, known) if self.rules else scores.argmax(2)

    def _legal_candidates(
        self, posterior: Posterior, probabilities: Doubles, known: Codes | None
    ) -> list[Tensor]:
        """Return the posterior's candidates, with a legal row in place of each that is not."""
        candidates = posterior.candidates()
        if not self.rules:
            return candidates
        fallback = self._best(np.log(probabilities.clip(min=_MIN_PROBABILITY)), known)
        legal = [fallback, self._legal_mode(posterior, candidates[0], fallback, known)]
        for labels in (candidate.cpu().numpy() for candidate in candidates[1:]):
            legal.append(np.where(self.rules.solver.are_kept(labels)[:, None], labels, fallback))
        return list(map(self.model.as_tensor, legal))

    def _legal_mode(
        self, posterior: Posterior, mode: Tensor, fallback: Indices, known: Codes | None
    ) -> Indices:
        """Return the best legal row by the node and edge scores, if a search can afford them."""
        assert self.rules is not None
        labels, scores = mode.cpu().numpy().copy(), posterior.graph.scores
        rows = np.flatnonzero(~self.rules.solver.are_kept(labels))
        labels[rows] = fallback[rows]
        if not len(rows) or scores.tables is None or scores.tables[0].numel() > _MAX_SEARCHED_PAIRS:
            return labels
        tables = scores.tables.expand(len(labels), -1, -1, -1)
        unary, pairwise = (table[rows].double().cpu().numpy() for table in (scores.unary, tables))
        given = None if known is None else known[rows]
        labels[rows] = self.rules.solver.best_on_graph(self.model.graph, unary, pairwise, given)
        return labels


def batches_for(model: TargetModel, examples: RowExamples) -> list[Indices]:
    """Return batches that take little memory in prediction."""
    size = np.clip(_ENTRIES_PER_BATCH // model.exist.numel(), 1, _MAX_BATCH_SIZE)
    return examples.batch_indices(int(size))
