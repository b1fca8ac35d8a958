import csv
import io
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, hamming_loss

import gspen
from gspen.cli import main
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.sequence.recipes import SEQUENCE_RECIPES
from tests.toys import MODELS, chain_recipe, clear_signs, recipe, sentences, signs

LABELS = ["é", "=b", "007"]
X_TEST, Y_TEST = signs(50, seed=1)
SEQUENCES, TAGS = sentences(20, seed=1)


def write_arff(path, X, y, *, labels=LABELS, sparse=False):
    """The labels come first. Features are named by number, and the first row is on line 11."""
    header = [
        f"@relation 'toy: -C {len(labels)}'" if labels else "@relation toy",
        *(f"@attribute '{name}' {{0,1}}" for name in labels),
        *(f"@attribute {number} numeric" for number in range(X.shape[1])),
        "@data",
    ]
    rows = [[*first[: len(labels)], *rest] for first, rest in zip(y, X.tolist(), strict=True)]
    if sparse:
        lines = ["{" + ",".join(f"{i} {x}" for i, x in enumerate(row) if x) + "}" for row in rows]
    else:
        lines = [",".join(map(str, row)) for row in rows]
    Path(path).write_text("\n".join([*header, *lines, ""]), encoding="utf-8")


def write_npz(path, X, y=None):
    labels = {} if y is None else {"labels": np.concatenate(y)}
    np.savez(path, features=np.concatenate(X), lengths=list(map(len, X)), **labels)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    write_arff(folder / "train.arff", *signs())
    write_arff(folder / "test.arff", X_TEST, Y_TEST, sparse=True)
    write_npz(folder / "train.npz", *sentences())
    write_npz(folder / "test.npz", SEQUENCES, TAGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        call(patch, "train train.arff --out sets.gspen")
        call(patch, "train train.npz --out tags.gspen")
    return folder


def call(patch, command):
    """Run in this process, with small recipes in place of the default ones."""
    patch.setitem(LABEL_SET_RECIPES, "default", recipe())
    patch.setitem(SEQUENCE_RECIPES, "default", chain_recipe())
    patch.setattr(sys, "argv", ["gspen", *command.split()])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, code=0):
        capsys.readouterr()
        assert call(monkeypatch, command) == code
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("suffix", "metric"), [("arff", "f1"), ("npz", "accuracy")])
def test_every_model_trains_and_does_well_on_new_data(run, model, suffix, metric):
    write_arff("train.arff", *clear_signs())
    write_arff("test.arff", *clear_signs(seed=1), sparse=True)
    out = run(f"train train.{suffix} --model {model} --out new.gspen").out
    assert f"validation {metric}" in out.splitlines()[0]
    assert out.splitlines()[-1].startswith(f"| {model} ")
    assert json.loads(run(f"evaluate new.gspen test.{suffix} --json").out)[metric] > 0.85


def test_train_says_which_role_each_column_has(run):
    err = run("train train.arff --labels 1-2 --metric hamming_loss --out new.gspen").err
    assert "é, =b (2 columns)" in err
    assert "features: 007, 0, 1, 2, 3, 4 (6 columns)" in err
    assert gspen.load("new.gspen").metric == "hamming_loss"


def test_a_seed_repeats_the_model_file_and_another_does_not(run):
    for seed in (0, 1):
        run(f"train train.arff --seed {seed} --out new.gspen")
        assert (Path("new.gspen").read_bytes() == Path("sets.gspen").read_bytes()) == (seed == 0)


@pytest.mark.parametrize(("suffix", "metric"), [("arff", "f1"), ("npz", "accuracy")])
def test_the_validation_score_is_that_of_the_valid_file(run, suffix, metric):
    run(f"train train.{suffix} --valid test.{suffix} --out new.gspen")
    score = json.loads(run(f"evaluate new.gspen test.{suffix} --json").out)[metric]
    assert gspen.load("new.gspen").history_[-1]["score"] == pytest.approx(score)


def test_predict_needs_no_labels_and_agrees_with_python(run):
    write_arff("bare.arff", X_TEST, Y_TEST, labels=[])
    lines, model = records(run("predict sets.gspen bare.arff").out), gspen.load("sets.gspen")
    assert [list(line) for line in lines] == [["labels", "probabilities", "confidence"]] * 50
    chosen = [[name in line["labels"] for name in LABELS] for line in lines]
    beliefs = [[line["probabilities"][name] for name in LABELS] for line in lines]
    np.testing.assert_array_equal(chosen, model.predict(X_TEST))
    np.testing.assert_allclose(beliefs, model.predict_proba(X_TEST), atol=1e-6)


