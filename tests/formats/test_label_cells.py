"""Labels as other programs write them: in one cell, over several columns, or over several rows."""

import csv
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, Schema, read_for_model, stream_for_model
from gspen.rows.labels import as_label_sets
from gspen.rows.metrics import with_nan

NAMES = ["bass", "drums", "lead guitar", "piano", "sax"]
NAN = np.nan


@pytest.fixture
def write(tmp_path):
    def write(header, rows):
        with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return tmp_path / "a.csv"

    return write


@pytest.fixture
def cells(write):
    """Write a row of text for each cell of labels, or for each tuple of cells."""

    def cells(*labels, headings=("labels",)):
        rows = [row if isinstance(row, tuple) else (row,) for row in labels]
        return write(["text", *headings], [(f"song {n}", *row) for n, row in enumerate(rows)])

    return cells


def sets(data):
    names = np.array(data.label_names)
    return [None if np.isnan(row).all() else sorted(names[row == 1]) for row in data.y]


def for_model(path, names, **options):
    return read_for_model(DataFile(path, **options), Schema(["text"], None, names))


def random_sets(seed, names=NAMES, least=0):
    rng = random.Random(seed)
    return [sorted(rng.sample(names, rng.randint(least, 3))) for _ in range(60)]


def flags(names, kind=int):
    return {name: kind(name in names) for name in NAMES}


def r_vector(names):
    if len(names) < 2:
        return "".join(names) or "character(0)"
    return f"c({', '.join(map(json.dumps, names))})"


WRITERS = {
    "tuple": lambda names: repr(tuple(names)),
    "set": lambda names: repr(set(names)),
    "frozenset": lambda names: repr(frozenset(names)),
    "numpy": lambda names: np.array2string(np.array(names), max_line_width=18),
    "numpy repr": lambda names: repr(np.array(names, object)),
    "numpy scalars": lambda names: repr(list(np.array(names))),
    "postgres": lambda names: "{" + ",".join(f'"{n}"' if " " in n else n for n in names) + "}",
    "duckdb": lambda names: f"[{', '.join(names)}]",
    "duckdb map": lambda names: "{" + ", ".join(f"{n}={v}" for n, v in flags(names).items()) + "}",
    "spark": lambda names: f"WrappedArray({', '.join(names)})",
    "r": r_vector,
    "lines": "\r\n".join,
    "commas and lines": ",\n".join,
    "object": lambda names: json.dumps(flags(names)),
    "booleans": lambda names: json.dumps(flags(names, bool)),
    "dict": lambda names: repr(flags(names, float)),
    "only those on": lambda names: json.dumps(dict.fromkeys(names, True)),
    "pairs": lambda names: repr(list(flags(names).items())),
    "choices": lambda names: names[0] if len(names) == 1 else json.dumps({"choices": names}),
    "records": lambda names: repr([{"id": len(name), "name": name} for name in names]),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("writer", WRITERS)
def test_random_sets_are_read_back_however_they_were_printed(cells, writer, seed):
    truth = random_sets(seed)
    path = cells(*map(WRITERS[writer], truth))
    assert sets(gspen.read(path)) == truth
    assert sets(for_model(path, NAMES[::-1])) == truth


@pytest.mark.parametrize(
    "printer", [str, lambda ids: str(ids.astype(float)), lambda ids: str(list(ids))]
)
def test_ids_are_read_from_numpys_print(cells, printer):
    rows = [np.array([0, 1]), np.array([7]), np.array([1, 140])]
    assert sets(gspen.read(cells(*map(printer, rows)))) == [["0", "1"], ["7"], ["1", "140"]]


@pytest.mark.parametrize(
    "printer",
    [
        str,
        lambda row: str(row.astype(float)),
        lambda row: str(row.astype(bool)),
        lambda row: json.dumps(row.tolist()),
        lambda row: " ".join(map(str, row)),
        lambda row: ",".join(map(str, row)),
    ],
)
def test_multi_hot_lists_keep_their_order(cells, printer):
    y = np.random.default_rng(0).integers(2, size=(9, 12))
    path = cells(*map(printer, y))
    data = gspen.read(path)
    assert (data.y.tolist(), data.label_names) == (y.tolist(), list(map(str, range(12))))
    assert for_model(path, data.label_names[::-1]).y.tolist() == y[:, ::-1].tolist()
    with pytest.raises(InputError, match="the model's labels have names"):
        for_model(path, list("abcdefghijkl"))


def test_what_an_object_leaves_out_is_unknown_where_others_spell_out_off(tmp_path):
    objects = [{"a": 1.0, "b": 0.0}, {"a": 0.0}, {"a": None, "b": 1.0}, None]
    expected = [[1, 0], [0, NAN], [NAN, 1], [NAN, NAN]]
    texts = list("wxyz")
    frame = pd.DataFrame({"text": texts, "cats": objects})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "struct.parquet")
    maps = pa.array(objects, pa.map_(pa.string(), pa.float64()))
    pq.write_table(pa.table({"text": texts, "labels": maps}), tmp_path / "map.parquet")
    for name in ("a.jsonl", "a.csv", "struct.parquet", "map.parquet"):
        np.testing.assert_array_equal(gspen.read(tmp_path / name).y, expected)
    np.testing.assert_array_equal(with_nan(as_label_sets(frame["cats"], "y")[0]), expected)


