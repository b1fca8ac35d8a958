"""A graph per example as one large graph, which the plain-torch algorithms walk at once."""

from torch import Tensor

from gspen.graph import Graph
from gspen.oracles.contract import Problem
from gspen.oracles.logspace import pin_absent
from gspen.oracles.topology import topology


class Union:
    """A problem over a single topology, and the way to and from its examples.

    Examples that share a graph stay as they are. With a graph each, they become one example of
    their disjoint union, with B·N nodes and B·E edges. Sums, maxima and stopping must be taken
    after `split`, so that they stay each example's own.
    """

    def __init__(self, problem: Problem) -> None:
        polytope, unary, pairwise = problem[:3]
        graph = polytope.graph
        self._is_joined = not isinstance(graph, Graph)
        self._batch = len(unary)
        self.topology = topology(graph) if isinstance(graph, Graph) else topology(graph).union
        self.unary = self.join(pin_absent(polytope, unary))
        self.edge_mask = None if polytope.edge_mask is None else self.join(polytope.edge_mask)
        self.pairwise = pairwise
        if self._is_joined and pairwise.shape[:2] != (1, 1):
            shape = self._batch, graph.num_edges, *pairwise.shape[2:]
            self.pairwise = self.join(pairwise.expand(shape))

    def join(self, values: Tensor) -> Tensor:
        """Return the examples' `values` `[B, M, ...]`, by node, edge or end, as the union's."""
        return values.flatten(0, 1)[None] if self._is_joined else values

    def split(self, values: Tensor) -> Tensor:
        """Undo `join`."""
        if not self._is_joined:
            return values
        return values.reshape(
            self._batch, values.shape[1] // max(self._batch, 1), *values.shape[2:]
        )
