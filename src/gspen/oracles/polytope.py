"""The set of legal beliefs for a batch: a graph, less what is masked or forbidden."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from gspen.counts import CountMatrix
from gspen.graph import Graph, GraphBatch
from gspen.regions import Beliefs, Scores, check_table_size, potts_tables


@dataclass(frozen=True)
class Polytope:
    """The legal beliefs of a batch. Each tensor is boolean, and None if True throughout."""

    graph: Graph | GraphBatch  # with a graph per example, the masks hide the padding
    mask: Tensor | None = None  # [B, N]
    edge_mask: Tensor | None = None  # [B, E]; False at every edge of an absent node
    allowed_states: Tensor | None = None  # [B, N, K]
    allowed_pairs: Tensor | None = None  # shaped as the pairwise scores, or as the Potts weights
    counts: CountMatrix | None = None
    is_unchecked: bool = False  # whether it is yet to be seen that the examples' scores are finite

    @property
    def forbids(self) -> bool:
        """Whether some state or pair of states is not allowed."""
        return self.allowed_states is not None or self.allowed_pairs is not None

    def graph_of(self, example: int) -> Graph:
        """Return an example's own graph, without padding."""
        return self.graph if isinstance(self.graph, Graph) else self.graph.graphs[example]

    def ends(self, device: torch.device) -> Tensor:
        """Return the nodes of each edge, `[B or 1, E, 2]`. Those of a padding edge are (0, 0)."""
        ends = self.graph.edges.to(device)
        return ends[None] if isinstance(self.graph, Graph) else ends

    def links(self, batch: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return every example's edges `[B, E, 2]`, and a copy of which are present `[B, E]`."""
        ends = self.ends(device).expand(batch, -1, -1)
        if self.edge_mask is None:
            return ends, torch.ones(ends.shape[:2], dtype=torch.bool, device=device)
        return ends, self.edge_mask.clone()

    def at_ends(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return nodes' `values` `[..., B, N, K]` at each edge's two ends, `[..., B, E, K]`."""
        first, second = self.graph.edges.to(values.device).unbind(-1)
        if isinstance(self.graph, Graph):
            return values[..., first, :], values[..., second, :]
        examples = torch.arange(len(first), device=values.device)[:, None]
        return values[..., examples, first, :], values[..., examples, second, :]

    def forbid(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """The node and edge tables of `scores`, with -inf wherever they are not allowed."""
        unary, pairwise = self.forbid_entries(scores)
        return unary, pairwise if pairwise.ndim == 4 else potts_tables(pairwise, unary.shape[2])

    def forbid_entries(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """As `forbid`, but Potts weights stay as they are, `[B or 1, E or 1]`."""
        unary = scores.unary
        states = unary.shape[2]
        pairwise = scores.edge_entries
        allowed_pairs = self.allowed_pairs
        if pairwise is None:
            is_potts = allowed_pairs is not None and allowed_pairs.ndim == 2
            pairwise = unary.new_zeros((1, 1) if is_potts else (1, 1, states, states))
        elif pairwise.ndim == 4:
            allowed_pairs = self._allowed_tables(states)
        elif allowed_pairs is not None and allowed_pairs.ndim == 4:
            pairwise = potts_tables(pairwise, states)
        if self.allowed_states is not None:
            unary = torch.where(self.allowed_states, unary, -math.inf)
        if allowed_pairs is not None:
            pairwise = torch.where(allowed_pairs, pairwise, -math.inf)
        return unary, pairwise

    def _allowed_tables(self, states: int) -> Tensor | None:
        """`allowed_pairs`, with a flag for each pair of states."""
        if self.allowed_pairs is None or self.allowed_pairs.ndim == 4:
            return self.allowed_pairs
        return potts_tables(self.allowed_pairs, states, elsewhere=True)

    def given(self, possible: Tensor) -> "Polytope":
        """The part that keeps to the `possible` states `[B, N, K]`."""
        return replace(self, allowed_states=_all_of(possible, self.allowed_states))

    def cpu(self) -> "Polytope":
        flags = self.mask, self.edge_mask, self.allowed_states, self.allowed_pairs
        mask, edge_mask, states, pairs = (None if table is None else table.cpu() for table in flags)
        return Polytope(self.graph, mask, edge_mask, states, pairs, self.counts)

    def usable_states(self) -> Tensor | None:
        """Where node beliefs are neither masked nor forbidden. It broadcasts to `[B, N, K]`."""
        return _all_of(self.allowed_states, None if self.mask is None else self.mask[..., None])

    def possible_states(self, like: Tensor) -> Tensor:
        """`usable_states` in full, with the shape and device of `like` `[B, N, K]`."""
        everywhere = torch.ones_like(like, dtype=torch.bool)
        return everywhere if (usable := self.usable_states()) is None else everywhere & usable

    def usable_pairs(self, num_states: int) -> Tensor | None:
        """Where edge beliefs `[B, E, K, K]` are neither masked nor forbidden, nor their states."""
        present = None if self.edge_mask is None else self.edge_mask[..., None, None]
        allowed_pairs = self._allowed_tables(num_states)
        if (states := self.allowed_states) is None:
            return _all_of(allowed_pairs, present)
        first, second = self.at_ends(states)
        both = first[..., :, None] & second[..., None, :]
        return _all_of(allowed_pairs, present, both)

    def blank_nodes(self, table: Tensor) -> Tensor:
        """`table` `[B, N, K]`, with 0 at absent nodes."""
        return table if self.mask is None else torch.where(self.mask[..., None], table, 0)

    def blank_edges(self, table: Tensor) -> Tensor:
        """`table` `[B, E, K, K]`, with 0 at absent edges."""
        if self.edge_mask is None:
            return table
        return torch.where(self.edge_mask[..., None, None], table, 0)

    def vertex(self, labels: Tensor, like: Tensor) -> Beliefs:
        """A labelling `[B, N]` as one-hot beliefs, with the shape and type of `like`."""
        unary = self.one_hot(labels, like)
        return Beliefs(unary, lambda: self.products(unary), lambda: self.same(labels).to(like))

    def same(self, labels: Tensor) -> Tensor:
        """Which edges `[B, E]` are present, and join two nodes that have the same label."""
        equal = torch.eq(*self.at_ends(labels[..., None]))[..., 0]
        return equal if self.edge_mask is None else equal & self.edge_mask

    def one_hot(self, labels: Tensor, like: Tensor) -> Tensor:
        """Labellings `[..., B, N]` as node beliefs `[..., B, N, K]`."""
        states = like.shape[2]
        if states == 2:  # Scattering along so short an axis is ten times as slow.
            on = labels.to(like.dtype)
            return self.blank_nodes(torch.stack([1 - on, on], -1))
        zeros = like.new_zeros(*labels.shape, states)
        return self.blank_nodes(zeros.scatter_(-1, labels[..., None], 1.0))

    def products(self, unary: Tensor) -> Tensor:
        """The edge beliefs `[..., B, E, K, K]` of independent nodes, such as a labelling's."""
        check_table_size(unary.shape[:-2].numel(), self.graph.num_edges, unary.shape[-1])
        first, second = self.at_ends(unary)
        return self.blank_edges(first[..., :, None] * second[..., None, :])

    def terms(self, tables: tuple[Tensor, Tensor | None], labels: Tensor) -> tuple[Tensor, Tensor]:
        """What each node `[B, N]` and each edge `[B, E]` scores under a labelling."""
        unary, pairwise = tables
        nodes = self.blank_nodes(unary.gather(2, labels[..., None]))[..., 0]
        if pairwise is None:
            return nodes, nodes.new_zeros(len(nodes), self.graph.num_edges)
        if pairwise.ndim == 2:  # Potts weights
            return nodes, torch.where(self.same(labels), pairwise, 0)
        first, second = (end[..., 0] for end in self.at_ends(labels[..., None]))
        # Indexing a shared table, unlike gathering from an expanded one, keeps its gradient small.
        examples, edges = (torch.arange(size, device=labels.device) for size in pairwise.shape[:2])
        chosen = pairwise[examples[:, None], edges, first, second]
        return nodes, self.blank_edges(chosen[..., None, None])[..., 0, 0]

    def score(self, scores: Scores, labels: Tensor) -> Tensor:
        """⟨scores, labelling⟩, `[B]`."""
        nodes, edges = self.terms((scores.unary, scores.edge_entries), labels)
        return nodes.sum(1) + edges.sum(1)


def _all_of(*flags: Tensor | None) -> Tensor | None:
    given = [table for table in flags if table is not None]
    return reduce(torch.logical_and, given) if given else None
