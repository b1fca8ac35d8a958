"""From graphs to the features of their nodes and edges."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from gspen.base.inputs import as_features, column_names
from gspen.base.preprocessor import RowPreprocessor
from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.formats import GraphSchema
from gspen.formats.frames import is_frame
from gspen.graph_data import AttributeGraph, GraphData
from gspen.matrices import Floats, Indices, Matrix, is_sparse
from gspen.nodes.examples import GraphExamples, Links
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_indices, check_kind, require
from gspen.storage.state import Saveable, State

NUM_DEGREES = 2  # A node's last features: the links that leave it, and those that reach it.
_MAX_INPUTS = 64
_MIN_FLAGGED_SHARE = 0.01


class GraphFeatures(NamedTuple):
    """Graphs before the stack has scored their nodes. Those with no node are left out."""

    nodes: Matrix  # [n, features], for all graphs in turn
    inputs: Floats  # [n, D]: the few of them that the networks read
    links: list[Links]
    degrees: Floats

    def examples(self, log_probabilities: Floats) -> GraphExamples:
        """Return them as examples that have no labels."""
        unknown = np.full(len(self.degrees), UNKNOWN)
        return GraphExamples(
            labels=unknown,
            weights=np.ones(len(self.links), np.float32),
            links=self.links,
            known=unknown,
            is_scored=np.zeros(len(unknown), bool),
            log_probabilities=log_probabilities,
            inputs=self.inputs,
            degrees=self.degrees,
        )


@dataclass(frozen=True)
class NetworkInputs(Saveable):
    """The features that the edges' network and the energy read, standardised.

    They are few, since those networks have a graph's labels to learn from and no more. What a
    node's other features say reaches them through its probabilities.
    """

    kind = "network-inputs"

    columns: Indices
    scaler: Scaler

    @classmethod
    def fit(cls, features: Matrix, *, keeps_words: bool) -> Self:
        """Take the columns that are least often 0. A text's terms count only if `keeps_words`."""
        count = features.shape[0]
        shares = np.ravel((features != 0).sum(0)) / count
        is_flag = np.ravel((features == 1).sum(0)) / count == shares
        is_useful = (shares > 0.5) | (is_flag & (shares > _MIN_FLAGGED_SHARE))
        is_useful |= keeps_words or len(shares) <= _MAX_INPUTS
        columns = np.sort(np.argsort(-(shares + is_useful), kind="stable")[:_MAX_INPUTS])
        columns = columns[is_useful[columns]] if is_useful.any() else columns[:1]
        return cls(columns, Scaler.fit(features[:, columns], "standard"))

    def transform(self, features: Matrix) -> Floats:
        scaled = self.scaler(features[:, self.columns])
        assert isinstance(scaled, torch.Tensor)
        return scaled.numpy()

    def get_state(self) -> State:
        return {"columns": self.columns, "scaler": self.scaler}

    def check(self) -> None:
        check_kind("the inputs' scaler", self.scaler, Scaler)
        require(not self.scaler.is_sparse, "the inputs' scaler is for sparse rows")
        check_array("the inputs' columns", self.columns, np.int64, self.scaler.num_features)


