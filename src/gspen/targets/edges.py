"""Scores for pairs of classes, where the targets differ in how many classes they have."""

import torch
from torch import Tensor, nn

from gspen.graph import Graph
from gspen.matrices import Indices

_SCALE_UNIT = 0.25  # Log-probabilities span many units, so their scale must move less than a score.


class RaggedTables(nn.Module):
    """A table of its own size for each pair of targets. Only the padded copies are square."""

    def __init__(self, heights: Indices, widths: Indices, num_states: int) -> None:
        super().__init__()
        self.heights, self.widths, self.num_states = heights, widths, num_states
        self.entries = nn.Parameter(torch.zeros(int(heights @ widths)))

    def forward(self) -> Tensor:
        """Return `[tables, K, K]`, padded with 0."""
        states = torch.arange(self.num_states, device=self.entries.device)
        rows, columns = (
            states < states.new_tensor(x)[:, None] for x in (self.heights, self.widths)
        )
        exist = rows[:, :, None] & columns[:, None, :]
        return self.entries.new_zeros(exist.shape).masked_scatter(exist, self.entries)


class TargetEdges(nn.Module):
    """A table for each edge, and the correction to the node scores that goes with the tables.

    Each node's scores hold all that the features tell of it. Once edges join it to nodes whose
    scores hold the same evidence, that would count twice. So each node's evidence gets a scale.
    """

    def __init__(self, graph: Graph, num_classes: Indices) -> None:
        super().__init__()
        first, second = num_classes[graph.edges.numpy()].T
        self.tables = RaggedTables(first, second, int(num_classes.max()))
        self.scales = nn.Parameter(torch.zeros(len(num_classes)))
        self.shifts = nn.Parameter(torch.zeros(int(num_classes.sum())))

    def correction(self, evidence: Tensor, exist: Tensor) -> Tensor:
        """Return what to add to the node scores `[B, N, K]`. `exist` `[N, K]` is not padding."""
        shifts = self.shifts.new_zeros(exist.shape).masked_scatter(exist, self.shifts)
        return _SCALE_UNIT * self.scales[:, None] * evidence + shifts
