"""A column that only identifies a row is never learned from."""

import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import gspen
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.cli.app import app
from gspen.runtime import Runtime

COUNT = 120
RNG = np.random.default_rng(0)
ROWS = np.arange(COUNT)
SIGNAL = {"a": RNG.normal(size=COUNT), "b": RNG.normal(size=COUNT)}
SCATTERED = RNG.choice(10**6, COUNT, replace=False)
KEYS = {
    **dict.fromkeys(["id", "ID", "Id", "Unnamed: 0", "Unnamed: 0.1", "index"], ROWS),
    **dict.fromkeys(["row_id", "ticket_id", "ticketId", "Row No"], SCATTERED),
    "entry": 5000 + RNG.integers(1, 20, COUNT).cumsum(),
    "shuffled": RNG.permutation(COUNT) + 1.0,
    "tens": 10 * ROWS,
    "case_id": [f"CASE {number}" for number in SCATTERED],
    "reference": [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in ROWS],
    "mail": [f"user{number}@example.org" for number in SCATTERED],
}
FEATURES = {
    "customer_id": RNG.choice(SCATTERED[:12], COUNT),
    "sorted_reals": np.sort(RNG.normal(size=COUNT)),
    "sorted_wholes": np.sort(SCATTERED),
    "sorted_with_ties": np.sort(RNG.integers(18, 90, COUNT)),
    "year": 1900 + ROWS,
    "index": RNG.integers(0, 11, COUNT),
    "when": pd.date_range("2020-01-01", periods=COUNT).astype(str),
    "key": [f"the reason for number {number}" for number in SCATTERED],
}


def learned_columns(X, base=None):
    preprocessor, features = fit_preprocessor(X, None, base, Runtime())
    assert preprocessor.transform(X, "X", Runtime()).shape == features.shape
    return preprocessor.names


def through_a_file(X, folder):
    X.assign(labels="on").to_csv(folder / "data.csv", index=False)
    return gspen.read(folder / "data.csv").X


@pytest.mark.parametrize("name", KEYS)
def test_a_key_is_not_learned(name, tmp_path):
    X = pd.DataFrame({name: KEYS[name], **SIGNAL})
    assert learned_columns(X) == ["a", "b"]
    assert learned_columns(X, LogisticRegression()) == ["a", "b"]
    assert learned_columns(through_a_file(X, tmp_path)) == ["a", "b"]


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_that_resembles_a_key_is_learned(name, tmp_path):
    X = pd.DataFrame({name: FEATURES[name], **SIGNAL})
    assert learned_columns(X) == learned_columns(through_a_file(X, tmp_path)) == [name, "a", "b"]


def test_a_given_type_overrules_the_rule(tmp_path):
    pd.DataFrame({"step": ROWS, **SIGNAL, "labels": "on"}).to_csv(tmp_path / "a.csv", index=False)
    X = gspen.read(tmp_path / "a.csv", types={"step": "number"}).X
    assert learned_columns(X) == ["step", "a", "b"]


def test_distinct_words_are_learned_if_there_is_nothing_else():
    X = pd.DataFrame({"row_id": ROWS, "word": KEYS["mail"]})
    assert learned_columns(X) == ["word"]


@pytest.mark.parametrize(
    ("picked", "kept"), [(["a"], ["a", "b"]), (["id"], ["id", "a", "b"]), ([2], ["id", "a", "b"])]
)
def test_a_base_keeps_the_columns_that_it_picks(picked, kept):
    columns = make_column_transformer((StandardScaler(), picked), remainder="passthrough")
    base = make_pipeline(columns, LogisticRegression())
    assert learned_columns(pd.DataFrame({"id": ROWS, **SIGNAL}), base) == kept


def test_train_names_what_it_ignores_and_predict_does_not_need_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {name: KEYS[name] for name in ("ticket_id", "entry", "reference")}
    table = pd.DataFrame({**keys, **SIGNAL, "labels": np.where(SIGNAL["a"] > 0, "up", "down")})
    table.to_csv("train.csv", index=False)
    table[["a", "b"]].to_csv("new.csv", index=False)
    options = ["--model", "unary", "--valid", "train.csv", "--out", "m"]
    summary = CliRunner().invoke(app, ["train", "train.csv", *options], catch_exceptions=False)
    assert "features: a, b (2 columns)" in summary.output
    assert all(f"ignored: {name} (" in summary.output for name in keys)
    with_keys, without = (
        CliRunner().invoke(app, ["predict", "m", file], catch_exceptions=False).stdout
        for file in ("train.csv", "new.csv")
    )
    assert with_keys == without
    assert len(without.splitlines()) == COUNT
