"""The fitted pipeline for the nodes of graphs: preprocessor → stack → model → decoder."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy import special

from gspen.base.class_values import JSON_TYPES
from gspen.base.classes import UNSEEN, Target
from gspen.base.comparison import comparison_table
from gspen.base.contributions import PARTS, cumulative_models, log_odds_changes
from gspen.base.inputs import as_weights
from gspen.base.pipeline import Pipeline, Record, StageSummary
from gspen.base.tuning import Goal, Tuned
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice
from gspen.formats import GraphSchema
from gspen.graph_data import GraphData
from gspen.matrices import Doubles, Floats
from gspen.nodes import inputs
from gspen.nodes.decoder import NodeDecoder, NodePrediction, outcomes_of
from gspen.nodes.examples import GraphExamples
from gspen.nodes.metrics import METRICS
from gspen.nodes.model import NodeModel
from gspen.nodes.params import NodeParams
from gspen.nodes.preprocessor import GraphFeatures, GraphPreprocessor
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.stack import Stack
from gspen.storage.checks import check_kind, require
from gspen.storage.state import State

_MIN_LOG_PROBABILITY = -12.0  # Neighbours must be able to overrule a node's own features.
_DECIMALS = 6


class Labelled(NamedTuple):
    """Graphs on which a model is scored. `names` are its classes, and then any others of y."""

    graphs: list[GraphData]
    examples: GraphExamples
    names: list[str]


@dataclass(kw_only=True)
class NodePipeline(Pipeline):
    """`known` is like y wherever it is taken: the labels that are given, with None for the rest."""

    kind = "nodes"

    params: NodeParams
    preprocessor: GraphPreprocessor
    stack: Stack
    model: NodeModel
    decoder: NodeDecoder
    target: Target
    history: list[StageSummary]

    def __post_init__(self) -> None:
        check_kind("the decoder", self.decoder, NodeDecoder)
        self.metric = self.decoder.metric

    @property
    def classes(self) -> np.ndarray:
        return np.asarray(self.target.typed_classes)

    def predict(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> list[np.ndarray]:
        graphs, examples = self.examples(X, known, runtime)
        classes = self.decoder.predict(self.model, examples).classes
        return inputs.split_by_graph(self.classes[classes], graphs)

    def predict_proba(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> list[Doubles]:
        graphs, examples = self.examples(X, known, runtime)
        probabilities = NodeDecoder().predict(self.model, examples).probabilities
        return inputs.split_by_graph(probabilities, graphs)

    def predict_records(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> list[Record]:
        graphs, examples = self.examples(X, known, runtime)
        prediction = self.decoder.predict(self.model, examples)
        keys = list(map(str, self.target.classes))
        labels = [x if type(x) in JSON_TYPES else str(x) for x in self.target.classes]
        answers = zip(
            node_places(graphs),
            prediction.classes.tolist(),
            prediction.probabilities.round(_DECIMALS).tolist(),
            self.decoder.confidence(prediction, examples).round(_DECIMALS).tolist(),
            strict=True,
        )
        return [
            {
                **place,
                "label": labels[code],
                "probabilities": dict(zip(keys, probabilities, strict=True)),
                "confidence": confidence,
            }
            for place, code, probabilities, confidence in answers
        ]

    def tune(
        self, X: object, y: object, goal: Goal, runtime: Runtime, *, known: object = None
    ) -> Tuned[Self]:
        if goal.metric is None or goal.rules is not None:
            raise InputError(
                "every node gets one label, so a model of nodes is tuned for a metric, and takes "
                "no precision or rules; act only on the nodes whose confidence is high enough"
            )
        check_choice("metric", goal.metric, METRICS)
        held_out = self.labelled(X, y, known, runtime).examples
        decoder = self.decoder.aim_for(goal.metric, self.model, held_out, runtime.workers)
        decoder = decoder.calibrate(self.model, held_out, runtime.workers)

        def figures(decoder: NodeDecoder) -> dict[str, float]:
            outcomes = outcomes_of(decoder.predict(self.model, held_out).classes, held_out)
            return {metric: outcomes.score(metric) for metric in METRICS}

        return Tuned(replace(self, decoder=decoder), figures(self.decoder), figures(decoder))

    def score(
        self,
        X: object,
        y: object,
        sample_weight: object,
        *,
        known: object = None,
        runtime: Runtime | None = None,
    ) -> float:
        """Return the pipeline's own metric."""
        graphs, examples, _ = self.labelled(X, y, known, runtime)
        weights = as_weights(sample_weight, len(graphs))[[len(graph) > 0 for graph in graphs]]
        if not weights[examples.graph_of[examples.is_scored]].any():
            raise InputError("every graph with a known label has weight 0")
        classes = self.decoder.predict(self.model, examples).classes
        return outcomes_of(classes, replace(examples, weights=weights)).score(self.metric)

    def evaluate(
        self, X: object, y: object, *, known: object = None, runtime: Runtime | None = None
    ) -> dict[str, Any]:
        _, examples, names = self.labelled(X, y, known, runtime)
        classes = self.decoder.predict(self.model, examples).classes
        return outcomes_of(classes, examples).metrics(names)

    def explain(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> dict[str, list[Doubles]]:
        graphs, examples = self.examples(X, known, runtime)
        by_part = {part: x.probabilities for part, x in self.predict_by_part(examples).items()}
        changes = log_odds_changes(by_part, PARTS)
        return {part: inputs.split_by_graph(change, graphs) for part, change in changes.items()}

    def predict_by_part(self, examples: GraphExamples) -> dict[str, NodePrediction]:
        """Return the predictions as each part is switched on, in the order of training."""
        models = cumulative_models(self.model)
        return {part: self.decoder.predict(model, examples) for part, model in models.items()}

    def examples(
        self, X: object, known: object, runtime: Runtime | None
    ) -> tuple[list[GraphData], GraphExamples]:
        """Return the graphs, and the same as the model reads them."""
        graphs = inputs.as_graphs(X, "X")
        codes = inputs.encode_known(known, graphs, self.target)
        features = self.preprocessor.transform(graphs, "X", runtime or Runtime())
        return graphs, replace(score_nodes(self.stack, features), known=codes)

    def labelled(self, X: object, y: object, known: object, runtime: Runtime | None) -> Labelled:
        """Return graphs to score the model on. A node whose label is `known` is not scored."""
        graphs, examples = self.examples(X, known, runtime)
        labels = inputs.as_labels(y, graphs, "y")
        examples = with_truth(examples, labels, self.target)
        if not examples.is_scored.any():
            beyond = "" if known is None else ", beyond those that are given"
            raise InputError(f"y has no known label to score{beyond}")
        unseen = labels[examples.labels >= len(self.classes)].unique()
        return Labelled(graphs, examples, [*map(str, self.target.classes), *map(str, unseen)])

    def schema(self) -> GraphSchema:
        return self.preprocessor.schema()

    @property
    def trained_metric(self) -> str:
        return self.params.metric

    def stage_table(self) -> str:
        return comparison_table(self.history, self.trained_metric)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def to(self, device: torch.device) -> Self:
        self.preprocessor.to(device)
        self.model.to(device)
        return self

    def get_state(self) -> State:
        return {
            "params": self.params.to_state(self.model.energy, self.model.size),
            "preprocessor": self.preprocessor,
            "stack": self.stack,
            "model": self.model,
            "decoder": self.decoder,
            "target": self.target,
            "history": self.history,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        state["params"] = NodeParams(**state["params"])
        return cls(**state)

    def check(self) -> None:
        super().check()
        check_kind("the preprocessor", self.preprocessor, GraphPreprocessor)
        check_kind("the stack", self.stack, Stack)
        check_kind("the model", self.model, NodeModel)
        check_kind("the classes", self.target, Target)
        count, preprocessor, model = len(self.target.classes), self.preprocessor, self.model
        self.decoder.check_fits(count)
        assert self.stack.scaler is not None
        stack_fits = self.stack.num_classes.tolist() == [count]
        stack_fits &= self.stack.scaler.num_inputs == preprocessor.num_features
        require(stack_fits, "the stack is for other classes or features")
        sizes = count, preprocessor.num_node_inputs, preprocessor.num_edge_inputs
        model_fits = (model.num_states, model.node_inputs, model.edge_inputs) == sizes
        require(model_fits, "the model is for other classes or features")


def score_nodes(stack: Stack, features: GraphFeatures) -> GraphExamples:
    """Return the graphs as examples without labels, with the stack's scores for their nodes."""
    num_classes = int(stack.num_classes[0])
    if not features.links:
        return features.examples(np.empty((0, num_classes), np.float32))
    with full_precision(torch.device("cpu")):
        logits = stack.predict(features.nodes)
    return features.examples(as_log_probabilities(logits, num_classes))


def as_log_probabilities(logits: Floats, num_classes: int) -> Floats:
    """Return `[n, K]` from a stack's logits, which for two classes are one column of log-odds."""
    if num_classes == 2:
        logits = special.log_expit(np.hstack([-logits, logits]))
    return logits.clip(min=_MIN_LOG_PROBABILITY)


def with_truth(examples: GraphExamples, labels: pd.Series, target: Target) -> GraphExamples:
    """Return the examples with these labels. Any that the model lacks follow its own."""
    codes = target.encode(labels, "y")
    is_unseen = codes == UNSEEN
    codes[is_unseen] = len(target.classes) + pd.factorize(labels[is_unseen])[0]
    is_scored = (codes != UNKNOWN) & (examples.known == UNKNOWN)
    return replace(examples, labels=codes, is_scored=is_scored)


def node_places(graphs: list[GraphData]) -> list[dict[str, str]]:
    """Return each node's `id` and `graph`: its name or, unless all names differ, its number."""
    names = [graph.name for graph in graphs]
    if len(graphs) > 1 and (None in names or len(set(names)) < len(names)):
        names = list(map(str, range(len(graphs))))
    places = []
    for name, graph in zip(names, graphs, strict=True):
        prefix = {} if name is None else {"graph": name}
        places += [{**prefix, "id": node} for node in inputs.node_ids(graph)]
    return places