@dataclass(frozen=True)
class GraphPreprocessor(Saveable):
    """Reads new graphs as those of training were read. None stands for no features."""

    kind = "graph-preprocessor"

    nodes: RowPreprocessor | None
    edges: RowPreprocessor | None
    node_inputs: NetworkInputs
    edge_inputs: NetworkInputs | None

    @classmethod
    def fit(
        cls,
        graphs: Sequence[GraphData],
        encoder: str | os.PathLike[str] | None,
        runtime: Runtime,
    ) -> tuple[Self, GraphFeatures]:
        """Return the preprocessor and the graphs' features. `encoder` is for the nodes."""
        from gspen.base.preprocessor_choice import fit_preprocessor  # It imports scikit-learn.

        nodes = edges = own_features = edge_features = edge_inputs = None
        if (table := _joined(_tables(graphs, "X", "nodes"))) is not None:
            nodes, own_features = fit_preprocessor(table, encoder, None, runtime)
        elif encoder is not None:
            raise InputError(f"encoder={encoder!r} is for texts or pictures, but no node has any")
        if (table := _joined(_tables(graphs, "X", "edge_features"))) is not None:
            edges, edge_features = fit_preprocessor(table, None, None, runtime)
            edge_inputs = NetworkInputs.fit(edge_features, keeps_words=True)
        links = _links(
            graphs, None if edge_inputs is None else edge_inputs.transform(edge_features)
        )
        features, degrees = _with_degrees(own_features, links)
        node_inputs = NetworkInputs.fit(features, keeps_words=False)
        graph_features = GraphFeatures(features, node_inputs.transform(features), links, degrees)
        return cls(nodes, edges, node_inputs, edge_inputs), graph_features

    def transform(self, graphs: Sequence[GraphData], name: str, runtime: Runtime) -> GraphFeatures:
        """Return the graphs' features. `name` is what errors call them."""
        if not any(map(len, graphs)):
            nothing = np.empty((0, self.num_node_inputs), np.float32)
            return GraphFeatures(nothing, nothing, [], nothing[:, 0])
        edge_inputs = None
        edge_features = _transformed(self.edges, graphs, name, "edge_features", runtime)
        if self.edge_inputs is not None:
            edge_inputs = np.empty((0, self.num_edge_inputs), np.float32)
            if edge_features is not None:
                edge_inputs = self.edge_inputs.transform(edge_features)
        links = _links(graphs, edge_inputs)
        own_features = _transformed(self.nodes, graphs, name, "nodes", runtime)
        features, degrees = _with_degrees(own_features, links)
        return GraphFeatures(features, self.node_inputs.transform(features), links, degrees)

    @property
    def num_features(self) -> int:
        """How many features a node has."""
        return NUM_DEGREES + (0 if self.nodes is None else self.nodes.num_features or 0)

    @property
    def num_node_inputs(self) -> int:
        return len(self.node_inputs.columns)

    @property
    def num_edge_inputs(self) -> int:
        return 0 if self.edge_inputs is None else len(self.edge_inputs.columns)

    def schema(self) -> GraphSchema:
        parts = self.nodes, self.edges
        return GraphSchema(*(None if part is None else part.schema([], True) for part in parts))

    def to(self, device: torch.device) -> None:
        if self.nodes is not None:
            self.nodes.to(device)

    def get_state(self) -> State:
        return {
            "nodes": self.nodes,
            "edges": self.edges,
            "node_inputs": self.node_inputs,
            "edge_inputs": self.edge_inputs,
        }

    def check(self) -> None:
        check_kind("the nodes' preprocessor", self.nodes, RowPreprocessor, type(None))
        check_kind("the nodes' inputs", self.node_inputs, NetworkInputs)
        check_indices("the nodes' inputs", self.node_inputs.columns, self.num_features)
        if self.edges is not None or self.edge_inputs is not None:
            check_kind("the edges' preprocessor", self.edges, RowPreprocessor)
            check_kind("the edges' inputs", self.edge_inputs, NetworkInputs)
            assert self.edges is not None
            assert self.edge_inputs is not None
            width = self.edges.num_features or 0
            check_indices("the edges' inputs", self.edge_inputs.columns, width)


