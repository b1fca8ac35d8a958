import copy
import pickle
import re

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from gspen import Graph
from gspen.errors import InputError


@pytest.mark.parametrize(
    ("graph", "nodes", "edges"),
    [
        (Graph(3), 3, []),
        (Graph.chain(1), 1, []),
        (Graph.chain(3), 3, [[0, 1], [1, 2]]),
        (Graph.star(1), 1, []),
        (Graph.star(4, hub=2), 4, [[2, 0], [2, 1], [2, 3]]),
        (Graph.grid(1, 1), 1, []),
        (Graph.grid(2, 3), 6, [[0, 1], [1, 2], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]]),
        (Graph.complete(1), 1, []),
        (Graph.complete(3), 3, [[0, 1], [0, 2], [1, 2]]),
    ],
)
def test_constructors_list_the_documented_edges(graph, nodes, edges):
    assert (graph.num_nodes, graph.num_edges, graph.edges.tolist()) == (nodes, len(edges), edges)
    assert (graph.edges.shape, graph.edges.dtype) == ((len(edges), 2), torch.int64)


@pytest.mark.parametrize(
    "convert", [list, iter, np.uint8, np.asfortranarray, lambda pairs: torch.tensor(pairs).int()]
)
def test_edges_keep_their_order_and_direction(convert):
    assert Graph(200, convert([(199, 1), (0, 1)])).edges.tolist() == [[199, 1], [0, 1]]


def test_a_graph_cannot_be_changed_through_its_edges():
    given = np.array([[0, 1]])
    graph = Graph(3, given)
    given[0, 1] = graph.edges[0, 1] = 2
    assert graph.edges.tolist() == [[0, 1]]


def test_graphs_are_equal_when_nodes_and_directed_edges_are():
    chain = Graph.chain(3)
    twins = {chain, Graph(3, [(0, 1), (1, 2)]), copy.copy(chain), pickle.loads(pickle.dumps(chain))}
    assert len(twins) == 1
    assert chain not in (Graph(4, chain.edges), Graph(3, chain.edges.flip(1)), "chain")


@pytest.mark.parametrize(
    "convert",
    [
        *(np.array, np.bool_, np.triu, np.tril, np.negative, np.ndarray.tolist),
        *(sparse.csr_array, sparse.lil_matrix, torch.tensor),
        lambda matrix: torch.tensor(matrix).to_sparse(),
        lambda matrix: torch.tensor(matrix).bfloat16(),
    ],
)
def test_an_adjacency_matrix_gives_each_of_its_edges_once(convert):
    source = nx.gnm_random_graph(9, 14, seed=0)
    expected = Graph(9, sorted(map(sorted, source.edges)))
    assert Graph.from_adjacency(convert(nx.to_numpy_array(source))) == expected


def test_a_stored_zero_is_no_edge():
    matrix = sparse.coo_array(([0.0, 0.0], ([0, 1], [1, 1])), shape=(3, 3))
    assert Graph.from_adjacency(matrix) == Graph(3)


