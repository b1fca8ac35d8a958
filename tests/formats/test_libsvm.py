import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, Schema, read_for_model


@pytest.fixture
def svm(tmp_path):
    def write(*lines):
        (tmp_path / "data.txt").write_text("\n".join([*lines, ""]))
        return tmp_path / "data.txt"

    return write


@pytest.mark.parametrize("zero_based", [True, False])
def test_what_scikit_learn_writes_is_read_back(tmp_path, zero_based):
    X = np.array([[1.5, 0, 0], [0, 0, 0], [0, -2, 3], [0, 0, 0]])
    y = np.array([[1, 1], [0, 1], [0, 0], [0, 0]])
    dump_svmlight_file(X, y, str(tmp_path / "a"), zero_based=zero_based, multilabel=True)
    data = gspen.read(tmp_path / "a")
    assert (data.X.toarray().tolist(), data.y.tolist()) == (X.tolist(), y.tolist())


def test_the_header_gives_the_sizes(svm):
    data = gspen.read(svm("2 4 3", "1 2:5 # note", " 1:1"))
    assert data.X.toarray().tolist() == [[0, 0, 5, 0], [0, 1, 0, 0]]
    assert (data.y.tolist(), data.label_names) == ([[0, 1, 0], [0, 0, 0]], ["0", "1", "2"])


def test_a_later_file_counts_as_the_training_file_did(svm):
    with pytest.warns(UserWarning, match="features after 1 were not in training"):
        data = read_for_model(DataFile(svm("10,2 1:5 7:1")), Schema(["0", "1"], 2, ["2", "3"]))
    assert (data.X.toarray().tolist(), data.label_names) == ([[0, 5]], ["2", "3", "10"])
    with pytest.raises(InputError, match="line 1: it has a feature 0"):
        read_for_model(DataFile(svm("2 0:5")), Schema(["1", "2"], 2, ["2"]))
    with pytest.raises(InputError, match="count from 0 or from 1"):
        read_for_model(DataFile(svm("2 1:5")), Schema(None, 2, ["2"]))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["3 4 3", "1 2:5"], "declares 3 rows, but 1 follow"),
        (["1 4 3", "1 4:5"], "line 2: feature 4 does not exist"),
        (["1 4 3", "3 1:5"], "line 2: label 3 does not exist"),
        (["1 9000000000 3", "1 1:5"], "line 1: it needs 9,000,000,000 features; the limit is"),
        (["1 4 9000000000", "1 1:5"], "line 1: it needs 9,000,000,000 labels; the limit is"),
        (["1 9000000000:5"], "line 1: feature 9000000000 is past the limit"),
        (["1 1:5 1:6"], "line 1: a feature is given twice"),
        (["1 1:5 2:nan"], "line 1: '2:nan' is not finite"),
        (["1 1:0,5"], "line 1: expected a feature as index:value"),
        (["0.5 1:5"], "line 1: labels are whole numbers"),
    ],
)
def test_faults_are_named(svm, lines, message):
    with pytest.raises(InputError, match=message):
        gspen.read(svm(*lines))