def _tables(
    graphs: Sequence[GraphData], name: str, part: str, columns: Sequence[str] | None = None
) -> dict[str, Any]:
    """Return the graphs' `nodes` or `edge_features` by their places, or None for no features.

    A graph that has no rows of them has no say. Those from networkx get all the `columns`, which by
    default are all that any of them has.
    """
    tables, attributes = {}, {}
    for index, graph in enumerate(graphs):
        count, place = len(graph if part == "nodes" else graph.edges), f"{name}[{index}].{part}"
        if count:
            tables[place] = getattr(graph, part)
        if count and isinstance(graph, AttributeGraph):
            attributes[place] = pd.DataFrame(tables[place], index=range(count))
    columns = columns or list(dict.fromkeys(chain(*attributes.values())))
    tables |= {place: frame.reindex(columns=columns) for place, frame in attributes.items()}
    return {
        place: None if tuple(getattr(table, "shape", ()))[1:] == (0,) else table
        for place, table in tables.items()
    }


def _joined(tables: dict[str, Any]) -> Any:
    """Return the rows of all graphs as one X, or None if they have no features."""
    forms = {place: _form(table) for place, table in tables.items()}
    first_place, form = next(iter(forms.items()), ("", "no features"))
    for place, other in forms.items():
        if other != form:
            raise InputError(f"{place} has {other}, but {first_place} has {form}")
    if form == "no features":
        return None
    if form == "texts or pictures":
        return [item for table in tables.values() for item in table]
    if is_frame(tables[first_place]):
        return pd.concat(tables.values(), ignore_index=True)
    matrices = [as_features(table, place) for place, table in tables.items()]
    if any(map(is_sparse, matrices)):
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    return np.concatenate(matrices)


def _form(table: Any) -> str:
    """Return what the features of every graph must agree in, as errors say it."""
    if table is None:
        return "no features"
    if is_frame(table):
        return f"the columns {sorted(column_names(table) or table.columns)}"
    shape = getattr(table, "shape", None) or (len(table), *np.shape(table[0]))
    if len(shape) > 1:
        return f"{shape[1]} numbers per row"
    is_listed = any(isinstance(item, str | os.PathLike | None) for item in table)
    return "texts or pictures" if is_listed else "a vector in place of a row each"


def _transformed(
    preprocessor: RowPreprocessor | None,
    graphs: Sequence[GraphData],
    name: str,
    part: str,
    runtime: Runtime,
) -> Matrix | None:
    """Return the features of all graphs, or None if the model reads none or there are no rows."""
    tables = {} if preprocessor is None else _tables(graphs, name, part, preprocessor.names)
    if preprocessor is None or not tables:
        return None
    for place, table in tables.items():
        if table is None:
            raise InputError(f"{place} has no features, but those of training had")
    place = next(iter(tables)) if len(tables) == 1 else f"{name}[:].{part}"
    return preprocessor.transform(_joined(tables), place, runtime)


def _links(graphs: Sequence[GraphData], inputs: Floats | None) -> list[Links]:
    """Return each graph's links. An edge that has no direction is listed in both."""
    counts = [len(graph.edges) for graph in graphs]
    inputs = np.empty((sum(counts), 0), np.float32) if inputs is None else inputs
    links = []
    for graph, own_inputs in zip(graphs, np.split(inputs, np.cumsum(counts)), strict=False):
        is_link = graph.edges[:, 0] != graph.edges[:, 1]
        ends, own_inputs = graph.edges[is_link], own_inputs[is_link]
        if not graph.directed:
            ends, own_inputs = np.vstack([ends, ends[:, ::-1]]), np.vstack([own_inputs] * 2)
        if len(graph):
            links.append(Links.of(len(graph), ends, own_inputs))
    return links


def _with_degrees(features: Matrix | None, links: list[Links]) -> tuple[Matrix, Floats]:
    """Return the features with the degrees' logarithms added, and each node's number of links."""
    counts = [
        np.column_stack([np.bincount(ends, minlength=one.graph.num_nodes) for ends in one.ends.T])
        for one in links
    ]
    degrees = np.concatenate(counts).astype(np.float32)
    blocks = [np.log1p(degrees)] if features is None else [features, np.log1p(degrees)]
    if is_sparse(features):
        joined = sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    else:
        joined = np.hstack(blocks)
    return joined, degrees.sum(1).clip(min=1)
