import re

import numpy as np
import pytest
from scipy.io.arff import loadarff
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer

from gspen.formats import read
from gspen.formats.arff.rows import ArffReader
from gspen.formats.text import TextFile


@pytest.mark.parametrize(
    "name",
    [
        "emotions/emotions-train",
        "flags/flags-train",
        "yeast/yeast-test",
        "formats/arff/meka/Music_missing_classes",
        "formats/arff/mulan/foodtruck",
        "formats/arff/scipy/quoted_nominal_spaces",
        "formats/arff/weka/breast-cancer",
        "formats/arff/weka/labor",
        "formats/arff/weka/vote",
    ],
)
def test_cells_agree_with_scipy(data_folder, name):
    path = data_folder / f"{name}.arff"
    table, (records, _) = ArffReader(TextFile(path)).read(), loadarff(path)
    for field, key in zip(table.fields, records.dtype.names, strict=True):
        cells = table.cells(field)
        if field.stored_type == "category":
            found = ["?" if cell is None else cell for cell in cells]
            assert found == [value.decode() for value in records[key]]
        else:
            np.testing.assert_array_equal(cells, records[key])


@pytest.mark.parametrize(
    ("name", "examples", "features", "labels"),
    [
        ("bibtex/bibtex-test", 2515, 1836, 159),
        ("delicious/delicious-test", 3185, 500, 983),
        ("tmc2007/tmc2007-500-test", 7077, 500, 22),
    ],
)
def test_sparse_sets_have_their_published_sizes_and_every_entry(
    data_folder, name, examples, features, labels
):
    path = data_folder / f"{name}.arff"
    data = read(path)
    assert (data.X.shape, data.y.shape) == ((examples, features), (examples, labels))
    rows = re.findall(r"^\{.*", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    ones = [[int(index) for index in re.findall(r"(\d+) 1", row)] for row in rows]
    assert [np.flatnonzero(row).tolist() for row in np.c_[data.X.toarray(), data.y]] == ones


@pytest.mark.parametrize("name", ["svmlight_multilabel", "yeast_test", "yeast_train"])
def test_libsvm_agrees_with_scikit_learn(data_folder, name):
    path = data_folder / "formats" / "libsvm" / f"{name}.txt"
    data, (X, sets) = read(path), load_svmlight_file(path, multilabel=True, dtype=np.float32)
    np.testing.assert_array_equal(data.X.toarray(), X.toarray())
    np.testing.assert_array_equal(data.y, MultiLabelBinarizer().fit_transform(sets))
