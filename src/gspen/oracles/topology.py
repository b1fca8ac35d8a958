"""What the algorithms need to know of a graph's shape, worked out once for each graph."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from gspen.graph import Graph
from gspen.matrices import Doubles, Indices


class Topology:
    """A graph's adjacency, by the ends of its edges.

    Edge e has the ends 2e and 2e + 1. Node i's are `ends[starts[i]:starts[i + 1]]`.
    """

    def __init__(self, graph: Graph) -> None:
        self.num_nodes = graph.num_nodes
        self.node_at: Indices = graph.edges.numpy().ravel()
        self.ends: Indices = np.argsort(self.node_at, kind="stable")
        self.starts: Indices = np.searchsorted(
            self.node_at[self.ends], np.arange(self.num_nodes + 1)
        )

    @cached_property
    def tree(self) -> Indices:
        """A spanning forest: a row (node, parent, edge, flipped, depth) per node, deepest first.

        A root's parent is -1. `flipped` is 1 where the node is its edge's second end. Roots are the
        highest nodes, so that no edge of a chain is flipped.
        """
        node_at = self.node_at.tolist()
        ends = self.ends.tolist()
        starts = self.starts.tolist()
        seen = [False] * self.num_nodes
        rows = []
        for root in reversed(range(self.num_nodes)):
            reached = [] if seen[root] else [(root, -1, 0, 0, 0)]
            seen[root] = True
            for node, _, _, _, depth in reached:  # The list grows as it is read: breadth first.
                for end in ends[starts[node] : starts[node + 1]]:
                    if not seen[child := node_at[end ^ 1]]:
                        seen[child] = True
                        reached.append((child, node, end >> 1, (end ^ 1) & 1, depth + 1))
            rows += reached
        tree = np.array(rows, np.int64)
        return tree[np.argsort(-tree[:, 4], kind="stable")]

    @cached_property
    def is_forest(self) -> bool:
        return 2 * int((self.tree[:, 1] >= 0).sum()) == len(self.ends)

    @cached_property
    def colours(self) -> list[Indices]:
        """Groups of nodes with no edge inside a group, whose messages can be updated together."""
        colour = np.full(self.num_nodes, -1)
        for node in range(self.num_nodes):
            ends = self.ends[self.starts[node] : self.starts[node + 1]]
            taken = set(colour[self.node_at[ends ^ 1]].tolist())
            colour[node] = min(set(range(len(taken) + 1)) - taken)
        return [np.flatnonzero(colour == number) for number in range(colour.max() + 1)]

    @cached_property
    def ordered(self) -> tuple[Indices, Indices, Indices, Indices]:
        """(starts, splits, ends, node_at), where the ends before a node's split lead downward."""
        rising = self.node_at < self.node_at[np.arange(len(self.ends)) ^ 1]
        falling = np.bincount(self.node_at[~rising], minlength=self.num_nodes)
        ends = np.lexsort((rising, self.node_at))
        return self.starts, self.starts[:-1] + falling, ends, self.node_at

    @cached_property
    def waves(self) -> list[Indices]:
        """The fewest groups of nodes in which each node comes after its lower neighbours."""
        starts, splits, ends, node_at = self.ordered
        wave = np.zeros(self.num_nodes, np.int64)
        for node in range(self.num_nodes):
            wave[node] = wave[node_at[ends[starts[node] : splits[node]] ^ 1]].max(initial=-1) + 1
        return np.split(np.argsort(wave, kind="stable"), np.bincount(wave).cumsum()[:-1])

    @cached_property
    def forest_shares(self) -> Doubles:
        """For each edge, the share of a few spanning forests that hold it.

        Each forest takes the edges that were used least, until all have been. Saved models predict
        with these shares, so they must never change. No two costs are equal, which leaves SciPy no
        choice.
        """
        pairs = np.sort(self.node_at.reshape(-1, 2), 1)
        size = (self.num_nodes,) * 2
        pairs = pairs.astype(np.int32)  # SciPy takes no wider indices before 1.17.1.
        count = len(pairs)
        shuffled = np.argsort(np.arange(count) * 2654435761 % 2**32, kind="stable")
        rank = np.argsort(shuffled)
        uses = np.zeros(count)
        forests = 0
        while not uses.all():
            costs = sparse.csr_array((uses * count + rank + 1, tuple(pairs.T)), size)
            uses[shuffled[(minimum_spanning_tree(costs).data.astype(np.int64) - 1) % count]] += 1
            forests += 1
        return uses / max(forests, 1)

    def entropy_weights(self, entropy: str) -> tuple[Doubles, float]:
        """The edges' weights and the crowding, as `gspen.kernels.sweeps` defines them."""
        weights = self.forest_shares if entropy == "tree" else np.ones(len(self.ends) // 2)
        return weights, float(entropy == "regions")


@lru_cache(maxsize=256)
def topology(graph: Graph) -> Topology:
    """Return the topology of a graph, from a cache."""
    return Topology(graph)
