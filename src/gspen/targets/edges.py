"""Scores for pairs of classes, where the targets differ in how many classes they have."""

import numpy as np
import torch
from torch import Tensor, nn

from gspen.graph import Graph
from gspen.matrices import Floats, Indices
from gspen.regions import UNKNOWN
from gspen.training.examples import RowExamples

_PSEUDO_COUNT = 0.5
_SCALE_UNIT = 0.25  # Log-probabilities span many units, so their scale must move less than a score.


class RaggedTables(nn.Module):
    """A table of its own size for each pair of targets. Only the padded copies are square."""

    def __init__(self, heights: Indices, widths: Indices, num_states: int) -> None:
        super().__init__()
        self.heights, self.widths, self.num_states = heights, widths, num_states
        self.entries = nn.Parameter(torch.zeros(int(heights @ widths)))

    def forward(self, offsets: Tensor | float = 0.0) -> Tensor:
        """Return `[tables, K, K]`, padded with 0. `offsets` are added to the entries."""
        states = torch.arange(self.num_states, device=self.entries.device)
        rows, columns = (
            states < states.new_tensor(x)[:, None] for x in (self.heights, self.widths)
        )
        exist = rows[:, :, None] & columns[:, None, :]
        return self.entries.new_zeros(exist.shape).masked_scatter(exist, self.entries + offsets)


class TargetEdges(nn.Module):
    """A table for each edge, and the correction to the node scores that goes with the tables.

    A table is a multiple of the pairs' `associations`, plus a free score for each pair. The
    multiple learns at once what rare pairs would each take long to, such as that they never occur.

    Each node's scores hold all that the features tell of it. Once edges join it to nodes whose
    scores hold the same evidence, that would count twice. So each node's evidence gets a scale.
    """

    associations: Tensor
    edge_of_pair: Tensor

    def __init__(self, graph: Graph, num_classes: Indices, associations: Floats) -> None:
        super().__init__()
        first, second = num_classes[graph.edges.numpy()].T
        edge_of_pair = np.repeat(np.arange(graph.num_edges), first * second)
        self.register_buffer("edge_of_pair", torch.from_numpy(edge_of_pair), persistent=False)
        self.register_buffer("associations", torch.from_numpy(associations), persistent=False)
        self.strengths = nn.Parameter(torch.zeros(graph.num_edges))
        self.pairs = RaggedTables(first, second, int(num_classes.max()))
        self.scales = nn.Parameter(torch.zeros(len(num_classes)))
        self.shifts = nn.Parameter(torch.zeros(int(num_classes.sum())))

    def tables(self) -> Tensor:
        """Return the edges' scores `[E, K, K]`."""
        return self.pairs(self.strengths[self.edge_of_pair] * self.associations)

    def correction(self, evidence: Tensor, exist: Tensor) -> Tensor:
        """Return what to add to the node scores `[B, N, K]`. `exist` `[N, K]` is not padding."""
        shifts = self.shifts.new_zeros(exist.shape).masked_scatter(exist, self.shifts)
        return _SCALE_UNIT * self.scales[:, None] * evidence + shifts


def count_pairs(graph: Graph, num_classes: Indices) -> int:
    """Return how many pairs of classes all edges have."""
    return int(num_classes[graph.edges.numpy()].prod(1).sum())


def measure_associations(graph: Graph, num_classes: Indices, examples: RowExamples) -> Floats:
    """Return the pointwise mutual information of each edge's pairs of classes, in order.

    One row of each pair is shared out as if the classes were independent (absolute discounting: Ney
    et al. 1994). So a pair that a single row has is like one that never occurs.
    """
    associations = [np.zeros(0)]
    for ends in graph.edges.numpy():
        labels, shape = examples.labels[:, ends], tuple(num_classes[ends])
        is_known = (labels != UNKNOWN).all(1)
        pairs = np.ravel_multi_index(tuple(labels[is_known].T), shape)
        num_rows = np.bincount(pairs, minlength=np.prod(shape)).reshape(shape)
        weights = np.bincount(pairs, examples.weights[is_known], num_rows.size).reshape(shape)
        kept = weights * (1 - 1 / np.maximum(num_rows, 1))
        independent = np.outer(weights.sum(1) + _PSEUDO_COUNT, weights.sum(0) + _PSEUDO_COUNT)
        independent /= independent.sum()
        joint = kept + (weights.sum() - kept.sum() + _PSEUDO_COUNT) * independent
        associations.append(np.log(joint / joint.sum() / independent).ravel())
    return np.concatenate(associations, dtype=np.float32)
