"""The exports of annotation tools."""

import csv
import json

import openpyxl
import pandas as pd
import pytest

import gspen
from gspen.formats.gazetteers import read_gazetteers
from gspen.sequence.corpus import Corpus
from gspen.sequence.texts import spans_of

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
    with pytest.warns(UserWarning, match="--labels entities"):
        assert read(tmp_path, rows).label_names == ["a", "b"]
    assert read(tmp_path, rows, labels="entities").label_names == ["LOC", "PER"]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_text_in_csv_keeps_its_spaces_and_line_ends(tmp_path, name, delimiter):
    texts = ["  Cy left Oslo now", "a\r\nCy left Oslo now", "a\rb\n Cy left Oslo now"]
    spans = [[(text.index("Cy"), text.index("Cy") + 2, "a")] for text in texts]
    with (tmp_path / name).open("w", newline="") as file:
        rows = [("text", "label"), *zip(texts, map(json.dumps, spans), strict=True)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    data = gspen.read(tmp_path / name)
    assert (data.X, data.y) == (texts, spans)


def test_a_text_in_a_workbook_keeps_its_spaces_and_line_ends(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active.append(["  a_x000D_\nCy left", '[[5, 7, "a"]]'])  # As Excel writes CR LF.
    book.save(tmp_path / "a.xlsx")
    data = gspen.read(tmp_path / "a.xlsx")
    assert (data.X, data.y) == (["  a\r\nCy left"], [[(5, 7, "a")]])


def test_offsets_that_count_a_cr_which_a_workbook_lost_are_converted(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active.append(["a\nCy left Oslo now", '[[3, 5, "a"]]'])
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(UserWarning, match="each line end as CR LF"):
        assert gspen.read(tmp_path / "a.xlsx").y == [[(2, 4, "a")]]


def test_units_that_tie_and_give_other_spans_are_reported(tmp_path):
    rows = [{"text": TEXT, "label": SPANS}, {"text": "😀张伟住在北京。", "label": [[2, 4, "a"]]}]
    with pytest.warns(UserWarning, match="line 2: .*count characters, .*'伟住'.*UTF-16.*'张伟'"):
        read(tmp_path, rows)


def test_units_that_tie_and_agree_are_not_reported(tmp_path, recwarn):
    read(tmp_path, [{"text": TEXT + "\r\n😀", "label": SPANS}])
    assert not recwarn


@pytest.mark.parametrize("extra", [{"label": "news"}, {"url": "https://example.org/Ann/left/Oslo"}])
def test_other_keys_of_a_tasks_data_are_neither_labels_nor_the_text(tmp_path, extra):
    tasks = [{"id": 1, "data": {"body": TEXT} | extra, "annotations": [{"result": RESULT}]}]
    data = read(tmp_path, tasks, "a.json")
    assert (data.X, data.y) == ([TEXT], [SPANS])


def test_a_fault_in_an_array_has_its_row_and_the_key_of_its_text(tmp_path):
    rows = [{"body": TEXT, "label": SPANS}, {}, {"id": 17, "body": "No.", "label": SPANS}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    with pytest.raises(gspen.InputError, match=r"line 1, row 3 \(id 17\): .*under 'body'"):
        gspen.read(tmp_path / "a.json")


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA])
def test_what_pandas_takes_for_missing_is_not_annotated(missing):
    assert spans_of(pd.Series([SPANS, missing]), "y", Corpus.of([TEXT] * 2, "X")) == [SPANS, None]
