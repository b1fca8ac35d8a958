import json
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gspen
from gspen.runtime import CheckpointStore, checkpoints
from gspen.training.optimizer import StageOptimizer
from tests.cli.test_texts_and_rules import call, records, run, write_csv  # noqa: F401 (a fixture)
from tests.runtime.test_resume import interrupt_after

# ruff: noqa: F811 (a test names the fixture that it takes)
SIZES = np.random.default_rng(0).permutation(np.tile([-4.5, 0.5, 5.5], 20))
LEVELS = [{-4.5: 1, 0.5: 2, 5.5: 3}[size] for size in SIZES]
TEAMS = ["=tech" if level == 3 else "billing" for level in LEVELS]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """`sizes.gspen` has a feature, which decides both targets. `bare.gspen` has none."""
    folder = tmp_path_factory.mktemp("targets")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_csv("train.csv", id=range(60), size=SIZES, team=TEAMS, level=LEVELS)
        write_csv("bare.csv", team=TEAMS, level=LEVELS)
        Path("rules.csv").write_text("implies,level=3,team==tech\n")
        command = "train train.csv --targets team,4 --valid train.csv --model unary"
        assert call(patch, f"{command} --metric accuracy --out sizes.gspen") == 0
        assert call(patch, "train bare.csv --targets * --rules rules.csv --out bare.gspen") == 0
    return folder


def check_resumes(run, monkeypatch, command):
    """Stop a training after its third checkpoint. Going on gives the same file, in fewer steps."""
    step, steps = StageOptimizer.step, count()
    monkeypatch.setattr(StageOptimizer, "step", lambda *x: (next(steps), step(*x))[1])
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    run(f"{command} --out whole")
    num_needed, put = next(steps), CheckpointStore.put
    interrupt_after(monkeypatch, 3)
    assert "--resume goes on" in run(f"{command} --out resumed", 130).err
    monkeypatch.setattr(CheckpointStore, "put", put)
    run(f"{command} --out resumed --resume")
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()
    assert next(steps) - 1 == 2 * num_needed


def test_predict_writes_the_records_of_python_and_the_same_as_a_table(run):
    write_csv("new.csv", size=[5.5, -4.5], id=["b", "a"])
    written = records(run("predict sizes.gspen new.csv").out)
    assert [(record["id"], *record["targets"].values()) for record in written] == [
        ("b", "=tech", "3"),
        ("a", "billing", "1"),
    ]
    assert gspen.load("sizes.gspen").predict_records(pd.read_csv("new.csv")) == written
    best = records(run("predict sizes.gspen new.csv --top 1").out)[0]["probabilities"]
    assert {name: list(best[name]) for name in best} == {"team": ["=tech"], "level": ["3"]}

    run("predict sizes.gspen new.csv --out out.csv")
    table = pd.read_csv("out.csv")
    assert table["team"].tolist() == ["'=tech", "billing"]
    assert table["p(level=3)"].tolist() == [x["probabilities"]["level"]["3"] for x in written]


def test_known_cells_are_kept_and_the_rest_of_each_row_is_completed(run):
    write_csv("gaps.csv", level=["3.0", "", "", "1"], team=["", "", "=tech", "=tech"])
    rows = [x["targets"] for x in records(run("predict bare.gspen gaps.csv --known").out)]
    assert rows[0] == rows[2] == {"team": "=tech", "level": "3"}
    assert rows[3] == {"team": "=tech", "level": "1"}
    assert "--known completes" in run("predict bare.gspen gaps.csv").err


def test_evaluate_counts_a_new_class_as_a_miss_and_skips_a_gap(run):
    write_csv("test.csv", size=[5.5, 0.5], team=["=tech", ""], level=[3, 9])
    metrics = json.loads(run("evaluate sizes.gspen test.csv --json").out)
    assert metrics["per_target"] == {"team": 1, "level": 0.5}
    assert (metrics["exact_match"], metrics["accuracy"]) == (0.5, pytest.approx(2 / 3))
    lines = run("evaluate sizes.gspen test.csv --targets level").out.splitlines()
    assert lines[-1].split() == ["|", "level", "|", "0.5000", "|"]


def test_a_model_that_was_fitted_on_an_array_of_numbers_takes_a_file_s_columns(run):
    y = np.array([[1, 10], [2, 20]] * 10)
    gspen.MultiTargetClassifier(model="unary", random_state=0).fit(None, y).save("array.gspen")
    write_csv("numbers.csv", b=["20.0"], a=["1"])
    (record,) = records(run("predict array.gspen numbers.csv --known --targets a,b").out)
    assert list(record["targets"].values()) == [1, 20]


def test_tune_replaces_the_rules_and_report_writes_a_page(run):
    Path("never.csv").write_text("excludes,level=3,team==tech\n")
    run("tune sizes.gspen train.csv --rules never.csv --out ruled.gspen")
    rows = [x["targets"] for x in records(run("predict ruled.gspen train.csv").out)]
    assert {"team": "=tech", "level": "3"} not in rows
    run("report ruled.gspen train.csv --out page.html")
    assert "ruled.gspen on train.csv" in Path("page.html").read_text(encoding="utf-8")


def test_a_stopped_training_goes_on(run, monkeypatch):
    check_resumes(run, monkeypatch, "train bare.csv --targets * --model struct")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict bare.gspen new.csv --known", "new.csv, line 3: column 'team' gives the class"),
        ("predict bare.gspen clash.csv --known", "clash.csv, line 2: it gives 'team=billing'"),
        ("predict bare.gspen bare.csv --targets team", "only with --known"),
        ("predict bare.gspen bare.csv --format conll", "predicts categorical targets"),
        ("evaluate bare.gspen new.csv", "no column for the model's target 'level'"),
        ("evaluate bare.gspen bare.csv --labels team", "--labels is for label sets"),
        ("evaluate bare.gspen bare.csv --edges new.csv", "--edges is for nodes' labels"),
        ("train bare.csv --targets * --out m --scheme BIO", "--scheme is for sequences"),
        ("train bare.csv --targets * --out m --encoder tfidf", "holds neither"),
        ("train bare.csv --targets team --out m --rules rules.csv", "rules.csv: rule"),
        ("train empty.csv --targets * --out m", "empty.csv: the target 'level' has no known"),
    ],
)
def test_a_fault_is_named(run, command, message):
    write_csv("new.csv", team=["billing", "sales"])
    write_csv("clash.csv", team=["billing"], level=[3])
    write_csv("empty.csv", team=["a", "b"], level=["", ""])
    assert message in run(command, 2).err
