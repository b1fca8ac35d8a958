"""What the report on a model of several targets shows. `templates/report.html` lays it out."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.base.classes import UNSEEN
from gspen.base.contributions import log_odds_changes
from gspen.base.row_examples import ids_of
from gspen.matrices import Doubles
from gspen.regions import UNKNOWN, Beliefs
from gspen.report import performance, structure
from gspen.report.page import Changes, Report, evenly_spaced
from gspen.report.performance import Ratio
from gspen.report.trade_offs import Claims, Counts, TradeOffs, measure_trade_offs
from gspen.solvers.objective import Objective
from gspen.targets.combinations import MIN_ROWS
from gspen.targets.decoder import TargetPrediction
from gspen.targets.metrics import METRICS, row_values
from gspen.targets.model import TargetModel
from gspen.targets.pipeline import TargetPipeline

_SAMPLE_SIZE = 64
_MAX_LISTED = 12
_MAX_PROBED = 256  # The energy's ties are sought among this many classes, the likeliest.
_MIN_PROBABILITY = 1e-7


class _WrongRow(NamedTuple):
    """A row's wrong cells: the true classes and the predicted, each with its probability."""

    example: str
    true: list[str]
    predicted: list[str]


class _ChangedCell(NamedTuple):
    """A cell in which the whole model differs from its node scores."""

    example: str
    before: str
    after: str
    is_right: bool
    log_odds: list[float]  # each part's share, for the new class
    probability: float


class _Combination(NamedTuple):
    classes: list[str]
    num_rows: int


