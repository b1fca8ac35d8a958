"""Energies that read a fixed number of nodes as one vector."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy
from gspen.errors import InputError, check_count
from gspen.regions import Scores, View


class _Dense(BuiltInEnergy):
    """Lays beliefs and scores out as vectors, and gradients back as tables.

    A binary node takes one place: its belief in state 1, or that state's score less the other's.
    """

    def __init__(self, num_nodes: int, num_states: int, num_edges: int, with_scores: bool) -> None:
        super().__init__()
        check_count("num_nodes", num_nodes)
        check_count("num_states", num_states)
        check_count("num_edges", num_edges, least=0)
        self.num_nodes, self.num_states = int(num_nodes), int(num_states)
        self.num_edges, self.with_scores = int(num_edges), bool(with_scores)
        self._node_size = self.num_nodes * (1 if num_states == 2 else self.num_states)
        self._size = self._node_size + self.num_edges * self.num_states**2

    def _vector(self, view: View, *, of_scores: bool = False) -> Tensor:
        unary = view.unary
        found = (*unary.shape[1:], view.pairwise.shape[1] if self.num_edges else 0)
        if found != (self.num_nodes, self.num_states, self.num_edges):
            edges = f" and {found[2]} edges" if self.num_edges else ""
            raise InputError(f"{self} was given {found[0]} nodes of {found[1]} states{edges}")
        if self.num_states == 2:
            unary = unary[..., 1] - unary[..., 0] if of_scores else unary[..., 1]
        if not self.num_edges:
            return unary.flatten(1)
        return torch.cat([unary.flatten(1), view.pairwise.flatten(1)], 1)

    def _tables(self, gradient: Tensor) -> Scores:
        batch, states = len(gradient), self.num_states
        nodes, edges = gradient[:, : self._node_size], gradient[:, self._node_size :]
        if states == 2:
            nodes = torch.stack([torch.zeros_like(nodes), nodes], 2)
        return Scores(
            nodes.reshape(batch, self.num_nodes, states),
            edges.reshape(batch, self.num_edges, states, states) if self.num_edges else None,
        )

    def _offset(self, scores: View, bias: Tensor, weight: Tensor | None) -> Tensor:
        dtype = scores.unary.dtype
        if weight is None:
            return bias.to(dtype)
        return self._vector(scores, of_scores=True) @ weight.to(dtype).T + bias.to(dtype)


class MLP(_Dense):
    """T = w · softplus(W·beliefs + V·scores + b), with `hidden` units.

    It reads the node beliefs and, given the graph's `num_edges`, the edge beliefs too. The term in
    the scores is there only `with_scores`.
    """

    name = "mlp"

    def __init__(
        self,
        num_nodes: int,
        num_states: int = 2,
        *,
        num_edges: int = 0,
        with_scores: bool = False,
        hidden: int = 64,
    ) -> None:
        super().__init__(num_nodes, num_states, num_edges, with_scores)
        check_count("hidden", hidden)
        self.weight = nn.Parameter(torch.empty(hidden, self._size))
        self.score_weight = nn.Parameter(torch.empty(hidden, self._size)) if with_scores else None
        self.bias = nn.Parameter(torch.empty(hidden))
        self.output = nn.Parameter(torch.empty(hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # A region's beliefs sum to 1, so the fan-in is the number of regions, not of entries.
        nn.init.normal_(self.weight, std=(self.num_nodes + self.num_edges) ** -0.5)
        for parameter in (self.score_weight, self.bias, self.output):
            if parameter is not None:
                nn.init.zeros_(parameter)

    @property
    def hidden(self) -> int:
        return len(self.bias)

    def bind(self, scores: View) -> Bound:
        weight, output = self.weight.to(scores.unary.dtype), self.output.to(scores.unary.dtype)
        offset = self._offset(scores, self.bias, self.score_weight)

        def bound(beliefs: View) -> Any:
            hidden = torch.addmm(offset, self._vector(beliefs), weight.T)
            value = functional.softplus(hidden) @ output
            return value, lambda: self._tables((hidden.sigmoid() * output) @ weight)

        return bound


class Quadratic(_Dense):
    """T = ½ beliefs·W·beliefs + beliefs·(V·scores + b), where W is `weight`, made symmetric.

    `num_edges` and `with_scores` are as in `MLP`.
    """

    name = "quadratic"

    def __init__(
        self, num_nodes: int, num_states: int = 2, *, num_edges: int = 0, with_scores: bool = False
    ) -> None:
        super().__init__(num_nodes, num_states, num_edges, with_scores)
        size = self._size
        self.weight = nn.Parameter(torch.empty(size, size))
        self.score_weight = nn.Parameter(torch.empty(size, size)) if with_scores else None
        self.bias = nn.Parameter(torch.empty(size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def bind(self, scores: View) -> Bound:
        weight = ((self.weight + self.weight.T) / 2).to(scores.unary.dtype)
        offset = self._offset(scores, self.bias, self.score_weight)

        def bound(beliefs: View) -> Any:
            vector = self._vector(beliefs)
            pull = vector @ weight
            return (vector * (pull / 2 + offset)).sum(1), lambda: self._tables(pull + offset)

        return bound
