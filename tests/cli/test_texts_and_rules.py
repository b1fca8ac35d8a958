import csv
import io
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import gspen
from gspen.cli import main
from tests.encoders.test_text import save_tiny_model

WORDS = {"007": "spy", "=sum": "maths", "hard rock": "guitar"}


def examples(count, seed):
    """Each label has a word that gives it away."""
    rng = np.random.default_rng(seed)
    sets = [[name for name in WORDS if rng.random() < 0.5] for _ in range(count)]
    filler = rng.choice(["the", "a", "some"], count)
    return [" ".join([x, *map(WORDS.get, row)]) for x, row in zip(filler, sets, strict=True)], sets


TEXTS, SETS = examples(30, seed=1)


def write_csv(path, **columns):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def write_nested_arff():
    """`child` is on only where `parent` is, and `other` mostly is too."""
    X = np.random.default_rng(0).normal(size=(60, 2))
    rows = [f"{a},{b},{int(a > 0)},{int(a > 0 and b > 0)},{int(a > -0.3)}" for a, b in X]
    names = [f"@attribute {name} numeric" for name in ("x", "z", "parent", "child", "other")]
    Path("tree.arff").write_text("\n".join(["@relation tree", *names, "@data", *rows]))
    Path("tree.xml").write_text(
        '<labels><label name="parent"><label name="child"/></label><label name="other"/></labels>'
    )


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def call(patch, command):
    patch.setattr(sys, "argv", ["gspen", *command.split()])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        texts, sets = examples(80, seed=0)
        write_csv("train.csv", id=range(80), body=texts, labels=map("|".join, sets))
        write_csv("test.csv", tags=map(json.dumps, SETS), body=TEXTS)
        write_nested_arff()
        np.savez("tags.npz", features=np.eye(2), lengths=[1, 1], labels=["a", "b"])
        assert call(patch, "train train.csv --out texts.gspen") == 0
        assert call(patch, "train tree.arff --model unary --out tree.gspen") == 0
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, code=0):
        capsys.readouterr()
        assert call(monkeypatch, command) == code
        return capsys.readouterr()

    return run


def test_predict_needs_only_texts_and_agrees_with_python(run):
    write_csv("bare.csv", body=TEXTS)
    lines = records(run("predict texts.gspen bare.csv").out)
    assert [list(line) for line in lines] == [["labels", "probabilities", "confidence"]] * 30
    assert [line["labels"] for line in lines] == SETS
    beliefs = [list(line["probabilities"].values()) for line in lines]
    np.testing.assert_allclose(beliefs, gspen.load("texts.gspen").predict_proba(TEXTS), atol=1e-6)


def test_ids_are_carried_and_no_cell_runs_as_a_formula(run):
    ids = ["007", "-5", "", "=1+1", "@a", "+A1", "-2+3", "\t=A1"]
    write_csv("new.csv", body=["maths"] * 8, id=ids)
    assert [line["id"] for line in records(run("predict texts.gspen new.csv").out)] == ids
    heading, *rows = csv.reader(io.StringIO(run("predict texts.gspen new.csv --format csv").out))
    assert heading == ["id", "labels", "p(007)", "p(=sum)", "p(hard rock)", "confidence"]
    assert [row[0] for row in rows] == [*ids[:3], *(f"'{cell}" for cell in ids[3:])]
    assert {row[1] for row in rows} == {'["=sum"]'}


def test_evaluate_counts_an_unseen_label_as_a_miss(run):
    truth = [[*row, "NA"] if index % 3 else row for index, row in enumerate(SETS)]
    write_csv("more.csv", body=TEXTS, labels=map(";".join, truth))
    out, err = run("evaluate texts.gspen more.csv --json")
    predicted = [line["labels"] for line in records(run("predict texts.gspen more.csv").out)]
    matrices = map(MultiLabelBinarizer().fit(truth).transform, (truth, predicted))
    expected = f1_score(*matrices, average="samples", zero_division=1)
    assert json.loads(out)["f1"] == pytest.approx(expected)
    assert err == "warning: labels unseen in training count as misses: NA\n"


def test_train_says_each_columns_role_and_reads_the_valid_file_alike(run):
    for name, (texts, sets) in {"a.csv": examples(60, seed=0), "b.csv": (TEXTS, SETS)}.items():
        write_csv(name, id=range(len(texts)), text=texts, topics=map("/".join, sets))
    options = "--labels topics --separator /"
    err = run(f"train a.csv --valid b.csv {options} --model unary --out new.gspen").err
    assert "labels, from column 'topics': 007, =sum, hard rock (3 labels)\n  texts: text\n" in err
    assert "id (copied to predictions)" in err
    assert json.loads(run(f"evaluate new.gspen b.csv {options} --json").out)["f1"] > 0.9
    assert "--separator" in run("evaluate new.gspen b.csv", 2).err


