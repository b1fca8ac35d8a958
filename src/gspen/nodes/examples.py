"""Graphs as the model reads them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from gspen.graph import Graph
from gspen.matrices import Flags, Floats, Indices
from gspen.regions import UNKNOWN
from gspen.training.examples import Examples

_MAX_BATCH_SIZE = 1 << 15  # nodes and edges, unless one graph has more


@dataclass(frozen=True)
class Links:
    """A graph's edges as they are listed, without self-loops. Several may join the same pair.

    Attributes:
        graph: It has one edge for each such pair.
        ends: `[L, 2]`: each link's source and target.
        inputs: `[L, F]`: what the networks read of each.
        edges: `[L]`: each link's edge of the graph.
        is_reversed: `[L]`: whether that edge runs the other way.
    """

    graph: Graph
    ends: Indices
    inputs: Floats
    edges: Indices
    is_reversed: Flags

    @classmethod
    def of(cls, num_nodes: int, ends: Indices, inputs: Floats) -> Self:
        """Return the links of these edges. Their order does not matter to the graph."""
        keys, edges = np.unique(ends.min(1) * num_nodes + ends.max(1), return_inverse=True)
        graph = Graph(num_nodes, np.column_stack(np.divmod(keys, num_nodes)))
        return cls(graph, ends, inputs, edges, ends[:, 0] > ends[:, 1])

    @property
    def size(self) -> int:
        """The nodes and the links together, with which the cost of inference grows."""
        return self.graph.num_nodes + len(self.ends)


@dataclass(frozen=True)
class GraphExamples(Examples):
    """An example is a graph of at least one node. Each array has a row per node of all graphs.

    Attributes:
        labels: Each node's class, or UNKNOWN.
        known: The classes that inference is given, or UNKNOWN.
        is_scored: Whether a node's label counts in a loss or a metric, or may only be revealed.
        log_probabilities: `[n, K]`: the stack's, from each node alone.
        inputs: `[n, D]`: the features that the networks read.
        degrees: Each node's links, and at least 1. In a piece of a graph, those in the whole.
    """

    labels: Indices
    links: list[Links]
    known: Indices
    is_scored: Flags
    log_probabilities: Floats
    inputs: Floats
    degrees: Floats

    @cached_property
    def num_nodes(self) -> Indices:
        """Each graph's number of nodes."""
        return np.array([links.graph.num_nodes for links in self.links], np.int64)

    @cached_property
    def sizes(self) -> Indices:
        return np.array([links.size for links in self.links], np.int64)

    @cached_property
    def starts(self) -> Indices:
        """Each graph's first row."""
        return self.num_nodes.cumsum() - self.num_nodes

    @cached_property
    def graph_of(self) -> Indices:
        """Each node's graph."""
        return np.repeat(np.arange(len(self)), self.num_nodes)

    def rows(self, indices: Indices) -> Indices:
        counts = self.num_nodes[indices]
        shifts = self.starts[indices] - (counts.cumsum() - counts)
        return np.arange(counts.sum()) + np.repeat(shifts, counts)

    def subset(self, indices: Indices) -> Self:
        links = [self.links[index] for index in indices]
        return self.with_graphs(links, self.rows(indices), self.weights[indices])

    def with_graphs(self, links: list[Links], rows: Indices, weights: Floats) -> Self:
        """Return other graphs, whose nodes are these `rows`."""
        return replace(
            self,
            links=links,
            weights=weights,
            labels=self.labels[rows],
            known=self.known[rows],
            is_scored=self.is_scored[rows],
            log_probabilities=self.log_probabilities[rows],
            inputs=self.inputs[rows],
            degrees=self.degrees[rows],
        )

    def with_none_known(self) -> Self:
        return replace(self, known=np.full_like(self.known, UNKNOWN))

    def with_half_known(self) -> Self:
        """Give a seeded half of the scored labels and all the others, and score the rest."""
        scored = np.random.default_rng(0).permutation(np.flatnonzero(self.is_scored))
        is_scored = self.is_scored.copy()
        is_scored[scored[: len(scored) // 2]] = False
        is_given = ~is_scored & np.isin(self.labels, range(self.log_probabilities.shape[1]))
        return replace(self, known=np.where(is_given, self.labels, self.known), is_scored=is_scored)

    def batch_indices(self, size: int, *, shuffle: bool = False) -> list[Indices]:
        """Return batches of graphs of similar sizes, so that little of each is padding."""
        order = self._order(shuffle)
        scales = np.log2(self.sizes[order]).astype(int) // 2
        batches = []
        for scale in np.unique(scales):
            graphs = order[scales == scale]
            count = np.clip(_MAX_BATCH_SIZE // self.sizes[graphs].max(), 1, size)
            batches += np.array_split(graphs, -(-len(graphs) // count))
        if shuffle:
            batches = [batches[index] for index in torch.randperm(len(batches))]
        return batches
