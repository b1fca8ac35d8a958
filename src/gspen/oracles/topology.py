"""What the algorithms need to know of a graph's shape, worked out once for each graph."""

from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from gspen.graph import Graph, GraphBatch, cached_with, stack_rows
from gspen.kernels import topology as kernels
from gspen.matrices import Doubles, Indices


class Adjacency(NamedTuple):
    """Graphs as arrays with a row per example, or a single row that all examples share.

    Example b has the row `min(b, len(sizes) - 1)`. Within a row, nodes, edges and ends have the
    numbers that `Topology` gives them. A padding node has no ends, and a padding end is at node 0.
    """

    sizes: Indices  # [B or 1, 2]: the numbers of nodes and edges, without the padding
    starts: Indices  # [B or 1, N + 1]
    ends: Indices  # [B or 1, 2E]
    node_at: Indices  # [B or 1, 2E]


class Topology:
    """A graph's adjacency, by the ends of its edges.

    Edge e has the ends 2e and 2e + 1. Node i's are `ends[starts[i]:starts[i + 1]]`.
    """

    is_mixed = False  # A single graph is a forest or it is not.

    def __init__(self, num_nodes: int, node_at: Indices) -> None:
        self.num_nodes = num_nodes
        self.node_at = node_at
        self.starts, self.ends = _grouped(self.node_at, self.num_nodes)

    @cached_property
    def adjacency(self) -> Adjacency:
        """The graph, as the one row that all examples share."""
        sizes = np.array([[self.num_nodes, len(self.ends) // 2]])
        return Adjacency(sizes, self.starts[None], self.ends[None], self.node_at[None])

    @cached_property
    def tree(self) -> Indices:
        """A spanning forest: a row (node, parent, edge, flipped, depth) per node, deepest first.

        A root's parent is -1. `flipped` is 1 where the node is its edge's second end. Roots are the
        highest nodes, so that no edge of a chain is flipped.
        """
        rows = np.zeros((self.num_nodes, 5), np.int64)
        seen = np.zeros(self.num_nodes, bool)
        kernels.breadth_first(self.starts, self.ends, self.node_at, seen, rows)
        heights = rows[:, 4].max() - rows[:, 4]
        return rows[_grouped(heights, self.num_nodes)[1]]

    @property
    def trees(self) -> Indices:
        """`tree`, as the one row that all examples share."""
        return self.tree[None]

    @cached_property
    def is_forest(self) -> bool:
        if len(self.ends) >= 2 * self.num_nodes:
            return False
        return not kernels.has_cycle(self.node_at, np.arange(self.num_nodes))

    @property
    def forests(self) -> NDArray[np.bool_]:
        """`is_forest`, as the one entry that all examples share."""
        return np.array([self.is_forest])

    @cached_property
    def colours(self) -> list[Indices]:
        """Groups of nodes with no edge inside a group, whose messages can be updated together."""
        colours = np.empty(self.num_nodes, np.int64)
        kernels.colour(self.starts, self.ends, self.node_at, np.full(self.num_nodes, -1), colours)
        return _groups(colours)

    @cached_property
    def ordered(self) -> tuple[Indices, Indices, Indices, Indices]:
        """(starts, splits, ends, node_at), where the ends before a node's split lead downward."""
        rising = self.node_at < self.node_at.reshape(-1, 2)[:, ::-1].ravel()
        bounds, ends = _grouped(2 * self.node_at + rising, 2 * self.num_nodes)
        return self.starts, bounds[1::2].copy(), ends, self.node_at

    @cached_property
    def waves(self) -> list[Indices]:
        """The fewest groups of nodes in which each node comes after its lower neighbours."""
        lengths = np.zeros(self.num_nodes, np.int64)
        kernels.longest_paths(self.starts, self.ends, self.node_at, lengths)
        return _groups(lengths)

    @cached_property
    def forest_shares(self) -> Doubles:
        """For each edge, the share of a few spanning forests that hold it.

        Each forest takes the edges that were used least, until all have been, with ties broken by a
        fixed shuffle. Saved models predict with these shares, so they must never change.
        """
        count = len(self.ends) // 2
        # Sorting each hash with its edge's number in the low bits is a stable argsort, but faster.
        edges = np.arange(count, dtype=np.uint64)
        keys = np.sort((edges * np.uint64(2654435761) << np.uint64(32)) + edges)
        shuffled = keys.astype(np.uint32).astype(np.int64)
        pairs = self.node_at.reshape(-1, 2).astype(np.int32).take(shuffled, axis=0)
        uses = np.zeros(count, np.int64)
        forests = 0
        while not uses.all():
            forests += 1
            leaders = np.arange(self.num_nodes, dtype=np.int32)
            kernels.add_forest(pairs, _grouped(uses, forests)[1], leaders, uses)
        shares = np.empty(count)
        shares[shuffled] = uses / max(forests, 1)
        return shares

    def entropy_weights(self, entropy: str) -> tuple[Doubles, float]:
        """The edges' weights and the crowding, as `gspen.kernels.sweeps` defines them."""
        weights = self.forest_shares if entropy == "tree" else np.ones(len(self.ends) // 2)
        return weights, float(entropy == "regions")


class BatchTopology:
    """The topologies of a graph per example, gathered into arrays with a row per example."""

    def __init__(self, batch: GraphBatch) -> None:
        self.parts = [topology(graph) for graph in batch.graphs]
        self._sizes = batch.sizes
        self._num_nodes = batch.num_nodes
        self._num_edges = batch.num_edges

    @cached_property
    def _node_at(self) -> Indices:
        return stack_rows([part.node_at for part in self.parts], 2 * self._num_edges)

    @cached_property
    def adjacency(self) -> Adjacency:
        """The graphs, a row each."""
        starts = stack_rows([part.starts for part in self.parts], self._num_nodes + 1)
        ends = stack_rows([part.ends for part in self.parts], 2 * self._num_edges)
        return Adjacency(self._sizes, np.maximum.accumulate(starts, 1), ends, self._node_at)

    @cached_property
    def trees(self) -> Indices:
        """Each graph's `tree`, `[B, N, 5]`, followed by its padding nodes as roots."""
        trees = stack_rows([part.tree for part in self.parts], self._num_nodes)
        trees = trees.reshape(len(self.parts), self._num_nodes, 5)  # There may be no parts.
        examples, nodes = np.nonzero(np.arange(self._num_nodes) >= self._sizes[:, :1])
        trees[examples, nodes, 0] = nodes
        trees[examples, nodes, 1] = -1
        return trees

    @cached_property
    def union(self) -> Topology:
        """The graphs side by side. The padding edges are loops, which must be masked."""
        offsets = np.arange(len(self.parts))[:, None] * self._num_nodes
        return Topology(len(self.parts) * self._num_nodes, (self._node_at + offsets).ravel())

    @cached_property
    def forests(self) -> NDArray[np.bool_]:
        """Which graphs are forests, `[B]`."""
        return np.array([part.is_forest for part in self.parts], bool)

    @cached_property
    def is_forest(self) -> bool:
        return bool(self.forests.all())

    @cached_property
    def is_mixed(self) -> bool:
        """Whether some of the graphs are forests, and others have cycles."""
        return not self.is_forest and bool(self.forests.any())

    @cached_property
    def forest_shares(self) -> Doubles:
        """Each graph's `forest_shares`, `[B, E]`, padded with 1."""
        return stack_rows([part.forest_shares for part in self.parts], self._num_edges, 1)

    def entropy_weights(self, entropy: str) -> tuple[Doubles, float]:
        """The edges' weights `[B, E]` and the crowding, as `gspen.kernels.sweeps` defines them."""
        shape = len(self.parts), self._num_edges
        weights = self.forest_shares if entropy == "tree" else np.ones(shape)
        return weights, float(entropy == "regions")


@overload
def topology(graph: Graph) -> Topology: ...
@overload
def topology(graph: GraphBatch) -> BatchTopology: ...
def topology(graph: Graph | GraphBatch) -> Topology | BatchTopology:
    """Return the topology of a graph, or of a graph per example. It is kept with them."""
    if isinstance(graph, Graph):
        return cached_with(graph, _topology_of)
    return cached_with(graph, BatchTopology)


def _topology_of(graph: Graph) -> Topology:
    return Topology(graph.num_nodes, graph.edges.numpy().ravel())


def _grouped(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """Return (starts, order), such that key k is at `order[starts[k]:starts[k + 1]]`."""
    starts = np.zeros(count + 1, np.int64)
    order = np.empty(len(keys), np.int64)
    kernels.group(keys, starts, order)
    return starts, order


def _groups(keys: Indices) -> list[Indices]:
    """Return the places of each key, from 0 to the highest."""
    starts, order = _grouped(keys, int(keys.max()) + 1)
    return np.split(order, starts[1:-1])
