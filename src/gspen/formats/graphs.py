"""Graphs, from a table of nodes and a table of edges."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.errors import InputError
from gspen.formats.classes import match_classes, read_classes
from gspen.formats.column_types import FEW_CATEGORIES
from gspen.formats.conversion import Converter
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Features
from gspen.formats.feature_values import read_features
from gspen.formats.frames import is_frame
from gspen.formats.labels import LABELS_OPTION, LabelColumns, expected_headings, requested_labels
from gspen.formats.node_keys import GRAPH, ID, SOURCE, TARGET, NodeKeys
from gspen.formats.notation import Notation
from gspen.formats.opening import OPTIONS, collector_paused, open_sheet, row_format
from gspen.formats.roles import roles_beside, roles_for_model
from gspen.formats.roles.given_types import TypesSpec, type_pairs
from gspen.formats.schema import GraphSchema, Schema
from gspen.formats.sheets.sheet import untyped_fields
from gspen.formats.table import ColumnType, Field, Table, excerpts
from gspen.graph_data import LABEL_ATTRIBUTE, GraphData

_FORMATS = ("csv", "xlsx", "parquet", "jsonl")


@dataclass(frozen=True, eq=False, repr=False)
class GraphDataset:
    """Graphs with the labels of their nodes.

    Attributes:
        X: The graphs, in the order of their first rows. Each has its nodes in the file's order.
        y: For each graph an array of objects: its nodes' labels, with None for an unknown one.
        node_features: The features of all nodes, in the file's order, and the ignored columns.
        edge_features: Those of all edges.
        rows: For each graph its nodes' rows in the file, from 0.
        known: Like y: the labels that a model is given while it is scored on y, or None.
    """

    X: list[GraphData]
    y: list[np.ndarray]
    node_features: Features
    edge_features: Features
    rows: list[list[int]]
    known: list[np.ndarray] | None = None

    @property
    def label_names(self) -> list[str]:
        """The labels that occur, sorted."""
        return sorted({str(label) for labels in self.y for label in labels if label is not None})

    def __repr__(self) -> str:
        return (
            f"GraphDataset({len(self.X)} graphs, {sum(map(len, self.X))} nodes, "
            f"{sum(len(graph.edges) for graph in self.X)} edges, {len(self.label_names)} labels)"
        )


class _Tables(NamedTuple):
    """The two files, and how they refer to each other."""

    nodes: Table
    edges: Table
    keys: NodeKeys
    ends: NDArray[np.int64]  # [edges, 2]: rows of `nodes`


def read_graphs(file: DataFile, *, pictures: bool) -> GraphDataset:
    """Read nodes and edges for training. Each column has one type, in all the graphs."""
    tables = _read_tables(file)
    label = _label_field(tables.nodes, file, ())
    if label is None:
        raise _no_label_error(tables.nodes)
    nodes, edges = _feature_tables(tables, label)
    node_types, edge_types = _split_types(file.types, nodes, edges)
    node_features = _training_features(nodes, node_types, pictures=pictures)
    edge_features = _training_features(edges, edge_types, pictures=pictures)
    return _dataset(tables, node_features, edge_features, read_classes(tables.nodes, label))


@collector_paused()
def read_graphs_for_model(
    file: DataFile,
    schema: GraphSchema,
    classes: Collection[object],
    labels: Literal["unread", "given", "scored"],
) -> GraphDataset:
    """Read nodes and edges with a model's features.

    Args:
        file: With a `truth`, y is read from that, and the nodes' own labels are `known`.
        schema: The model's features.
        classes: Its classes.
        labels: What the nodes' labels are for. One that is "given" must be among the classes.
    """
    tables = _read_tables(file)
    feature_names = [] if schema.nodes is None else schema.nodes.feature_names or []
    label = _label_field(tables.nodes, file, feature_names)
    nodes, edges = _feature_tables(tables, label)
    node_features = _model_features(tables.nodes, nodes, schema.nodes)
    edge_features = _model_features(tables.edges, edges, schema.edges)

    y = np.full(nodes.num_rows, None)
    if label is not None and labels != "unread":
        are_given = labels == "given" or file.truth is not None
        y = match_classes(tables.nodes, label, classes, are_given=are_given)
    elif labels != "unread" and file.truth is None:
        raise _no_label_error(tables.nodes)
    data = _dataset(tables, node_features, edge_features, y)
    if file.truth is None:
        return data
    label_name = LABEL_ATTRIBUTE if label is None else label.name
    truth = _read_truth(file, file.truth, label_name, tables.keys, classes)
    return replace(data, y=[truth[rows] for rows in data.rows], known=data.y)


def _read_tables(file: DataFile) -> _Tables:
    if file.edges is None:
        raise InputError(
            f"{file.path}: the model labels the nodes of graphs, so give their edges with --edges; "
            f"without any, that is a file with only the header {SOURCE},{TARGET}"
        )
    edges_file = _file_beside(file, file.edges, "edges")
    formats = [_checked_format(file), _checked_format(edges_file)]
    file.check_options("a table of nodes", "labels", "types", "encoding", "sheet")
    file.check_options(*OPTIONS[formats[0]], *OPTIONS[formats[1]][1:])

    nodes = _read_table(file, [GRAPH, ID, LABEL_ATTRIBUTE])
    keys = NodeKeys(nodes)
    edges = _read_edges(edges_file)
    ends = keys.find_rows(edges, SOURCE, TARGET)
    is_crossing = np.diff(keys.graph_of[ends], axis=1).ravel() != 0
    if is_crossing.any():
        row = int(is_crossing.argmax())
        first, second = (keys.names[graph] for graph in keys.graph_of[ends[row]])
        raise edges.error(f"the edge joins two graphs, {first!r} and {second!r}", row)
    return _Tables(nodes, edges, keys, ends)


def _file_beside(file: DataFile, path: Path, sheet: str) -> DataFile:
    """Return a file that goes with the nodes'. In their own workbook, it is the named sheet."""
    return DataFile(path, encoding=file.encoding, sheet=sheet if path == file.path else None)