def test_a_model_fitted_on_a_list_finds_the_column_of_texts(run):
    model = gspen.MultiLabelClassifier(model="unary", random_state=0)
    model.fit(*examples(60, seed=0)).save("list.gspen")
    score = json.loads(run("evaluate list.gspen test.csv --json").out)["f1"]
    assert score == pytest.approx(model.score(TEXTS, SETS))
    model.fit(TEXTS, gspen.read("test.csv").y).save("list.gspen")
    assert "labels have no names" in run("evaluate list.gspen test.csv", 2).err


def test_a_pretrained_encoder_is_used_and_needed_again(run):
    save_tiny_model(Path("tiny"), seed=0)
    run("train train.csv --encoder tiny --model unary --out new.gspen")
    assert len(records(run("predict new.gspen test.csv").out)) == 30
    shutil.rmtree("tiny")
    assert "folder 'tiny', which is missing" in run("predict new.gspen test.csv", 2).err


def test_a_hierarchy_and_a_rules_file_are_reported_and_never_broken(run):
    Path("rules.csv").write_text("excludes,child,other\n")
    err = run("train tree.arff --rules rules.csv --out new.gspen").err
    assert "rules, from tree.xml: 1 implies\n  rules, from rules.csv: 1 excludes\n" in err
    Path("rules.csv").unlink()
    for line in records(run("predict new.gspen tree.arff").out):
        on, beliefs = line["labels"], line["probabilities"]
        assert "child" not in on or ("parent" in on and "other" not in on)
        assert beliefs["child"] <= min(beliefs["parent"], 1 - beliefs["other"] + 2e-6)


@pytest.mark.parametrize("command", ["train tree.arff --model unary", "tune tree.gspen tree.arff"])
def test_every_command_knows_a_label_that_only_the_rules_name(run, command):
    Path("rules.csv").write_text("implies,parent,any\nimplies,other,any\nat_most,1,child,other\n")
    err = run(f"{command} --rules rules.csv --out new.gspen").err
    assert "derived by the rules: any (1 label)" in err
    for line in records(run("predict new.gspen tree.arff").out):
        assert ("any" in line["labels"]) == bool({"parent", "other"} & set(line["labels"]))
    assert "p(any)" in run("predict new.gspen tree.arff --format csv").out
    write_csv("given.csv", x=[0.5, 0.5], z=[0, 0], any=[1, 0], other=[0, ""])
    on, off = records(run("predict new.gspen given.csv --known").out)
    assert {"parent", "any"} <= set(on["labels"])
    assert not {"parent", "other", "any"} & set(off["labels"])

    data = gspen.read("tree.arff")
    truth = pd.DataFrame(data.y, columns=data.label_names)
    expected = gspen.load("new.gspen").evaluate(data.X, truth)
    assert json.loads(run("evaluate new.gspen tree.arff --json").out) == pytest.approx(expected)
    run("report new.gspen tree.arff --out report.html")
    assert "model of 4 labels" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train train.csv --out out --valid wide.csv", "wide.csv: there is no column for"),
        ("train train.csv --out out --valid tree.arff", "tree.arff: there is no column for"),
        ("train train.csv --out out --rules clash.csv", "clash.csv: rule ('excludes', 'child'"),
        ("train train.csv --out out --rules wide.csv", "wide.csv, line 1: the row starts with"),
        ("train train.csv --out out --rules absent.csv", "cannot read absent.csv"),
        ("train tree.arff --out out --rules clash.csv", "clash.csv: the rules never allow label"),
        ("train tree.arff --out clash.csv --rules clash.csv", "would overwrite the input"),
        ("train tree.arff --out out --encoder tfidf", "--encoder is for texts or pictures"),
        ("train tags.npz --out out --rules clash.csv", "a tagger's rule is"),
        ("predict texts.gspen tree.arff", "the model's feature 'body'"),
        ("predict tree.gspen test.csv", "the model's feature 'x'"),
        ("evaluate tree.gspen tree.arff --separator ;", "is for a table's cells"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(run, command, message):
    write_csv("wide.csv", title=["x"], size=[1], labels=["a"])
    Path("clash.csv").write_text("excludes,child,parent\n")
    out, err = run(command, 2)
    assert message in err.splitlines()[-1]
    assert not out
    assert not Path("out").exists()


def test_train_counts_the_examples_that_it_takes_to_have_no_label(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_csv("some.csv", text=TEXTS, labels=["|".join(names) for names in SETS])
    assert call(monkeypatch, "train some.csv --model unary --out m.gspen") == 0
    assert f"30 examples, of which {SETS.count([])} with no label" in capsys.readouterr().err
