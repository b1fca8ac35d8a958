import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from gspen import GraphData, InputError
from gspen.graph_data import as_graph_data

TEXTS = ["a", "b", "c"]


@pytest.mark.parametrize("nodes", [TEXTS, np.empty((3, 0)), sparse.eye_array(3, format="csr")])
def test_edges_are_kept_as_given_in_int64(nodes):
    graph = GraphData(nodes, [[0.0, 1.0], [1, 0], [2, 2]])
    assert (len(graph), graph.edges.dtype) == (3, np.int64)
    assert graph.edges.tolist() == [[0, 1], [1, 0], [2, 2]]
    assert GraphData(nodes, []).edges.shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [(0, 1), (1, 3)]}, r"edge 1, \(1, 3\), names a node .* 0 to 2"),
        ({"edges": [(-1, 1)]}, "edge 0, .* does not exist"),
        ({"edges": [(0, 1), (0.5, 1)]}, "edge 1, .* not whole"),
        ({"edges": [(0, np.nan)]}, "edge 0, .* not whole"),
        ({"edges": [[0, 1, 2], [1, 2, 0]]}, r"shape \[2, 3\], so transpose it"),
        ({"edges": [("a", "b")]}, "row numbers .* such as"),
        ({"edges": [(0, 1), (2,)]}, "differ in length"),
        ({"edges": None}, "got a NoneType"),
        ({"edge_features": np.ones((2, 1))}, "edge_features has 2 row.* 1 edge"),
        ({"nodes": None}, r"np.empty\(\(n, 0\)\)"),
        ({"ids": [7, 8, "7"]}, "nodes 0 and 2 have the same id, '7'"),
        ({"ids": [7]}, "ids has 1 item"),
    ],
)
def test_a_fault_is_named_with_its_place(arguments, message):
    with pytest.raises(InputError, match=message):
        GraphData(**{"nodes": TEXTS, "edges": [(0, 1)], **arguments})


def test_a_networkx_graph_gives_its_attributes_but_not_its_labels():
    graph = nx.MultiDiGraph()
    graph.add_node("z", label="secret", place=(1, 2), kind="hub")
    graph.add_node(5, kind="leaf")
    graph.add_edge(5, "z", weight=0.5)
    graph.add_edge(5, "z", label="again")
    data = as_graph_data(graph, "X[0]")
    assert (data.ids, data.edges.tolist(), data.directed) == (["z", "5"], [[1, 0], [1, 0]], True)
    assert list(data.nodes) == ["place[0]", "place[1]", "kind"]
    np.testing.assert_equal(data.nodes["place[1]"].to_numpy(), [2, np.nan])
    assert data.edge_features.isna().to_numpy().tolist() == [[False, True], [True, False]]


def test_a_bare_undirected_networkx_graph_has_no_features():
    data = as_graph_data(nx.path_graph(3), "X[0]")
    assert (data.nodes.shape, data.edge_features, data.directed) == ((3, 0), None, False)


def test_a_bad_example_is_named():
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: [1, 2], 1: [3]}, "x")
    with pytest.raises(InputError, match=r"X\[4\]: the node attribute 'x'"):
        as_graph_data(graph, "X[4]")
    with pytest.raises(InputError, match=r"X\[4\] must be a gspen.GraphData .* a list"):
        as_graph_data([], "X[4]")
