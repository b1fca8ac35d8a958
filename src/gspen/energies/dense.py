"""Energies that read a fixed number of nodes as one vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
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
        self.num_nodes = int(num_nodes)
        self.num_states = int(num_states)
        self.num_edges = int(num_edges)
        self.with_scores = bool(with_scores)
        self._node_size = self.num_nodes * (1 if num_states == 2 else self.num_states)
        self._size = self._node_size + self.num_edges * self.num_states**2

    def _vector(self, view: View, *, of_scores: bool = False) -> Tensor:
        """Return the beliefs or the scores as `[B, size]`."""
        unary = view.unary
        sizes = (*unary.shape[1:], view.pairwise.shape[1] if self.num_edges else 0)
        if sizes != (self.num_nodes, self.num_states, self.num_edges):
            edges = f" and {sizes[2]} edges" if self.num_edges else ""
            raise InputError(f"{self} was given {sizes[0]} nodes of {sizes[1]} states{edges}")
        if self.num_states == 2:
            unary = unary[..., 1] - unary[..., 0] if of_scores else unary[..., 1]
        if not self.num_edges:
            return unary.flatten(1)
        return torch.cat([unary.flatten(1), view.pairwise.flatten(1)], 1)

    def _tables(self, gradient: Tensor) -> Scores:
        """Return a gradient `[B, size]` as tables."""
        batch = len(gradient)
        states = self.num_states
        nodes = gradient[:, : self._node_size]
        edges = gradient[:, self._node_size :]
        if states == 2:
            nodes = torch.stack([torch.zeros_like(nodes), nodes], 2)
        return Scores(
            nodes.reshape(batch, self.num_nodes, states),
            edges.reshape(batch, self.num_edges, states, states) if self.num_edges else None,
        )

    def _offset(self, scores: View, bias: Tensor, weight: Tensor | None) -> Tensor:
        """Return V·scores + b, which does not depend on the beliefs."""
        dtype = scores.unary.dtype
        if weight is None:
            return bias.to(dtype)
        return self._vector(scores, of_scores=True) @ weight.to(dtype).T + bias.to(dtype)


class MLP(_Dense):
    """An energy that reads all the beliefs of a graph through one hidden layer.

    T = w · softplus(W·beliefs + V·scores + b). It starts as a no-op, with w = 0.

    Args:
        num_nodes: The graph's number of nodes.
        num_states: The number of states of a node.
        num_edges: The graph's number of edges, to read the edge beliefs too; or 0.
        with_scores: Whether there is the term V·scores.
        hidden: The number of hidden units.

    References:
        Belanger and McCallum, "Structured Prediction Energy Networks", ICML 2016.

    Examples:
        >>> import gspen, torch
        >>> graph = gspen.Graph.chain(4)
        >>> energy = gspen.energies.MLP(4, num_edges=graph.num_edges, hidden=16)
        >>> gspen.infer(graph, torch.zeros(1, 4, 2), energy=energy).unary[0, :, 1].tolist()
        [0.5, 0.5, 0.5, 0.5]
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
        """Initialise the parameters anew, which makes the energy a no-op again."""
        # A region's beliefs sum to 1, so the fan-in is the number of regions, not of entries.
        nn.init.normal_(self.weight, std=(self.num_nodes + self.num_edges) ** -0.5)
        for parameter in (self.score_weight, self.bias, self.output):
            if parameter is not None:
                nn.init.zeros_(parameter)

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return len(self.bias)

    def bind(self, scores: View) -> Bound:
        weight = self.weight.to(scores.unary.dtype)
        output = self.output.to(scores.unary.dtype)
        offset = self._offset(scores, self.bias, self.score_weight)

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            hidden = torch.addmm(offset, self._vector(beliefs), weight.T)
            value = functional.softplus(hidden) @ output
            return value, lambda: self._tables((hidden.sigmoid() * output) @ weight)

        return value_and_grad


class Quadratic(_Dense):
    """An energy that scores every pair of beliefs, whether or not an edge joins them.

    T = ½ beliefs·W·beliefs + beliefs·(V·scores + b), where W is `weight`, made symmetric. It starts
    as a no-op, with every parameter 0.

    Args:
        num_nodes: The graph's number of nodes.
        num_states: The number of states of a node.
        num_edges: The graph's number of edges, to read the edge beliefs too; or 0.
        with_scores: Whether there is the term V·scores.

    Examples:
        Labels 0 and 2 share no edge, but here the energy keeps them from both being on:

        >>> import gspen, torch
        >>> energy = gspen.energies.Quadratic(3)
        >>> with torch.no_grad():
        ...     energy.weight[0, 2] = energy.weight[2, 0] = -5
        >>> unary = torch.tensor([[[0.0, 2.0], [0.0, 1.0], [0.0, 1.0]]])
        >>> gspen.infer(gspen.Graph.chain(3), unary, energy=energy, temperature=0).labels
        tensor([[1, 1, 0]])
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
        """Initialise the parameters anew, which makes the energy a no-op again."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def bind(self, scores: View) -> Bound:
        weight = ((self.weight + self.weight.T) / 2).to(scores.unary.dtype)
        offset = self._offset(scores, self.bias, self.score_weight)

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            vector = self._vector(beliefs)
            product = vector @ weight
            return (vector * (product / 2 + offset)).sum(1), lambda: self._tables(product + offset)

        return value_and_grad
