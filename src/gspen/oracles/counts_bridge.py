"""A batch with counts, as the kernels take it."""

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import count_moves, count_propagation, count_search
from gspen.kernels.count_moves import Counts, Edges
from gspen.kernels.runtime import Array
from gspen.oracles.bridge import array, spread
from gspen.oracles.logspace import pin_absent
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology
from gspen.regions import Scores

_WORK_PER_ENTRY = 20  # A search does about this many times the work of one pass over the tables.


def has_edges(polytope: Polytope, scores: Scores) -> bool:
    """Whether edges score or forbid anything."""
    scored = scores.pairwise is not None or polytope.allowed_pairs is not None
    return scored and polytope.graph.num_edges > 0


def count_arrays(polytope: Polytope) -> Counts:
    """The polytope's counts. Absent nodes are in state 0, so the bounds rise by what they add."""
    counts = polytope.counts
    assert counts is not None
    absent = np.zeros((1, len(counts)), np.int64)
    if polytope.mask is not None:
        labels = torch.where(polytope.mask.cpu(), -1, 0)
        absent = array(counts.totals_of(labels, None))
    matrix = counts.starts, counts.rows, counts.cells, counts.members, *counts.by_cell
    return Counts(*matrix, counts.lower + absent, counts.upper + absent)


class CountedBatch:
    """Scores, edges and counts on the CPU, in float64 so that each kernel is compiled once."""

    def __init__(self, polytope: Polytope, scores: Scores) -> None:
        unary, pairwise = polytope.forbid_entries(scores.map(Tensor.detach))
        self.unary = array(pin_absent(polytope, unary)).astype(np.float64, copy=False)
        self.counts = count_arrays(polytope)
        if not has_edges(polytope, scores):
            nothing = np.zeros((1, 0), np.int64)
            starts = np.zeros((1, unary.shape[1] + 1), np.int64)
            self.edges = Edges(starts, nothing, nothing, nothing > 0, np.zeros((1, 1, 1, 1)))
            return
        _, starts, ends, node_at = topology(polytope.graph).adjacency
        present = np.ones((1, polytope.graph.num_edges), bool)
        if polytope.edge_mask is not None:
            present = array(polytope.edge_mask)
        tables = array(pairwise if pairwise.ndim == 4 else pairwise[..., None, None])
        self.edges = Edges(starts, ends, node_at, present, tables.astype(np.float64, copy=False))

    def allowed_states(self) -> Array:
        """The states `[B, N, K]` that no count rules out by propagation."""
        allowed = count_propagation.narrow(self.unary, self.edges, self.counts)
        return allowed.reshape(self.unary.shape)

    def repair(self, labels: Array, chosen: Array, passes: int = 10) -> Array:
        """Repair and improve the `chosen` labellings in place. Return which keep the counts."""
        return count_moves.repair(self.unary, self.edges, self.counts, labels, chosen, passes)

    def search(self, labels: Array, gaps: Array, multipliers: Array | None) -> None:
        """Improve the labels and their gaps in place, as `gspen.kernels.count_search` says."""
        given = np.zeros((0, 0)) if multipliers is None else multipliers.astype(np.float64)
        work = _WORK_PER_ENTRY * (len(self.counts.cells) + self.edges.present.shape[1])
        arguments = self.unary, self.edges, self.counts, given, labels, gaps
        spread(count_search.search, self.unary.shape, work // self.unary.shape[2] ** 2, *arguments)
