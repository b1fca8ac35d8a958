"""What the report on a model of label sets shows. `templates/report.html` lays it out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.base.contributions import log_odds_changes
from gspen.formats import Dataset
from gspen.matrices import Doubles, Flags
from gspen.regions import Beliefs
from gspen.report import performance, structure
from gspen.report.page import Changes, Report, evenly_spaced
from gspen.report.performance import Ratio
from gspen.report.trade_offs import Claims, Counts, TradeOffs, measure_trade_offs
from gspen.rows import sizes
from gspen.rows.decoder import LabelSetPrediction
from gspen.rows.metrics import label_set_metrics, label_set_terms, pad_unseen
from gspen.rows.pipeline import LabelSetPipeline
from gspen.solvers.gradient_ascent import as_beliefs
from gspen.solvers.objective import Objective

_SAMPLE_SIZE = 128
_MAX_LISTED = 12
_MAX_PROBED = 1000  # The energy's ties are sought among this many labels, the likeliest.


class _Example(NamedTuple):
    number: int  # of its row, from 1
    id: str | None
    text: str | None


class _WrongRow(NamedTuple):
    """An example's wrong labels, each with its probability. The worst come first."""

    example: _Example
    missed: list[str]
    wrongly_given: list[str]


class _ChangedLabel(NamedTuple):
    """A label on which the whole model differs from its node scores."""

    example: _Example
    label: str
    is_added: bool
    is_right: bool
    log_odds: list[float]  # each part's share
    probability: float


