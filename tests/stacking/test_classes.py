"""Stacking for targets of any number of classes."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from gspen.errors import InputError
from gspen.regions import UNKNOWN
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from gspen.stacking import fitting, fourier
from gspen.stacking.classes import to_indicators
from gspen.stacking.fitting import fit_stack
from gspen.storage.model_file import read_file, write_file
from gspen.storage.state import from_tree, to_tree
from gspen.training.examples import RowExamples

NUM_CLASSES = np.array([3, 2, 5])
STAGE = replace(LABEL_SET_RECIPES["default"].stages[0], hidden=(32,))


def draw(count, seed):
    """Each target follows a multinomial logit, with features of its own."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, NUM_CLASSES.sum())).astype(np.float32)
    utilities = np.split(3 * X + random.gumbel(size=X.shape), NUM_CLASSES.cumsum()[:-1], axis=1)
    return X, np.column_stack([target.argmax(1) for target in utilities])


def hide(classes):
    return np.where(np.random.default_rng(2).random(classes.shape) < 0.2, UNKNOWN, classes)


def fit(X, classes, base, num_classes=NUM_CLASSES):
    examples = RowExamples(classes, np.ones(len(X), np.float32), X)
    return fit_stack(examples, num_classes, STAGE, base, 0, Runtime())


def probabilities(scores):
    """A table for each target. The binary one has a single column, for its class 1."""
    first, second, third = np.split(scores, [3, 4], axis=1)
    return np.exp(first), special.expit(second * [-1, 1]), np.exp(third)


def accuracies(tables, classes):
    return (np.column_stack([table.argmax(1) for table in tables]) == classes).mean(0)


def log_losses(tables, classes):
    pairs = zip(tables, classes.T, strict=True)
    return np.array([-np.log(table[range(len(true)), true]).mean() for table, true in pairs])


(X, CLASSES), (X_NEW, CLASSES_NEW) = draw(500, seed=0), draw(2000, seed=1)


@pytest.fixture(scope="module", params=[None, LogisticRegression()], ids=["default", "base"])
def fitted(request):
    return fit(X, hide(CLASSES), request.param)


def test_each_class_becomes_a_label_and_an_unknown_target_hides_all_of_its_own():
    indicators = to_indicators(np.array([[2, 1, UNKNOWN], [0, UNKNOWN, 3]]), NUM_CLASSES)
    assert indicators.tolist() == [[0, 0, 1, 1, *[UNKNOWN] * 5], [1, 0, 0, UNKNOWN, 0, 0, 0, 1, 0]]


def test_each_target_s_probabilities_sum_to_one(fitted):
    stack, out_of_fold = fitted
    for scores in (out_of_fold, stack.predict(X_NEW)):
        tables = probabilities(scores)
        assert [table.shape[1] for table in tables] == NUM_CLASSES.tolist()
        np.testing.assert_allclose([table.sum(1) for table in tables], 1, atol=1e-5)


def test_the_stack_is_nearly_as_good_as_the_model_that_made_the_data(fitted):
    peer = [
        LogisticRegression().fit(X[known], classes[known]).predict_proba(X_NEW)
        for classes, known in zip(CLASSES.T, hide(CLASSES).T != UNKNOWN, strict=True)
    ]
    tables = probabilities(fitted[0].predict(X_NEW))
    assert (accuracies(tables, CLASSES_NEW) > accuracies(peer, CLASSES_NEW) - 0.03).all()
    assert (log_losses(tables, CLASSES_NEW) < log_losses(peer, CLASSES_NEW) + 0.12).all()


def test_out_of_fold_scores_are_as_good_as_those_of_new_rows(fitted):
    stack, out_of_fold = fitted
    on_new_rows = accuracies(probabilities(stack.predict(X_NEW)), CLASSES_NEW)
    on_held_out = accuracies(probabilities(out_of_fold), CLASSES)
    np.testing.assert_allclose(on_held_out, on_new_rows, atol=0.06)


@pytest.mark.parametrize("base", [None, KNeighborsClassifier(1)], ids=["default", "base"])
def test_out_of_fold_scores_know_nothing_of_random_classes(base):
    classes = np.random.default_rng(3).integers(NUM_CLASSES, size=CLASSES.shape)
    _, out_of_fold = fit(X, hide(classes), base)
    chance = 1 / NUM_CLASSES
    margin = 4 * np.sqrt(chance * (1 - chance) / len(X))
    assert (accuracies(probabilities(out_of_fold), classes) < chance + margin).all()


def test_the_stack_survives_a_pickle_and_without_a_base_a_file(fitted, tmp_path):
    stack, path = fitted[0], tmp_path / "stack"
    copies = [from_tree(pickle.loads(pickle.dumps(to_tree(stack))), check=False)]
    if stack.scaler is None:
        with pytest.raises(InputError, match="cannot hold your own base classifier"):
            write_file(path, stack)
    else:
        write_file(path, stack)
        copies.append(read_file(path))
    for copy in copies:
        np.testing.assert_array_equal(copy.predict(X_NEW), stack.predict(X_NEW))


@pytest.mark.parametrize("base", [None, LogisticRegression()], ids=["default", "base"])
def test_a_class_that_never_occurs_is_unlikely_and_a_target_s_only_class_is_certain(base):
    classes = np.column_stack([CLASSES[:100, 0], np.zeros(100, int)])
    stack, _ = fit(X[:100], classes, base, np.array([4, 1]))
    predicted = np.exp(stack.predict(X_NEW))
    assert predicted[:, 3].mean() < 0.05
    np.testing.assert_array_equal(predicted[:, 4], 1)


def test_binary_targets_may_have_any_type_of_integer():
    wide, narrow = (
        fit(X[:60], CLASSES[:60, [1]].astype(dtype), None, np.array([2]))[1]
        for dtype in (np.int64, np.int8)
    )
    np.testing.assert_array_equal(wide, narrow)


@pytest.mark.parametrize("is_smooth", [True, False])
def test_where_boosting_is_costly_trees_stay_only_if_they_beat_the_kernel(is_smooth, monkeypatch):
    monkeypatch.setattr(fitting, "_COSTLY_BOOSTING", 0)
    monkeypatch.setattr(fourier, "WIDE_ROWS", range(1000))
    # Classes by dense directions suit a kernel, and stripes along one feature suit trees.
    directions = np.random.default_rng(0).normal(size=(X.shape[1], 3))
    classes = (X @ directions).argmax(1) if is_smooth else np.digitize(X[:, 0], [-0.4, 0.4])
    examples = RowExamples(classes[:, None], np.ones(len(X), np.float32), X)
    stack, scores = fit_stack(examples, np.array([3]), replace(STAGE, epochs=1), None, 0, Runtime())
    assert any("trees" in model.kind for model in stack.base_models) != is_smooth
    assert (scores.argmax(1) == classes).mean() > 0.85
