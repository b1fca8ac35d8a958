from pathlib import Path

import pandas as pd
import pytest

import gspen
from gspen import InputError
from gspen.formats import DataFile, Schema
from gspen.formats.targets import read_targets_for_model, stream_targets

FEATURELESS = Schema([], 0, ["team", "level"])
CLASSES = [["billing", "None", True], [1, 2, "007"]]
WRITERS = {
    "t.csv": lambda frame, name: frame.to_csv(name, index=False),
    "t.tsv": lambda frame, name: frame.to_csv(name, index=False, sep="\t"),
    "t.xlsx": lambda frame, name: frame.to_excel(name, index=False),
    "t.parquet": lambda frame, name: frame.to_parquet(name),
    "t.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text):
    Path("t.csv").write_text(text)
    return Path("t.csv")


def streamed(text, **options):
    batches = stream_targets(DataFile(table(text), **options), FEATURELESS, CLASSES, known=True)
    return [row for batch in batches for row in batch.y.to_numpy().tolist()]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_spells_the_classes_alike(name):
    columns = {"id": [5, 6, 7], "size": [0.5, 1.5, 4], "y_level": [1, None, 20]}
    frame = pd.DataFrame(columns | {"y_paid": [True, False, None], "y_plan": ["None", "007", "-"]})
    WRITERS[name](frame, name)
    data = gspen.read(name, targets="y_*")
    assert data.y.to_dict("list") == {
        "y_level": ["1", None, "20"],
        "y_paid": ["True", "False", None],
        "y_plan": ["None", "007", "-"],
    }
    assert (data.X.to_dict("list"), data.ids) == ({"size": [0.5, 1.5, 4]}, ["5", "6", "7"])


def test_arff_gives_its_nominal_values_and_its_weights(arff):
    path = arff(["x numeric", "a {p,q}", "b {NA,EU}"], "1,q,NA", "2,?,EU,{3}", "{0 4}")
    data = gspen.read(path, targets="2-3")
    assert data.y.to_dict("list") == {"a": ["q", None, "p"], "b": ["NA", "EU", "NA"]}
    assert (data.X.toarray().tolist(), data.weights.tolist()) == ([[1], [2], [4]], [1, 3, 1])


def test_na_is_unknown_among_numbers_and_a_class_among_words():
    with pytest.warns(UserWarning, match="line 3: 'NA' is a class of 'region'"):
        data = gspen.read(table("region,level\nEU,NA\nNA,2\n?,#N/A\n"), targets=["region", 2])
    assert data.y.to_dict("list") == {"region": ["EU", "NA", None], "level": [None, "2", None]}
    assert data.X is None


def test_rows_with_one_id_stay_apart_and_a_column_named_labels_is_a_feature():
    data = gspen.read(table("id,labels,x,team\n1,u,2,a\n1,u,2,b\n"), targets="team")
    assert (data.feature_names, data.y["team"].tolist()) == (["labels", "x"], ["a", "b"])


def test_a_model_s_classes_are_found_however_a_file_spells_them():
    rows = streamed("Level,team\n1.0,TRUE\n7,None\n,\nNA, Billing \n")
    assert rows == [[True, 1], ["None", "007"], [None, None], ["billing", None]]
    assert streamed("level,other\n2,x\n") == [[None, 2]]
    assert streamed("b,a\n2,billing\n", targets="a,b") == [["billing", 2]]


def test_an_unseen_class_is_refused_if_given_and_kept_if_scored():
    text = "team,level\n" + "billing,1\n" * 1500 + "sales,2\n"
    with pytest.raises(InputError, match=r"t.csv, line 1502: .*'team' .*'sales', which training"):
        streamed(text)
    scored = read_targets_for_model(DataFile(table(text)), FEATURELESS, CLASSES)
    assert scored.y.iloc[-1].tolist() == ["sales", 2]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,team\n1,a\n", {"targets": "group"}, "targets has 'group', which matches no column"),
        ("x,team\n1,a\n", {"targets": "team", "labels": "x"}, "different tasks"),
        ("x,team\n1,a\n", {"targets": "team", "separator": "|"}, "this is a table of targets"),
        ("x,team\n1,a\n", {}, "give --targets"),
        ("source,target\n1,a\n", {}, "this file with --edges"),
        ('{"a": "x"}\n{"a": ["x", "y"]}\n', {"targets": "a"}, "line 2: .* one value per row"),
        ("1 1:0.5 2:1\n0 1:2\n", {"targets": "1"}, "this is LIBSVM"),
    ],
)
def test_a_fault_is_named(text, options, message):
    path = table(text).rename("t.csv" if "," in text[:7] else "t")
    with pytest.raises(InputError, match=message):
        gspen.read(path, **options)
