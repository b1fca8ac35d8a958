"""Which nodes validate, and how a model does on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gspen.base.comparison import RowValues
from gspen.base.splitting import train_validation_split
from gspen.nodes.decoder import NodeDecoder, outcomes_of
from gspen.nodes.examples import GraphExamples
from gspen.nodes.model import NodeModel
from gspen.regions import UNKNOWN
from gspen.runtime import Workers
from gspen.training.recipes import Recipe
from gspen.training.trainer import ValidationScore

MIN_GRAPHS = 10  # With fewer, nodes are held out, and not whole graphs.
_MIN_COMPARED = 10  # graphs or nodes, without which a standard error says nothing
_USUAL_WEIGHT = 2 / 3  # of the usual case, beside that in which half the labels are known


def split_graphs(
    examples: GraphExamples, groups: np.ndarray, recipe: Recipe, seed: int
) -> tuple[GraphExamples, GraphExamples]:
    """Return the graphs that train and those that validate. A group of copies stays together."""
    training, validation = train_validation_split(len(examples), recipe, seed, groups)
    return examples.subset(training), examples.subset(validation)


def split_nodes(
    examples: GraphExamples, recipe: Recipe, seed: int
) -> tuple[GraphExamples, GraphExamples]:
    """Return the graphs twice: with the labels that train, and with those that validate.

    If some nodes have no label, they are what will be predicted, with the others' labels given. So
    validation is then given training's labels.
    """
    labelled = np.flatnonzero(examples.is_scored)
    validates = np.zeros_like(examples.is_scored)
    validates[labelled[train_validation_split(len(labelled), recipe, seed)[1]]] = True
    labels = np.where(validates, UNKNOWN, examples.labels)
    training = replace(examples, labels=labels, is_scored=labels != UNKNOWN)
    known = examples.known if examples.is_scored.all() else labels
    return training, replace(examples, is_scored=validates, known=known)


@dataclass(frozen=True)
class Validator:
    """`examples` may have classes that training never saw, which count in the metric alone."""

    examples: GraphExamples
    metric: str
    workers: Workers

    def by_log_loss(self, model: NodeModel) -> ValidationScore:
        """Score a model by both log losses, which are far less noisy than a metric."""
        score = -self._both_log_losses(model).mean()
        return ValidationScore(score, score)

    def is_clearly_better(self, model: NodeModel, simpler: NodeModel) -> bool:
        """Return whether a model beats a simpler one by a standard error (Breiman et al. 1984)."""
        losses, weights = self._both_log_losses(model)
        gains = RowValues(self._both_log_losses(simpler).values - losses, weights)
        error = np.linalg.norm((gains.values - gains.mean()) * weights) / weights.sum()
        return len(weights) >= _MIN_COMPARED and bool(gains.mean() > error)

    def figures(self, model: NodeModel) -> dict[str, RowValues]:
        """Return each graph's or node's share in the figures of a `Comparison`."""
        decoder = NodeDecoder().aim_for(self.metric, model, self.examples, self.workers)
        prediction = decoder.predict(model, self.examples, self.workers)
        terms = outcomes_of(prediction.classes, self.examples).terms(self.metric)
        return {
            "score": terms if self.metric == "exact_match" else pooled(terms, self.examples),
            "log_loss": pooled(prediction.log_losses(self.examples), self.examples),
            "log_loss_half_known": pooled(self._log_loss_half_known(model), self.examples),
        }

    def _both_log_losses(self, model: NodeModel) -> RowValues:
        usual = NodeDecoder().predict(model, self.examples, self.workers).log_losses(self.examples)
        informed = self._log_loss_half_known(model)
        # Only the nodes that were not given have the second loss, so they stand for all.
        scaled = (
            informed.values * (informed.weights > 0) * usual.weights.sum() / informed.weights.sum()
        )
        losses = _USUAL_WEIGHT * usual.values + (1 - _USUAL_WEIGHT) * scaled
        return pooled(RowValues(losses, usual.weights), self.examples)

    def _log_loss_half_known(self, model: NodeModel) -> RowValues:
        """Return the loss of each scored node, with no weight for those that were given."""
        examples, informed = self.examples, self._informed
        losses, weights = NodeDecoder().predict(model, informed, self.workers).log_losses(examples)
        return RowValues(losses, weights * informed.is_scored[examples.is_scored])

    @cached_property
    def _informed(self) -> GraphExamples:
        return self.examples.with_half_known()


def pooled(terms: RowValues, examples: GraphExamples) -> RowValues:
    """Return the scored nodes' terms by graph, if there are enough graphs for a bootstrap.

    The nodes of one graph go right and wrong together, so resampling them would be too sure.
    """
    graphs = np.unique(examples.graph_of[examples.is_scored], return_inverse=True)[1]
    if graphs.max() + 1 < MIN_GRAPHS:
        return terms
    weights = np.bincount(graphs, terms.weights).astype(float)
    totals = np.bincount(graphs, terms.values * terms.weights)
    return RowValues(totals / weights.clip(min=1e-30), weights)
