"""Every row of a file is one example: none vanishes, merges or appears."""

import csv
import json
import random
import warnings

import openpyxl
import pandas as pd
import pytest

import gspen
from gspen.formats import DataFile, Schema, read_for_model, stream_for_model
from gspen.formats.detection import detect_training_format
from gspen.formats.opening import open_sheet

TEXTS = ["the lift is stuck again", "my parcel came late", "the lift was late", "no parcel so far"]
LABELS = ["lift", "post", "late|lift", "post"]
ROWS = list(zip(TEXTS, LABELS, strict=True))


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def workbook(*rows, merged=(), cover=False):
        book = openpyxl.Workbook()
        sheet = book.create_sheet("Data") if cover else book.active
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def cells(path):
    file = DataFile(path)
    sheet = open_sheet(file, detect_training_format(file), "labels".__eq__)
    return [list(record.cells) for record in sheet.records()]


def label_sets(data):
    return ["|".join(n for n, on in zip(data.label_names, y, strict=True) if on) for y in data.y]


def texts_to_predict(path, name="text", **options):
    batches = stream_for_model(DataFile(path, **options), Schema([name], None, ["lift"]))
    return [text for batch in batches for text in batch.X]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_properly_quoted_cells_come_back_whole(tmp_path, delimiter, seed):
    rng = random.Random(seed)
    pieces = ["dear sir", "thanks", ", and", ",", '"', '"so"', "\n", "\n", "\n\n", "\t", ";", "12"]
    rows = [
        ["x" + "".join(rng.choices(pieces, k=rng.randint(1, 6))), rng.choice(LABELS)]
        for _ in range(40)
    ]
    order = rng.choice([1, -1])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    with (tmp_path / "t.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows(row[::order] for row in [["text", "labels"], *rows])
    assert cells(tmp_path / "t.csv") == [row[::order] for row in rows]


@pytest.mark.parametrize("seed", range(20))
def test_unquoted_tsv_keeps_every_row_and_quote(write, seed):
    rng = random.Random(seed)
    forms = ["{}", "{}", '"{}', '{} 2"', '"Help" {}', 'a "{}" b']
    rows = [[rng.choice(forms).format(text), labels] for text, labels in ROWS * 8]
    order = rng.choice([1, -1])
    lines = ("\t".join(row[::order]) for row in [["text", "labels"], *rows])
    assert cells(write("t.tsv", *lines)) == [row[::order] for row in rows]


def test_a_quote_that_swallows_rows_of_a_csv_file_is_an_error(write):
    path = write("t.csv", "id,text,labels", '1,"stuck,lift', "2,late,post", '3,gap of 2",lift')
    with pytest.raises(gspen.InputError, match="line 2: a quote takes the rows up to line 4"):
        gspen.read(path)


def test_a_broken_quote_below_a_quoted_tsv_header_is_an_error(write):
    with pytest.raises(gspen.InputError, match="line 2: a cell opens with a quote"):
        gspen.read(write("t.tsv", '"text"\t"labels"', '"a \\"b\\" c"\t"lift"'))


SALES = ["shop;units;price;labels", "north;3;1,5;a", "south;4;2,25;b", "east;9;1000,5;a|b"]


@pytest.mark.parametrize(
    "footer",
    [
        ["Total;16;1004,25;"],
        ["Summe:;;1.004,25 €;"],
        ["Yhteensä;16;1004,25;"],
        [";16;;"],
        ["Grand Total;99;;"],
        [";;;", "TOTAL;16;1004,25;", "Average;5,3;;", ";;;"],
    ],
)
def test_a_row_of_totals_is_skipped_and_said(write, footer):
    with pytest.warns(UserWarning, match="skipped") as caught:
        data = gspen.read(write("t.csv", *SALES, *footer))
    assert any("a row of totals" in str(warning.message) for warning in caught)
    assert label_sets(data) == ["a", "b", "a|b"]


@pytest.mark.parametrize("last", ["Total;5;7,5;a", "Total;5;7,5;", "west;16;2;", "west;16;;b"])
def test_an_example_that_resembles_totals_is_kept(write, last):
    with warnings.catch_warnings(action="error"):
        assert len(gspen.read(write("t.csv", *SALES, last)).y) == 4


@pytest.mark.parametrize(
    "lines", [["text,n", "one,1", ",", "two,2", ",", " , "], ["text", "one", "", "two", ""]]
)
def test_a_blank_row_gets_no_prediction(write, lines):
    with pytest.warns(UserWarning, match="empty row.s., the first on line 3"):
        assert texts_to_predict(write("t.csv", *lines)) == ["one", "two"]


def test_a_stored_empty_text_gets_a_prediction(write):
    assert texts_to_predict(write("t.jsonl", '{"text": ""}', '{"text": "a"}')) == ["", "a"]


@pytest.mark.parametrize("options", [{}, {"labels": "2"}])
@pytest.mark.parametrize(("name", "mark"), [("t.txt", "\t"), ("t.txt", ","), ("t.csv", ";")])
def test_a_table_without_a_header_needs_the_option(write, name, mark, options):
    path = write(name, *(mark.join([str(i), y, x]) for i, (x, y) in enumerate(ROWS)))
    with pytest.raises(gspen.InputError, match="--no-header"):
        gspen.read(path, **options)
    data = gspen.read(path, labels="2", header=False)
    assert (list(data.X["3"]), label_sets(data)) == (TEXTS, LABELS)


@pytest.mark.parametrize("start", ["0.5", "some text"])
def test_labels_that_count_from_0_to_1_are_no_header(write, start):
    with pytest.raises(gspen.InputError, match="--no-header"):
        gspen.read(write("t.csv", f"{start},0,1", f"{start}1,1,0"), labels="2-3")


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,kind"])
def test_numbers_may_be_headings(write, header):
    path = write("t.csv", header, "1,2,a", "3,4,b")
    assert label_sets(gspen.read(path, labels=[3])) == ["a", "b"]


@pytest.mark.parametrize("start", ["7\tlift\t", "7\t", ""])
def test_a_table_without_a_header_may_lack_its_labels_for_prediction(write, start):
    path = write("t.txt", *(start + text for text in TEXTS))
    assert texts_to_predict(path, "3", header=False) == TEXTS
    with pytest.raises(gspen.InputError, match="--no-header"):
        texts_to_predict(path, "3")


def test_json_for_a_model_of_numbered_columns_is_told_the_keys_and_no_option_that_it_refuses(write):
    with pytest.raises(gspen.InputError, match=r"numbered columns '3'; name them so$"):
        texts_to_predict(write("t.jsonl", '{"text": "a"}'), "3")
    assert texts_to_predict(write("t.jsonl", '{"3": "a"}'), "3") == ["a"]


def test_a_heading_that_a_message_shortens_is_marked(write):
    path = write("t.csv", f"number_of_items_in_the_basket,{'x' * 50}", "1,2")
    with pytest.raises(gspen.InputError, match=r"'number_of_items_in_the_basket', 'x{40}\.\.\.'"):
        gspen.read(path)


@pytest.mark.parametrize("end", ["", "\t17"])
def test_a_table_without_a_header_is_evaluated(write, end):
    path = write("t.tsv", *(f"{y}\t{x}{end}" for x, y in ROWS))
    data = read_for_model(
        DataFile(path, header=False), Schema(["2"], None, ["late", "lift", "post"])
    )
    assert (data.X, label_sets(data)) == (TEXTS, LABELS)


@pytest.mark.parametrize("name", ["t.train", "t.csv"])
def test_fasttext_labels_may_be_anywhere_in_a_line(write, name):
    lines = ["__label__a one, two", "three __label__b four\t__label__a", "", "five"]
    data = gspen.read(write(name, *lines))
    assert (data.X, label_sets(data)) == (["one, two", "three four", "five"], ["a", "a|b", ""])


def test_a_model_of_texts_predicts_for_plain_lines(write):
    lines = ['"Help", the lift is stuck', *TEXTS]
    assert texts_to_predict(write("t.txt", *lines)) == lines
    assert texts_to_predict(write("t.txt", "text", *TEXTS)) == TEXTS


@pytest.mark.parametrize("name", ["t.json", "export"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_gives_its_records(write, name, indent):
    records = [{"text": x, "labels": y.split("|")} for x, y in ROWS]
    data = gspen.read(write(name, json.dumps(records, indent=indent)))
    assert (data.X, label_sets(data)) == (TEXTS, LABELS)


@pytest.mark.parametrize("rest", ["7]", '{"text": ', '{"text": 1, "text": 2}]', '{"a": 1}] ['])
def test_a_fault_in_a_json_array_has_its_line(tmp_path, rest):
    (tmp_path / "t.json").write_text(f'[\n{{"text": "a"}},\n{rest}')
    with pytest.raises(gspen.InputError, match="line 3: expected one"):
        gspen.read(tmp_path / "t.json")


def test_merged_cells_fill_their_range_and_an_error_is_none(workbook):
    rows = [
        ["Report"],
        ["text", "n", "labels"],
        ["a", 1, "x"],
        ["b", "#DIV/0!"],
        ["c", None, "#N/A"],
    ]
    path = workbook(*rows, ["d", 4, "y"], [], ["e", 5], merged=["A1:C1", "C3:C4", "A6:A7"])
    with pytest.warns(UserWarning, match="line 2 is the header"):
        assert cells(path) == [
            ["a", 1, "x"],
            ["b", None, "x"],
            ["c", "", None],
            ["d", 4, "y"],
            ["e", 5, ""],
        ]


@pytest.mark.parametrize("sheet", ["Data", "data", 2, "2"])
def test_a_sheet_is_chosen_by_name_or_number(workbook, sheet):
    data = gspen.read(workbook(*ROWS, cover=True), sheet=sheet, header=False, labels="2")
    assert (data.X, label_sets(data)) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("book.xlsx", {"sheet": "Other"}, "no sheet 'Other'; it has 1: 'Sheet'"),
        ("book.xlsx", {"encoding": "utf-8"}, "--encoding.* is for text files"),
        ("t.parquet", {"header": False}, "--no-header.* this is Parquet"),
        ("t.jsonl", {"header": False}, "--no-header.* this is JSON"),
        ("t.csv", {"sheet": 1}, "--sheet.* is for workbooks"),
        ("t.conll", {"sheet": 1}, "--sheet.* is for workbooks"),
        ("t.svm", {"types": "1=number"}, "--types.* this is LIBSVM"),
        ("t.csv", {"header": None}, "header must be True or False"),
        ("book.xlsx", {"sheet": 0}, "sheet.* at least 1"),
        ("t.csv", {"encoding": "ansi-ish"}, "encoding must be a name"),
        ("t.csv", {"encoding": "hex"}, "encoding must be a name"),
        ("t.csv", {"encoding": 8}, "encoding must be a name"),
    ],
)
def test_an_option_is_never_ignored(tmp_path, write, workbook, name, options, message):
    frame = pd.DataFrame(ROWS, columns=["text", "labels"])
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv")
    workbook(["text", "labels"], *ROWS)
    write("t.conll", "Ann B-PER", "left O")
    write("t.svm", "0 1:2")
    with pytest.raises(gspen.InputError, match=message):
        gspen.read(tmp_path / name, **options)


@pytest.mark.parametrize(
    "rows",
    [
        ["low,1,2,a", "Average,5,,", "high,3,4,b"],
        ["low,10,7,", "high,20,5,", "Average,30,6,"],
        ["low,1,1,", "high,1,2,", "low,2,1,", "fair,4,4,"],
        ["Total,1,2,a", "Shell,2,2,b", "Total,5,,", "Esso,3,4,b"],
        ["Total,1,2,a", "Shell,2,2,b", "Total,3,9,"],
    ],
)
def test_a_category_is_not_taken_for_totals(write, rows):
    assert len(texts_to_predict(write("t.csv", "text,x,z,labels", *rows))) == len(rows)


def test_subtotals_are_skipped_and_left_out_of_the_sum(write):
    rows = [*SALES[:3], "Subtotal;7;;", SALES[3], "Total;16;1004,25;"]
    with pytest.warns(UserWarning, match="a row of totals"):
        assert label_sets(gspen.read(write("t.csv", *rows))) == ["a", "b", "a|b"]


def test_a_record_without_a_text_gets_a_prediction(write):
    assert texts_to_predict(write("t.jsonl", '{"text": null}', '{"text": "a"}')) == ["", "a"]
    assert texts_to_predict(write("t.csv", "text", '""', "a")) == ["", "a"]


def test_a_later_line_of_plain_text_is_no_header(write):
    lines = [TEXTS[0], "text", TEXTS[1]]
    assert texts_to_predict(write("t.txt", *lines)) == lines


@pytest.mark.parametrize(
    "lines",
    [
        ["story,member,kind", f"{TEXTS[0]},member,a", f"{TEXTS[1]},guest,b"],
        ["age,member,kind", "31,member,a", "45,guest,b"],
        ["town,member,label", "Ulm,member,a", "Pau,guest,b"],
    ],
)
def test_a_heading_may_recur_as_a_value(write, lines):
    assert label_sets(gspen.read(write("t.csv", *lines), labels="3")) == ["a", "b"]


def test_a_merged_footnote_is_no_example(workbook):
    path = workbook(["text", "labels"], *ROWS, ["From the help desk"], merged=["A6:B6"])
    with pytest.warns(UserWarning, match="line 6: skipped a note"):
        assert label_sets(gspen.read(path)) == LABELS


def test_fasttext_labels_may_have_commas_between_them(write):
    data = gspen.read(write("t.txt", "__label__a,__label__b one", "__label__a, __label__c two"))
    assert (data.X, label_sets(data)) == (["one", "two"], ["a|b", "a|c"])


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("t.csv", ["text,labels", '"a \\"b\\" c",lift'], 'line 2: .* as "", not as'),
        ("t.csv", ["text,labels", "a\0b,lift"], "line 2 has a NUL byte"),
        ("t.json", ['{"text": {"0": "a"}, "labels": {"0": "b"}}'], "orient='records'"),
        ("t.csv", ["id,text,labels", "1,a,lift", ",,post"], "line 3: the row has only a label"),
    ],
)
def test_a_refusal_gives_the_cause(write, name, lines, message):
    with pytest.raises(gspen.InputError, match=message):
        gspen.read(write(name, *lines))
