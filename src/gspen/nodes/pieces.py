"""A sample of large graphs that training can afford, whatever their size.

A piece is a union of balls around labelled nodes, as in the samplers of graph networks (Hamilton et
al. 2017). Only its inner nodes are scored, since those at its rim lack some of their edges.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gspen.matrices import Flags, Indices
from gspen.nodes.examples import GraphExamples, Links

PIECE_SIZE = 1 << 14  # links
_MAX_WHOLE_SIZE = 4 * PIECE_SIZE
_SEEDS_AT_ONCE = 64


class _Piece(NamedTuple):
    links: Links
    nodes: Indices  # their numbers in the whole graph
    is_scored: Flags


def affordable(examples: GraphExamples, max_size: int, rng: np.random.Generator) -> GraphExamples:
    """Return graphs and pieces of about `max_size` nodes and links in all, or else all there are.

    Graphs with no node to score are left out. No node is scored twice.
    """
    useful = np.unique(examples.graph_of[examples.is_scored])
    share = min(1.0, max_size / examples.sizes[useful].sum())
    is_large = examples.sizes[useful] > _MAX_WHOLE_SIZE
    small = useful[~is_large]
    small = np.sort(rng.permutation(small)[: int(np.ceil(share * len(small)))])

    graphs = list(small)
    links = [examples.links[graph] for graph in small]
    rows = [examples.rows(small)]
    is_scored = [examples.is_scored[rows[0]]]
    for graph in useful[is_large]:
        own_rows = examples.rows(np.array([graph]))
        pieces = _pieces(examples.links[graph], examples.is_scored[own_rows], rng)
        count = 2 * examples.sizes[graph] if share == 1 else share * examples.sizes[graph]
        for piece in islice(pieces, int(np.ceil(min(count, max_size) / PIECE_SIZE))):
            graphs.append(graph)
            links.append(piece.links)
            rows.append(own_rows[piece.nodes])
            is_scored.append(piece.is_scored)
    sample = examples.with_graphs(links, np.concatenate(rows), examples.weights[graphs])
    return replace(sample, is_scored=np.concatenate(is_scored))


def _pieces(links: Links, is_scored: Flags, rng: np.random.Generator) -> Iterator[_Piece]:
    """Yield pieces until every node that is to be scored has been."""
    num_links = len(links.ends)
    entries = links.ends.ravel(), np.repeat(np.arange(num_links), 2)
    incidence = sparse.csr_array(
        (np.ones(2 * num_links, bool), entries), (len(is_scored), num_links)
    )
    is_due = is_scored.copy()
    while is_due.any():
        is_inner, is_expanded = _grow(links, incidence, rng.permutation(np.flatnonzero(is_due)))
        kept = np.unique(incidence[np.flatnonzero(is_expanded)].indices)
        nodes = np.union1d(links.ends[kept], np.flatnonzero(is_expanded))
        own_links = Links.of(
            len(nodes), np.searchsorted(nodes, links.ends[kept]), links.inputs[kept]
        )
        yield _Piece(own_links, nodes, (is_due & is_inner)[nodes])
        is_due &= ~is_inner


def _grow(links: Links, incidence: sparse.csr_array, seeds: Indices) -> tuple[Flags, Flags]:
    """Search breadth first from the first seeds, and from more wherever that comes to an end.

    Returns:
        The inner nodes; and those with all their links, which adds a part of the last frontier.
    """
    costs = np.diff(incidence.indptr) + 1
    is_inner = np.zeros(len(costs), bool)
    budget = PIECE_SIZE
    for start in range(0, len(seeds), _SEEDS_AT_ONCE):
        frontier = seeds[start : start + _SEEDS_AT_ONCE]
        frontier = frontier[~is_inner[frontier]]
        while len(frontier):
            fits = costs[frontier].cumsum() <= budget
            if not fits.all():
                is_inner[seeds[0]] = True  # Even a hub must get its turn.
                is_expanded = is_inner.copy()
                is_expanded[frontier[fits]] = True
                return (is_inner if budget < PIECE_SIZE else is_expanded), is_expanded
            is_inner[frontier] = True
            budget -= costs[frontier].sum()
            neighbours = np.unique(links.ends[incidence[frontier].indices])
            frontier = neighbours[~is_inner[neighbours]]
    return is_inner, is_inner
