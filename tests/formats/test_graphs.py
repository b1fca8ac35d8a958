from pathlib import Path

import pandas as pd
import pytest

import gspen
from gspen import InputError
from gspen.formats import DataFile, GraphSchema
from gspen.formats.graphs import read_graphs_for_model
from tests.formats.test_targets import WRITERS, in_a_folder  # noqa: F401 (a fixture)

NODES = "graph,id,size,label\nb,1,1,x\na,1,2.5,\nb,007,3,y\nc,1,4,x\na,2,5,y\n"
EDGES = "graph,source,target,side\na,2,1,left\nb,1,7.0,right\na,1,1,left\n"


def read(nodes=NODES, edges=EDGES, **options):
    Path("n.csv").write_text(nodes)
    Path("e.csv").write_text(edges)
    return gspen.read("n.csv", edges="e.csv", **options)


def test_interleaved_rows_are_parted_by_their_graphs():
    data = read()
    assert [(x.name, x.ids, x.edges.tolist()) for x in data.X] == [
        ("b", ["1", "007"], [[0, 1]]),
        ("a", ["1", "2"], [[1, 0], [0, 0]]),
        ("c", ["1"], []),
    ]
    assert [x.nodes["size"].tolist() for x in data.X] == [[1, 3], [2.5, 5], [4]]
    assert [x.edge_features["side"].tolist() for x in data.X] == [["right"], ["left"] * 2, []]
    assert [labels.tolist() for labels in data.y] == [["x", "y"], [None, "y"], ["x"]]
    assert data.rows == [[0, 2], [1, 4], [3]]


def test_a_lone_column_of_few_words_is_categories_in_every_graph():
    for graph in read().X:
        assert list(graph.edge_features["side"].cat.categories) == ["left", "right"]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("edges", [[[30.0, 7.0]], []])
def test_any_format_holds_edges_or_none(name, edges):
    Path("n.csv").write_text("Id,Label\n007,1.0\n30,2\n")
    WRITERS[name](pd.DataFrame(edges, columns=["Source", "Target"]), name)
    data = gspen.read("n.csv", edges=name)
    (graph,) = data.X
    assert graph.edges.tolist() == [[1, 0]] * len(edges)
    assert (graph.nodes.shape, graph.edge_features, graph.name) == ((2, 0), None, None)
    assert data.y[0].tolist() == ["1", "2"]


def test_one_workbook_may_hold_both_tables():
    with pd.ExcelWriter("g.xlsx") as book:
        pd.DataFrame({"source": ["b"], "target": ["a"]}).to_excel(book, sheet_name="Edges")
        pd.DataFrame({"id": ["a", "b"], "label": ["x", "y"]}).to_excel(book, sheet_name="people")
    (graph,) = gspen.read("g.xlsx", edges="g.xlsx", sheet="people").X
    assert (graph.edges.tolist(), graph.edge_features) == ([[1, 0]], None)


def test_an_exact_id_wins_and_unique_ids_need_no_graph_among_the_edges():
    data = read("graph,id,label\na,1,x\nb,7,x\nb,007,y\n", "source,target\n007,7\n")
    assert [graph.edges.tolist() for graph in data.X] == [[], [[1, 0]]]


def test_options_name_the_labels_and_the_types_of_either_table():
    data = read(labels="size", types="side=ignore,label=text")
    assert (data.y[0].tolist(), list(data.X[0].nodes)) == (["1", "3"], ["label"])
    assert data.X[0].edge_features is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": NODES + "a,2.0,1,x\n"}, "n.csv, line 7: the id '2' is repeated in graph 'a'.*6"),
        ({"nodes": NODES + "a,,1,x\n"}, "n.csv, line 7: the cell of column 'id' is empty"),
        ({"nodes": "name,label\nu,x\n"}, "n.csv: there is no column 'id'"),
        ({"nodes": NODES.replace("label", "kind")}, "no column 'label' .*--labels"),
        ({"edges": EDGES + "c,1,2,left\n"}, "e.csv, line 5: the target '2' is not .* graph 'c'"),
        ({"edges": EDGES + "d,1,2,left\n"}, "e.csv, line 5: graph 'd' has no node in n.csv"),
        ({"edges": "source,target\n1,2\n"}, "e.csv: there is no column 'graph'"),
        ({"edges": "from,to\n1,2\n"}, "e.csv: there is no column 'source'"),
        ({"nodes": "id,label\n1,x\n"}, "several graphs, but n.csv has no column 'graph'"),
        (
            {"nodes": "graph,id,label\na,1,x\nb,2,x\n", "edges": "source,target\n1,2\n"},
            "e.csv, line 2: the edge joins two graphs, 'a' and 'b'",
        ),
        (
            {"nodes": "id,label\n07,x\n007,x\n", "edges": "source,target\n07,7\n"},
            "line 2: the target '7' is not the id of a node",
        ),
        ({"labels": "size,label"}, "a node has one label"),
        ({"types": "id=text"}, "'id', which is no feature"),
        ({"header": False}, "this is a table of nodes"),
    ],
)
def test_a_fault_is_named_with_its_line(arguments, message):
    with pytest.raises(InputError, match=message):
        read(**arguments)


def read_with_truth(truth, classes):
    read()
    Path("truth.csv").write_text(truth)
    file = DataFile(Path("n.csv"), edges=Path("e.csv"), truth=Path("truth.csv"))
    return read_graphs_for_model(file, GraphSchema(None, None), classes, "scored")


def test_a_table_of_truth_is_scored_and_the_nodes_labels_are_known():
    data = read_with_truth("label,id,graph\nnew,1,a\nx,7,b\n", ["x", "y"])
    assert [labels.tolist() for labels in data.y] == [[None, "x"], ["new", None], [None]]
    assert [labels.tolist() for labels in data.known] == [["x", "y"], [None, "y"], ["x"]]
    with pytest.raises(InputError, match=r"truth.csv, line 3: the node is repeated, after line 2"):
        read_with_truth("label,id,graph\nx,1,a\ny,1,a\n", ["x", "y"])
    with pytest.raises(InputError, match=r"n.csv, line 4: .*'y', which training never saw"):
        read_with_truth("label,id,graph\nx,1,a\n", ["x"])
