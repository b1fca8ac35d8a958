"""Checks X and y as users hold them: a list of graphs, and a list of labels for each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gspen.base.classes import UNSEEN, Target, check_not_a_feature, check_same_order
from gspen.errors import InputError
from gspen.formats.frames import is_frame
from gspen.graph_data import LABEL_ATTRIBUTE, GraphData, as_graph_data, is_graph
from gspen.matrices import Indices
from gspen.regions import UNKNOWN


def as_graphs(X: object, name: str) -> list[GraphData]:
    """Return the examples as `GraphData`. `name` is what errors call them."""
    if is_graph(X):
        raise InputError(f"{name} must be a list of graphs; for one graph, give [graph]")
    if isinstance(X, str | Mapping | pd.DataFrame) or not isinstance(X, Iterable):
        raise InputError(
            f"{name} must be a list of gspen.GraphData or networkx graphs; got a {type(X).__name__}"
        )
    return [as_graph_data(example, f"{name}[{index}]") for index, example in enumerate(X)]


def as_labels(y: Any, graphs: Sequence[GraphData], name: str) -> pd.Series:
    """Return the labels of all nodes in turn. A graph's may be None, if none is known."""
    if isinstance(y, str | Mapping) or not hasattr(y, "__len__"):
        raise InputError(f"{name} must have a list of labels per graph; got a {type(y).__name__}")
    if len(y) != len(graphs):
        hint = "; for one graph, give [labels]" if len(graphs) == 1 else ""
        raise InputError(f"there are {len(graphs)} graph(s), but {name} has {len(y)} item(s){hint}")
    labels: list[object] = []
    for index, (graph, given) in enumerate(zip(graphs, y, strict=True)):
        labels += _labels_of(graph, given, f"{name}[{index}]")
    return pd.Series(np.fromiter(labels, object, len(labels)), dtype=object, name="label")


def fit_classes(labels: pd.Series) -> Target:
    """Return the classes that training has. Their type is NumPy's, if all have the same."""
    known = labels.dropna().tolist()
    if not known:
        raise InputError("y has no known label")
    is_uniform = set(map(type, known)) in ({bool}, {int}, {float}, {str})
    return Target.fit(labels, np.array(known).dtype if is_uniform else np.dtype(object))


def encode_known(known: object, graphs: Sequence[GraphData], classes: Target) -> Indices:
    """Return the codes of the labels that are given, of which there may be none."""
    if known is None:
        return np.full(sum(map(len, graphs)), UNKNOWN)
    labels = as_labels(known, graphs, "known")
    codes = classes.encode(labels, "known")
    if (codes == UNSEEN).any():
        row = int(np.argmax(codes == UNSEEN))
        ends = np.cumsum([len(graph) for graph in graphs])
        graph = int(np.searchsorted(ends, row, side="right"))
        node = row - ends[graph] + len(graphs[graph])
        raise InputError(
            f"known[{graph}] gives the node {node_ids(graphs[graph])[node]!r:.60} the label "
            f"{labels[row]!r:.60}, which training never saw; the model has {classes.describe()}"
        )
    return codes


def check_no_leak(graphs: Sequence[GraphData], labels: pd.Series) -> None:
    """Refuse a data frame of nodes that still has the column `label` that y was taken from."""
    columns = [
        graph.nodes.get(LABEL_ATTRIBUTE) for graph in graphs if is_frame(graph.nodes) and len(graph)
    ]
    if columns and all(column is not None for column in columns):
        check_not_a_feature(pd.concat(columns), labels, "X's nodes")


def node_ids(graph: GraphData) -> list[str]:
    return graph.ids or list(map(str, range(len(graph))))


def split_by_graph(rows: np.ndarray, graphs: Sequence[GraphData]) -> list[np.ndarray]:
    """Cut an array with a row per node into one for each graph."""
    return np.split(rows, np.cumsum([len(graph) for graph in graphs], dtype=int))[:-1]


def _labels_of(graph: GraphData, given: Any, name: str) -> list[object]:
    if given is None:
        return [None] * len(graph)
    if isinstance(given, Mapping):
        return _labels_by_id(graph, given, name)
    if isinstance(given, str) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list with a label per node; got {given!r:.60}")
    if len(given) != len(graph):
        raise InputError(
            f"{name} has {len(given)} label(s), but its graph has {len(graph)} node(s)"
        )
    if isinstance(given, pd.Series):
        own_index = graph.nodes.index if is_frame(graph.nodes) else node_ids(graph)
        check_same_order(given.index, graph.ids or own_index, name, "its graph's nodes")
    has_plain_list = hasattr(given, "tolist") and getattr(given.dtype, "kind", "") not in ("m", "M")
    labels = given.tolist() if has_plain_list else list(given)
    for node, label in enumerate(labels):
        if isinstance(label, list | set | dict | np.ndarray):
            raise InputError(f"{name}[{node}] is {label!r:.60}, but a node has one label")
    return [label.item() if isinstance(label, np.number | np.str_) else label for label in labels]


def _labels_by_id(graph: GraphData, given: Mapping[object, object], name: str) -> list[object]:
    """Return the labels of a dict such as `networkx.get_node_attributes` gives."""
    by_id = {str(node): label for node, label in given.items()}
    ids = node_ids(graph)
    if missing := by_id.keys() - set(ids):
        raise InputError(f"{name} labels the node {min(missing)!r:.60}, which its graph lacks")
    return _labels_of(graph, [by_id.get(node) for node in ids], name)
