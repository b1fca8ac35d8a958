"""What the command line does with the nodes of graphs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gspen.base.class_records import figure_cell, json_line, likeliest
from gspen.base.delimited import DELIMITERS, table_line
from gspen.base.file_features import abridged, describe_features, expected_schema, pictures_in
from gspen.base.params import FitData
from gspen.base.pipeline import Record
from gspen.base.task import Task, check_encoder_applies, check_labelled
from gspen.base.tuning import Goal, Tuned
from gspen.errors import InputError
from gspen.formats import DataFile, GraphSchema, Schema
from gspen.formats.dataset import Features
from gspen.formats.graphs import GraphDataset, read_graphs_for_model
from gspen.nodes.params import NodeParams
from gspen.nodes.pipeline import NodePipeline
from gspen.runtime import Runtime


class NodeTask(Task[NodePipeline, GraphDataset]):
    """Each example is a graph, whose nodes and edges come in two tables. A node has one label."""

    estimator = "NodeClassifier"
    pipeline_type = NodePipeline
    dataset_type = GraphDataset
    subject = "nodes' labels"
    options = frozenset({"edges", "known", "labels", "metric", "top", "truth"})

    def describe(self, data: GraphDataset) -> str:
        num_nodes = sum(map(len, data.X))
        num_edges = sum(len(graph.edges) for graph in data.X)
        sizes = f"{len(data.X):,} graph(s), {num_nodes:,} nodes, {num_edges:,} edges"
        if num_unknown := num_nodes - int(_is_known(data.y).sum()):
            sizes += f"; {num_unknown:,} node(s) have no label"
        lines = [sizes, f"labels: {abridged(data.label_names, 'labels')}"]
        lines += [f"nodes, {line}" for line in describe_features(data.node_features)]
        lines += [f"edges, {line}" for line in describe_features(data.edge_features)]
        return "\n  ".join(lines)

    def listed_files(self, data: GraphDataset) -> list[Path]:
        return [*pictures_in(data.node_features.X), *pictures_in(data.edge_features.X)]

    def train(
        self,
        data: GraphDataset,
        file: DataFile,
        valid: DataFile | None,
        options: Mapping[str, Any],
        runtime: Runtime,
    ) -> NodePipeline:
        from gspen.nodes.fitting import fit_pipeline  # It imports scikit-learn.

        check_encoder_applies(options, file.path, data.node_features.X, data.edge_features.X)
        check_labelled(file.path, int(_is_known(data.y).sum()), to_split=valid is None)
        X_val = y_val = None
        if valid is not None:
            schema = GraphSchema(_schema_of(data.node_features), _schema_of(data.edge_features))
            held_out = _read_scored(valid, schema, data.label_names)
            X_val, y_val = held_out.X, held_out.y
        fit_data = FitData(data.X, data.y, None, X_val, y_val)
        return fit_pipeline(NodeParams(**options), fit_data, runtime)

    def predict(
        self,
        pipeline: NodePipeline,
        file: DataFile,
        output_format: str,
        top: int | None,
        *,
        known: bool,
    ) -> Iterator[str]:
        self.check_output(output_format, top)
        whole_file = replace(file, flush=None)  # Any later row may be a node's neighbour.
        data = read_graphs_for_model(
            whole_file, pipeline.schema(), pipeline.classes, "given" if known else "unread"
        )
        by_graph = pipeline.predict_records(data.X, known=data.y if known else None)
        records = [by_graph[index] for index in np.argsort(list(chain(*data.rows)))]
        if output_format in DELIMITERS:
            return _table_lines(records, output_format)
        return (
            json_line(record | {"probabilities": likeliest(record["probabilities"], top)})
            for record in records
        )

    def tune(self, pipeline: NodePipeline, file: DataFile, goal: Goal) -> Tuned[NodePipeline]:
        data = self.read_labelled(pipeline, file)
        return pipeline.tune(data.X, data.y, goal, Runtime(verbose=True), known=data.known)

    def read_labelled(self, pipeline: NodePipeline, file: DataFile) -> GraphDataset:
        return _read_scored(file, pipeline.schema(), pipeline.classes)

    def evaluate(self, pipeline: NodePipeline, data: GraphDataset) -> Mapping[str, Any]:
        return pipeline.evaluate(data.X, data.y, known=data.known)

    def report(self, pipeline: NodePipeline, data: GraphDataset, title: str) -> str:
        from gspen.nodes.report import NodeReport  # It imports matplotlib.

        return NodeReport(pipeline, data.X, data.y, data.known).html(title)


def _is_known(labels: list[np.ndarray]) -> np.ndarray:
    return np.array([label is not None for label in chain(*labels)], bool)


def _schema_of(features: Features) -> Schema | None:
    return None if features.X is None else expected_schema(features, [])


def _read_scored(file: DataFile, schema: GraphSchema, classes: Collection[object]) -> GraphDataset:
    data = read_graphs_for_model(file, schema, classes, "scored")
    check_labelled(file.truth or file.path, int(_is_known(data.y).sum()))
    if data.known is not None and not (_is_known(data.y) & ~_is_known(data.known)).any():
        raise InputError(
            f"{file.path} gives the label of every node of {file.truth}, so none is left to "
            "score; leave the labels of the held-out nodes empty"
        )
    return data


def _table_lines(records: list[Record], output_format: str) -> Iterator[str]:
    """Yield a header, and then each node's graph, id, label, probabilities and confidence."""
    keys = [key for key in ("graph", "id", "label") if key in records[0]]
    headings = [f"p({label})" for label in records[0]["probabilities"]]
    yield table_line([*keys, *headings, "confidence"], output_format)
    for record in records:
        figures = map(figure_cell, [*record["probabilities"].values(), record["confidence"]])
        yield table_line([*(record[key] for key in keys), *figures], output_format)
