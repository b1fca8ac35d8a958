import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gspen
from tests.cli.test_texts_and_rules import call, records, run, write_csv  # noqa: F401 (a fixture)

# ruff: noqa: F811 (a test names the fixture that it takes)
FILES = "nodes.csv --edges edges.csv"
# Each graph is a pair with one label. The first node's colour tells it, and the second's does not.
LABELS = np.random.default_rng(0).choice(["hot", "cold"], 40).tolist()
COLOURS = [{"hot": "red", "cold": "blue"}[label] for label in LABELS]


def write_pairs(name, colours, labels):
    """The first nodes of all pairs come before the second ones."""
    count = len(colours) // 2
    graphs = [f"g{number}" for number in range(count)]
    ids = ["01"] * count + ["02"] * count
    write_csv(f"{name}nodes.csv", graph=graphs * 2, id=ids, colour=colours, label=labels)
    write_csv(f"{name}edges.csv", graph=graphs, source=[1] * count, target=[2] * count)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_pairs("", COLOURS + ["grey"] * 40, LABELS * 2)
        write_pairs("grey-", ["grey"] * 4, ["hot", "cold", "", ""])
        validation = "--valid nodes.csv --valid-edges edges.csv"
        assert call(patch, f"train {FILES} {validation} --model struct --out m.gspen") == 0
    return folder


def test_predict_writes_a_line_per_node_in_the_file_s_order(run):
    written = records(run(f"predict m.gspen {FILES}").out)
    rows = pd.read_csv("nodes.csv", dtype=str)[["graph", "id", "label"]]
    assert [{key: x[key] for key in rows} for x in written] == rows.to_dict("records")
    by_graph = gspen.load("m.gspen").predict_records(gspen.read("nodes.csv", edges="edges.csv").X)
    assert by_graph[::2] + by_graph[1::2] == written

    run(f"predict m.gspen {FILES} --out out.tsv")
    table = pd.read_csv("out.tsv", sep="\t")
    assert list(table) == ["graph", "id", "label", "p(cold)", "p(hot)", "confidence"]
    assert table["p(hot)"].tolist() == [x["probabilities"]["hot"] for x in written]
    best = records(run(f"predict m.gspen {FILES} --top 1").out)
    assert [list(x["probabilities"]) for x in best] == [[label] for label in LABELS * 2]


def test_known_labels_reach_their_neighbours_and_are_not_scored(run):
    files = "grey-nodes.csv --edges grey-edges.csv"
    written = records(run(f"predict m.gspen {files} --known").out)
    assert [x["label"] for x in written] == ["hot", "cold"] * 2

    write_csv("truth.csv", graph=["g1", "g0", "g0"], id=[2, 2, 1], label=["hot"] * 3)
    metrics = json.loads(run(f"evaluate m.gspen {files} --truth truth.csv --json").out)
    assert (metrics["accuracy"], metrics["per_label"]["hot"]["support"]) == (0.5, 2)
    last = run(f"evaluate m.gspen {files} --truth truth.csv").out.splitlines()[-1]
    assert last.replace("|", "").split() == ["hot", "1.0000", "0.5000", "0.6667", "2"]
    tuned = run(f"tune m.gspen {files} --truth truth.csv --metric exact_match --out m.gspen")
    assert "0.5000" in next(line for line in tuned.out.splitlines() if "accuracy" in line)


def test_graphs_without_edges_are_predicted_and_reported(run):
    Path("none.csv").write_text("source,target\n")
    written = records(run("predict m.gspen nodes.csv --edges none.csv").out)
    assert [x["label"] for x in written[:40]] == LABELS
    run("report m.gspen nodes.csv --edges none.csv --out page.html")
    assert "m.gspen on nodes.csv" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m.gspen nodes.csv", "give their edges with --edges"),
        ("predict m.gspen new-nodes.csv --edges new-edges.csv --known", "line 3: column 'label'"),
        ("predict m.gspen plain.csv --edges edges.csv", "'colour'; the header has 'graph', 'id'"),
        (f"predict m.gspen {FILES} --out edges.csv", "would overwrite the input edges.csv"),
        (f"train {FILES} --valid a --valid-edges m.gspen --out m.gspen", "would overwrite"),
        (f"train {FILES} --valid nodes.csv --out m", "--valid-edges"),
        (f"train {FILES} --rules edges.csv --out m", "but this model is for nodes' labels"),
        (f"evaluate m.gspen {FILES} --truth nodes.csv", "none is left to score"),
        (f"tune m.gspen {FILES} --truth m --metric accuracy --out m", "would overwrite"),
        ("evaluate m.gspen - --edges -", "only one of the inputs"),
    ],
)
def test_a_fault_is_named(run, command, message):
    write_pairs("new-", ["red", "grey"], ["hot", "warm"])
    pd.read_csv("nodes.csv")[["graph", "id"]].to_csv("plain.csv", index=False)
    Path("m").touch()
    assert message in run(command, 2).err
