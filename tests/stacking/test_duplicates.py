import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

import gspen
from gspen.base.splitting import train_validation_split
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.stacking.duplicates import find_duplicates, merge_duplicates
from gspen.training.examples import RowExamples


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)


def texts(count):
    random = np.random.default_rng(0)
    vocabulary = ["".join(random.choice(list("abcdefghijkl"), 6)) for _ in range(500)]
    return [" ".join(random.choice(vocabulary, 20)) for _ in range(count)]


def share_together(groups, originals):
    """The share of the rows that are in the group of their original's first copy."""
    return (groups == groups[np.unique(originals, return_index=True)[1]][originals]).mean()


@pytest.mark.parametrize(("rows", "columns"), [(100, 6), (100, 600), (1500, 20)])
@pytest.mark.parametrize(("copies", "noise"), [(5, 0), (2, 0.03), (4, 0.03)])
def test_copies_share_a_group_and_other_rows_do_not(rows, columns, copies, noise):
    originals = np.random.default_rng(1).permutation(np.repeat(np.arange(rows), copies))
    X = normal(rows, columns)[originals] + noise * normal(len(originals), columns, seed=2)
    groups = find_duplicates(X)
    assert share_together(groups, originals) > 0.95
    assert groups.max() + 1 > 0.95 * rows


@pytest.mark.parametrize("columns", [5, 50])
def test_independent_rows_stay_apart(columns):
    X = normal(500, columns)
    X[0, 0] = 1e9
    assert find_duplicates(X).max() + 1 > 490


@pytest.mark.parametrize("numbers", [0, 5])
def test_rows_that_share_only_a_category_are_no_copies(numbers):
    categories = np.eye(100, dtype=np.float32)[np.arange(800) % 100]
    assert find_duplicates(np.hstack([categories, normal(800, numbers)])).max() + 1 > 760


def test_a_few_rows_that_keep_recurring_are_no_copies():
    assert find_duplicates(np.tile(normal(20, 10), (10, 1))).max() + 1 == 200


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("keys", [60, 100])
def test_rows_that_are_sampled_from_a_catalogue_are_no_copies(keys, noise):
    random = np.random.default_rng(0)
    catalogue = random.integers(1000, size=(keys, 6)).astype(np.float32)
    X = catalogue[random.integers(keys, size=300)] + noise * 300 * normal(300, 6)
    assert find_duplicates(X).max() + 1 == 300


@pytest.mark.parametrize(
    "X", [normal(100, 1), normal(100, 2), normal(100, 3).round(), normal(45, 6)]
)
def test_a_narrow_or_discrete_table_that_is_repeated_counts_once(X):
    labels = (normal(len(X), 2, seed=1) > 0).astype(np.int8)
    groups = find_duplicates(np.tile(X, (3, 1)), np.tile(labels, (3, 1)))
    assert 0.6 * len(X) < groups.max() + 1 <= len(X)


def test_oversampled_rows_are_copies_however_often_each_was_drawn():
    originals = np.r_[:200, np.random.default_rng(0).integers(20, size=150)]
    X = (normal(200, 40) > 0.5).astype(np.float32)
    assert share_together(find_duplicates(X[originals]), originals) > 0.95


def frame(X):
    return pd.DataFrame(X).assign(kind=np.where(X[:, 0] > 0, "a", None), gap=np.nan)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, frame, np.ndarray.tolist])
def test_copies_with_the_same_labels_merge_and_the_others_share_a_group(store):
    rows = np.r_[:60, 0, 0, 1]
    labels = (normal(60, 3, seed=1) > 0).astype(np.int8)[rows]
    labels[-1] = 1 - labels[-1]
    merged, groups = merge_duplicates(RowExamples(labels, np.ones(63), store(normal(60, 12)[rows])))
    np.testing.assert_array_equal(merged.labels, labels[np.r_[:60, 62]])
    np.testing.assert_allclose(merged.weights, np.r_[3, [1] * 60] * 60 / 63, rtol=1e-6)
    assert groups.tolist() == [*range(60), 1]


def test_texts_that_differ_by_a_word_are_near_copies():
    originals = texts(100)
    X = originals + [f"{text} thanks" for text in originals]
    merged, _ = merge_duplicates(RowExamples(np.zeros((200, 1), np.int8), np.ones(200), X))
    assert merged.features == originals


def test_the_validation_split_keeps_a_group_together():
    groups = np.arange(300) % 100
    training, validation = train_validation_split(300, LABEL_SET_RECIPES["default"], 0, groups)
    assert not set(groups[training]) & set(groups[validation])
    assert (len(training), len(validation)) == (240, 60)


@pytest.mark.parametrize(("copies", "noise"), [(5, 0), (2, 0.03)])
def test_copies_do_not_make_a_classifier_overconfident(copies, noise):
    X = normal(1100, 10)
    y = (X[:, :3] + 2 * normal(1100, 3, seed=1) > 0).astype(int)
    rows = np.tile(np.arange(100), copies)
    classifier = gspen.MultiLabelClassifier(model="unary", random_state=0)
    classifier.fit(X[rows] + noise * normal(len(rows), 10, seed=2), y[rows])
    assert log_loss(y[100:].ravel(), classifier.predict_proba(X[100:]).ravel()) < 0.8
    assert classifier.history_[0]["score"] < 0.85