def test_null_is_unknown_and_empty_is_none(tmp_path, cells):
    rows = [{"labels": ["a"]}, {"labels": None}, {}, {"labels": []}, {"labels": ""}]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": "x", **r}) for r in rows))
    assert sets(gspen.read(tmp_path / "a.jsonl")) == [["a"], None, None, [], []]
    path = cells("a", "#N/A", "#REF!", "\\N", "", "NA")
    assert sets(gspen.read(path)) == [["a"], None, None, None, [], ["NA"]]
    assert sets(gspen.read(cells("{a}", "NULL", "NA", "{}"))) == [["a"], None, None, []]


@pytest.mark.parametrize("null", [None, NAN, pd.NA])
def test_a_null_among_lists_of_names_is_unknown(null):
    matrix, names = as_label_sets(pd.Series([["b"], null, [], ["a", "b"]]), "y")
    np.testing.assert_array_equal(with_nan(matrix), [[0, 1], [NAN, NAN], [0, 0], [1, 1]])
    assert names == ["a", "b"]


def test_label_studio_keeps_a_lone_choice_and_a_taxonomys_path_whole(cells):
    path = cells("Brass, muted", '{"choices": ["a", "b"]}', '[{"taxonomy": [["a", "x"], ["b"]]}]')
    assert sets(gspen.read(path)) == [["Brass, muted"], ["a", "b"], ["a/x", "b"]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (['{"a": 1, "b": 0}', '{"a": 0.7}'], "line 3: label 'a' holds '0.7'"),
        (['{"a": 1, "b": null}'], "no label is ever off"),
        (["[1, 0, 0]", "[0, 1]"], "line 3: .* each of 3 labels"),
        (["[1, 0, 0]", "[0, 0, 1]", "[0, 2, 0]"], "line 4: .* each of 3 labels"),
        (["[0.2, 0.8]"], "line 2: .* each of 2 labels"),
        (["[0 1 0 ... 0 0 1]"], "line 2: .* not a whole list"),
        (["[a, b]", "[a, b"], "line 3: .* not a whole list"),
        (['[{"start": 0, "end": 3, "name": "ORG"}]'], "line 2: .* spans of characters"),
        (['["O"]', '["B-ORG", "I-ORG", "O"]'], "tags of spans.*--input-format"),
        (["O O B-ORG", "B-ORG I-ORG O"], "tags of spans"),
        (["ORG_B", "ORG_I", "-"], "tags of spans"),
        (['[{"name": "a", "on": false}]'], "'on' beside their names"),
        (["14 2", "9"], "give --separator ' '"),
        (["q.BM q.GN", "eess.SP"], "give --separator ' '"),
        (["ant bee cow dog", "bee elk fox", "ant gnu hen"], "give --separator ' '"),
        ([f"z{n} a{n}" for n in range(30)], "give --separator ' '"),
        (["a, b\nc"], "say which one separates"),
    ],
)
def test_cells_that_could_be_misread_are_refused_with_the_cause(cells, labels, message):
    with pytest.raises(InputError, match=message):
        gspen.read(cells(*labels))