def _checked_format(file: DataFile) -> str:
    file_format = row_format(file)
    if file_format not in _FORMATS:
        raise InputError(
            f"{file.path}: graphs are read from CSV, TSV, xlsx, Parquet or JSON, but this is "
            f"{OPTIONS[file_format][0]}"
        )
    return file_format


def _read_table(file: DataFile, headings: list[str], *, may_be_empty: bool = False) -> Table:
    sheet = open_sheet(file, _checked_format(file), expected_headings(file.labels, headings))
    return sheet.read(may_be_empty=may_be_empty)


def _read_edges(file: DataFile) -> Table:
    is_json = row_format(file) == "jsonl"
    if is_json and all(line.strip() in ("", "[]") for line in file.open_text().lines()):
        return Table(file.path, untyped_fields([SOURCE, TARGET]), [], lambda _: [])
    return _read_table(file, [GRAPH, SOURCE, TARGET], may_be_empty=True)


def _read_truth(
    file: DataFile, path: Path, label_name: str, keys: NodeKeys, classes: Collection[object]
) -> np.ndarray:
    """Return the label that a table of truth gives each node, under either heading, or None."""
    table = _read_table(_file_beside(file, path, "truth"), [GRAPH, ID, LABEL_ATTRIBUTE, label_name])
    label = table.find(label_name) or table.find(LABEL_ATTRIBUTE)
    if label is None:
        raise _no_label_error(table)
    rows = keys.find_rows(table, ID).ravel()
    first_rows: dict[int, int] = {}
    for row, node in enumerate(rows.tolist()):
        if first_rows.setdefault(node, row) != row:
            raise table.error(f"the node is repeated, after {table.place(first_rows[node])}", row)
    truth = np.full(len(keys.graph_of), None)
    truth[rows] = match_classes(table, label, classes, are_given=False)
    return truth


def _label_field(table: Table, file: DataFile, features: Collection[str]) -> Field | None:
    """Return the column that the `labels` option names, or else `label`, unless it is a feature."""
    if file.labels is None:
        field = table.find(LABEL_ATTRIBUTE)
        return None if field in map(table.find, features) else field
    names = requested_labels(table, file.labels).names
    if len(names) > 1:
        raise table.error(f"a node has one label, but {LABELS_OPTION} names {excerpts(names)}")
    return table.by_name[names[0]]


