import gzip
import lzma
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, Schema, read_for_model, stream_for_model
from gspen.formats.notation import Notation

FRAME = pd.DataFrame(
    {
        "id": ["007", "b", "c"],
        "size": [1.25, np.nan, -1234.5],
        "day": pd.to_datetime(["2020-01-02", "2021-12-31", None]).as_unit("ms"),
        "note": ["café; a, b", None, "NA"],
        "a": [True, False, True],
        "b": [0, 1, np.nan],
    }
)
GERMAN = FRAME.replace({"a": {True: " Yes", False: "NO "}}).rename(columns={"a": " A "})
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16"),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda path: FRAME.set_axis([5, 3, 8]).to_parquet(path),
    "a.jsonl.xz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "german.csv": lambda path: path.write_bytes(
        b"Export, May 2024\r\n\r\n"
        + GERMAN.to_csv(
            sep=";", decimal=",", date_format="%d.%m.%Y", index=False, lineterminator="\r\n\r\n"
        ).encode("cp1252")
    ),
}


@pytest.fixture
def table(tmp_path):
    def write(*lines, name="a.csv"):
        (tmp_path / name).write_text("\n".join([*lines, ""]), encoding="utf-8")
        return tmp_path / name

    return write


def column(table, *cells, mark="\t"):
    return gspen.read(table(f"x{mark}labels", *(f"{cell}{mark}a" for cell in cells))).X


@pytest.mark.filterwarnings("ignore:.*is the header")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_frame_that_pandas_saved(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = gspen.read(tmp_path / name, labels="a,b")
    pd.testing.assert_frame_equal(data.X, FRAME[["size", "day", "note"]])
    np.testing.assert_array_equal(data.y, [[1, 0], [0, 1], [1, np.nan]])
    assert data.ids == ["007", "b", "c"]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_lists_of_labels_may_be_the_formats_own(tmp_path, name):
    frame = pd.DataFrame({"text": ["x", "y", "z"], "tags": [["a|b", "c"], [], None]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    data = gspen.read(tmp_path / name)
    assert (data.X, data.label_names) == (["x", "y", "z"], ["a|b", "c"])
    np.testing.assert_array_equal(data.y, [[1, 1], [0, 0], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "0,5", "1.234"], [1.234, 0.5, 1234]),
        (["1.234", "2"], [1.234, 2]),
        (["1 234,5", "−2", "n/a"], [1234.5, -2, np.nan]),
        (["$1,200.50", "(3)", "50%", "1E3"], [1200.5, -3, 0.5, 1000]),
        (["TRUE", "no", ""], [1, 0, np.nan]),
    ],
)
def test_numbers_are_read_in_the_notation_that_the_file_proves(table, cells, numbers):
    np.testing.assert_array_equal(column(table, *cells)["x"], numbers)


@pytest.mark.parametrize("other", ["13/02/2024", "02/13/2024"])
def test_one_date_tells_the_order_of_the_others(table, other):
    first = datetime(2024, 2, 1) if other[0] == "1" else datetime(2024, 1, 2)
    found = column(table, "01/02/2024", other, "13 Feb 2024")["x"].tolist()
    assert found == [first, datetime(2024, 2, 13), datetime(2024, 2, 13)]


@pytest.mark.parametrize(
    ("cells", "mark", "message"),
    [
        (["2", "1,234"], "\t", "line 3: '1,234' in column 'x' may have a decimal mark or a thou"),
        (["2", "1.234"], ";", "line 3: '1.234' in column 'x' may have a decimal mark"),
        (["0,5", "0.5"], ";", "line 3: '0.5' in column 'x' is not written as '0,5' on line 2"),
        (["1", "2", "three"], ",", "line 4: 'three' in column 'x' is not a number"),
        (["1", "2", "inf"], ",", "line 4: 'inf' in column 'x' is not a number"),
        (["1", "1e99"], ",", "line 3: '1e99' in column 'x' is over"),
        (["01/02/2024"], ",", "line 2: '01/02/2024' in column 'x' may have the day or the month"),
        (["2024-01-02", "2024-01-03", "2024-02-30"], ",", "line 4: '2024-02-30' .* not a date"),
        (["[0.5, 1]"], "\t", "column 'x' holds lists of numbers"),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(table, cells, mark, message):
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        column(table, *cells, mark=mark)


def test_a_few_numbers_and_a_recurring_word_are_categories(table):
    assert column(table, *"12312", "more", "more")["x"].tolist() == [*"12312", "more", "more"]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (["x,1,0", "y,0,2"], "a,b", "line 3: label 'b' holds '2'"),
        (["x,1,", "y,,1"], "a,b", "line 2: .*may mean off or unknown"),
        (["x,1,0", "y,0,1"], None, "--labels.*perhaps 'a', 'b'"),
    ],
)
def test_unclear_columns_of_labels_are_refused(table, rows, labels, message):
    with pytest.raises(InputError, match=message):
        gspen.read(table("text,a,b", *rows), labels=labels)


def test_a_gap_in_the_data_does_not_make_a_later_row_the_header(table):
    with pytest.raises(InputError, match="no column named labels or tags"):
        gspen.read(table("text,topic", "", "x,tags", "y,a"))


def test_a_formula_without_a_result_is_no_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "labels"], [1, "a"], ["=A2+1", "b"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="line 3: the formula in A3 has no stored result"):
        gspen.read(tmp_path / "a.xlsx")