def test_span_tags_are_no_label_sets_in_fit():
    with pytest.raises(InputError, match="SequenceTagger"):
        gspen.MultiLabelClassifier().fit(np.eye(2), [["B-ORG", "I-ORG"], ["O"]])


@pytest.mark.parametrize("least", [1, 2])
@pytest.mark.parametrize("mark", ["#", " ", "/", "::", " + ", " and ", "_", "、"])
def test_joined_names_are_refused_with_the_separator_that_reads_them(cells, mark, least):
    truth = random_sets(0, list("abcdefgh"), least)
    path = cells(*map(mark.join, truth))
    shown = mark if mark in (" ", " and ") else mark.strip()
    with pytest.raises(InputError) as error:
        gspen.read(path)
    assert f"give --separator {shown!r}" in str(error.value)
    assert sets(gspen.read(path, separator=shown)) == truth
    assert sets(gspen.read(path, separator="|")) == [[mark.join(names)] for names in truth]


@pytest.mark.parametrize(
    "names",
    [
        ["rock", "hard rock", "pop", "pop rock", "folk", "folk rock"],
        ["rock", "pop", "jazz", "pop rock"],
        ["rock|pop", "folk", "pop rock", "folk rock", "folk pop"],
        ["C", "C#", "F", "F#", "C++", "R", "B", "R&B"],
        ["news", "sport", "news/sport", "news/world", "sport/golf", "sport/golf/open"],
        ["1", "2", "1.1", "1.2", "2.1", "2.2"],
        ["en-de", "de-en", "en-fr", "fr-en", "de-fr", "fr-de"],
        [f"{part}#{view}" for part in ("FOOD", "WINE", "ROOM") for view in ("PRICE", "STYLE")],
        ["B-cell", "T-cell", "E-commerce", "hepatitis_B"],
        ["O", "A", "B", "AB"],
        ["[old]", "{x}", "(no genre)", "new", "[a]|[b]", "(1)"],
    ],
)
def test_names_that_only_resemble_joins_tags_or_lists_are_names(cells, names):
    assert sets(gspen.read(cells(*names))) == [sorted(name.split("|")) for name in names]


@pytest.mark.parametrize("padding", ["", "NA"])
@pytest.mark.parametrize("names", [NAMES, ["0", "1", "2"], ["3", "12", "107", "1"]])
def test_several_columns_may_hold_names_or_ids(cells, names, padding):
    truth = random_sets(0, names, least=1)
    headings = ("genre1", "genre2", "genre3")
    path = cells(*((*row, *[padding] * (3 - len(row))) for row in truth), headings=headings)
    assert sets(gspen.read(path, labels="genre*")) == truth
    assert sets(for_model(path, names, labels="genre*")) == truth
    assert sets(for_model(path, names)) == truth


def test_ids_that_pandas_padded_with_nan_are_whole(cells):
    path = cells(("4", "7.0"), ("7", ""), headings=("label1", "label2"))
    assert sets(gspen.read(path, labels="label*")) == [["4", "7"], ["7"]]


@pytest.mark.parametrize(
    "rows",
    [
        [("1", "0"), ("0", "1"), ("0", "2")],
        [("1", "0"), ("0", "1")] * 20 + [("1", "O"), ("l", "0")],
        [("yes", "no"), ("no", "yse")],
        [("x", ""), ("", "x")],
        [("oui", "non"), ("non", "oui")],
        [("0", "3"), ("2", "2"), ("4", "1")],
        [("0.3", "0.7"), ("0.9", "0.1")],
        [("sax", "1"), ("bass", "0")],
    ],
)
def test_columns_of_flags_with_other_values_stay_an_error(cells, rows):
    with pytest.raises(InputError, match="must be 0 or 1"):
        gspen.read(cells(*rows, headings=("label1", "label2")), labels="label*")


