from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse, special
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from gspen.regions import UNKNOWN
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from gspen.stacking import calibration, kernel_ridge, linear, network, sklearn_base, trees
from gspen.stacking.duplicates import merge_duplicates
from gspen.stacking.folds import FoldedData
from gspen.stacking.scaling import fit_scaler
from gspen.training.examples import RowExamples
from tests.toys import signs, words

BASE_MODELS = {
    "linear": linear.submit,
    "trees": trees.submit,
    "kernel ridge": kernel_ridge.submit,
    "network": partial(network.submit, stage=LABEL_SET_RECIPES["default"].stages[0]),
    "scikit-learn": partial(sklearn_base.submit, base=KNeighborsClassifier(3)),
}


def fit(name, data):
    return BASE_MODELS[name](data, Runtime())()


def scaled(X):
    return fit_scaler(X).transform(X)


def folded(X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return FoldedData(X, y.astype(np.int8), weights.astype(np.float32), np.arange(len(y)) % 5, 0)


@pytest.mark.parametrize("name", BASE_MODELS)
def test_a_base_model_learns_and_its_held_out_scores_are_as_good_as_on_new_rows(name):
    (X, y), (X_new, y_new) = signs(), signs(seed=1)
    model, held_out = fit(name, folded(X, y))
    right = ((held_out > 0) == y).mean(), ((model.log_odds(X_new) > 0) == y_new).mean()
    assert min(right) > 0.8
    assert right[0] == pytest.approx(right[1], abs=0.05)


@pytest.mark.parametrize("name", BASE_MODELS)
def test_held_out_scores_know_nothing_of_random_labels(name):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 60)).astype(np.float32), random.integers(2, size=(200, 6))
    held_out = fit(name, folded(X, y))[1]
    assert ((held_out > 0) == y).mean() < 0.55  # Three standard errors above chance.


@pytest.mark.parametrize("seed", range(3))
def test_the_logistic_kernel_agrees_with_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr(linear, "_MAX_PASSES", 200)
    monkeypatch.setattr(linear, "_TOLERANCE", 0.0)
    random = np.random.default_rng(seed)
    X = sparse.random_array((150, 12), density=0.4, rng=random, dtype=np.float32).tocsc()
    y = (X @ random.normal(size=(12, 3)) * 4 + random.logistic(size=(150, 3)) > 0).astype(np.int8)
    y[random.random(y.shape) < 0.2] = UNKNOWN
    weights, held = random.uniform(0.5, 2, 150), np.arange(150) < 20
    columns = X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data
    block = linear._LabelBlock(folded(X, y, weights), columns, np.arange(3))
    scores = block.fit(held, 0.5, block.initial_weights())
    for label in range(3):
        rows = ~held & (y[:, label] != UNKNOWN)
        peer = LogisticRegression(
            C=1 / 0.75, l1_ratio=2 / 3, solver="saga", tol=1e-7, max_iter=5000
        )
        peer.fit(X.toarray()[rows], y[rows, label], weights[rows])
        expected = peer.decision_function(X.toarray()[held])
        # The model moves its targets 0.1% towards one half, which shrinks the scores a little.
        np.testing.assert_allclose(scores[:, label], expected, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("landmarks", [10, 100])  # By one inverse, and by the spectrum.
def test_the_closed_form_for_leaving_one_out_is_what_refitting_gives(monkeypatch, landmarks):
    monkeypatch.setattr(kernel_ridge, "_MAX_LANDMARKS", landmarks)
    monkeypatch.setattr(kernel_ridge, "_RIDGES", np.array([0.5]))
    X, y = signs(30)
    data = folded(X, y, np.linspace(0.5, 2, 30))
    model, held_out = fit("kernel ridge", data)
    peer, expected = KernelRidge(0.5, kernel="rbf", gamma=model.kernel.gamma), []
    for row in range(30):
        rest = np.arange(30) != row
        peer.fit(X[rest], data.centred_labels(rest), data.weights[rest])
        expected.append(peer.predict(X[[row]])[0])
    expected = kernel_ridge._soft_log_odds(torch.tensor(np.array(expected)), data.prior)
    np.testing.assert_allclose(special.expit(held_out), special.expit(expected), atol=5e-3)
    expected = peer.fit(X, data.centred_labels(), data.weights).predict(-X)
    expected = kernel_ridge._soft_log_odds(torch.tensor(expected), data.prior)
    np.testing.assert_allclose(
        special.expit(model.log_odds(-X)), special.expit(expected), atol=5e-3
    )


def test_blending_recovers_the_true_odds_from_distorted_scores_and_noise():
    random = np.random.default_rng(0)
    odds = random.normal(size=(5000, 4)) * 2 - [0, 1, 2, 3]
    data = folded(None, random.random(odds.shape) < special.expit(odds))
    scores = [(3 * odds + 2).astype(np.float32), random.normal(size=odds.shape).astype(np.float32)]
    weights, bias = calibration.fit_blend(data, scores)
    blended = scores[0] * weights[0] + scores[1] * weights[1] + bias
    assert np.abs(special.expit(blended) - special.expit(odds)).mean() < 0.01


@pytest.mark.parametrize("data", [signs, words])
def test_scaling_follows_the_values_and_not_how_they_are_stored(data):
    X = data()[0]
    dense, stored = (scaled(X), scaled(sparse.csr_array(X)))
    assert sparse.issparse(dense) == sparse.issparse(stored) == (data is words)
    assert abs(dense - stored).max() < 1e-6


def test_dense_scaling_ignores_each_feature_s_units():
    X = signs()[0]
    other = X * np.float32([1e-12, 1e12, 1, 1, 0.1]) + np.float32([0, 0, 100, 0, -3])
    np.testing.assert_allclose(scaled(other), scaled(X), atol=1e-4)


def test_a_sparse_column_in_tiny_units_is_raised_to_the_others():
    X = words()[0]
    other = X * np.where(np.arange(60) < 3, 1e-3, 1).astype(np.float32)
    assert abs(scaled(other) - scaled(X)).max() < 1e-3


def test_a_base_s_held_out_scores_do_not_give_away_a_label_s_only_row():
    scores = fit("scikit-learn", folded(signs(50)[0], np.eye(50)))[1]
    assert np.ptp(scores) < 1e-6


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, lambda X: list(map(str, X))])
def test_duplicates_are_merged_unless_their_labels_differ_or_most_rows_are_repeats(store):
    (X, y), rows = signs(60), np.r_[:60, 0, 0, 1]
    labels = y[rows].astype(np.int8)
    labels[-1] = 1 - labels[-1]
    merged = merge_duplicates(RowExamples(labels, np.ones(63), store(X[rows])))
    np.testing.assert_array_equal(merged.labels, labels[np.r_[:60, 62]])
    np.testing.assert_allclose(merged.weights / merged.weights[1], [3, *[1] * 60], rtol=1e-6)
    rows = np.tile(range(60), 5)
    assert len(merge_duplicates(RowExamples(y[rows], np.ones(300), store(X[rows])))) == 300
