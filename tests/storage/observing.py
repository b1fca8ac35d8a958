"""What a stored object shows through the public interface, as JSON.

The records in each folder of `released` were made by these functions, from that release's objects.
"""

import dataclasses
import gc
import json
import os
import runpy
import sys
import warnings
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import gspen

FITTED = (
    *("classes_", "label_names_", "target_names_", "graph_", "scheme_", "tokenizer_"),
    *("n_features_in_", "feature_names_in_", "history_"),
)


def plain(value):
    """The value as JSON. A class, a function or any other object gives its name."""
    if isinstance(value, gspen.Document):
        return {"document": plain(list(value))}
    if isinstance(value, gspen.Graph):
        return {"num_nodes": value.num_nodes, "edges": value.edges.tolist()}
    if isinstance(value, gspen.Recipe | gspen.Stage):
        return plain(dataclasses.asdict(value))
    if isinstance(value, pd.DataFrame):
        return {name: plain([None if pd.isna(x) else x for x in value[name]]) for name in value}
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if sparse.issparse(value):
        return {"sparse": plain(value.toarray())}
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and np.isnan(value):
        return None
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", type(value).__name__)


def assert_agrees(now, then, tolerance, place="record"):
    """Floats may differ by the tolerance, and a dict may have gained keys."""
    if isinstance(then, dict):
        assert isinstance(now, dict), place
        for key, value in then.items():
            assert key in now, f"{place} lacks {key!r}"
            assert_agrees(now[key], value, tolerance, f"{place}.{key}")
    elif isinstance(then, list):
        assert isinstance(now, list), place
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_agrees(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=tolerance, rel=tolerance), place
    else:
        assert now == then, place


def examples(record):
    """A record's X, in the form that its estimator takes."""
    X, takes = record["X"], record["takes"]
    if takes == "matrix":
        return np.array(X)
    if takes == "sparse":
        return sparse.csr_array(np.array(X))
    if takes == "frame":
        return pd.DataFrame(X).astype(record.get("dtypes", {}))
    if takes == "arrays":
        return [np.array(rows) for rows in X]
    if takes == "frames":
        return [pd.DataFrame(columns) for columns in X]
    if takes == "documents":
        return [gspen.Document(sentences) for sentences in X]
    if takes == "graphs":
        return [_graph_data(**graph) for graph in X]
    if takes == "networkx":
        return [_networkx_graph(**graph) for graph in X]
    return X


def _graph_data(nodes, edges, edge_features=None, **options):
    edge_features = edge_features and examples(edge_features)
    return gspen.GraphData(examples(nodes), edges, edge_features, **options)


def _networkx_graph(nodes, edges):
    graph = nx.Graph()
    graph.add_nodes_from(nodes.items())
    graph.add_edges_from(edges)
    return graph


def labels_of(estimator, record, key):
    """A record's "y" or "known", in the form that its estimator takes."""
    labels = record[key]
    if isinstance(labels, dict):
        return pd.DataFrame(labels, dtype=object)
    if key == "known" and isinstance(estimator, gspen.MultiLabelClassifier):
        return np.array(labels, float)
    return labels


def observe_estimator(estimator, record):
    """Its settings and fitted attributes, and what it predicts for the record's examples."""
    X, y = examples(record), labels_of(estimator, record, "y")
    fitted = {name: getattr(estimator, name) for name in FITTED if hasattr(estimator, name)}
    is_tagger = isinstance(estimator, gspen.SequenceTagger)
    method = "predict_marginals" if is_tagger else "predict_proba"
    labels, probabilities = {"score": estimator.score(X, y)}, {}
    if X is not None:
        labels["predict"] = estimator.predict(X)
        probabilities[method] = getattr(estimator, method)(X)
    if is_tagger and estimator.scheme_ is not None:
        labels["predict_entities"] = estimator.predict_entities(X)
    known = labels_of(estimator, record, "known") if "known" in record else None
    if known is not None:
        labels["given_known"] = estimator.predict(X, known=known)
        probabilities["given_known"] = getattr(estimator, method)(X, known=known)
    observed = {
        "class": type(estimator),
        "parameters": estimator.get_params(deep=False),
        "fitted": fitted,
        "labels": labels,
        "probabilities": probabilities,
    }
    if record.get("with_records"):
        observed["records"] = estimator.predict_records(X, known if X is None else None)
    return plain(observed)


@torch.no_grad()
def observe_network(network, record):
    """What each layer of a `user_code.Network` gives."""
    emissions, tags = network.emissions(torch.tensor(record["X"])), torch.tensor(record["y"])
    observed = {}
    for name, crf in network.crfs.items():
        observed[f"crf {name}"] = {
            "forward": crf(emissions, tags, reduction="none"),
            "decode": crf.decode(emissions),
            "marginals": crf.marginals(emissions),
            "topk": crf.topk(emissions, 2),
        }
    for name, head in network.heads.items():
        result = head(emissions, network.pairwise)
        observed[f"head {name}"] = {
            "unary": result.unary,
            "labels": result.labels,
            "loss": head.loss(emissions, network.pairwise, tags),
        }
    return plain(observed)


def observe_program(program, record):
    """What a saved program gives for the record's emissions, tags and mask."""
    return plain(program(*(torch.tensor(record[key]) for key in ("X", "y", "mask"))))


def observe_object(item):
    """A data set's fields, an energy's effect, an estimator's settings, or the object itself."""
    if isinstance(item, torch.nn.Module):
        unary = torch.arange(24.0).sin().view(2, 4, 3)
        with torch.no_grad():
            result = gspen.infer(gspen.Graph.chain(4), unary, torch.eye(3), energy=item)
        return plain({"class": type(item), "unary": result.unary, "value": result.value})
    if hasattr(item, "get_params"):
        return plain({"class": type(item), "parameters": item.get_params(deep=False)})
    if hasattr(item, "label_names"):
        names = ["X", "y", "label_names", "feature_names", "weights", "label_source", "roles"]
        names += ["feature_columns", "ignored", "rules", "ids"]
        return plain({name: getattr(item, name) for name in names if hasattr(item, name)})
    return plain(item)


def run(*words):
    """Run `python -m gspen` in this process, and undo what a program may set for itself."""
    thresholds, command = gc.get_threshold(), ["gspen", *map(str, words)]
    with mock.patch.object(sys, "argv", command), warnings.catch_warnings():
        try:
            runpy.run_module("gspen", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
        finally:
            gc.set_threshold(*thresholds)


def parsed(output):
    """A command's output, line by line."""
    lines = output.splitlines()
    return [json.loads(line) if line.startswith("{") else line for line in lines]