class LabelSetReport(Report):
    """The report on labelled data, which may have more labels than the model."""

    template = "rows/templates/report.html"

    def __init__(self, pipeline: LabelSetPipeline, data: Dataset) -> None:
        self.pipeline = pipeline
        self.data = data
        self.model = pipeline.model
        self.label_names = pipeline.rules.names
        self.truth = data.y[:, : len(self.label_names)]
        self.known = ~np.isnan(self.truth)

        examples = pipeline.examples(data.X)
        sample_size = sizes.batch_size(_SAMPLE_SIZE, len(self.label_names))
        self.sample = examples.batch(evenly_spaced(len(examples), sample_size))
        self.by_part = pipeline.predict_by_part(examples, pipeline.metric)
        self.prediction = list(self.by_part.values())[-1]

    def metrics(self) -> dict[str, float]:
        return label_set_metrics(self.data.y, pad_unseen(self.prediction.labels, self.data.y))

    def stages(self) -> performance.Stages:
        metric = self.pipeline.metric
        sign = -1 if metric == "hamming_loss" else 1  # That score is the loss, negated.
        terms = {}
        for part, prediction in self.by_part.items():
            predicted = pad_unseen(prediction.labels, self.data.y)
            scores, weights = label_set_terms(metric, self.data.y, predicted)
            terms[part] = {
                metric: Ratio(sign * scores * weights, weights),
                "log loss": Ratio(self._log_losses(prediction).sum(1), self.known.any(1)),
            }
        validation_metric = (
            self.pipeline.trained_metric if self.pipeline.stack is None else "log loss"
        )
        return performance.compare_stages(terms, self.pipeline.history, validation_metric)

    def label_scores(self) -> performance.LabelScores:
        true = self.data.y == 1
        predicted = (pad_unseen(self.prediction.labels, true) == 1) & ~np.isnan(self.data.y)
        return performance.score_labels(
            self.data.label_names, (true & predicted).sum(0), true.sum(0), predicted.sum(0)
        )

    def trade_offs(self) -> TradeOffs:
        true, is_known = self.data.y == 1, ~np.isnan(self.data.y)
        predicted = (pad_unseen(self.prediction.labels, true) == 1) & is_known
        present = Counts((true & predicted).sum(), true.sum(), predicted.sum())
        candidates = Claims(self.prediction.probabilities[self.known], self.truth[self.known] == 1)
        scored = is_known.any(1)
        confidences = self.pipeline.confidence_in(self.prediction)
        answers = Claims(confidences[scored], (true == predicted).all(1)[scored])
        return measure_trade_offs(candidates, present, answers)

    def calibration(self) -> performance.Calibration | None:
        probabilities = self.prediction.probabilities[self.known]
        return performance.measure_calibration(probabilities, self.truth[self.known] == 1)

    def mistakes(self) -> list[_WrongRow]:
        losses = self._log_losses(self.prediction)
        wrong = self.known & (self.prediction.labels != self.truth)

        def worst_first(row: int, chosen: Flags) -> list[str]:
            probabilities = self.prediction.probabilities[row]
            labels = [label for label in np.argsort(-losses[row]) if chosen[label]]
            return [f"{self.label_names[label]} {probabilities[label]:.2g}" for label in labels]

        worst_rows = np.argsort(-(losses * wrong).sum(1), kind="stable")[:_MAX_LISTED]
        return [
            _WrongRow(
                self._example(row),
                missed=worst_first(row, wrong[row] & (self.truth[row] == 1)),
                wrongly_given=worst_first(row, wrong[row] & (self.truth[row] == 0)),
            )
            for row in worst_rows
            if wrong[row].any()
        ]

    @torch.no_grad()
    def edges(self) -> structure.Edges | None:
        pairwise = self.model.objective(self.sample).scores.tables
        if pairwise is None:
            return None
        edges = self.model.graph.edges.numpy()
        tables = pairwise.mean(0).cpu().numpy()
        log_odds_ratios = tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 0, 1] - tables[:, 1, 0]
        strengths = np.broadcast_to(log_odds_ratios, len(edges))  # Edges may share one table.
        return structure.strongest_edges(self.label_names, edges, strengths)

    @torch.no_grad()
    def energy_ties(self) -> structure.EnergyTies:
        """Turn each label on and off, with the others at their means, and see how they respond."""
        objective = self.model.objective(self.sample)
        means = self.prediction.probabilities.mean(0)[: len(self.pipeline.label_names)]
        probed = np.sort(np.argsort(-means, kind="stable")[:_MAX_PROBED])
        batch_size = len(self.sample.indices)

        # The objective is bound to the sample, so each of its examples probes one label.
        responses = []
        for start in range(0, len(probed), batch_size):
            labels = probed.take(np.arange(start, start + batch_size), mode="clip")
            is_probed = labels[:, None] == np.arange(len(means))
            when_on = _energy_log_odds(objective, np.where(is_probed, 1, means))
            when_off = _energy_log_odds(objective, np.where(is_probed, 0, means))
            responses.append((when_on - when_off)[:, probed])
        names = [self.label_names[label] for label in probed]
        return structure.find_ties(names, np.concatenate(responses)[: len(probed)])

    def changes(self) -> Changes:
        changed = self.known & (self.by_part["nodes"].labels != self.prediction.labels)
        rows, labels = changed.nonzero()
        probabilities = {part: given.probabilities[changed] for part, given in self.by_part.items()}
        log_odds = log_odds_changes(probabilities, tuple(self.by_part))
        right = self.prediction.labels[changed] == self.truth[changed]
        shifts = np.abs(sum(log_odds.values()) - log_odds["nodes"])

        order = np.argsort(-shifts, kind="stable")
        largest_of_rows = order[np.sort(np.unique(rows[order], return_index=True)[1])]
        largest = []
        for index in largest_of_rows[:_MAX_LISTED]:
            row, label = rows[index], labels[index]
            change = _ChangedLabel(
                self._example(row),
                self.label_names[label],
                is_added=bool(self.prediction.labels[row, label]),
                is_right=right[index],
                log_odds=[shares[index] for shares in log_odds.values()],
                probability=self.prediction.probabilities[row, label],
            )
            largest.append(change)
        return Changes(right.sum(), (~right).sum(), list(log_odds), largest)

    def _log_losses(self, prediction: LabelSetPrediction) -> Doubles:
        """Return each label's log loss in each example, or 0 where the label is unknown."""
        probabilities = prediction.probabilities
        likelihoods = np.where(self.truth == 1, probabilities, 1 - probabilities)
        return -np.log(likelihoods.clip(min=1e-7)) * self.known

    def _example(self, row: int) -> _Example:
        identifier = None if self.data.ids is None else self.data.ids[row]
        item = self.data.X[row] if isinstance(self.data.X, list) else None
        return _Example(row + 1, identifier, item if isinstance(item, str) else None)


def _energy_log_odds(objective: Objective, probabilities: Doubles) -> np.ndarray:
    """Return what the energy adds to each label's log-odds, where the labels are independent."""
    assert objective.energy is not None
    unary = as_beliefs(torch.as_tensor(probabilities).to(objective.scores.unary)).unary
    first, second = objective.polytope.graph.edges.unbind(1)

    def pairwise() -> Tensor:
        return unary[:, first, :, None] * unary[:, second, None, :]

    _, gradient = objective.energy.with_gradient(Beliefs(unary, pairwise))
    return (gradient.unary[..., 1] - gradient.unary[..., 0]).cpu().numpy()
