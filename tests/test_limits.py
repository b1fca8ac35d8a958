"""Each request here would take many gigabytes, if it were not refused first."""

import itertools

import numpy as np
import pytest
import torch
from scipy import sparse

from gspen import Graph, graph, infer
from gspen.errors import InputError

NODES, EDGES = (f"{name}; the limit is 50,000,000" for name in ("nodes", "edges"))
TABLES = "entries; the limit is 4,294,967,296"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph(10**30), NODES),
        (lambda: Graph(3, np.broadcast_to([0, 1], (10**11, 2))), EDGES),
        (lambda: Graph(3, torch.tensor([0, 1]).expand(10**11, 2)), EDGES),
        (lambda: Graph.chain(10**11), NODES),
        (lambda: Graph.star(10**11), NODES),
        (lambda: Graph.grid(np.int32(2**16), np.int32(2**16)), NODES),
        (lambda: Graph.grid(7000, 7000), f"97,986,000 {EDGES}"),
        (lambda: Graph.complete(np.int32(10**6)), f"499,999,500,000 {EDGES}"),
        (lambda: Graph.from_adjacency(sparse.coo_array((10**11, 10**11))), NODES),
        (lambda: Graph.chow_liu(sparse.coo_array((10**5, 10**7))), "the limit is 100,000"),
        (lambda: Graph.chow_liu(sparse.coo_array((10**9, 1000))), "product is 4,294,967,296"),
        (lambda: Graph.strongest_pairs(np.eye(2, 20_000), 10**9), f"199,990,000 {EDGES}"),
    ],
)
def test_too_large_a_graph_is_refused_with_the_limit(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_an_endless_iterator_of_edges_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_EDGES", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        Graph(3, itertools.repeat((0, 1)))


def test_a_chain_of_two_million_nodes_is_built():
    assert Graph.chain(2_000_000).num_edges == 1_999_999


def test_expanded_tables_are_refused_before_they_are_copied():
    pairwise = torch.zeros(()).expand(100, 999, 1000, 1000)
    with pytest.raises(InputError, match=TABLES):
        infer(Graph.chain(1000), torch.zeros(()).expand(100, 1000, 1000), pairwise)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_shared_table_is_refused_only_once_edge_beliefs_are_read(monkeypatch, temperature):
    monkeypatch.setattr("gspen.regions.MAX_TABLE_ENTRIES", 2 * 4 * 3 * 3 - 1)
    result = infer(Graph.chain(5), torch.zeros(2, 5, 3), torch.eye(3), temperature=temperature)
    assert result.labels.shape == (2, 5)
    with pytest.raises(InputError, match="would have 72 entries; the limit is 71"):
        _ = result.pairwise
