import pytest

from gspen.errors import InputError
from gspen.formats import DataFile, Schema, read_for_model, stream_for_model

NAMES = ["size", "colour=red", "colour=a=b", "wet"]
FEATURES = ["size real", "colour {red,a=b}", "wet {0,1}"]


def for_model(path, feature_names=NAMES, label_names=("a", "b"), labelled=False):
    model = Schema(feature_names, len(feature_names or NAMES), list(label_names))
    return (
        read_for_model(DataFile(path), model)
        if labelled
        else next(stream_for_model(DataFile(path), model))
    )


def test_columns_and_values_are_matched_by_name_in_any_order(arff):
    attributes = ["wet {1,0}", "extra real", "colour {a=b,red}", "a {0,1}", "size real"]
    data = for_model(arff(attributes, "1,?,red,?,5", "{0 0,4 6}"))
    assert data.X.toarray().tolist() == [[5, 1, 0, 1], [6, 0, 1, 0]]
    assert (data.feature_names, data.y.shape) == (NAMES, (2, 0))
    assert data.ignored["extra"] == "not a feature of the model"


def test_a_value_the_model_never_saw_is_none_of_the_others_with_a_warning(arff):
    path = arff(["size real", "colour {green,red}", "wet {0,1}"], "1,green,0", "2,red,1")
    with pytest.warns(UserWarning, match=r"'colour' declares \['green'\]"):
        assert for_model(path).X.tolist() == [[1, 0, 0, 0], [2, 1, 0, 1]]


@pytest.mark.parametrize(
    ("kind", "row"), [("{0,1}", "1"), ("{2.0,1.0}", "1.0"), ("numeric", "1"), ("{2,1,0}", "1")]
)
def test_numbered_values_match_however_they_are_declared(arff, kind, row):
    path = arff([f"n {kind}"], row)
    assert for_model(path, ["n=0", "n=1", "n=2"]).X.tolist() == [[0, 1, 0]]
    assert for_model(path, ["n"]).X.tolist() == [[1]]


@pytest.mark.parametrize(
    ("attributes", "row", "message"),
    [
        (FEATURES[1:], "red,1", "no column for the model's feature 'size'"),
        (FEATURES[::2], "1,1", "no column for the model's feature 'colour=red'"),
        (["size string", *FEATURES[1:]], "big,red,1", "'big' in column 'size' is not a number"),
        (["size date", *FEATURES[1:]], "1,red,1", "'size' must be numeric or nominal"),
        (["size {big}", *FEATURES[1:]], "big,red,1", "line 6: column 'size' holds 'big'"),
        (["colour real", *FEATURES[::2]], "1,1,1", "'colour' is numeric"),
    ],
)
def test_a_feature_that_the_file_cannot_give_is_named(arff, attributes, row, message):
    with pytest.raises(InputError, match=message):
        for_model(arff(attributes, row))


def test_the_models_labels_come_first_then_others_that_the_file_declares(arff):
    attributes = ["new {0,1}", "b {0,1}", "a {0,1}", *FEATURES]
    data = for_model(arff(attributes, "1,1,0,5,red,0", relation="'r: -C 3'"), labelled=True)
    assert (data.label_names, data.y.tolist()) == (["a", "b", "new"], [[0, 1, 1]])


def test_scoring_needs_every_label_of_the_model(arff):
    with pytest.raises(InputError, match="no column for label 'b' of the model"):
        for_model(arff([*FEATURES, "a {0,1}"], "5,red,0,1"), labelled=True)


def test_a_stale_label_count_does_not_hide_features(arff):
    assert for_model(arff(FEATURES, "5,red,0", relation="'r: -C 2'")).X.tolist() == [[5, 1, 0, 0]]


def test_without_names_the_other_columns_are_taken_in_order(arff):
    path = arff(["b {0,1}", *FEATURES, "a {0,1}"], "1,5,red,0,0")
    data = for_model(path, None, labelled=True)
    assert (data.X.tolist(), data.y.tolist()) == ([[5, 1, 0, 0]], [[0, 1]])
    with pytest.raises(InputError, match=r"takes 4 features by position.* give 5"):
        for_model(path, None, label_names=["a"])


def test_numbered_labels_are_not_confused_with_a_feature_of_that_name(arff, xml):
    xml("train.xml", "a", "b")
    path = arff(["1 real", *FEATURES[1:], "a {0,1}", "b {0,1}"], "5,red,0,1,1")
    model = Schema(None, 4, ["0", "1"], labels_are_named=False)
    assert next(stream_for_model(DataFile(path), model)).X.tolist() == [[5, 1, 0, 0]]