def test_top_csv_and_out_give_the_same_predictions(run):
    text = run("predict sets.gspen test.arff").out
    assert not run("predict sets.gspen test.arff --out out.jsonl").out
    assert Path("out.jsonl").read_text(encoding="utf-8") == text
    tops = records(run("predict sets.gspen test.arff --top 1").out)
    heading, *rows = csv.reader(io.StringIO(run("predict sets.gspen test.arff --format csv").out))
    assert heading == ["labels", "p(é)", "p(=b)", "p(007)", "confidence"]
    for line, top, row in zip(records(text), tops, rows, strict=True):
        beliefs = list(line["probabilities"].values())
        assert line["labels"] == top["labels"] == json.loads(row[0])
        assert list(top["probabilities"].values()) == [max(beliefs)]
        assert list(map(float, row[1:])) == pytest.approx([*beliefs, line["confidence"]], abs=2e-6)


def test_evaluate_agrees_with_scikit_learn_and_counts_an_unseen_label_as_a_miss(run):
    truth = np.column_stack([Y_TEST, X_TEST[:, 3] > 1])
    write_arff("more.arff", X_TEST, truth, labels=[*LABELS, "new"])
    out, err = run("evaluate sets.gspen more.arff --json")
    sets = truth, np.pad(gspen.load("sets.gspen").predict(X_TEST), [(0, 0), (0, 1)])
    assert json.loads(out) == pytest.approx(
        {
            "f1": f1_score(*sets, average="samples", zero_division=1),
            "micro_f1": f1_score(*sets, average="micro"),
            "macro_f1": f1_score(*sets, average="macro"),
            "exact_match": accuracy_score(*sets),
            "hamming_loss": hamming_loss(*sets),
            "wrong_labels": 4 * hamming_loss(*sets),
        }
    )
    assert err == "warning: labels unseen in training count as misses: new\n"
    plain = dict(map(str.split, run("evaluate sets.gspen more.arff").out.splitlines()))
    assert {k: float(v) for k, v in plain.items()} == pytest.approx(json.loads(out), abs=1e-4)


def test_what_scoring_leaves_out_is_said(run):
    write_arff("more.arff", X_TEST, np.ones((50, 4), int), labels=[*LABELS, "new"])
    Path("more.arff").write_bytes(Path("more.arff").read_bytes().rstrip() + b",{2}\n")
    err = run("train train.arff --valid more.arff --out new.gspen").err
    assert "warning: more.arff: row weights count only in training" in err
    assert "warning: more.arff: labels unseen in training are ignored: new" in err


def test_a_model_fitted_on_bare_arrays_takes_the_files_labels_by_position(run):
    model = gspen.MultiLabelClassifier(recipe=recipe(), random_state=0).fit(*signs())
    model.save("bare.gspen")
    score = json.loads(run("evaluate bare.gspen test.arff --json").out)["f1"]
    assert score == pytest.approx(model.score(X_TEST, Y_TEST))
    write_arff("fewer.arff", X_TEST, Y_TEST, labels=LABELS[:2])
    assert "takes 3 labels by position" in run("evaluate bare.gspen fewer.arff", 2).err


def test_sequences_are_tagged_a_line_each_and_scored(run):
    write_npz("bare.npz", [np.empty((0, 3)), *SEQUENCES])
    predicted = gspen.load("tags.gspen").predict(SEQUENCES)
    lines = records(run("predict tags.gspen bare.npz").out)
    assert [line["tags"] for line in lines] == [[], *predicted]
    truth = [["a"] * len(predicted[0]), ["z"] * len(predicted[1]), *predicted[2:]]
    write_npz("other.npz", SEQUENCES, truth)
    out, err = run("evaluate tags.gspen other.npz --json")
    assert json.loads(out) == pytest.approx(
        {
            "accuracy": accuracy_score(np.concatenate(truth), np.concatenate(predicted)),
            "exact_match": np.mean([a == b for a, b in zip(truth, predicted, strict=True)]),
        }
    )
    assert "'z'" in err


