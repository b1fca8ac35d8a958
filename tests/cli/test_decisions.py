import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gspen
from tests.cli.test_texts_and_rules import (  # noqa: F401 (fixtures)
    SETS,
    TEXTS,
    originals,
    records,
    run,
    write_csv,
)

# ruff: noqa: F811 (a test names the fixture that it takes)
NAMES = ["007", "=sum", "hard rock"]


def test_python_gives_the_records_and_the_metrics_of_the_commands(run):
    sets = [["new", *SETS[0]], *SETS[1:]]
    write_csv("new.csv", id=range(30), body=TEXTS, labels=map(json.dumps, sets))
    classifier = gspen.load("texts.gspen")
    written = records(run("predict texts.gspen new.csv").out)
    assert classifier.predict_records(pd.read_csv("new.csv")[["id", "body"]]) == written
    with pytest.warns(UserWarning, match="unseen in training"):
        metrics = classifier.evaluate(TEXTS, sets)
    assert metrics == json.loads(run("evaluate texts.gspen new.csv --json").out)

    run("predict texts.gspen new.csv --out out.csv")
    assert pd.read_csv("out.csv")["confidence"].tolist() == [x["confidence"] for x in written]
    assert gspen.read("out.csv").y.sum() == sum(len(record["labels"]) for record in written)


def test_tune_may_replace_its_model_and_prints_the_trade(run):
    printed = run("tune texts.gspen test.csv --precision 0.7 --out texts.gspen").out
    assert all(word in printed for word in ("before", "after", "precision", "recall", "macro_f1"))
    assert gspen.load("texts.gspen").pipeline_.tuning.precision == 0.7

    Path("rules.csv").write_text("excludes,007,hard rock\n")
    run("tune texts.gspen test.csv --rules rules.csv --metric macro_f1 --out ruled.gspen")
    for record in records(run("predict ruled.gspen test.csv").out):
        assert not {"007", "hard rock"} <= set(record["labels"])
    run("report ruled.gspen test.csv --out report.html")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("test.csv --out texts.gspen", "needs a metric"),
        ("test.csv --metric f1 --out test.csv", "would overwrite"),
        ("test.csv --rules rules.csv --out texts.gspen", "rules.csv: rule"),
        ("wrong.csv --precision 0.99 --out texts.gspen", "cannot be reached"),
    ],
)
def test_a_failed_tune_leaves_the_files(run, options, message):
    Path("rules.csv").write_text("implies,absent,007\n")
    write_csv("wrong.csv", body=TEXTS, labels=map(json.dumps, SETS[::-1]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"tune texts.gspen {options}", code=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("columns", "known"),
    [
        ({"labels": ["007", "", "007|hard rock"]}, [[1, None, None], [None] * 3, [1, None, 1]]),
        ({"labels": ["", "", ""]}, [[None] * 3] * 3),
        (
            {"labels": ['{"007": 0}', "", '{"=sum": 1}']},
            [[0, None, None], [None] * 3, [None, 1, None]],
        ),
        ({"hard rock": [1, "", 1]}, [[None, None, 1], [None] * 3, [None, None, 1]]),
        (
            dict(zip(NAMES, [[0, 1, ""], ["no", "", ""], [1, 0, ""]], strict=True)),
            [[0, 0, 1], [1, None, 0], [None] * 3],
        ),
    ],
)
def test_known_labels_are_kept_and_the_others_are_open(run, columns, known):
    write_csv("partial.csv", body=TEXTS[:3], **columns)
    expected = gspen.load("texts.gspen").predict_records(TEXTS[:3], np.array(known, float))
    assert records(run("predict texts.gspen partial.csv --known").out) == expected


def test_known_labels_come_from_arff_and_libsvm_too(run):
    header = Path("tree.arff").read_text().partition("@data")[0]
    Path("gaps.arff").write_text(f"{header}@data\n-2,-2,?,1,?\n2,2,0,?,?\n")
    first, second = records(run("predict tree.gspen gaps.arff --known").out)
    assert {"parent", "child"} <= set(first["labels"])
    assert second["labels"] == ["other"]

    Path("rows.svm").write_text("0 1:1\n1 2:1\n" * 10)
    run("train rows.svm --model unary --out numbers.gspen")
    Path("new.svm").write_text("1 1:1\n")
    (record,) = records(run("predict numbers.gspen new.svm --known").out)
    assert record["probabilities"]["1"] == 1
    assert 0 < record["probabilities"]["0"] < 1


@pytest.mark.parametrize("command", ["predict --known", "evaluate", "report --out r.html"])
def test_a_table_without_labels_is_refused_with_advice_that_suits_a_trained_model(run, command):
    write_csv("bare.csv", body=TEXTS[:2])
    error = run(f"{command} texts.gspen bare.csv", code=2).err
    assert "no column named labels" in error
    assert "--targets" not in error
    assert "--no-header" not in error


def test_known_labels_that_cannot_be_kept_are_refused_with_their_place(run):
    write_csv("typo.csv", body=TEXTS[:2], labels=["007", "jazz"])
    error = run("predict texts.gspen typo.csv --known", code=2).err
    assert "line 3" in error
    assert "no label 'jazz'" in error
    write_csv("broken.csv", x=[1, 1], z=[1, 1], parent=[1, 0], child=[1, 1])
    assert "broken.csv, example 2" in run("predict tree.gspen broken.csv --known", code=2).err
