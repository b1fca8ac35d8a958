"""What the report on a model of nodes shows. `templates/report.html` lays it out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.base.contributions import log_odds_changes
from gspen.matrices import Doubles, Indices
from gspen.nodes.decoder import NodePrediction, outcomes_of
from gspen.nodes.metrics import METRICS
from gspen.nodes.pieces import PIECE_SIZE, affordable
from gspen.nodes.pipeline import NodePipeline, node_places
from gspen.nodes.validation import pooled
from gspen.regions import UNKNOWN, Beliefs
from gspen.report import performance, structure
from gspen.report.page import Changes, Report
from gspen.report.performance import Ratio
from gspen.report.trade_offs import Claims, Counts, TradeOffs, measure_trade_offs

_MAX_LISTED = 12
_MAX_SAMPLED = 64  # graphs
_PROBED_SHARE = 0.1  # of the nodes


class _WrongNode(NamedTuple):
    place: str
    true: str
    predicted: str
    true_probability: float
    probability: float


class _ChangedNode(NamedTuple):
    """A node on which the whole model differs from its node scores."""

    place: str
    before: str
    after: str
    is_right: bool
    log_odds: list[float]  # each part's share, for the new class
    probability: float


class NodeReport(Report):
    """The report on the nodes that y labels, and that are not `known`."""

    template = "nodes/templates/report.html"

    def __init__(self, pipeline: NodePipeline, X: object, y: object, known: object = None) -> None:
        self.pipeline = pipeline
        self.model = pipeline.model
        graphs, self.examples, self.names = pipeline.labelled(X, y, known, None)
        self._places = [", ".join(place.values()) for place in node_places(graphs)]
        self.scored = np.flatnonzero(self.examples.is_scored)
        self.num_known = np.count_nonzero(self.examples.known != UNKNOWN)

        sample = affordable(self.examples, PIECE_SIZE, np.random.default_rng(0))
        self.sample = sample.batch(max(sample.batch_indices(_MAX_SAMPLED), key=len))
        self.by_part = pipeline.predict_by_part(self.examples)
        self.prediction = list(self.by_part.values())[-1]
        self.outcomes = outcomes_of(self.prediction.classes, self.examples)

    def metrics(self) -> dict[str, float]:
        return {metric: self.outcomes.score(metric) for metric in METRICS}

    def stages(self) -> performance.Stages:
        metric, terms = self.pipeline.metric, {}
        for part, prediction in self.by_part.items():
            outcomes = outcomes_of(prediction.classes, self.examples)
            scores = outcomes.terms(metric)
            figures = {
                metric: scores if metric == "exact_match" else pooled(scores, self.examples),
                "log loss": pooled(prediction.log_losses(self.examples), self.examples),
            }
            terms[part] = {
                name: Ratio(x.values * x.weights, x.weights) for name, x in figures.items()
            }
        return performance.compare_stages(terms, self.pipeline.history, "log loss")

    def label_scores(self) -> performance.LabelScores:
        counts = (count.astype(np.int64) for count in self.outcomes.counts(len(self.names)))
        return performance.score_labels(self.names, *counts)

    def trade_offs(self) -> TradeOffs:
        is_right, count = self.outcomes.is_right, len(self.scored)
        confidences = self.pipeline.decoder.confidence(self.prediction, self.examples)
        present = Counts(int(is_right.sum()), count, count)
        return measure_trade_offs(
            self._claims(), present, Claims(confidences[self.scored], is_right)
        )

    def calibration(self) -> performance.Calibration | None:
        return performance.measure_calibration(*self._claims())

    def mistakes(self) -> list[_WrongNode]:
        truth, classes = self.examples.labels, self.prediction.classes
        of_truth, of_class = map(self.prediction.probability_of, (truth, classes))
        wrong = self.scored[~self.outcomes.is_right]
        return [
            _WrongNode(
                self._places[node],
                self.names[truth[node]],
                self.names[classes[node]],
                of_truth[node],
                of_class[node],
            )
            for node in wrong[np.argsort(of_truth[wrong], kind="stable")[:_MAX_LISTED]]
        ]

    @torch.no_grad()
    def edges(self) -> structure.Edges | None:
        """Average the scores of the sample's links, from a source's class to a target's."""
        table = self.pipeline.model.mean_link_table(self.sample.examples)
        if table is None:
            return None
        # What a whole row or column of a table shares is a node's score, and no tie.
        centred = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        return structure.strongest_edges(
            self.names, np.argwhere(np.ones_like(table)), centred.ravel()
        )

    @torch.no_grad()
    def energy_ties(self) -> structure.EnergyTies:
        """Move all nodes a little towards each class, and see how the energy's scores respond."""
        examples = self.sample.examples.with_none_known()
        objective = self.model.objective(replace(self.sample, examples=examples))
        is_node, energy = objective.polytope.mask, objective.energy
        assert is_node is not None
        assert energy is not None
        start = objective.scores.unary.softmax(2)

        def mean_scores(unary: Tensor) -> Tensor:
            unary = objective.polytope.blank_nodes(unary)
            beliefs = Beliefs(unary, lambda: objective.polytope.products(unary))
            scores = energy.with_gradient(beliefs)[1].unary[is_node].mean(0)
            return scores - scores.mean()

        classes = torch.eye(self.model.num_states).to(start)
        moved = torch.stack([mean_scores(start.lerp(end, _PROBED_SHARE)) for end in classes])
        responses = (moved - mean_scores(start)) / _PROBED_SHARE
        return structure.find_ties(self.names, responses.cpu().numpy())

    def changes(self) -> Changes:
        before, after = self.by_part["nodes"].classes, self.prediction.classes
        nodes = self.scored[(before != after)[self.scored]]
        probabilities = {part: _chosen(x, nodes, after) for part, x in self.by_part.items()}
        log_odds = log_odds_changes(probabilities, tuple(self.by_part))
        shifts = np.abs(sum(log_odds.values()) - log_odds["nodes"])
        is_right, was_right = (x[nodes] == self.examples.labels[nodes] for x in (after, before))
        largest = [
            _ChangedNode(
                self._places[nodes[index]],
                self.names[before[nodes[index]]],
                self.names[after[nodes[index]]],
                is_right[index],
                [shares[index] for shares in log_odds.values()],
                list(probabilities.values())[-1][index],
            )
            for index in np.argsort(-shifts, kind="stable")[:_MAX_LISTED]
        ]
        return Changes(is_right.sum(), was_right.sum(), list(log_odds), largest)

    def _claims(self) -> Claims:
        probabilities = _chosen(self.prediction, self.scored, self.prediction.classes)
        return Claims(probabilities, self.outcomes.is_right)


def _chosen(prediction: NodePrediction, nodes: Indices, classes: Indices) -> Doubles:
    return prediction.probabilities[nodes, classes[nodes]]
