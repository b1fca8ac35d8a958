import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gspen.errors import InputError
from gspen.formats import read

ATTRIBUTES = ["size numeric", "colour {red,blue}", "tag {0,1}"]


def test_a_dense_file_gives_features_and_each_columns_role(arff):
    attributes = ["id string", *ATTRIBUTES, "wet {1,0}", "day date 'yyyy-MM-dd HH'"]
    rows = ["a,1.5,blue,1,1,'2020-01-02 03'", "?,-2e3,red,0,0,?"]
    plain = read(arff(attributes, *rows), labels="tag", types={"day": "ignore"})
    assert (plain.X.tolist(), plain.X.dtype) == ([[1.5, 0, 1, 1], [-2000, 1, 0, 0]], np.float32)
    assert plain.ignored["day"] == "as asked"
    data = read(arff(attributes, *rows), labels="tag")
    assert data.X.iloc[:, :4].to_numpy().tolist() == [[1.5, 0, 1, 1], [-2000, 1, 0, 0]]
    assert list(map(str, data.X["day"])) == ["2020-01-02 03:00:00", "NaT"]
    assert (data.y.tolist(), data.y.dtype, data.weights) == ([[1], [0]], np.int32, None)
    assert data.feature_names == ["size", "colour=red", "colour=blue", "wet", "day"]
    assert data.feature_columns == ["size", "colour", "wet", "day"]
    assert (data.ignored, data.ids) == ({"id": "copied to predictions"}, ["a", ""])


@pytest.mark.parametrize("rows", [("?,blue,1", "2,?,0"), ("{0 ?,1 blue,2 1}", "{0 2,1 ?}")])
def test_a_missing_feature_is_nan_in_a_data_frame(arff, rows):
    found = read(arff(ATTRIBUTES, *rows), labels="tag").X.to_numpy()
    np.testing.assert_array_equal(found, [[np.nan, 0, 1], [2, np.nan, np.nan]])


def test_a_date_has_the_pattern_and_the_zone_that_it_declares(arff):
    attributes = ["d date \"dd/MM/yy'T'HH Z\"", "tag {0,1}"]
    data = read(arff(attributes, "'01/02/99T03 +0100',1", "'01/02/99T03 UTC',0"), labels="tag")
    assert list(map(str, data.X["d"])) == ["1999-02-01 02:00:00", "1999-02-01 03:00:00"]
    with pytest.raises(InputError, match="line 5: '1999' in column 'd' is not a date of the form"):
        read(arff(attributes, "1999,1"), labels="tag")


def test_a_lone_string_is_a_list_of_texts(arff):
    path = arff(["key string", "body string", "tag {0,1}"], "k1,'so good',1", "k2,?,0")
    assert list(read(path, labels="tag").X) == ["key", "body"]
    assert read(path, labels="tag", types="key=ignore").X == ["so good", ""]


def test_sparse_empty_and_dense_rows_mix_into_a_sparse_matrix(arff):
    data = read(arff(ATTRIBUTES, "{2 1, 0 3,1 blue}", "{}", "4,red,1", "{ }"), labels="tag")
    assert data.X.format == "csr"
    assert data.X.toarray().tolist() == [[3, 0, 1], [0, 1, 0], [4, 1, 0], [0, 1, 0]]
    assert data.y.tolist() == [[1], [0], [1], [0]]


def test_an_omitted_nominal_value_is_the_first_declared(arff):
    data = read(arff(["x {1,0}", "a {1,0}", "b {yes,no}"], "{}", "{0 0,1 0,2 no}"), labels="a,b")
    assert data.X.toarray().tolist() == [[1], [0]]
    assert data.y.tolist() == [[1, 1], [0, 0]]


def test_a_final_comma_and_whole_numbers_with_a_point_are_accepted(arff):
    data = read(arff(ATTRIBUTES, "2,red,1.0,", "3,blue,0.0"), labels="tag")
    assert (data.X.tolist(), data.y.tolist()) == ([[2, 1, 0], [3, 0, 1]], [[1], [0]])


def test_weights_default_to_one(arff):
    rows = ["1,red,1,{2.5}", "{0 2}, {0}", "3,red,1", "{} {4}"]
    data = read(arff(ATTRIBUTES, *rows), labels="tag")
    assert data.weights.tolist() == [2.5, 0, 1, 4]
    assert data.X.toarray()[:, 0].tolist() == [1, 2, 3, 0]