def test_networkx_nodes_keep_their_numbers_or_are_counted_in_order():
    assert Graph.from_networkx(nx.DiGraph([(2, 0), (0, 1)])) == Graph(3, [(2, 0), (0, 1)])
    named = nx.Graph([("b", "a"), ("a", "c")])
    assert Graph.from_networkx(named) == Graph(3, [(0, 1), (1, 2)])
    assert Graph.from_networkx(named, ["a", "b", "c", "d"]) == Graph(4, [(1, 0), (0, 2)])
    grid = Graph.from_networkx(nx.grid_2d_graph(3, 4))
    assert sorted(grid.edges.tolist()) == sorted(Graph.grid(3, 4).edges.tolist())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph.from_adjacency(np.zeros((2, 3))), "must be square; got [2, 3]"),
        (lambda: Graph.from_adjacency([0, 1]), "must be square; got [2]"),
        (lambda: Graph.from_adjacency([["a"]]), "a square matrix of numbers"),
        (lambda: Graph.from_adjacency(None), "square"),
        (lambda: Graph.from_adjacency(np.eye(2)), "[0, 0] of the adjacency matrix is a self-loop"),
        (
            lambda: Graph.from_adjacency([[0, np.nan], [0, 0]]),
            "[0, 1] of the adjacency matrix is N",
        ),
        (lambda: Graph.from_networkx([(0, 1)]), "must be a networkx graph; got list"),
        (lambda: Graph.from_networkx(nx.Graph([(0, 0)])), "is a self-loop"),
        (lambda: Graph.from_networkx(nx.MultiGraph([(0, 1), (0, 1)])), "repeats an earlier edge"),
        (lambda: Graph.from_networkx(nx.path_graph(2), [0, 1, 1]), "names a node twice"),
        (lambda: Graph.from_networkx(nx.path_graph(2), [0]), "node 1, which nodes does not name"),
        (lambda: Graph.strongest_pairs([[0, 1]], -1), "k must be a whole number, at least 0"),
        (lambda: Graph(0), "num_nodes must be a whole number, at least 1; got 0"),
        (lambda: Graph.chain(2.0), "n must be a whole number"),
        (lambda: Graph.grid(2, -1), "w must be a whole number"),
        (lambda: Graph.star(3, hub=3), "hub 3 does not exist; the nodes are 0 to 2"),
        (lambda: Graph(3, [(0, 1), (1, 3)]), "edge 1, (1, 3), names a node that does not exist"),
        (lambda: Graph(3, [(-1, 0)]), "edge 0, (-1, 0), names a node that does not exist"),
        (lambda: Graph(3, [(1, 1)]), "edge 0, (1, 1), is a self-loop"),
        (lambda: Graph(3, [(0, 1), (1, 2), (1, 0)]), "edge 2, (1, 0), repeats an earlier edge"),
        (lambda: Graph(3, [(0, 1, 2)]), "shape [E, 2]; got [1, 3]"),
        (lambda: Graph(3, [(), ()]), "shape [E, 2]; got [2, 0]"),
        (lambda: Graph(3, [(0, 1), (2,)]), "a list of pairs"),
        (lambda: Graph(3, 2), "a list of pairs"),
        (lambda: Graph(3, [(0.0, 1.0)]), "whole node numbers; got float64"),
        (lambda: Graph(3, torch.ones(1, 2, requires_grad=True)), "whole node numbers; got float32"),
    ],
)
def test_a_bad_graph_is_an_error_that_names_the_cause(build, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build()


@pytest.mark.parametrize("seed", range(5))
def test_from_edge_index_keeps_the_first_of_each_pair_and_no_loops(seed):
    columns = np.random.default_rng(seed).integers(7, size=(2, 60 * seed))
    first = {}
    for column, pair in enumerate(columns.T.tolist()):
        if pair[0] != pair[1]:
            first.setdefault(frozenset(pair), column)
    graph, kept = Graph.from_edge_index(torch.from_numpy(columns), 8)
    assert kept.tolist() == list(first.values())
    assert graph == Graph(8, columns.T[kept.numpy()])


@pytest.mark.parametrize(
    ("edge_index", "message"),
    [
        ([[0, 1], [1, 2], [2, 0]], r"shape \[2, E\]; got \[3, 2\]; transpose"),
        ([[0, 1], [1]], "two equally long rows"),
        ([[0.5], [1.0]], "whole node numbers"),
        ([[0, 3], [1, 3]], r"column 1 of edge_index, \(3, 3\), names a node that does not exist"),
        ([[0, -1], [1, 2]], "column 1 of edge_index"),
    ],
)
def test_from_edge_index_names_the_fault(edge_index, message):
    with pytest.raises(InputError, match=message):
        Graph.from_edge_index(edge_index, 3)
