import copy
import pickle
import re

import numpy as np
import pytest
import torch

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
    ("build", "message"),
    [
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
