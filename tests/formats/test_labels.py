import numpy as np
import pytest

from gspen.errors import InputError
from gspen.formats import read

ATTRIBUTES = [f"{name} numeric" for name in ("TAG_a", "TAG_b", "x", "NA", "007")]
ROW = "1,0,1,0,1"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("TAG_b, TAG_a", ["TAG_b", "TAG_a"]),
        (["NA", "007"], ["NA", "007"]),
        ("TAG_*", ["TAG_a", "TAG_b"]),
        ("1-2,5", ["TAG_a", "TAG_b", "007"]),
        ([4, "TAG_?", 1], ["NA", "TAG_a", "TAG_b"]),
        (np.array([1, 2]), ["TAG_a", "TAG_b"]),
    ],
)
def test_labels_are_given_by_name_number_range_or_pattern(arff, labels, expected):
    assert read(arff(ATTRIBUTES, ROW), labels=labels).label_names == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("TAG_a,tag_c", "'tag_c', which matches no column"),
        ("0", "numbered 1 to 5"),
        ("4-6", "numbered 1 to 5"),
        ([], "names no labels"),
        (2, "labels must be a list"),
        ("absent.xml", "cannot read absent.xml"),
        (None, "cannot tell which columns are labels.*--labels"),
    ],
)
def test_labels_that_cannot_be_found_are_an_error(arff, labels, message):
    with pytest.raises(InputError, match=message):
        read(arff(ATTRIBUTES, ROW), labels=labels)


def test_digits_are_names_where_a_column_has_that_name(arff):
    path = arff(["x real", "y real", "1 real"], "1,1,1")
    assert read(path, labels="1").label_names == ["1"]
    assert read(path, labels=[1]).label_names == read(path, labels="1-1").label_names == ["x"]
    with pytest.raises(InputError, match="'2', which matches no column"):
        read(path, labels="1,2")


@pytest.mark.parametrize(
    ("relation", "expected"),
    [("'r: -C 2 -x 3'", ["TAG_a", "TAG_b"]), ('"r:-C -2"', ["NA", "007"]), ("r -C 1", ["TAG_a"])],
)
def test_mekas_option_counts_from_either_end(arff, relation, expected):
    assert read(arff(ATTRIBUTES, "{0 1}", relation=relation)).label_names == expected


@pytest.mark.parametrize(
    ("relation", "message"),
    [("r-weka.Remove-C2", "cannot tell"), ("'r: -C 9'", "5 columns"), ("'r: -C 0'", "no labels")],
)
def test_an_option_that_gives_no_labels_is_an_error(arff, relation, message):
    with pytest.raises(InputError, match=message):
        read(arff(ATTRIBUTES, ROW, relation=relation))


def test_the_option_beats_the_closest_xml_which_beats_the_relation_name(arff, xml):
    path = arff(ATTRIBUTES, ROW, relation="'r: -C 1'", name="set-5-train.arff")
    other = xml("set.xml", "x")
    xml("set-5.xml", "007", "NA")
    data = read(path)
    assert (data.label_names, data.label_source) == (["NA", "007"], "set-5.xml")
    assert read(path, labels=other).label_names == ["x"]
    assert read(path, labels=str(other)).label_names == ["x"]


@pytest.mark.parametrize(("name", "label"), [("other.xml", "x"), ("se.xml", "x"), ("set.xml", "z")])
def test_an_unrelated_xml_is_not_taken(arff, xml, name, label):
    xml(name, label)
    with pytest.raises(InputError, match="cannot tell"):
        read(arff(ATTRIBUTES, ROW, name="set-train.arff"))


def test_an_xml_that_fits_only_in_part_is_an_error(arff, xml):
    xml("train.xml", "x", "z")
    with pytest.raises(InputError, match=r"no column for label 'z' of train\.xml"):
        read(arff(ATTRIBUTES, ROW))


def test_nested_labels_count_and_broken_xml_is_named(arff, tmp_path):
    text = '<labels><label name="TAG_a"><label name="TAG_b"/></label></labels>'
    (tmp_path / "train.xml").write_text(text)
    assert read(arff(ATTRIBUTES, ROW)).label_names == ["TAG_a", "TAG_b"]
    (tmp_path / "train.xml").write_text(text[:-3])
    with pytest.raises(InputError, match=r"train\.xml: not valid XML"):
        read(arff(ATTRIBUTES, ROW))


@pytest.mark.parametrize(
    ("kind", "on", "off"),
    [
        ("{0,1}", "1", "0"),
        ("{1,0}", "1", "0"),
        ("numeric", "1.0", "0"),
        ("{Yes,No}", "Yes", "No"),
        ("{FALSE,TRUE}", "TRUE", "FALSE"),
    ],
)
def test_labels_are_read_by_meaning_and_may_be_unknown(arff, kind, on, off):
    data = read(arff(["x real", f"a {kind}"], f"1,{on}", f"2,{off}", "3,?"), labels="a")
    np.testing.assert_array_equal(data.y, [[1], [0], [np.nan]])


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("numeric", "0.5", "line 6: label 'a' holds 0.5"),
        ("numeric", "nan", "line 6: label 'a' holds a value that is not finite"),
        ("{1,2}", "2", "line 6: label 'a' holds '2'"),
        ("{1,maybe}", "maybe", "line 6: label 'a' holds 'maybe'"),
        ("string", "1", "label 'a' must be numeric or nominal"),
    ],
)
def test_any_other_label_value_is_an_error(arff, kind, value, message):
    with pytest.raises(InputError, match=message):
        read(arff(["x real", f"a {kind}"], "1,1", f"1,{value}"), labels="a")
