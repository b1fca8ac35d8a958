"""The model for label sets: a binary node per label, all scored from one row of features."""

from functools import cached_property

import torch
from torch import Tensor, nn

from gspen.graph import Graph
from gspen.training.examples import Batch
from gspen.training.model import Model, Tables
from gspen.training.recipes import Stage


class LabelSetModel(Model):
    @property
    def size(self) -> tuple[int, ...]:
        return self.graph.num_nodes, self.num_states

    @property
    def active_graph(self) -> Graph:
        return self._no_edges if self.edges is None else self.graph

    @cached_property
    def _no_edges(self) -> Graph:
        return Graph(self.graph.num_nodes)

    def _problem(self, batch: Batch) -> tuple[Graph, Tensor, Tensor | None, None]:
        assert self.scores is not None
        inputs = self.scaler(batch.features)
        log_odds, pairwise = self.scores(inputs), None
        if self.edges is not None:
            pairwise = self.edges(inputs)
            if not isinstance(self.edges, Tables):
                pairwise = pairwise.view(len(log_odds), self.graph.num_edges, 2, 2)
        unary = torch.stack([torch.zeros_like(log_odds), log_odds], 2)
        return self.active_graph, unary, pairwise, None

    def _new_scores(self, stage: Stage) -> nn.Module:
        return self._perceptron(stage, self.graph.num_nodes)

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "mlp":
            return self._perceptron(stage, 4 * self.graph.num_edges)
        return Tables(2, 2) if stage.network == "shared" else Tables(self.graph.num_edges, 2, 2)
