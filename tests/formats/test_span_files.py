"""The exports of annotation tools."""

import csv
import json

import pytest

import gspen
from gspen.formats.gazetteers import read_gazetteers

TEXT = "Ann left Oslo."
SPANS = [(0, 3, "PER"), (9, 13, "LOC")]
VALUES = [{"start": s, "end": e, "text": TEXT[s:e], "labels": [name]} for s, e, name in SPANS]
PRODIGY = [{"start": s, "end": e, "token_start": 0, "label": name} for s, e, name in SPANS]
DOCCANO = [{"id": 4, "label": name, "start_offset": s, "end_offset": e} for s, e, name in SPANS]
RESULT = [{"type": "labels", "value": value} for value in VALUES] + [{"type": "relation"}]


def read(tmp_path, rows, name="spans.jsonl", **options):
    path = tmp_path / name
    is_array = name.endswith(".json")
    path.write_text(json.dumps(rows, indent=1) if is_array else "\n".join(map(json.dumps, rows)))
    return gspen.read(path, **options)


@pytest.mark.parametrize(
    ("name", "rows", "others"),
    [
        ("a.jsonl", [{"text": TEXT, "label": SPANS}, {"text": "No.", "label": []}], [[]]),
        ("a.jsonl", [{"data": TEXT, "labels": SPANS}, {"data": "No."}], [None]),
        ("a.jsonl", [{"text": TEXT, "entities": DOCCANO, "relations": [], "Comments": []}], []),
        (
            "a.jsonl",
            [
                {"text": TEXT, "spans": PRODIGY, "answer": "accept", "tokens": [{"start": 0}]},
                {"text": TEXT, "spans": PRODIGY, "answer": "reject"},
                {"text": TEXT, "spans": PRODIGY, "answer": "ignore"},
                {"text": "No.", "answer": "accept"},
            ],
            [None, None, []],
        ),
        (
            "a.json",
            [
                {"id": 1, "data": {"body": TEXT}, "annotations": [{"result": RESULT}]},
                {"id": 2, "data": {"body": "No."}, "annotations": [{"result": []}]},
                {"data": {"body": TEXT}, "annotations": [], "predictions": [{"result": RESULT}]},
                {"data": {"body": "No."}, "annotations": [{"result": [], "was_cancelled": True}]},
            ],
            [[], None, None],
        ),
        (
            "a.json",
            [{"text": TEXT, "ner": VALUES, "annotation_id": 1}, {"text": "No", "annotation_id": 2}],
            [[]],
        ),
    ],
)
def test_a_tools_export_is_read_as_it_is(tmp_path, name, rows, others):
    data = read(tmp_path, rows, name)
    assert data.X[0] == TEXT
    assert data.y == [SPANS, *others]


@pytest.mark.parametrize("cell", [json.dumps(VALUES), str(SPANS), str({"entities": SPANS})])
def test_a_cell_of_csv_may_hold_the_spans(tmp_path, cell):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text", "label"], [TEXT, cell]])
    assert gspen.read(tmp_path / "a.csv").y == [SPANS]


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("😀😀 Ann left", [5, 8, "PER"]),
        ("Hi\r\n\r\nAnn left", [4, 7, "PER"]),
        ("😀住在Ann家", {"start": 4, "end": 7, "text": "Ann", "labels": ["PER"]}),
    ],
)
def test_offsets_as_a_browser_counts_them_are_converted(tmp_path, text, span):
    with pytest.warns(UserWarning, match="offsets count"):
        data = read(tmp_path, [{"text": text, "label": [span]}])
    assert data.y == [[(text.index("Ann"), text.index("Ann") + 3, "PER")]]


def test_offsets_in_characters_stay(tmp_path):
    assert read(tmp_path, [{"text": "😀\r\nAnn left", "label": [[3, 6, "A"]]}]).y == [[(3, 6, "A")]]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[0, 8, "A"], [4, 13, "B"]], "overlap"),
        ([[9, 15, "A"]], "outside its text"),
        ([{"start": 0, "end": 3, "text": "Bob", "label": "A"}], "is said to be 'Bob'"),
        ([{"start": 0, "end": 3, "labels": ["A", "B"]}], "needs one type"),
    ],
)
def test_a_faulty_span_is_an_error_with_its_line(tmp_path, spans, message):
    with pytest.raises(gspen.InputError, match=f"line 2: .*{message}"):
        read(tmp_path, [{"text": TEXT, "label": SPANS}, {"text": TEXT, "label": spans}])


@pytest.mark.parametrize(
    "text", ['town,"Bath, UK"', "Name;Phrase\ntown;Bath, UK", "phrase\tname\nBath, UK\ttown"]
)
def test_a_gazetteer_may_have_a_header(tmp_path, text):
    (tmp_path / "names").write_text(text)
    assert read_gazetteers(tmp_path / "names") == {"town": ["Bath, UK"]}


def test_labels_beside_spans_count_unless_the_spans_are_named(tmp_path):
    rows = [{"text": TEXT + name, "labels": [name], "entities": SPANS} for name in "ab"]
    assert read(tmp_path, rows).label_names == ["a", "b"]
    assert read(tmp_path, rows, labels="entities").label_names == ["LOC", "PER"]
