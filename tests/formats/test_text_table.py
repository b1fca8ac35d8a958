import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, Schema, read_for_model, stream_for_model


@pytest.fixture
def table(tmp_path):
    def write(*lines, name="train.csv"):
        (tmp_path / name).write_text("\n".join([*lines, ""]), encoding="utf-8")
        return tmp_path / name

    return write


def sets(data):
    return [[data.label_names[column] for column in np.flatnonzero(row)] for row in data.y]


def for_model(path, *, text="text", names=("b", "a"), labelled=True, **layout):
    model = Schema(text and [text], None, list(names))
    return (
        read_for_model(DataFile(path, **layout), model)
        if labelled
        else next(stream_for_model(DataFile(path), model))
    )


@pytest.mark.parametrize("join", ["|".join, "; ".join, ",".join, json.dumps, repr])
@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")]
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, join, delimiter, encoding):
    texts = ['He said "no", twice;\nthen left', "NA", "", "😂" * 140_000]
    labels = [["007", "NA"], [], ["hard rock"], ["NA", "hard rock", "é"]]
    with (tmp_path / "a.csv").open("w", encoding=encoding, newline="") as file:
        rows = zip(map(join, labels), ["01", "x", "", "01"], texts, strict=True)
        csv.writer(file, delimiter=delimiter).writerows([("Tags", "ID", "body"), *rows])
    data = gspen.read(tmp_path / "a.csv")
    assert (data.X, sets(data), data.ids) == (texts, labels, ["01", "x", "", "01"])
    assert (data.label_names, data.feature_names) == (["007", "NA", "hard rock", "é"], ["body"])
    assert repr(data) == "Dataset(4 texts, 4 labels)"


def test_a_compressed_data_frame_is_read_without_its_index(tmp_path):
    frame = pd.DataFrame({"text": ["x", "y"], "labels": [["a", "it's"], [3, 1.5]]})
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(frame.to_csv().encode()))
    data = gspen.read(tmp_path / "a.csv.gz")
    assert (data.X, sets(data)) == (["x", "y"], [["a", "it's"], ["1.5", "3"]])
    assert (data.ignored, data.ids) == ({"": "row numbers"}, None)


@pytest.mark.parametrize("labels", ["topics", "2", ["topics"], "top*"])
def test_the_options_choose_the_column_and_the_separator(table, labels):
    path = table("text,topics", 'x,"a, b|c"', "y,[old]")
    assert sets(gspen.read(path, labels=labels, separator="|")) == [["a, b", "c"], ["[old]"]]


def test_empty_rows_are_skipped(table):
    path = table("", "text,labels,", "x,a,", "", ",,", "y,,")
    with pytest.warns(UserWarning, match="skipped 1 empty row.*line 5"):
        assert gspen.read(path).X == ["x", "y"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([], {}, "the file is empty"),
        (["text,labels"], {}, "line 1: no row follows"),
        (["text,labels", '"x\ny",a', "x, y,a"], {}, "line 4: the row has 3 cell"),
        (["text,labels", "x"], {}, "line 2: the row has 1 cell"),
        (["text,labels", '"x,a', "y,b"], {}, "line 2: a cell opens with a quote"),
        (["text,text,labels", "x,y,a"], {}, "2 columns are named 'text'"),
        (["text,topics", "x,a"], {}, "no column named labels or tags"),
        (["text,topics", "x,a"], {"labels": "topic"}, "'topic', which matches no column"),
        (["text,labels,tags", "x,a,b"], {}, "any of 'labels', 'tags' could hold"),
        (["id,labels", "x,a"], {}, "no column of texts"),
        (["text,labels", ",a"], {}, "every text in column 'text' is empty"),
        (["text,labels", "x,"], {}, "names no label at all"),
        (["text,labels", "x,a|b", "y,a;b"], {}, "line 3: the labels hold ';' here and .* line 2"),
        (["text,labels", "x,[null]"], {}, "line 2: .* holds a null"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(table, lines, options, message):
    with pytest.raises(InputError, match=rf"train\.csv.*{message}"):
        gspen.read(table(*lines), **options)


@pytest.mark.parametrize("other", ["Café", "cafe\u0301", "café."])
def test_labels_that_look_alike_stay_apart_with_a_warning(table, other):
    with pytest.warns(UserWarning, match="line 3: .* are spelt differently"):
        assert sets(gspen.read(table("text,labels", "x,café", f"y,{other}"))) == [["café"], [other]]


def test_a_separator_is_not_empty_and_only_for_a_csv(table, arff):
    with pytest.raises(InputError, match="must be one or more characters"):
        gspen.read(table("text,labels", "x,a"), separator="")
    with pytest.raises(InputError, match=r"--separator.* is for a table.* this is ARFF"):
        gspen.read(arff(["x real", "a {0,1}"], "1,1"), labels="a", separator="|")


def test_the_models_labels_come_first_and_other_columns_are_ignored(table):
    data = for_model(table("labels,year,Text", "a|new,1999,x", "b,2000,y"))
    assert (data.X, data.label_names) == (["x", "y"], ["b", "a", "new"])
    assert data.y.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_prediction_does_not_read_the_labels(table):
    data = for_model(table("body,labels", "x,a|b;c"), text=None, labelled=False)
    assert (data.X, data.y.shape) == (["x"], (1, 0))


def test_another_heading_serves_if_its_cells_hold_the_models_labels(table):
    assert sets(for_model(table("id,text,topics", "1,x,a"))) == [["a"]]
    with pytest.raises(InputError, match="no column named labels or tags"):
        for_model(table("id,text,author", "1,x,me"))


def test_a_character_in_the_models_names_is_not_taken_for_the_separator(table):
    assert sets(for_model(table("text,labels", 'x,"a, b"'), names=["a, b"])) == [["a, b"]]


def test_the_models_labels_joined_by_an_unusual_character_need_the_option(table):
    path = table("text,labels", "x,a", "y,a/b")
    with pytest.raises(InputError, match="line 3: 'a/b' may be one label or several"):
        for_model(path)
    assert sets(for_model(path, separator="/")) == [["a"], ["b", "a"]]
    assert sets(for_model(path, separator="|")) == [["a"], ["a/b"]]


def test_goemotions_agrees_with_pandas(data_folder):
    path = data_folder / "goemotions" / "dev.csv"
    data, frame = gspen.read(path), pd.read_csv(path, keep_default_na=False)
    assert list(map(str.strip, data.X)) == frame["text"].str.strip().tolist()
    np.testing.assert_array_equal(data.y, frame["labels"].str.get_dummies("|"))
