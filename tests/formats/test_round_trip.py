"""A random table gives the same examples in every format."""

import json

import numpy as np
import pandas as pd
import pytest

import gspen
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.runtime import Runtime

LABELS = ["billing", "hard rock", "naïve"]
WORDS = ["the", "café", "naïve", "東京", '"so"', "it's", "a,b", "c;d", "50%", "two\nlines", "x\ty"]
TYPES = {
    "size": "number",
    "count": "number",
    "flag": "number",
    "day": "date",
    "colour": "category",
    "zip": "category",
    "ward": "category",
    "note": "text",
}


def random_table(seed):
    """Return the columns in a random order, with None for a missing value, and the labels."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(20, 60))
    days = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(700, size=count), "D")
    columns = {
        "size": (rng.normal(size=count) * 10.0 ** rng.integers(4)).round(4),
        "count": rng.integers(30, size=count),
        "flag": rng.random(count) < 0.5,
        "day": days.date,
        "colour": rng.choice(["red", "dark blue", "grün", "a,b", "it's"], count),
        "zip": rng.choice(["02139", "10027", "94110", "10027-6902"], count),
        "ward": np.resize(["01", "1", "001", "17"], count),
        "note": np.array([" ".join(rng.choice(WORDS, 7)) for _ in range(count)]),
    }
    table = {}
    for name in rng.permutation(list(columns)).tolist():
        is_missing = rng.random(count) < rng.choice([0, 0.15])
        table[name] = np.where(is_missing, None, columns[name].astype(object)).tolist()
    y = rng.random((count, len(LABELS))) < 0.4
    y[: len(LABELS)] = np.eye(len(LABELS))
    return table, y.astype(int)


def label_lists(y):
    return [[name for name, on in zip(LABELS, row, strict=True) if on] for row in y]


def joined(table, y):
    return pd.DataFrame({**table, "labels": list(map("|".join, label_lists(y)))})


def write_jsonl(path, table, y):
    rows = pd.DataFrame({**table, "labels": label_lists(y)}, dtype=object).to_dict("records")
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))


def write_arff(path, table, y):
    def word(cell):
        if cell is None:
            return "?"
        return str(+cell) if isinstance(cell, int | float) else repr(str(cell))

    kinds = {"number": "numeric", "date": "date yyyy-MM-dd", "category": "string", "text": "string"}
    lines = [f"@relation 'r -C -{len(LABELS)}'"]
    lines += [f"@attribute {name} {kinds[TYPES[name]]}" for name in table]
    lines += [f"@attribute '{name}' {{0,1}}" for name in LABELS]
    rows = zip(*table.values(), *y.T.tolist(), strict=True)
    lines += ["@data", *(",".join(map(word, row)) for row in rows)]
    path.write_text("\n".join(lines), encoding="utf-8")


def delimited(**options):
    return lambda path, table, y: joined(table, y).to_csv(path, index=False, **options)


WRITERS = {
    "commas.csv": delimited(),
    "semicolons.csv": delimited(sep=";", decimal=","),
    "bars.csv": delimited(sep="|"),
    "quoted.csv": delimited(quoting=1),
    "tabs.tsv": delimited(sep="\t"),
    "book.xlsx": lambda path, table, y: joined(table, y).to_excel(path, index=False),
    "table.parquet": lambda path, table, y: joined(table, y).to_parquet(path),
    "rows.jsonl": write_jsonl,
    "weka.arff": write_arff,
}


def encoded(X):
    preprocessor, features = fit_preprocessor(X, None, None, Runtime())
    types = dict(zip(preprocessor.names, preprocessor.encoder.types, strict=True))
    return types, features if isinstance(features, np.ndarray) else features.toarray()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", WRITERS)
def test_a_table_is_read_back_as_written_and_encoded_as_its_frame_is(tmp_path, name, seed):
    table, y = random_table(seed)
    WRITERS[name](tmp_path / name, table, y)
    data = gspen.read(tmp_path / name)

    assert (data.label_names, data.y.tolist()) == (LABELS, y.tolist())
    assert (list(data.X), data.ignored) == (list(table), {})
    for column, cells in table.items():
        assert data.X[column].isna().tolist() == [cell is None for cell in cells]
        found, written = data.X[column].dropna(), [cell for cell in cells if cell is not None]
        if TYPES[column] == "number":
            np.testing.assert_allclose(found, written, rtol=1e-6)
        else:
            assert (found.dt.date if TYPES[column] == "date" else found).tolist() == written

    (types, features), (frame_types, frame_features) = map(encoded, (data.X, pd.DataFrame(table)))
    assert types == frame_types == TYPES
    np.testing.assert_allclose(features, frame_features, rtol=1e-5)
