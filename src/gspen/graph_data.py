"""An example of `NodeClassifier`: the features of a graph's nodes, its edges, and theirs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gspen.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

LABEL_ATTRIBUTE = "label"


class GraphData:
    """A graph whose nodes are to be labelled, with the features of its nodes and edges.

    Args:
        nodes: A row per node: an array, a sparse matrix, a data frame, or a list of texts or of
            pictures' paths. Without features, an `[n, 0]` array or a frame with no columns.
        edges: `[E, 2]`: each edge's source and target, as row numbers of `nodes` from 0. It may
            be empty, and may have self-loops and repeated pairs.
        edge_features: A row per edge, in any form that `nodes` may have.
        ids: What the records of predictions call each node. By default, its row number.
        name: What they call the graph.
        directed: False if it means nothing which end of an edge comes first.

    Attributes:
        num_nodes: The number of nodes, which `len` gives too.

    Examples:
        >>> import gspen
        >>> graph = gspen.GraphData(["Name:", "Ada", "Date:"], [(0, 1), (0, 2)], name="form-1")
        >>> graph
        GraphData('form-1', 3 nodes, 2 edges)
        >>> graph.edges.tolist()
        [[0, 1], [0, 2]]
    """

    def __init__(
        self,
        nodes: Any,
        edges: ArrayLike,
        edge_features: Any = None,
        *,
        ids: Sequence[object] | None = None,
        name: str | None = None,
        directed: bool = True,
    ) -> None:
        self.nodes = nodes
        self.num_nodes = _count_rows(nodes, "nodes", "node")
        self.edges = _as_edges(edges, self.num_nodes)
        self.edge_features = edge_features
        self.ids = None if ids is None else [str(node) for node in ids]
        self.name = None if name is None else str(name)
        self.directed = bool(directed)

        if edge_features is not None:
            num_rows = _count_rows(edge_features, "edge_features", "edge")
            if num_rows != len(self.edges):
                raise InputError(
                    f"edge_features has {num_rows} row(s), but there are {len(self.edges)} edge(s)"
                )
        if self.ids is not None:
            _check_ids(self.ids, self.num_nodes)

    def __len__(self) -> int:
        return self.num_nodes

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"GraphData({name}{self.num_nodes} nodes, {len(self.edges)} edges)"


class AttributeGraph(GraphData):
    """One that was a networkx graph. An attribute that it lacks is missing, and no error."""


def is_graph(example: object) -> bool:
    """Return whether this is a `GraphData` or a networkx graph, without importing networkx."""
    marks = ("nodes", "edges", "is_directed", "is_multigraph")
    return isinstance(example, GraphData) or all(hasattr(example, mark) for mark in marks)


def as_graph_data(example: Any, name: str) -> GraphData:
    """Return a `GraphData` as it is, and a networkx graph as one. `name` is what errors call it.

    The attributes of nodes and of edges become data frames, without the nodes' `label`. If no edge
    has an attribute, as in a graph with no edges, `edge_features` is None.
    """
    if isinstance(example, GraphData):
        return example
    if not is_graph(example):
        raise InputError(
            f"{name} must be a gspen.GraphData or a networkx graph; got a {type(example).__name__}"
        )
    rows = {node: row for row, node in enumerate(example.nodes)}
    node_attributes = [
        {key: value for key, value in attributes.items() if key != LABEL_ATTRIBUTE}
        for _, attributes in example.nodes(data=True)
    ]
    edges = list(example.edges(data=True))
    edge_attributes = [attributes for _, _, attributes in edges]
    try:
        return AttributeGraph(
            _attribute_frame(node_attributes, "node"),
            [(rows[source], rows[target]) for source, target, _ in edges],
            _attribute_frame(edge_attributes, "edge") if any(edge_attributes) else None,
            ids=list(rows),
            name=example.name or None,
            directed=example.is_directed(),
        )
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _count_rows(features: Any, name: str, unit: str) -> int:
    if getattr(features, "shape", None):
        return int(features.shape[0])
    if isinstance(features, str | bytes) or not isinstance(features, Sequence):
        without = "; without features, give np.empty((n, 0))" if unit == "node" else ""
        raise InputError(
            f"{name} must have a row per {unit}, as an array, a data frame or a list of texts "
            f"has; got a {type(features).__name__}{without}"
        )
    return len(features)


def _as_edges(edges: ArrayLike, num_nodes: int) -> NDArray[np.int64]:
    form = "edges must be [E, 2], with the row numbers of each edge's two nodes"
    try:
        pairs = np.asarray(edges)
    except ValueError:
        raise InputError(f"{form}; its rows differ in length") from None
    if pairs.ndim and not pairs.size:
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        got = f"shape {list(pairs.shape)}" if pairs.ndim else f"a {type(edges).__name__}"
        hint = ", so transpose it" if pairs.ndim == 2 and len(pairs) == 2 else ""
        raise InputError(f"{form}; got {got}{hint}")
    if pairs.dtype.kind not in "iuf":
        raise InputError(f"{form}; got values such as {pairs[0].tolist()!r:.60}")

    nodes = f"the nodes are 0 to {num_nodes - 1}" if num_nodes else "there are no nodes"
    faults = {
        "has a row number that is not whole": pairs != np.floor(pairs),
        f"names a node that does not exist; {nodes}": (pairs < 0) | (pairs >= num_nodes),
    }
    for cause, is_faulty in faults.items():
        if is_faulty.any():
            edge = int(is_faulty.any(1).argmax())
            raise InputError(f"edge {edge}, {tuple(pairs[edge].tolist())}, {cause}")
    return pairs.astype(np.int64)


def _check_ids(ids: list[str], num_nodes: int) -> None:
    if len(ids) != num_nodes:
        raise InputError(f"ids has {len(ids)} item(s), but there are {num_nodes} node(s)")
    first_rows: dict[str, int] = {}
    for row, node in enumerate(ids):
        if first_rows.setdefault(node, row) != row:
            raise InputError(f"nodes {first_rows[node]} and {row} have the same id, {node!r:.60}")


def _attribute_frame(attributes: Sequence[Mapping[Any, Any]], unit: str) -> "DataFrame":
    """Return a column for each attribute, and the columns `x[0]`, `x[1]`, ... for a vector `x`."""
    import pandas as pd

    columns: dict[str, object] = {}
    for key in dict.fromkeys(key for row in attributes for key in row):
        values = [row.get(key) for row in attributes]
        if any(map(_is_vector, values)):
            vectors = _stack_vectors(values, f"the {unit} attribute {key!r}")
            columns |= {f"{key}[{index}]": column for index, column in enumerate(vectors.T)}
        else:
            columns[str(key)] = values
    return pd.DataFrame(columns, index=range(len(attributes)))


def _is_vector(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _stack_vectors(values: list[Any], name: str) -> NDArray[np.float64]:
    """Return `[rows, length]`, with NaN where a row lacks the attribute."""
    is_given = [value is not None for value in values]
    try:
        given = np.stack(
            [np.asarray(value, float).ravel() for value in values if value is not None]
        )
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be one value, or else equally many numbers wherever it is given"
        ) from None
    vectors = np.full((len(values), given.shape[1]), np.nan)
    vectors[is_given] = given
    return vectors