class TargetReport(Report):
    """The report on labelled data. With no features, each row is given a random half of itself.

    A class is a column of the probabilities, in which one target's classes follow another's.
    """

    template = "targets/templates/report.html"

    model: TargetModel

    def __init__(self, pipeline: TargetPipeline, X: object, y: object) -> None:
        self.pipeline = pipeline
        self.model = pipeline.model
        targets = pipeline.coding.targets
        self.names = [f"{target.name}={value}" for target in targets for value in target.classes]
        self._starts = self.model.num_classes.cumsum() - self.model.num_classes
        self._target_of = np.repeat(np.arange(len(targets)), self.model.num_classes)
        self._ids = ids_of(X)

        examples, self.known = pipeline.scored_examples(X, y, None, None)
        self.truth = examples.labels
        self._is_scored = self.truth != UNKNOWN
        self.sample = examples.batch(evenly_spaced(len(examples), _SAMPLE_SIZE))
        self.by_part = pipeline.predict_by_part(examples, self.known)
        self.prediction = list(self.by_part.values())[-1]

    def metrics(self) -> dict[str, float]:
        return {
            name: row_values(name, self.truth, self.prediction.classes).mean() for name in METRICS
        }

    def stages(self) -> performance.Stages:
        metric, terms = self.pipeline.metric, {}
        for part, prediction in self.by_part.items():
            scores, weights = row_values(metric, self.truth, prediction.classes)
            losses = self._log_losses(prediction).sum(1)
            terms[part] = {
                metric: Ratio(scores * weights, weights),
                "log loss of cells": Ratio(losses, self._is_scored.any(1)),
            }
        return performance.compare_stages(terms, self.pipeline.history, "log loss")

    def label_scores(self) -> performance.LabelScores:
        predicted = self.prediction.classes

        def count(codes: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return np.bincount((codes + self._starts)[cells], minlength=len(self.names))

        return performance.score_labels(
            self.names,
            count(predicted, predicted == self.truth),
            count(self.truth, self.truth >= 0),
            count(predicted, self._is_scored),
        )

    def trade_offs(self) -> TradeOffs:
        right, num_cells = self.prediction.classes == self.truth, int(self._is_scored.sum())
        rows = self._is_scored.any(1)
        confidences = self.pipeline.confidence.predict(self.prediction, self.known)
        answers = Claims(confidences[rows], (right | ~self._is_scored).all(1)[rows])
        present = Counts(int(right.sum()), num_cells, num_cells)
        return measure_trade_offs(self._cell_claims(), present, answers)

    def calibration(self) -> performance.Calibration | None:
        return performance.measure_calibration(*self._cell_claims())

    def mistakes(self) -> list[_WrongRow]:
        wrong = self._is_scored & (self.prediction.classes != self.truth)
        losses = self._log_losses(self.prediction) * wrong

        def described(row: int, codes: np.ndarray) -> list[str]:
            targets = np.argsort(-losses[row], kind="stable")
            return [self._describe(row, t, codes[row, t]) for t in targets if wrong[row, t]]

        return [
            _WrongRow(
                self._example(row),
                described(row, self.truth),
                described(row, self.prediction.classes),
            )
            for row in np.argsort(-losses.sum(1), kind="stable")[:_MAX_LISTED]
            if wrong[row].any()
        ]

    @torch.no_grad()
    def edges(self) -> structure.Edges | None:
        tables = self.model.objective(self.sample).scores.tables
        if tables is None:
            return None
        pairs, strengths = [], []
        for table, ends in zip(
            tables[0].cpu().numpy(), self.model.graph.edges.numpy(), strict=True
        ):
            height, width = self.model.num_classes[ends]
            table = table[:height, :width]
            # What a whole row or column of a table shares is a node's score, and no tie.
            centred = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
            pairs.append(np.argwhere(np.ones_like(table)) + self._starts[ends])
            strengths.append(centred.ravel())
        return structure.strongest_edges(self.names, np.vstack(pairs), np.concatenate(strengths))

    @torch.no_grad()
    def energy_ties(self) -> structure.EnergyTies:
        """Fix each class in turn, and see how the other targets respond, from their means."""
        objective = self.model.objective(self.sample)
        means = self.prediction.probabilities.mean(0)
        probed = np.sort(np.argsort(-means, kind="stable")[:_MAX_PROBED])
        batch_size = len(self.sample.indices)
        at_means = self._energy_gradient(objective, np.tile(means, (batch_size, 1)))

        # The objective is bound to the sample, so each of its examples probes one class.
        responses = []
        for start in range(0, len(probed), batch_size):
            classes = probed.take(np.arange(start, start + batch_size), mode="clip")[:, None]
            is_probed_target = self._target_of[classes] == self._target_of
            beliefs = np.where(is_probed_target, classes == np.arange(len(means)), means)
            response = self._energy_gradient(objective, beliefs) - at_means
            responses.append((response * ~is_probed_target)[:, probed])
        names = [self.names[column] for column in probed]
        return structure.find_ties(names, np.concatenate(responses)[: len(probed)])

    def combinations(self) -> list[_Combination]:
        """Return the mixture's combinations, the commonest first."""
        kept = self.model.combinations
        return [
            _Combination([self.names[column] for column in classes + self._starts], count)
            for classes, count in zip(kept.classes, kept.num_rows, strict=True)
            if count >= MIN_ROWS
        ]

    def changes(self) -> Changes:
        before, after = self.by_part["nodes"].classes, self.prediction.classes
        rows, targets = (self._is_scored & (before != after)).nonzero()
        old, new = (codes[rows, targets] + self._starts[targets] for codes in (before, after))
        true = self.truth[rows, targets]
        probabilities = {part: x.probabilities[rows, new] for part, x in self.by_part.items()}
        log_odds = log_odds_changes(probabilities, tuple(self.by_part))
        shifts = np.abs(sum(log_odds.values()) - log_odds["nodes"])
        is_right = after[rows, targets] == true
        largest = [
            _ChangedCell(
                self._example(rows[index]),
                self.names[old[index]],
                self.names[new[index]],
                is_right[index],
                [shares[index] for shares in log_odds.values()],
                self.prediction.probabilities[rows[index], new[index]],
            )
            for index in np.argsort(-shifts, kind="stable")[:_MAX_LISTED]
        ]
        num_spoiled = (before[rows, targets] == true).sum()
        return Changes(is_right.sum(), num_spoiled, list(log_odds), largest)

    def _probabilities_of(self, prediction: TargetPrediction, codes: np.ndarray) -> Doubles:
        """Return the probability of each cell's class, which is 0 if it has none of the model's."""
        columns = codes.clip(min=0) + self._starts
        return np.take_along_axis(prediction.probabilities, columns, 1) * (codes >= 0)

    def _log_losses(self, prediction: TargetPrediction) -> Doubles:
        likelihoods = self._probabilities_of(prediction, self.truth)
        return -np.log(likelihoods.clip(min=_MIN_PROBABILITY)) * self._is_scored

    def _cell_claims(self) -> Claims:
        classes = self.prediction.classes
        probabilities = self._probabilities_of(self.prediction, classes)
        return Claims(probabilities[self._is_scored], (classes == self.truth)[self._is_scored])

    def _energy_gradient(self, objective: Objective, probabilities: Doubles) -> np.ndarray:
        """Return what the energy adds to each class's score, where the targets are independent."""
        assert objective.energy is not None
        unary = torch.zeros_like(objective.scores.unary)
        unary[:, self.model.exist] = torch.as_tensor(probabilities).to(unary)

        def pairwise() -> Tensor:
            return objective.polytope.products(unary)

        _, gradient = objective.energy.with_gradient(Beliefs(unary, pairwise))
        return gradient.unary[:, self.model.exist].cpu().numpy()

    def _describe(self, row: int, target: int, code: int) -> str:
        if code == UNSEEN:
            return f"{self.pipeline.target_names[target]}: a new class"
        column = self._starts[target] + code
        return f"{self.names[column]} {self.prediction.probabilities[row, column]:.2g}"

    def _example(self, row: int) -> str:
        return f"row {row + 1:,}" if self._ids is None else self._ids[row]