def write_bad_files():
    text = Path("train.arff").read_text(encoding="utf-8")
    header = text[: text.index("@data")] + "@data\n"
    rows = {
        "short": "0,1,0,1,1,1,1,1\n0,1,0,1,1",
        "nan": "0,1,0,1,NaN,1,1,1",
        "index": "{8 1}",
        "one": "0,1,0,1,1,1,1,1",
        "unknown": "?,?,?,1,1,1,1,1",
    }
    for name, row in rows.items():
        Path(f"{name}.arff").write_text(header + row, encoding="utf-8")
    write_arff("narrow.arff", X_TEST[:, :4], Y_TEST)
    write_arff("bare.arff", X_TEST, Y_TEST, labels=[])
    write_npz("narrow.npz", [features[:, :2] for features in SEQUENCES], TAGS)
    write_npz("nan.npz", [np.array([[0, 0, np.nan]])], [["a"]])
    write_npz("unknown.npz", [np.eye(3)], [[-100] * 3])
    model = Path("sets.gspen").read_bytes()
    Path("cut.gspen").write_bytes(model[:-9])
    Path("altered.gspen").write_bytes(model[:-1] + bytes([model[-1] ^ 1]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train short.arff --out out", "short.arff, line 12: the header declares 8"),
        ("train nan.arff --out out", "nan.arff, line 11"),
        ("train one.arff --out out", "one.arff: its one labelled example"),
        ("train unknown.arff --out out", "unknown.arff: there is no labelled example"),
        ("train unknown.npz --out out", "unknown.npz: there is no labelled example"),
        ("train bare.arff --out out", "bare.arff: cannot tell which columns are labels"),
        ("train nan.npz --out out", "nan.npz: sequence 0, position 0: feature 2 is nan"),
        ("train absent.arff --out out", "absent.arff"),
        ("train sets.gspen --out out", "sets.gspen"),
        ("train train.arff --out train.arff", "would overwrite the input"),
        ("train train.arff --out absent/out", "there is no folder"),
        ("train train.arff --out out --recipe best", "got 'best'"),
        ("train train.arff --out out --device abacus", "device 'abacus'"),
        ("train train.arff --out out --valid test.npz", "test.npz: it holds sequences"),
        ("train train.arff --out out --valid unknown.arff", "unknown.arff: there is no labelled"),
        ("train train.npz --out out --valid narrow.npz", "narrow.npz: a position has 2 features"),
        ("train train.npz --out out --metric f1", "--metric is for label sets"),
        ("predict sets.gspen index.arff --out out", "index.arff, line 11: attribute 8 does not"),
        ("predict sets.gspen narrow.arff", "narrow.arff"),
        ("predict sets.gspen test.npz", "test.npz: it holds sequences"),
        ("predict tags.gspen test.arff", "test.arff: the model tags sequences"),
        ("predict tags.gspen narrow.npz", "the model takes 3"),
        ("predict tags.gspen test.npz --top 1", "for label sets"),
        ("predict sets.gspen test.arff --out out.xlsx", "but no .xlsx"),
        ("predict sets.gspen test.arff --out out.parquet.gz", "but no .parquet"),
        ("predict sets.gspen test.arff --out out.csv.zip", "but no .zip"),
        ("predict sets.gspen test.arff --out out.conll", "this model predicts label sets"),
        ("predict sets.gspen test.arff --out out.csv --top 1", "--top goes with"),
        ("report sets.gspen test.arff --out out.pdf", "but no .pdf"),
        ("demo --out out.csv", "but no .csv"),
        ("demo --out - --json", "cannot share standard output"),
        ("predict - -", "only one of the inputs"),
        ("train - --valid - --out out", "only one of the inputs"),
        ("train - --rules - --out out", "only one of the inputs"),
        ("reproduce words --out -", "--out takes a folder"),
        ("reproduce words --data -", "--data takes a folder"),
        ("train absent.arff --out out --device mps", "device 'mps' cannot be used"),
        ("predict absent.gspen test.arff --device meta", "device 'meta' cannot be used"),
        ("predict tags.gspen test.npz --format conll", "this model takes numeric features"),
        ("predict sets.gspen test.arff --format conll", "this model predicts label sets"),
        ("predict sets.gspen test.arff --input-format text", "is for sequences"),
        ("predict sets.gspen test.arff --out sets.gspen", "would overwrite the input"),
        ("predict test.arff sets.gspen", "test.arff: not a gspen model file"),
        ("predict cut.gspen test.arff", "cut.gspen: the model file is cut short"),
        ("evaluate altered.gspen test.arff", "altered.gspen: the model file is damaged"),
        ("evaluate sets.gspen bare.arff", "bare.arff: there is no column for label 'é'"),
        ("evaluate sets.gspen unknown.arff", "unknown.arff: there is no labelled example"),
        ("evaluate tags.gspen unknown.npz", "unknown.npz: there is no labelled example"),
    ],
)
def test_bad_input_exits_with_2_and_one_short_line_and_writes_nothing(run, command, message):
    write_bad_files()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(command, 2)
    last = err.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last
    assert len(last) < 300
    assert not out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_reader_that_leaves_early_causes_no_complaint(originals, tmp_path):
    write_arff(tmp_path / "long.arff", *signs(5000))  # More output than a pipe holds.
    command = [sys.executable, "-m", "gspen", "predict", originals / "sets.gspen", "long.arff"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        first = process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert list(json.loads(first)["probabilities"]) == LABELS


def test_the_real_program_reports_bad_input_without_a_traceback(originals):
    command = [sys.executable, "-m", "gspen", "evaluate", "tags.gspen", "test.arff"]
    ended = subprocess.run(command, cwd=originals, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, len(ended.stderr.splitlines())) == (2, "", 1)