def test_label_is_the_heading_of_last_resort(cells):
    assert sets(gspen.read(cells("a", headings=["Label"]))) == [["a"]]
    both = gspen.read(cells(("EMI", "a"), headings=["label", "tags"]))
    assert (both.label_names, both.feature_names) == (["a"], ["text", "label"])
    with pytest.raises(InputError, match="name the labels' columns"):
        gspen.read(cells(("0", "a"), headings=["label", "label_text"]))


def test_rows_with_one_id_and_equal_features_are_one_example(write):
    truth = random_sets(1, least=1) * 12  # More rows than one batch has.
    rows = [(n, f"song {n}", name) for n, names in enumerate(truth) for name in names]
    random.Random(0).shuffle(rows)
    order = list(dict.fromkeys(n for n, _, _ in rows))
    path = write(["id", "text", "labels"], rows)
    for read in (gspen.read, lambda path: for_model(path, NAMES)):
        with pytest.warns(UserWarning, match=f"{len(rows):,} rows give 720"):
            data = read(path)
        assert (data.X, sets(data)) == ([f"song {n}" for n in order], [truth[n] for n in order])

    def predicted_ids(path):
        batches = stream_for_model(DataFile(path), Schema(["text"], None, NAMES))
        return [int(key) for batch in batches for key in batch.ids]

    with pytest.warns(UserWarning, match="rows give 720"):
        assert predicted_ids(path) == order
    unlabelled = write(["id", "text"], [row[:2] for row in rows])
    assert predicted_ids(unlabelled) == [n for n, _, _ in rows]


def test_rows_stay_apart_without_an_id_or_with_other_features(write):
    rows = [("7", "x", "a"), ("7", "y", "b"), ("", "z", "a"), ("", "z", "b")]
    with pytest.warns(UserWarning, match="1 row.* repeat an id with other features"):
        assert gspen.read(write(["id", "text", "labels"], rows)).X == ["x", "y", "z", "z"]
    with pytest.warns(UserWarning, match="add a column named id"):
        assert gspen.read(write(["text", "labels"], [row[1:] for row in rows])).X == [
            "x",
            "y",
            "z",
            "z",
        ]


@pytest.mark.parametrize("key", ["NA", "NULL", "9.87654E+16"])
def test_a_missing_or_rounded_id_joins_no_rows(write, key):
    rows = [(key, "x", "a|b"), (key, "x", "b")]
    assert sets(gspen.read(write(["id", "text", "labels"], rows))) == [["a", "b"], ["b"]]


@pytest.mark.parametrize(("form", "gap"), [("<{}>", ""), ("#{}", " "), ("__label__{}", " ")])
def test_marked_names_need_no_separator(cells, form, gap):
    truth = random_sets(0, list(map(form.format, "abcde")))
    assert sets(gspen.read(cells(*map(gap.join, truth)))) == truth


def test_the_missing_values_of_r_and_python_are_unknown(tmp_path):
    (tmp_path / "a.csv").write_text('"text","labels"\n"x",NA\n"y","NA"\n"z","nan"\n')
    assert sets(gspen.read(tmp_path / "a.csv")) == [None, ["NA"], None]


@pytest.mark.parametrize("is_list", [False, True])
def test_hugging_faces_classes_get_their_names(tmp_path, is_list):
    feature = {"names": ["off", "on"], "_type": "ClassLabel"}
    features = {"labels": {"feature": feature} if is_list else feature}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"text": [*"xyz"], "labels": [[1], [0], None] if is_list else [1, 0, -1]}
    pq.write_table(pa.table(columns, metadata=notes), tmp_path / "a.parquet")
    assert sets(gspen.read(tmp_path / "a.parquet")) == [["on"], ["off"], None]
