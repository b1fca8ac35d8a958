"""The model for label sets: a binary node per label, all scored from one row."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import Inputs, Scaler
from gspen.energies.labels import Cooccurrence, LowRankCooccurrence
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.limits import MAX_PAIRED_LABELS
from gspen.losses import check_labels
from gspen.oracles.topology import topology
from gspen.regions import UNKNOWN, Energy
from gspen.rows.association import Association
from gspen.solvers.objective import Objective
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import Batch, RowExamples
from gspen.training.model import BatchScores, StructuredModel, Tables, new_perceptron
from gspen.training.model_state import check_parts, get_parts, restore_parts
from gspen.training.recipes import Stage, built_in_energy


class LabelSetModel(StructuredModel[RowExamples], Saveable):
    """With a `scaler`, a network scores the labels from features. Without, it is given log-odds."""

    kind = "label-set-model"

    def __init__(self, graph: Graph, scaler: Scaler | None) -> None:
        super().__init__(graph, num_states=2)
        self.scaler = scaler

    @property
    def size(self) -> tuple[int, ...]:
        return self.graph.num_nodes, self.num_states

    @property
    def num_inputs(self) -> int:
        return self.graph.num_nodes if self.scaler is None else self.scaler.num_features

    @property
    def active_graph(self) -> Graph:
        """The graph that inference runs on, which has no edges until their stage."""
        return self._graph_without_edges if self.edges is None else self.graph

    def batch_scores(self, batch: Batch[RowExamples]) -> BatchScores:
        inputs, log_odds = self._log_odds(batch)
        pairwise = None
        if isinstance(self.edges, Association):
            pairwise = self.edges(log_odds)
        elif isinstance(self.edges, Tables):
            pairwise = self.edges.tables
        elif self.edges is not None:
            pairwise = self.edges(inputs).view(len(log_odds), self.graph.num_edges, 2, 2)
        unary = torch.stack([torch.zeros_like(log_odds), log_odds], 2)
        return BatchScores(self.active_graph, unary, pairwise)

    def loss(self, batch: Batch[RowExamples]) -> Tensor:
        if not self._has_closed_form(batch):
            return super().loss(batch)
        _, log_odds = self._log_odds(batch)
        labels = torch.from_numpy(batch.examples.labels).to(self.device)
        on, known = (labels == 1).float(), (labels != UNKNOWN).float()
        losses = functional.binary_cross_entropy_with_logits(log_odds, on, known, reduction="none")
        if self.edges is None:
            return losses.sum(1)
        first, second = self.graph.edges.to(self.device).unbind(1)
        cells = (2 * labels[:, first] + labels[:, second]).long()
        edge_scores = self.edges(log_odds).flatten(2).gather(2, cells[..., None])
        return losses.sum(1) - edge_scores.sum((1, 2))

    def get_state(self) -> State:
        return {"scaler": self.scaler, **get_parts(self)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(Graph(**state["graph"]), state["scaler"])
        restore_parts(model, state)
        return model

    def check(self) -> None:
        check_parts(self)
        check_kind("the scaler", self.scaler, Scaler, type(None))
        is_stacked = self.stages[0].network == "blend"
        require(is_stacked == (self.scaler is None), "the scaler does not go with the first stage")
        require(getattr(self.energy, "needs", None) != "mentions", "the energy is for tokens")

    @cached_property
    def _graph_without_edges(self) -> Graph:
        return Graph(self.graph.num_nodes)

    def _has_closed_form(self, batch: Batch[RowExamples]) -> bool:
        """Whether the loss is a negative log-likelihood that needs no inference.

        Without edges it is the labels' cross-entropy. On a forest, `Association` leaves the
        partition function as it is, and only adds its scores of the true labels.
        """
        stage = self.stages[-1]
        if stage.temperature != 1 or stage.margin or stage.reveal:
            return False
        return self.name == "unary" or (
            self.name == "struct"
            and isinstance(self.edges, Association)
            and stage.loss == "ssvm"
            and stage.entropy != "regions"
            and topology(self.graph).is_forest
            and not (batch.examples.labels == UNKNOWN).any()
        )

    def _log_odds(self, batch: Batch[RowExamples]) -> tuple[Inputs, Tensor]:
        """Return what the networks read, and the labels' log-odds."""
        inputs: Inputs
        if self.scaler is None or self.scores is None:
            inputs = log_odds = torch.from_numpy(batch.examples.features).to(self.device)
        else:
            inputs = self.scaler(batch.examples.features)
            log_odds = self.scores(inputs)
        self._check_finite(batch, log_odds)
        return inputs, log_odds

    def _possible_states(self, batch: Batch[RowExamples], objective: Objective) -> Tensor:
        labels = torch.from_numpy(batch.examples.labels).long()
        return check_labels(labels, objective.scores, objective.polytope)

    def _new_scores(self, stage: Stage) -> nn.Module | None:
        if self.scaler is None:
            return None
        return new_perceptron(stage, self.num_inputs, self.graph.num_nodes)

    def _new_energy(self, stage: Stage) -> Energy:
        if stage.network == Cooccurrence.name and self.graph.num_nodes > MAX_PAIRED_LABELS:
            stage = replace(stage, network=LowRankCooccurrence.name)
        return super()._new_energy(stage)

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "association":
            return Association(self.graph)
        if stage.network == "mlp":
            return new_perceptron(stage, self.num_inputs, 4 * self.graph.num_edges)
        return Tables(2, 2) if stage.network == "shared" else Tables(self.graph.num_edges, 2, 2)


def check_networks(stages: Iterable[Stage]) -> None:
    """Refuse a recipe's networks that label sets cannot use."""
    for stage in stages:
        scores_tokens = (stage.part, stage.network) == ("scores", "record")
        reads_mentions = (
            stage.part == "energy" and built_in_energy(stage.network).needs == "mentions"
        )
        if scores_tokens or reads_mentions:
            raise InputError(
                f"the recipe's network {stage.network!r} is for sequences of tokens only"
            )
