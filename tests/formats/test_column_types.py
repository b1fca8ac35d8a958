"""The type of each column: inferred, stored or given, and kept from the file to the model."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gspen
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.cli.app import app
from gspen.errors import InputError
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from tests.toys import recipe

NUMBER, CATEGORY = ("number", None), ("category", None)
MAYBE_NUMBER, MAYBE_CATEGORY = ("category", "number"), ("number", "category")


def fitted(X):
    return fit_preprocessor(X, None, None, Runtime())


def readings(X, name):
    """Return the type and the second type that `fit` gives a column."""
    encoder = getattr(fitted(X)[0], "encoder", None)
    if encoder is None:
        return NUMBER
    column = encoder.columns[encoder.names.index(name)]
    return column.type, column.second_type


def saved(path, columns):
    frame = pd.DataFrame(columns)
    frame.assign(other=np.arange(len(frame)) / 8, labels="a").to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("zip", [2139, 10027, 94110], CATEGORY),
        ("Billing ZIP Code", [2139.0, None, 94110.0], CATEGORY),
        ("storeId", [1, 2, 3], CATEGORY),
        ("diagnosis_code", [250.01, 401.9, 428] * 2, MAYBE_NUMBER),
        ("phone", [4155550123, 2125550188], MAYBE_NUMBER),
        ("postcode", ["SW1A 1AA", "EC1V 9HQ", "M1 1AE"], CATEGORY),
        ("card", [4111111111111111, 4111111111111112], CATEGORY),
        ("item", [4006381333931, 5012345678900] * 2, MAYBE_NUMBER),
        ("month", ["01", "02", "11"], MAYBE_NUMBER),
        ("area", ["10027", "94110", "10027-6902"], MAYBE_NUMBER),
        ("ticket", [*map(str, range(17500, 17599)), "A/5 21171", "PC 17601"], MAYBE_NUMBER),
        ("years", [*map(str, range(21)), ">20", ">20"], MAYBE_NUMBER),
        ("age", [*map(str, range(80)), *["unknown"] * 20], MAYBE_NUMBER),
        ("end", ["2024-01-02", "2024-03-04", "2024-05-06", "open", "open"], ("category", "date")),
        ("area", [2139, 10027, 94110, 60614] * 3, MAYBE_CATEGORY),
        ("price", ["$199", "$349", "$999"] * 3, MAYBE_CATEGORY),
        ("lines_of_code", [120, 4500, 33], NUMBER),
        ("mach_number", [52000, 731400, 98011], NUMBER),
        ("tube_ID", [9.5, 12.7, 19.1] * 2, MAYBE_NUMBER),
        ("paid", [10, 25, 3], NUMBER),
        ("has_id", [0, 1, 1], NUMBER),
        ("phone", [35, 80, 120], NUMBER),
        ("code_0", [0.12, -1.5, 0.7], NUMBER),
        ("year", ["1999", "2000", "2001"] * 5, NUMBER),
        ("pixel", [*range(256)] * 3, NUMBER),
        ("salary", [30000, 45000, 50000, 55000] * 5, NUMBER),
        ("budget", [2 * 10**9, 5 * 10**9] * 3, NUMBER),
        ("seen", [1700000000123456, 1710000000654321], NUMBER),
        ("amount", ["007.50", "012.25"], NUMBER),
        ("cost", ["71.64 €", "721.36 €", "#DIV/0!"], NUMBER),
    ],
)
def test_a_file_and_its_frame_are_typed_alike(tmp_path, name, cells, expected):
    from_file = gspen.read(saved(tmp_path / "a.csv", {name: cells})).X
    frame = pd.DataFrame({name: cells, "other": from_file["other"].tolist()})
    assert readings(from_file, name) == readings(frame, name) == expected
    np.testing.assert_allclose(*(dense(fitted(X)[1]) for X in (from_file, frame)))


def dense(features):
    return features if isinstance(features, np.ndarray) else features.toarray()


def test_a_stray_word_among_numbers_is_an_error_in_a_file_and_in_a_frame(tmp_path):
    columns = {"x": ["1", "2", "3", "4 kg"], "z": [1, 2, 3, 4]}
    with pytest.raises(InputError, match=r"line 5: '4 kg' in column 'x' .*--types"):
        gspen.read(saved(tmp_path / "a.csv", columns))
    with pytest.raises(InputError, match=r"'4 kg' in row 3.*dtype 'category'"):
        fitted(pd.DataFrame(columns))


def test_a_quantity_with_a_recurring_word_keeps_its_value():
    frame = pd.DataFrame({"x": ["0,5", "1.500", "free", "2", "free"]})
    assert dense(fitted(frame)[1])[[0, 1, 3], 0].tolist() == [0.5, 1500, 2]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_padded", [False, True])
def test_the_labels_show_whether_values_need_features_as_categories(seed, is_padded):
    rng = np.random.default_rng(seed)
    distinct, picks = rng.choice(9000, 40, replace=False), rng.integers(40, size=400)
    values = distinct[picks]
    frame = pd.DataFrame({"x": [f"{value:05}" for value in values] if is_padded else values})
    by_size = np.c_[values + rng.normal(0, 1000, 400) > 4500, values > 7000, rng.random(400) < 0.5]
    by_code = np.c_[by_size[:, :2], (rng.random(40) < 0.5)[picks]]
    features = [fit_preprocessor(frame, None, None, Runtime(), y)[1] for y in (by_size, by_code)]
    assert [dense(matrix).any(0).sum() for matrix in features] == [1, 41]


@pytest.mark.parametrize("values", [["1", "2", "1"], [1, 2, 1]])
def test_a_category_in_parquet_stays_one(tmp_path, values):
    frame = pd.DataFrame({"ward": pd.Categorical(values), "x": [1, 2, 3], "labels": "a"})
    frame.to_parquet(tmp_path / "a.parquet")
    X = gspen.read(tmp_path / "a.parquet").X
    assert (X["ward"].dtype, readings(X, "ward")) == ("category", CATEGORY)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.xlsx"])
def test_digits_that_a_typed_file_stores_as_strings_stay_strings(tmp_path, name):
    frame = pd.DataFrame({"area": ["10027", "94110"], "x": [10027, 94110], "labels": "a"})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert gspen.read(tmp_path / name).X.to_numpy().tolist() == [["10027", 10027], ["94110", 94110]]


@pytest.mark.parametrize("trained", [["02139", "10027"], [2139, 10027], [2139.0, 10027.0]])
@pytest.mark.parametrize("later", ["02139", "2139", 2139, 2139.0])
def test_a_code_is_found_however_it_is_stored(trained, later):
    preprocessor, features = fitted(pd.DataFrame({"zip": trained}))
    found = preprocessor.transform(pd.DataFrame({"zip": [later]}), "X", Runtime())
    assert found.tolist() == features[:1].tolist()


def test_codes_that_differ_only_in_zeros_stay_apart():
    preprocessor, features = fitted(pd.DataFrame({"code": ["01", "1", "001"]}))
    assert len(np.unique(features, axis=0)) == 3
    with pytest.warns(UserWarning, match="values that training lacked"):
        assert not dense(preprocessor.transform([["0001"]], "X", Runtime())).any()


def test_error_cells_are_missing_in_every_type_of_column(tmp_path):
    errors = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#N/A", "#WERT!", "#######"]
    good = {"x": "1.5", "day": "2024-01-02", "colour": "#1", "note": "a text of some words"}
    path = saved(tmp_path / "a.csv", {name: [cell, *errors] for name, cell in good.items()})
    X = gspen.read(path).X
    assert X[list(good)].notna().sum().tolist() == [1, 1, 1, 1]
    frame = pd.read_csv(path).drop(columns="labels")
    np.testing.assert_allclose(dense(fitted(X)[1]), dense(fitted(frame)[1]))


def test_a_lone_column_of_prices_is_numbers_in_training_and_later():
    prices = pd.DataFrame({"cost": ["3.50 €", "12.00 €"]})
    assert fitted(prices)[1].tolist() == [[3.5], [12]]
    of_numbers, _ = fitted(pd.DataFrame({"cost": [1.5, 2]}))
    assert of_numbers.transform(prices, "X", Runtime()).tolist() == [[3.5], [12]]


def test_the_keys_of_a_frame_of_numbers_are_not_learned_from():
    frame = pd.DataFrame({"Unnamed: 0": [0, 1], "id": [7, 8], "x": [0.5, 2]})
    assert fitted(frame)[1].tolist() == [[0.5], [2]]


GIVEN = {"zip": "number", "n": "category", "word": "text", "day": "date", "id": "category"}
ROWS = ["02139,1,red,20240131,7,x,1", "10027,2,blue,20240201,8,y,0"]


@pytest.mark.parametrize("as_string", [False, True])
@pytest.mark.parametrize("is_arff", [False, True])
def test_given_types_hold_for_fit_on_any_rows(tmp_path, arff, is_arff, as_string):
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["zip,n,word,day,id,junk,labels", *ROWS]))
    if is_arff:
        attributes = ["zip string", "n real", "word {red,blue}", "day real", "id real"]
        path = arff([*attributes, "junk {x,y}", "a {0,1}"], *ROWS, relation="'r -C -1'")
    types = {**GIVEN, "junk": "ignore"}
    written = ", ".join(f"{name} = {kind.title()}" for name, kind in types.items())
    data = gspen.read(path, types=written if as_string else types)
    assert data.ignored == {"junk": "as asked"}
    assert data.X.iloc[0].tolist() == [2139, "1", "red", pd.Timestamp("2024-01-31"), "7"]
    for X in (data.X, data.X.iloc[::-1, ::-1].copy()):
        assert {name: readings(X, name) for name in X} == {k: (v, None) for k, v in GIVEN.items()}


def test_a_file_s_type_holds_for_some_rows_but_not_for_a_new_dtype(tmp_path):
    X = gspen.read(saved(tmp_path / "a.csv", {"note": ["ok", "fine", "a b c d e f g h i j"]})).X
    assert readings(X[:2], "note") == ("text", None)
    assert readings(X.assign(note=X["note"].str.len()), "note") == NUMBER


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ("zipp=category", "the column 'zipp', but the header has 'zip'"),
        ("zip=string", "must be one of number, date, category, text, ignore; got 'string'"),
        ("zip", "must be written as zip=category"),
        (["zip"], "must be written as zip=category"),
        ("zip=text,ZIP=number", "column 'zip' two types"),
        ("labels=text", "column 'labels' holds labels"),
        ("zip=ignore,other=ignore", "no column of texts or other features"),
        ("zip=date", "line 2: '02139' in column 'zip' is not a date"),
    ],
)
def test_a_wrong_types_option_is_refused(tmp_path, types, message):
    with pytest.raises(InputError, match=message):
        gspen.read(saved(tmp_path / "a.csv", {"zip": ["02139"]}), types=types)


def test_a_name_in_the_option_may_hold_commas(tmp_path):
    path = saved(tmp_path / "a.csv", {"size, in m=cm": [1]})
    assert list(gspen.read(path, types="size, in m=cm=ignore").X) == ["other"]


def test_an_arff_file_s_strings_are_typed_and_its_id_is_no_feature(arff):
    attributes = ["id real", "cost string", "x real", "zip string", "a {0,1}"]
    data = gspen.read(arff(attributes, "1,$3.50,2,02139,1", "2,$4,2,10027,0"), labels="a")
    assert data.X.to_numpy().tolist() == [[3.5, 2, "02139"], [4, 2, "10027"]]
    assert (data.feature_names, data.ids) == (["cost", "x", "zip"], ["1", "2"])


@pytest.mark.parametrize("option", ["", "--types area=category"])
def test_the_commands_learn_codes_and_find_them_in_other_formats(tmp_path, monkeypatch, option):
    def run(command):
        return CliRunner().invoke(app, command.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(LABEL_SET_RECIPES, "default", recipe(scores={"epochs": 30}))
    codes = np.resize(np.arange(1, 13) ** 3 * 7, 240)
    frame = pd.DataFrame({"area": codes, "labels": np.where(codes % 2, "odd", "even")})
    frame.assign(area=[f"{code:05}" for code in codes]).to_csv("train.csv", index=False)
    frame.to_parquet("test.parquet")
    frame.astype({"area": float}).to_csv("test.csv", index=False)
    summary = run(f"train train.csv --valid test.parquet --model unary --out m {option}").stderr
    assert "categories: area" in summary
    assert ("as the labels show: area" in summary) == (not option)
    for name in ("test.parquet", "test.csv"):
        assert json.loads(run(f"evaluate m {name} --json").stdout)["f1"] > 0.9