def streamed(path, notation):
    model = Schema(["x", "code"], 2, ["a"], types=["number", "text"], notation=notation)
    return pd.concat([data.X for data in stream_for_model(DataFile(path), model)])


def test_a_models_kinds_and_notation_hold_unless_the_file_proves_another(table):
    german, rows = Notation(";", ","), ["Code;X", *["01;1.234"] * 1500]
    assert streamed(table(*rows), german).drop_duplicates().values.tolist() == [[1234, "01"]]
    assert set(streamed(table(*rows, "2;0.5"), german)["x"]) == {1.234, 0.5}
    assert streamed(table("code,x", "1,1.234"), german)["x"].tolist() == [1.234]
    with pytest.raises(InputError, match="line 2: 'big' in column 'x' is not a number"):
        streamed(table("code,x", "1,big"), german)


def test_a_table_serves_a_model_of_arff_whose_means_fill_gaps(table):
    model = Schema(["x", "c=red", "c=blue"], 3, ["a", "b"], means=np.array([7, 0.25, 0.75]))
    with pytest.warns(UserWarning, match="column 'x' has a missing value"):
        data = read_for_model(DataFile(table("B,c,x,A", "1,Blue,,no", "0,,2,yes")), model)
    assert (data.X.tolist(), data.y.tolist()) == ([[7, 0, 1], [2, 0.25, 0.75]], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", lambda text: text.encode()),
        ("a.jsonl.gz", lambda text: gzip.compress(b'{"x": 1}\n' * 3000 + b'{"x": "z"}')),
        ("a.arff", lambda text: b"@attribute x real\n@data" + text[1:].encode()),
        ("a.txt.xz", lambda text: lzma.compress(b"1 1:1\n" * 3000 + b"1 1:z")),
    ],
)
def test_rows_are_given_before_later_ones_are_parsed(tmp_path, name, content):
    (tmp_path / name).write_bytes(content("x\n" + "1\n" * 3000 + "z"))
    parts = stream_for_model(DataFile(tmp_path / name), Schema(["x"], 1, ["a"]))
    assert next(parts).X.shape == (1024, 1)
    with pytest.raises(InputError, match="line 300"):
        list(parts)


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "|"), (",", ";"), (";", ","), ("\t", "|")])
@pytest.mark.parametrize("heading", ["tags", "topics"])
def test_a_cell_that_lists_the_models_labels_is_no_header(table, delimiter, mark, heading):
    rows = [["text", heading], ["one", mark.join("abcde")], ["a", "b"], ["three", ""]]
    path, model = table(*map(delimiter.join, rows)), Schema(["text"], None, list("abcde"))
    data = read_for_model(DataFile(path), model)
    assert (data.X, data.y.sum(1).tolist()) == (["one", "a", "three"], [5, 1, 0])
    assert next(stream_for_model(DataFile(path), model)).X == data.X
