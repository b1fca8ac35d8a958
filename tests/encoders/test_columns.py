import json
import pickle

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gspen
from gspen.cli.app import app
from gspen.cli.label_sets import read_labelled
from gspen.encoders.columns import Columns, column_kinds
from gspen.errors import InputError
from gspen.rows.recipes import LABEL_SET_RECIPES
from tests.toys import recipe, signs

LABELS = ["a", "b", "c", "d"]


def mixed(count, seed):
    """Each label is told by one column: a number, a category, a text and a gap."""
    rng = np.random.default_rng(seed)
    y = rng.random((count, 4)) < 0.5
    X = {
        "id": [f"r{row}" for row in range(count)],
        "size": np.where(y[:, 0], 2, -2) + rng.normal(size=count).round(2) / 2,
        "colour": np.where(y[:, 1], "red", rng.choice(["blue", None], count)),
        "note": [f"row {n % 30} is {'very good' if on else 'bad'}" for n, on in enumerate(y[:, 2])],
        "age": np.where(y[:, 3], np.nan, rng.integers(20, 60, count)),
        "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=count), "D"),
    }
    return pd.DataFrame(X), pd.DataFrame(y, columns=LABELS)


X, Y = mixed(40, seed=1)


def classifier():
    return gspen.MultiLabelClassifier(
        model="unary", recipe=recipe(scores={"epochs": 20}), random_state=0
    )


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(*mixed(200, seed=0))


def test_numbers_and_categories_are_encoded_as_by_hand():
    frame = pd.DataFrame({"x": [1, None, 3], "c": ["Red ", "red", None], "n": ["1", "2", "3"]})
    columns, features = Columns.fit(frame, None, "cpu")
    assert features.tolist() == [[1, 0, 0, 1, 1], [2, 1, 0, 1, 2], [3, 0, 1, 0, 3]]
    with pytest.warns(UserWarning, match="'c' has values that training lacked"):
        found = columns(pd.DataFrame({"x": [5], "c": ["green"], "n": [None]}), "X")
    assert found.tolist() == [[5, 0, 0, 0, 2]]


def test_each_kind_of_column_is_learned_from_and_saved(fitted, tmp_path):
    assert list(column_kinds(X).values())[1:] == ["number", "category", "text", "number", "date"]
    assert "id" not in fitted.feature_names_in_
    assert fitted.score(X, Y) > 0.9
    fitted.save(tmp_path / "model")
    for copy in (gspen.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.predict_proba(X.iloc[:, ::-1]), fitted.predict_proba(X))
    assert fitted.predict(X[:0]).shape == (0, 4)


def test_a_word_in_a_column_of_numbers_is_named(fitted):
    with pytest.raises(InputError, match="column 'size' holds 'big' in row 0"):
        fitted.predict(X.assign(size="big"))


def test_a_gap_that_training_lacked_is_filled_with_the_mean():
    numbers, y = signs()
    model, gaps = (
        classifier().fit(numbers, y),
        pd.DataFrame(numbers[:3]).replace(numbers[0, 1], np.nan),
    )
    with pytest.warns(UserWarning, match="had none in training"):
        found = model.predict_proba(gaps)
    filled = gaps.fillna(numbers[:, 1].mean())
    np.testing.assert_allclose(found, model.predict_proba(filled), atol=1e-5)


def test_the_commands_agree_with_python_in_any_format(tmp_path, monkeypatch):
    def run(command):
        return CliRunner().invoke(app, command.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(LABEL_SET_RECIPES, "default", recipe())
    pd.concat(mixed(200, seed=0), axis=1).to_csv("train.csv", sep=";", decimal=",", index=False)
    test = pd.concat([X, Y], axis=1).iloc[:, ::-1].rename(columns=str.upper)
    test.to_excel("test.xlsx", index=False)
    test.to_csv("test.csv")
    roles = run("train train.csv --labels a,b,c,d --valid test.csv --model unary --out m").stderr
    assert "numbers: size, age (2 columns)\n  dates: day" in roles
    model = gspen.load("m")
    for name in ("test.xlsx", "test.csv"):
        lines = list(map(json.loads, run(f"predict m {name}").stdout.splitlines()))
        assert [line["id"] for line in lines] == X["id"].tolist()
        beliefs = [list(line["probabilities"].values()) for line in lines]
        np.testing.assert_allclose(beliefs, model.predict_proba(X), atol=1e-5)
        score = json.loads(run(f"evaluate m {name} --json").stdout)["f1"]
        assert score == pytest.approx(model.score(X, Y))


def test_a_sparse_arff_file_with_gaps_and_strings_is_fitted_as_it_is_read(tmp_path):
    names = ["a {0,1}", "x real", "code string", "wet {no,yes}"]
    header = ["@relation 'r -C 1'", *(f"@attribute {name}" for name in names), "@data"]
    rows = ["{0 1,1 ?,2 7}", "{1 2,2 8,3 yes}", "{2 8,3 ?}"] * 30
    (path := tmp_path / "a.arff").write_text("\n".join([*header, *rows]))
    data = gspen.read(path)
    model = classifier().fit(data.X, data.y)
    for X_read in (data.X, data.X.to_numpy(), read_labelled(model, path, {}).X):
        np.testing.assert_array_equal(model.predict(X_read), data.y)
