import pickle
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import clone

import gspen
from gspen import GraphData, InputError, NodeClassifier
from gspen.nodes.recipes import node_stages
from gspen.nodes.report import NodeReport

DEFAULT, _ = node_stages("default", "gspen")


def recipe(epochs=1, **options):
    stages = tuple(replace(stage, epochs=epochs) for stage in DEFAULT.stages)
    return replace(DEFAULT, stages=stages, **options)


def quick(**params):
    return NodeClassifier(recipe=recipe(selective=False), random_state=0, **params)


def lone_lamps(count, seed):
    """Lamps show. Another node is lit if just one lamp is beside it, which no edge can tell."""
    rng = np.random.default_rng(seed)
    graphs, labels = [], []
    for _ in range(count):
        adjacency = np.triu(rng.random((24, 24)) < 0.18, 1)
        is_lamp = rng.random(24) < 0.35
        is_lit = (adjacency | adjacency.T).astype(int) @ is_lamp == 1
        features = is_lamp[:, None] + rng.normal(0, 0.1, (24, 1))
        graphs.append(GraphData(features, np.argwhere(adjacency), directed=False))
        labels.append(np.select([is_lamp, is_lit], ["lamp", "lit"], "other"))
    return graphs, labels


@pytest.fixture(scope="module")
def lamps():
    fitted = NodeClassifier(recipe=recipe(8), random_state=0).fit(*lone_lamps(50, 0))
    return fitted, *lone_lamps(30, 1)


def test_the_energy_learns_what_edges_cannot(lamps):
    fitted, X, y = lamps
    struct, whole = (stage["log_loss"] for stage in fitted.history_[1:])
    assert fitted.history_[2]["kept"]
    assert whole < 0.8 * struct
    assert fitted.score(X, y) > 0.9


def test_saving_and_pickling_keep_every_answer(lamps, tmp_path):
    fitted, X, _ = lamps
    fitted.save(tmp_path / "model.gspen")
    for copy in (gspen.load(tmp_path / "model.gspen"), pickle.loads(pickle.dumps(fitted))):
        assert copy.predict_records(X[:3]) == fitted.predict_records(X[:3])
        assert copy.get_params() == clone(fitted).get_params()


def test_the_parts_of_an_explanation_add_up_to_the_log_odds(lamps):
    fitted, X, _ = lamps
    (probabilities,), parts = fitted.predict_proba(X[:1]), fitted.explain(X[:1])
    total = sum(shares[0] for shares in parts.values())
    assert list(parts) == ["nodes", "edges", "energy"]
    np.testing.assert_allclose(special.expit(total), probabilities, atol=1e-6)


def test_known_labels_are_kept_and_are_not_scored(lamps):
    fitted, X, y = lamps
    known = [{0: "lit", 5: "lamp"}, None]
    records = fitted.predict_records(X[:2], known)
    assert [(x["label"], x["confidence"]) for x in records[:6:5]] == [("lit", 1), ("lamp", 1)]
    assert (records[25]["graph"], records[25]["id"]) == ("1", "1")
    per_label = fitted.evaluate(X[:2], y[:2], known=known)["per_label"]
    assert sum(label["support"] for label in per_label.values()) == 46


