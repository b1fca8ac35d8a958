"""The model for label sets: a binary node per label, all scored from one row of features."""

from functools import cached_property

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import Scaler
from gspen.energies.labels import Cooccurrence
from gspen.graph import Graph
from gspen.regions import UNKNOWN, Energy
from gspen.training.association import Association
from gspen.training.examples import Batch
from gspen.training.model import Model, Problem, Tables
from gspen.training.recipes import Stage


class LabelSetModel(Model):
    """`bias` is where the labels' log-odds start."""

    def __init__(
        self, scaler: Scaler, graph: Graph, num_states: int, bias: ArrayLike | None = None
    ) -> None:
        super().__init__(scaler, graph, num_states)
        self._bias = bias

    def loss(self, batch: Batch) -> Tensor:
        if self.name != "unary" or not self._loss_is_cross_entropy:
            return super().loss(batch)
        assert self.scores is not None
        log_odds, labels = self.scores(self.scaler(batch.features)), batch.labels.to(self.device)
        self._check_finite(batch, log_odds.detach())
        truth, known = (labels == 1).float(), (labels != UNKNOWN).float()
        losses = functional.binary_cross_entropy_with_logits(
            log_odds, truth, known, reduction="none"
        )
        return losses.sum(1)

    @property
    def _loss_is_cross_entropy(self) -> bool:
        """Then, with no edges and no energy, it needs no inference."""
        stage = self.stages[-1]
        return stage.temperature == 1 and not (stage.margin or stage.reveal)

    @property
    def size(self) -> tuple[int, ...]:
        return self.graph.num_nodes, self.num_states

    @property
    def active_graph(self) -> Graph:
        return self._no_edges if self.edges is None else self.graph

    @cached_property
    def _no_edges(self) -> Graph:
        return Graph(self.graph.num_nodes)

    def _problem(self, batch: Batch) -> Problem:
        assert self.scores is not None
        if isinstance(self.scores, nn.Identity):
            inputs = torch.from_numpy(batch.features).to(self.device)
        else:
            inputs = self.scaler(batch.features)
        log_odds, pairwise = self.scores(inputs), None
        if isinstance(self.edges, Association):
            pairwise = self.edges(log_odds)
        elif self.edges is not None:
            pairwise = self.edges(inputs)
            if not isinstance(self.edges, Tables):
                pairwise = pairwise.view(len(log_odds), self.graph.num_edges, 2, 2)
        unary = torch.stack([torch.zeros_like(log_odds), log_odds], 2)
        self._check_finite(batch, unary)
        return Problem(self.active_graph, unary, pairwise)

    def _new_scores(self, stage: Stage) -> nn.Module:
        if stage.network == "blend":  # The features are then the ensemble's log-odds.
            return nn.Identity()
        network = self._perceptron(stage, self.graph.num_nodes)
        if self._bias is not None:
            network.biases[-1].data.copy_(torch.as_tensor(self._bias))
        return network

    def _new_energy(self, stage: Stage) -> Energy:
        if stage.network == "cooccurrence":
            return Cooccurrence(self.graph.num_nodes)
        return super()._new_energy(stage)

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "association":
            return Association(self.graph)
        if stage.network == "mlp":
            return self._perceptron(stage, 4 * self.graph.num_edges)
        return Tables(2, 2) if stage.network == "shared" else Tables(self.graph.num_edges, 2, 2)
