"""The model for several targets: a node per target, with a state for each of its classes."""

import math
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gspen.encoders.features import Scaler
from gspen.graph import Graph
from gspen.limits import MAX_CLASSES
from gspen.losses.labels import possible_states
from gspen.matrices import Floats, Indices
from gspen.regions import UNKNOWN
from gspen.solvers.objective import Objective
from gspen.stacking.classes import column_counts
from gspen.storage.checks import check_array, check_kind, check_within, require
from gspen.storage.state import Saveable, State
from gspen.targets.coding import Codes
from gspen.targets.combinations import Combinations
from gspen.targets.edges import TargetEdges, count_pairs, measure_associations
from gspen.targets.mixture import CombinationMixture, MixturePosterior, NodeScores
from gspen.targets.posterior import GraphPosterior, Posterior
from gspen.targets.recipes import check_networks, check_size
from gspen.training.energy_spec import EnergyFactory
from gspen.training.examples import Batch, RowExamples
from gspen.training.model import BatchScores, StructuredModel, new_perceptron
from gspen.training.model_state import check_parts, get_parts, restore_parts
from gspen.training.recipes import COMBINATIONS, Stage

_PSEUDO_COUNT = 0.5


class TargetModel(StructuredModel[RowExamples], Saveable):
    """With a `scaler`, a network scores the classes. Without, it is given a stack's logits.

    Examples with no features at all are scored by the classes' frequencies.

    Attributes:
        log_frequencies: Of all classes, and then of the combinations that the stack scores.
        associations: Of the pairs of classes on the graph's edges.
        mixture: The default energy. It is summed out exactly, so it is not the solver's `energy`.
    """

    kind = "target-model"

    exist: Tensor

    def __init__(
        self,
        graph: Graph,
        num_classes: Indices,
        log_frequencies: Floats,
        associations: Floats,
        combinations: Combinations,
        scaler: Scaler | None,
    ) -> None:
        super().__init__(graph, int(num_classes.max()))
        self.num_classes = num_classes
        self.log_frequencies = log_frequencies
        self.associations = associations
        self.combinations = combinations
        self.scaler = scaler
        self.mixture: CombinationMixture | None = None
        exist = np.arange(self.num_states) < num_classes[:, None]
        self.register_buffer("exist", torch.from_numpy(exist), persistent=False)

    @classmethod
    def empty(
        cls,
        graph: Graph,
        num_classes: Indices,
        examples: RowExamples,
        combinations: Combinations,
        scaler: Scaler | None,
    ) -> Self:
        """Return a model with no stage yet, which has counted the examples' classes."""
        sizes = combinations.scored_sizes(num_classes)
        log_frequencies = []
        labels = combinations.with_scored_target(examples.labels)
        for column, size in zip(labels.T, sizes, strict=True):
            is_known = column != UNKNOWN
            counts = np.bincount(column[is_known], examples.weights[is_known], size) + _PSEUDO_COUNT
            log_frequencies.append(np.log(counts / counts.sum(), dtype=np.float32))
        combinations = combinations.counted_in(examples.labels, examples.weights)
        associations = measure_associations(graph, num_classes, examples)
        counted = np.concatenate(log_frequencies), associations, combinations
        return cls(graph, num_classes, *counted, scaler)

    @property
    def size(self) -> tuple[int, ...]:
        return self.graph.num_nodes, self.num_states

    @property
    def active_graph(self) -> Graph:
        """The graph that inference runs on, which has no edges until their stage."""
        return self._graph_without_edges if self.edges is None else self.graph

    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        if stage.network != COMBINATIONS or energy is not None:
            return super().grow(stage, energy)
        self.mixture = CombinationMixture(self.combinations, self.num_classes)
        self.stages.append(stage)
        self.to(self.device, torch.float32)
        return list(self.mixture.parameters())

    def only(self, *parts: str) -> Self:
        model = super().only(*parts)
        if "energy" not in parts:
            model.mixture = None
        return model

    def batch_scores(self, batch: Batch[RowExamples]) -> BatchScores:
        scores = self.node_scores(batch)
        unary, pairwise = scores.log_probabilities, None
        if isinstance(self.edges, TargetEdges):
            unary = unary + self.edges.correction(scores.evidence, self.exist)
            pairwise = self.edges.tables()
        return BatchScores(self.active_graph, unary.masked_fill(~self.exist, -math.inf), pairwise)

    def node_scores(self, batch: Batch[RowExamples]) -> NodeScores:
        """Return the first stage's scores."""
        features = batch.examples.features
        frequencies = torch.from_numpy(self.log_frequencies).to(self.device)
        of_classes, of_combinations = frequencies.tensor_split([int(self.num_classes.sum())])
        prior = of_classes.new_zeros(self.exist.shape).masked_scatter(self.exist, of_classes)
        if not features.shape[1]:
            log_probabilities = prior.expand(features.shape[0], -1, -1)
            return NodeScores(log_probabilities, log_probabilities - prior, None)

        if self.scaler is None or self.scores is None:
            logits = torch.from_numpy(features).to(self.device)
        else:
            logits = self.scores(self.scaler(features))
        self._check_finite(batch, logits)
        logits = torch.cat([logits, logits.new_zeros(len(logits), 1)], 1)
        of_nodes = logits[:, self._columns[0]].masked_fill(~self.exist, -math.inf)
        log_probabilities = of_nodes.log_softmax(2).masked_fill(~self.exist, 0)
        combination_evidence = None
        if self.combinations.num_scored:
            combination_evidence = logits[:, self._columns[1]].log_softmax(1) - of_combinations
        return NodeScores(log_probabilities, log_probabilities - prior, combination_evidence)

    def posterior(
        self, batch: Batch[RowExamples], known: Tensor | None = None, counts: Tensor | None = None
    ) -> Posterior:
        """Return the distribution given `known`. `counts` take the place of the mixture's own."""
        objective = self.objective(batch)
        graph = GraphPosterior(objective, known)
        if self.mixture is None:
            return graph
        counts = self.mixture.counts() if counts is None else counts
        components = self.mixture(self.node_scores(batch), counts)
        if known is None:
            known = torch.full(objective.scores.unary.shape[:2], UNKNOWN, device=self.device)
            log_evidence = torch.zeros(len(known), device=self.device)
        else:
            log_evidence = GraphPosterior(objective).log_probability(known)
        return MixturePosterior(components, known, graph, log_evidence)

    def practice_counts(self, examples: RowExamples, *, were_counted: bool) -> Tensor | None:
        """Return the mixture's counts for some rows, as new rows would find them.

        Rows that `were_counted` leave themselves out. And some rows, drawn at random, are denied
        their own combination, so that the mixture learns how new ones differ from those it has.
        """
        if self.mixture is None:
            return None
        own = self.combinations.places_of(examples.labels)
        counts = self.mixture.counts(own, examples.weights if were_counted else None)
        rate = min(self.stages[-1].dropout, self.combinations.lone_share)
        is_own = torch.from_numpy(own)[:, None] == torch.arange(len(self.combinations))
        is_denied = is_own & (torch.rand(len(own), 1) < rate)
        return counts * ~is_denied.to(self.device)

    def loss(self, batch: Batch[RowExamples]) -> Tensor:
        if self.mixture is None:
            return super().loss(batch)
        stage, labels = self.stages[-1], self.as_tensor(batch.examples.labels)
        chance, share = torch.rand(2, len(labels), 1, device=self.device)
        is_hidden = torch.rand(labels.shape, device=self.device) >= share * (chance < stage.reveal)
        counts = self.practice_counts(batch.examples, were_counted=True)
        posterior = self.posterior(batch, labels.masked_fill(is_hidden, UNKNOWN), counts)
        if stage.loss == "marginal":
            return posterior.cell_log_loss(labels)
        return -posterior.log_probability(labels)

    def as_tensor(self, codes: Codes) -> Tensor:
        return torch.tensor(codes, dtype=torch.long, device=self.device)

    def get_state(self) -> State:
        return {
            "num_classes": self.num_classes,
            "log_frequencies": self.log_frequencies,
            "associations": self.associations,
            "combinations": self.combinations,
            "scaler": self.scaler,
            **get_parts(self),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        # The parts' sizes follow from these, so they are checked before anything is built.
        graph, num_classes = Graph(**state["graph"]), state["num_classes"]
        check_array("the targets' classes", num_classes, np.int64, graph.num_nodes)
        check_within("the targets' classes", num_classes, 1, MAX_CLASSES)
        check_kind("the combinations", state["combinations"], Combinations)
        state["combinations"].check_fits(num_classes)
        check_networks(state["stages"])
        check_size(state["stages"], num_classes, graph.num_edges)
        num_pairs = count_pairs(graph, num_classes)
        check_array("the pairs' associations", state["associations"], np.float32, num_pairs)
        counted = state["log_frequencies"], state["associations"], state["combinations"]
        model = cls(graph, num_classes, *counted, state["scaler"])
        restore_parts(model, state)
        return model

    def check(self) -> None:
        check_parts(self)
        check_kind("the scaler", self.scaler, Scaler, type(None))
        count = int(self.combinations.scored_sizes(self.num_classes).sum())
        check_array("the classes' frequencies", self.log_frequencies, np.float32, count)
        is_stacked = self.stages[0].network == "blend"
        require(is_stacked == (self.scaler is None), "the scaler does not go with the first stage")
        require(is_stacked or not self.combinations.num_scored, "no stack scores the combinations")
        require(getattr(self.energy, "needs", None) is None, "the energy is for another task")

    @cached_property
    def _graph_without_edges(self) -> Graph:
        return Graph(self.graph.num_nodes)

    @cached_property
    def _columns(self) -> tuple[Indices, Indices]:
        """The logits' column for each state `[N, K]`, and for each scored combination.

        A binary target has a column for its class 1 alone. Column −1 holds 0.
        """
        sizes = self.combinations.scored_sizes(self.num_classes)
        starts = column_counts(sizes).cumsum() - column_counts(sizes)
        columns = np.full((len(sizes), sizes.max()), -1)
        for row, start, size in zip(columns, starts, sizes, strict=True):
            row[:size] = [-1, start] if size == 2 else np.arange(start, start + size)
        return columns[: self.graph.num_nodes, : self.num_states], columns[-1, : sizes[-1]]

    def _possible_states(self, batch: Batch[RowExamples], objective: Objective) -> Tensor:
        labels = self.as_tensor(batch.examples.labels)
        return possible_states("labels", labels, None, self.num_states) & self.exist

    def _new_scores(self, stage: Stage) -> nn.Module | None:
        if self.scaler is None:
            return None
        num_logits = int(column_counts(self.num_classes).sum())
        return new_perceptron(stage, self.scaler.num_features, num_logits)

    def _new_edges(self, stage: Stage) -> nn.Module:
        return TargetEdges(self.graph, self.num_classes, self.associations)