def test_a_true_label_that_training_never_saw_counts_as_wrong(lamps):
    fitted, X, _ = lamps
    y = [["new", *fitted.predict(X[:1])[0][1:]]]
    metrics = fitted.evaluate(X[:1], y)
    assert (metrics["accuracy"], metrics["exact_match"]) == (pytest.approx(23 / 24), 0)
    assert metrics["per_label"]["new"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


def test_tuning_changes_the_metric_and_no_probability(lamps):
    fitted, X, y = lamps
    tuned = pickle.loads(pickle.dumps(fitted)).tune(X, y, metric="macro_f1")
    assert (
        tuned.score(X, y) == tuned.evaluate(X, y)["macro_f1"] >= fitted.evaluate(X, y)["macro_f1"]
    )
    np.testing.assert_array_equal(tuned.predict_proba(X)[0], fitted.predict_proba(X)[0])


def test_the_report_has_every_section(lamps):
    fitted, X, y = lamps
    page = NodeReport(fitted.pipeline_, X[:4], y[:4], [{0: "lit"}, None, None, None]).html("lamps")
    for text in ("95 nodes", "labels of 1 others", "Strongest attractions", "keeps apart"):
        assert text in page


def test_graphs_without_nodes_or_edges_are_predicted(lamps):
    fitted, *_ = lamps
    X = [GraphData(np.empty((0, 1)), []), GraphData([[1.0], [0.0]], [(1, 1)])]
    assert [labels.tolist()[:1] for labels in fitted.predict(X)] == [[], ["lamp"]]
    assert fitted.predict([]) == []
    assert fitted.predict_proba(X[:1])[0].shape == (0, 3)


def test_one_partly_labelled_graph_needs_no_features():
    graph = nx.planted_partition_graph(3, 40, 0.2, 0.01, seed=0)
    blocks = {node: graph.nodes[node].pop("block") for node in graph}
    known = [{node: block for node, block in blocks.items() if node % 2}]
    fitted = NodeClassifier(model="struct", recipe=recipe(4), random_state=0).fit([graph], known)
    assert fitted.predict([graph], known=known)[0].dtype == np.int64
    assert fitted.score([graph], [blocks], known=known) > 0.85
    # With no label given it can only guess, and says so.
    assert np.mean([record["confidence"] for record in fitted.predict_records([graph])]) < 0.7


def test_a_graph_of_training_may_validate_on_its_other_nodes():
    graph = GraphData(np.empty((90, 0)), [(node, node + 30) for node in range(60)])
    labels = np.tile(np.random.default_rng(0).choice(["a", "b"], 30), 3)
    validates = np.arange(90) >= 60
    y, y_val = [np.where(validates, None, labels)], [np.where(validates, labels, None)]
    fitted = NodeClassifier(model="struct", recipe=recipe(4), random_state=0)
    reordered = GraphData(graph.nodes, graph.edges[::-1])
    assert fitted.fit([graph], y, X_val=[reordered], y_val=y_val).history_[1]["score"] > 0.9


def test_graphs_that_only_look_alike_are_not_given_each_other_s_labels():
    X = [GraphData(np.empty((6, 0)), [(node, node + 1) for node in range(5)])] * 24
    y = [[graph % 2] * 6 for graph in range(24)]
    y_val = [[label, None] * 3 for label in (0, 1) * 3]
    fitted = NodeClassifier(model="struct", recipe=recipe(2), random_state=0)
    first, edges = fitted.fit(X, y, X_val=X[:6], y_val=y_val).history_
    assert edges["log_loss_half_known"] < first["log_loss_half_known"]


def test_an_attribute_that_a_networkx_graph_lacks_is_missing():
    plain, marked = nx.path_graph(4), nx.path_graph(4)
    marked.nodes[0]["bold"], marked.edges[0, 1]["weight"] = 1.0, 2.0
    fitted = quick(model="unary").fit([plain, marked], [list("abab")] * 2)
    np.testing.assert_allclose(
        fitted.predict_proba([plain])[0], fitted.predict_proba([plain, marked])[0], atol=1e-6
    )


def test_a_feature_that_only_names_its_graph_does_not_flatter_validation():
    rng = np.random.default_rng(0)
    X = [GraphData(np.tile(rng.normal(size=3), (12, 1)), []) for _ in range(30)]
    y = [[label] * 12 for label in rng.integers(2, size=30)]
    assert quick(model="unary").fit(X, y).history_[0]["log_loss"] > 0.4


@pytest.mark.parametrize(
    ("nodes", "edges", "labels"),
    [
        (np.eye(4), [], ["same"] * 4),
        (["a b", "b c", "c d", "a d"], [(0, 1), (1, 0), (2, 2)], [True, False, None, True]),
        (pd.DataFrame({"id": [7, 8, 9, 10]}), [(0, 3)], [1.5, np.nan, 2.5, 2.5]),
        (np.empty((140, 0)), [(node, node + 70) for node in range(70)], [*range(70)] * 2),
    ],
    ids=["one class and no edges", "a class seen once", "only a key", "many classes"],
)
def test_unusual_data_trains_and_saves(nodes, edges, labels, tmp_path):
    X = [GraphData(nodes, edges)]
    quick().fit(X, [labels]).save(tmp_path / "model.gspen")
    loaded = gspen.load(tmp_path / "model.gspen")
    assert loaded.classes_.tolist() == sorted(pd.Series(labels).dropna().unique())
    np.testing.assert_allclose(loaded.predict_proba(X)[0].sum(1), 1)


class LastClassBonus:
    def __init__(self, num_classes):
        self.num_classes = num_classes

    def __call__(self, beliefs, scores):
        return 50 * beliefs.unary[..., self.num_classes - 1].sum(1)


def test_an_energy_of_one_s_own_is_kept_and_decides():
    X, y = lone_lamps(2, 0)
    fitted = NodeClassifier(energy=LastClassBonus, recipe=recipe(), random_state=0).fit(X, y)
    assert set(fitted.predict(X)[0]) == {"other"}


PAIR = GraphData([[0.0], [1.0]], [(0, 1)])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (PAIR, ["a", "b"], r"X must be a list of graphs; for one graph, give \[graph\]"),
        ([PAIR], ["a", "b"], r"1 graph\(s\), but y has 2 item\(s\); for one graph"),
        ([PAIR, PAIR], [["a", "b"], ["a"]], r"y\[1\] has 1 label\(s\), but its graph has 2"),
        ([PAIR], [[["a"], ["b"]]], r"y\[0\]\[0\] is \['a'\], but a node has one label"),
        ([PAIR], [{2: "a"}], r"y\[0\] labels the node '2', which its graph lacks"),
        (
            [PAIR],
            [pd.Series(["a", "b"], [1, 0])],
            r"index of y\[0\] has its graph's nodes in another",
        ),
        ([GraphData(pd.DataFrame({"label": ["a", "b"]}), [])], [["a", "b"]], "is what y holds"),
        ([PAIR], [[None, None]], "y has no known label"),
        ([PAIR], [["a", None]], "needs 2 labelled nodes"),
        ([PAIR, np.eye(2)], [["a", "b"]] * 2, r"X\[1\] must be a gspen.GraphData"),
        ([PAIR, GraphData(np.eye(2), [])], [["a", "b"]] * 2, r"X\[1\].nodes has 2 numbers per row"),
        ([PAIR, GraphData([[np.nan]], [])], [["a", "b"], ["a"]], r"X\[1\].nodes\[0, 0\] is NaN"),
        ([PAIR, GraphData([[0.0], [1.0]], [(0, 1)], [[2.0]])], [["a", "b"]] * 2, "edge_features"),
    ],
)
def test_bad_training_data_is_refused_with_its_place(X, y, message):
    with pytest.raises(InputError, match=message):
        quick().fit(X, y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": "dvn"}, "model, for the nodes of graphs, must be one of"),
        ({"metric": "f1"}, "metric must be one of 'accuracy'"),
        ({"recipe": gspen.Recipe(stages=(gspen.Stage(part="scores"),)), "model": "unary"}, "blend"),
    ],
)
def test_settings_of_other_tasks_are_refused(params, message):
    with pytest.raises(InputError, match=message):
        NodeClassifier(**params).fit([PAIR], [["a", "b"]])


def test_a_known_label_that_training_never_saw_is_refused_with_its_place(lamps):
    with pytest.raises(InputError, match=r"known\[1\] gives the node '1' the label 'new', which"):
        lamps[0].predict([PAIR, PAIR], known=[None, ["lit", "new"]])
