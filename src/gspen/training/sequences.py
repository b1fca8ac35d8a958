"""The model for sequences: a chain, with each position scored from its own row of features."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.errors import InputError
from gspen.graph import Graph
from gspen.training.examples import Batch
from gspen.training.model import Model, Tables
from gspen.training.recipes import Stage


class _Transitions(Tables):
    """A CRF's parameters: one table for all edges, and scores for the first and the last tag."""

    def __init__(self, num_states: int) -> None:
        super().__init__(num_states, num_states)
        self.first = nn.Parameter(torch.zeros(num_states))
        self.last = nn.Parameter(torch.zeros(num_states))


class SequenceModel(Model):
    """`graph` is the longest chain in training. It limits only parts that have a fixed size."""

    @property
    def size(self) -> tuple[int, ...]:
        return (self.num_states,)

    def _check_lengths(self, batch: Batch, mask: Tensor) -> None:
        if self._has_fixed_size and mask.shape[1] > self.graph.num_nodes:
            longest = batch.indices[int(mask.sum(1).argmax())]
            raise InputError(
                f"this model's recipe fixes the length at {self.graph.num_nodes} or less, that of "
                f"the longest sequence in training; sequence {longest} has {mask.shape[1]}"
            )

    @property
    def _has_fixed_size(self) -> bool:
        per_edge = isinstance(self.edges, Tables) and self.edges.tables.ndim == 3
        return per_edge or hasattr(self.energy, "num_nodes")

    def _problem(self, batch: Batch) -> tuple[Graph, Tensor, Tensor | None, Tensor | None]:
        assert self.scores is not None
        assert batch.mask is not None
        inputs, mask = self.scaler(batch.features), batch.mask.to(self.device)
        self._check_lengths(batch, mask)
        if self._has_fixed_size:
            mask = functional.pad(mask, (0, self.graph.num_nodes - mask.shape[1]))
        count, length = mask.shape

        def padded(rows: Tensor) -> Tensor:
            return rows.new_zeros(count, length, rows.shape[1]).index_put((mask,), rows)

        unary, pairwise = padded(self.scores(inputs)), None
        if self.edges is not None:
            pairwise = self.edges(inputs)
            if not isinstance(self.edges, Tables):  # An edge is scored from its second position.
                pairwise = padded(pairwise)[:, 1:].unflatten(2, (self.num_states, self.num_states))
        if isinstance(self.edges, _Transitions):
            positions = torch.arange(length, device=mask.device)[:, None]
            is_last = positions == mask.sum(1)[:, None, None] - 1
            unary = unary + (positions == 0) * self.edges.first + is_last * self.edges.last
        graph = _graph(length, chained=self.edges is not None)
        return graph, unary, pairwise, None if mask.all() else mask

    def loss(self, batch: Batch) -> Tensor:
        if self._has_fixed_size:
            extra = self.graph.num_nodes - batch.labels.shape[1]
            batch = batch._replace(labels=functional.pad(batch.labels, (0, extra)))
        return super().loss(batch)

    def _new_scores(self, stage: Stage) -> nn.Module:
        return self._perceptron(stage, self.num_states)

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "mlp":
            return self._perceptron(stage, self.num_states**2)
        if stage.network == "shared":
            return _Transitions(self.num_states)
        return Tables(self.graph.num_edges, self.num_states, self.num_states)


@lru_cache(maxsize=256)
def _graph(length: int, *, chained: bool) -> Graph:
    return Graph.chain(length) if chained else Graph(length)