def test_comments_quotes_tabs_and_case_are_understood(tmp_path):
    path = tmp_path / "typed.arff"
    path.write_text(
        "% it's a comment\n\n"
        "@RELATION\t'typed: -C -1' % -C 2\n"
        "  @Attribute 'body\\'s size'\tREAL % in cm\n"
        "@attribute o'clock{ 'a, % b' , \"?\", 50%, very good}\n"
        "@attribute bag relational\n@attribute inner numeric\n@end bag\n"
        "@attribute tag INTEGER [0,1]\n"
        "@DATA\n"
        " '1' , 'a, % b' , '1\\n2', 1 % isn't\n\n% between\n"
        "2\t'?'\t'{3}'\t0\n"
        "3,50%,?,1\n"
        "4,very good,'',0"
    )
    data = read(path)
    values = ["a, % b", "?", "50%", "very good"]
    assert data.feature_names == ["body's size", *(f"o'clock={value}" for value in values)]
    assert data.X.tolist() == np.c_[[1, 2, 3, 4], np.eye(4)].tolist()
    assert data.y.tolist() == [[1], [0], [1], [0]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,red", "the header declares 3 attributes, but this row has 2"),
        ("1,5,red,1", "the header declares 3 attributes, but this row has 4"),
        ("{3 1}", "attribute 3 does not exist; the header declares 0 to 2"),
        ("{0 1,0 2}", "attribute 0 is given twice"),
        ("{-1 1}", "expected an attribute's index and its value; found '-1 1'"),
        ("{0 1 2 1}", "expected an attribute's index and its value"),
        ("{0 1,2", "this sparse row does not end with }"),
        ("big,red,1", "'big' in column 'size' is not a number"),
        ("1_0,red,1", "'1_0' in column 'size' is not a number"),
        (",red,1", "'' in column 'size' is not a number"),
        ("1,Red,1", "'Red' is not a value of column 'colour'; the header declares 'red,blue'"),
        ("1,'red,1", 'the quotes in "\'red" do not pair up'),
        ("nan,red,1", "column 'size' holds a value that is not finite"),
        ("{0 -1e39}", "column 'size' holds -1e+39"),
        ("1,red,1,{-1}", "a row's weight must be a number, at least 0"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_the_cause(arff, row, cause):
    with pytest.raises(InputError, match=re.escape(f"train.arff, line 8: {cause}")):
        read(arff(ATTRIBUTES, "1,red,1", "% note", row, "1,red,1"), labels="tag")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": the file is empty"),
        ("a,b\n1,2", "line 1: expected ARFF's @relation"),
        ("@relation r\n@attribute a real", "line 2: the file ends before @data"),
        ("@relation r\n@data\n1", "line 2: no @attribute"),
        ("@attribute a real\n@data\n% none", ": there are no rows"),
        ("@attribute a real\n@attribute 'a' real", "line 2: attribute 'a' is declared twice"),
        ("@attribute abc", "line 1: @attribute needs a name and a type"),
        ("@attribute birth date numeric", "quote a name that holds spaces"),
        ("@attribute a {0,1", "do not end with }"),
        ("@attribute a {}", "declares no values"),
        ("@attribute a {x,'x'}", "declares the value 'x' twice"),
        ("@attribute a relational\n@data", "line 1: this relational attribute has no @end"),
        ("@attribute a real\n@data\n1", "no column of texts or other features"),
        ("@attribute a real\n@attribute b {c}\n@attribute b=c real\n@data\n1,c,1", "named 'b=c'"),
    ],
)
def test_a_bad_header_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "bad.arff").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path / "bad.arff", labels="a")


def test_a_wide_sparse_file_keeps_only_its_entries(arff):
    attributes = [f"x{i} numeric" for i in range(5000)]
    data = read(arff(attributes, *(f"{{0 1,{i} 2}}" for i in range(1, 5000))), labels=[1])
    assert (data.X.shape, data.X.nnz) == ((4999, 4999), 4999)


def quoted(text):
    return "'" + re.sub(r"[\\']", r"\\\g<0>", text).replace("\n", "\\n") + "'"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.data())
def test_written_tables_are_read_back(tmp_path_factory, data):
    awkward = st.text("a é,'\"\\%{}?\t\n", max_size=5)
    names = data.draw(st.lists(awkward, min_size=3, max_size=3, unique=True))
    values = data.draw(st.lists(awkward, min_size=1, max_size=3, unique=True))
    numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
    row = st.tuples(numbers, st.integers(0, len(values) - 1), st.integers(0, 1), st.booleans())
    rows = data.draw(st.lists(row, min_size=1, max_size=4))

    kinds = ["numeric", "{" + ",".join(map(quoted, values)) + "}", "{0,1}"]
    lines = [f"@attribute {quoted(name)} {kind}" for name, kind in zip(names, kinds, strict=True)]
    lines.append("@data")
    for *cells, is_sparse in rows:
        words = [repr(cells[0]), quoted(values[cells[1]]), str(cells[2])]
        entries = [f"{i} {word}" for i, word in enumerate(words) if cells[i]]
        lines.append("{" + ",".join(entries) + "}" if is_sparse else ",".join(words))
    path = tmp_path_factory.getbasetemp() / "round-trip.arff"
    path.write_text("\n".join(lines), encoding="utf-8")

    found = read(path, labels=[names[2]])
    assert found.feature_names == [names[0], *(f"{names[1]}={value}" for value in values)]
    assert sparse.issparse(found.X) == any(row[3] for row in rows)
    expected = [[row[0], *np.eye(len(values))[row[1]]] for row in rows]
    assert sparse.csr_array(found.X).toarray().tolist() == expected
    assert found.y.tolist() == [[row[2]] for row in rows]