def _no_label_error(table: Table) -> InputError:
    return table.error(
        f"there is no column {LABEL_ATTRIBUTE!r} for the nodes' labels, only "
        f"{excerpts(table.names)}; name theirs with {LABELS_OPTION}"
    )


def _feature_tables(tables: _Tables, label: Field | None) -> tuple[Table, Table]:
    """Return the nodes and the edges, each with only the columns that may be features."""

    def without(table: Table, names: Sequence[str], other: Field | None = None) -> Table:
        taken = [*map(table.find, names), other]
        return replace(table, fields=[field for field in table.fields if field not in taken])

    return without(tables.nodes, [GRAPH, ID], label), without(tables.edges, [GRAPH, SOURCE, TARGET])


def _split_types(
    spec: TypesSpec | None, nodes: Table, edges: Table
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the given types of the nodes' columns, and of the edges'. Both may have a name."""
    types = {str(name): column_type for name, column_type in type_pairs(spec)}
    for name in types:
        if not (nodes.find(name) or edges.find(name)):
            raise InputError(
                f"types names the column {name!r}, which is no feature of {nodes.source} or of "
                f"{edges.source}"
            )
    node_types = {name: types[name] for name in types if nodes.find(name)}
    return node_types, {name: types[name] for name in types if edges.find(name)}


def _training_features(table: Table, types: TypesSpec, *, pictures: bool) -> Features:
    if not table.num_rows:
        return Features(None, [], [], dict.fromkeys(table.names, "empty"))
    roles = roles_beside(table, LabelColumns([], "no labels"), pictures=pictures, types=types)
    if roles.content == "texts":
        # A frame keeps the column's name. And a few words, such as an edge's kind, are no texts.
        (feature,) = roles.features
        are_few = len(set(table.texts(feature.field))) <= FEW_CATEGORIES
        settled: ColumnType = feature.type if are_few else "text"
        field = replace(feature.field, given_type=settled)
        features = [feature._replace(field=field, type=settled)]
        roles = replace(roles, features=features, content="columns")
    if roles.id is not None:  # That of an edge, for which nothing is predicted.
        roles = replace(roles, ignored=roles.ignored | {roles.id.name: "ids"})
    return read_features(table, roles, Converter(table, roles.types, Notation()), None)


def _model_features(whole: Table, candidates: Table, schema: Schema | None) -> Features:
    """Return a model's features: by name from the `whole` table, or else the `candidates`."""
    if schema is None or not whole.num_rows:
        return Features(None, [], [], {})
    table = candidates if schema.feature_names is None else whole
    roles = roles_for_model(table, replace(schema, label_names=[]), None, labelled=False)
    return read_features(table, roles, Converter(table, roles.types, schema.notation), schema)


def _dataset(
    tables: _Tables, node_features: Features, edge_features: Features, y: np.ndarray
) -> GraphDataset:
    """Part the rows of the two tables by their graphs."""
    keys = tables.keys
    positions = np.empty(len(y), np.int64)  # Of each node within its graph.
    for rows in keys.rows:
        positions[rows] = np.arange(len(rows))
    edge_graphs = keys.graph_of[tables.ends[:, 0]]
    counts = np.bincount(edge_graphs, minlength=len(keys.rows))
    edge_rows = np.split(np.argsort(edge_graphs, kind="stable"), np.cumsum(counts)[:-1])

    nodes = np.empty((len(y), 0), np.float32) if node_features.X is None else node_features.X
    graphs = [
        GraphData(
            _take_rows(nodes, rows),
            positions[tables.ends[edges]],
            None if edge_features.X is None else _take_rows(edge_features.X, edges),
            ids=ids,
            name=name,
        )
        for name, ids, rows, edges in zip(keys.names, keys.ids, keys.rows, edge_rows, strict=True)
    ]
    labels = [y[rows] for rows in keys.rows]
    return GraphDataset(graphs, labels, node_features, edge_features, keys.rows)


def _take_rows(X: Any, rows: Sequence[int] | np.ndarray) -> Any:
    if isinstance(X, list):
        return [X[row] for row in rows]
    return X.take(rows).reset_index(drop=True) if is_frame(X) else X[rows]
