import json
import pickle

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gspen
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.cli.app import app
from gspen.errors import InputError
from gspen.formats import DataFile, stream_for_model
from gspen.formats.column_types import infer_types
from gspen.formats.frames import read_frame
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.rows.task import LabelSetTask
from gspen.runtime import Runtime
from gspen.tasks import load_pipeline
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
    preprocessor, features = fit_preprocessor(frame, None, None, Runtime())
    assert features.tolist() == [[1, 0, 0, 1, 1], [2, 1, 0, 1, 2], [3, 0, 1, 0, 3]]
    later = pd.DataFrame({"x": [5], "c": ["green"], "n": [None]})
    with pytest.warns(UserWarning, match="'c' has values that training lacked"):
        found = preprocessor.transform(later, "X", Runtime())
    assert found.tolist() == [[5, 0, 0, 0, 2]]


def test_each_kind_of_column_is_learned_from_and_saved(fitted, tmp_path):
    types = list(infer_types(read_frame(X, "X")).values())
    assert types[1:] == ["number", "category", "text", "number", "date"]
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
    model.save(tmp_path / "m")
    for_model = LabelSetTask().read_labelled(load_pipeline(tmp_path / "m", "cpu"), DataFile(path))
    for X_read in (data.X, data.X.to_numpy(), for_model.X):
        np.testing.assert_array_equal(model.predict(X_read), data.y)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$3.50", "$1,200.00", "(2)", "50%"], [3.5, 1200, -2, 0.5]),
        (["0,5", "1.234", "2", "1,234"], [0.5, 1234, 2, 1.234]),
        (["13/01/1970", "01/02/1970", "2 Jan 1970", "1970-01-03"], [12, 31, 1, 2]),
    ],
)
def test_a_file_and_a_frame_of_its_strings_give_the_same_features(tmp_path, cells, expected):
    frame = pd.DataFrame({"x": cells, "n": [1, 2, 3, 4]})
    frame.assign(labels="a").to_csv(tmp_path / "a.csv", index=False)
    for table in (frame, gspen.read(tmp_path / "a.csv").X):
        _, features = fit_preprocessor(table, None, None, Runtime())
        np.testing.assert_allclose(features[:, 0], expected, rtol=1e-6)


def test_a_frame_s_notation_holds_for_a_later_row_that_proves_none():
    frame = pd.DataFrame({"x": ["0,5", "2"], "day": ["13/01/1970", "14/01/1970"]})
    preprocessor, _ = fit_preprocessor(frame, None, None, Runtime())
    later = pd.DataFrame({"x": ["1.234"], "day": ["01/02/1970"]})
    assert preprocessor.transform(later, "X", Runtime()).tolist() == [[1234, 31]]


def test_an_ambiguous_string_in_a_frame_is_refused_with_its_row():
    frame = pd.DataFrame({"x": ["2", "1,234"], "n": [1, 2]})
    with pytest.raises(InputError, match="X, row 1: '1,234' in column 'x' may have a decimal"):
        fit_preprocessor(frame, None, None, Runtime())


@pytest.mark.parametrize("other", ["1", "red"])
def test_a_model_fitted_on_a_read_file_keeps_that_file_s_notation(tmp_path, other):
    (tmp_path / "train.csv").write_text(f"x;c;labels\n0,5;{other};a\n2;{other};b\n")
    (tmp_path / "test.csv").write_text(f"x;c\n1.234;{other}\n")
    preprocessor, _ = fit_preprocessor(gspen.read(tmp_path / "train.csv").X, None, None, Runtime())
    (data,) = stream_for_model(
        DataFile(tmp_path / "test.csv"), preprocessor.schema(["a", "b"], True)
    )
    assert preprocessor.transform(data.X, "X", Runtime())[0, 0] == 1234


def test_a_frames_codes_stay_categories_though_most_of_them_are_numbers():
    tickets = [f"PC {row}" if row % 4 == 0 else str(17000 + row) for row in range(40)]
    frame = pd.DataFrame({"ticket": tickets, "fare": np.arange(40.0)})
    assert list(infer_types(read_frame(frame, "X")).values()) == ["category", "number"]
