from functools import partial

import lightgbm
import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier

from gspen.regions import UNKNOWN
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from gspen.stacking import (
    boosting,
    calibration,
    fourier,
    linear,
    network,
    regression,
    ridge,
    sklearn_base,
    trees,
)
from gspen.stacking.folds import FoldedData
from gspen.stacking.scaling import fit_scaler
from tests.toys import signs, words

BASE_MODELS = {
    "linear": linear.submit,
    "trees": trees.submit,
    "boosting": boosting.submit,
    "ridge": ridge.submit,
    "kernel ridge": fourier.submit,
    "network": partial(network.submit, stage=LABEL_SET_RECIPES["default"].stages[0]),
    "scikit-learn": partial(sklearn_base.submit, base=KNeighborsClassifier(3)),
}


def fit(name, data):
    return BASE_MODELS[name](data, Runtime())()


def scaled(X):
    return fit_scaler(X).transform(X)


def folded(X, y, weights=None, groups=None):
    weights = np.ones(len(y)) if weights is None else weights
    groups = np.arange(len(y)) if groups is None else groups
    return FoldedData(X, y.astype(np.int8), weights.astype(np.float32), groups % 5, groups, 0)


@pytest.mark.parametrize("name", BASE_MODELS)
def test_a_base_model_learns_and_its_held_out_scores_are_as_good_as_on_new_rows(name):
    (X, y), (X_new, y_new) = signs(), signs(seed=1)
    model, held_out = fit(name, folded(X, y))
    right = ((held_out > 0) == y).mean(), ((model.log_odds(X_new) > 0) == y_new).mean()
    assert min(right) > 0.8
    assert right[0] == pytest.approx(right[1], abs=0.05)


@pytest.mark.parametrize("name", BASE_MODELS)
@pytest.mark.parametrize("copies", [1, 2])
def test_held_out_scores_know_nothing_of_random_labels(name, copies):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 60)).astype(np.float32), random.integers(2, size=(200, 6))
    rows = np.repeat(np.arange(200), copies)
    held_out = fit(name, folded(X[rows], y[rows], groups=rows))[1]
    assert ((held_out > 0) == y[rows]).mean() < 0.55  # Three standard errors above chance.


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


@pytest.mark.parametrize("frequencies", [8, 64])  # With an unknown per feature, and per row.
def test_the_closed_form_for_leaving_one_out_is_what_refitting_gives(monkeypatch, frequencies):
    monkeypatch.setattr(fourier, "_MIN_FREQUENCIES", frequencies)
    monkeypatch.setattr(fourier, "_MAX_FREQUENCIES", frequencies)
    monkeypatch.setattr(regression, "_PENALTIES", np.array([0.5]))
    X, y = signs(30)
    data = folded(X, y, np.linspace(0.5, 2, 30))
    model, held_out = fit("kernel ridge", data)
    features, new = (next(model.features.transform(rows)).numpy() for rows in (X, -X))
    targets, peer, expected = y - data.prior, Ridge(0.5, fit_intercept=False), []
    for row in range(30):
        rest = np.arange(30) != row
        peer.fit(features[rest], targets[rest], data.weights[rest])
        expected.append(peer.predict(features[[row]])[0])
    expected = regression.soft_log_odds(np.array(expected), data.prior)
    np.testing.assert_allclose(special.expit(held_out), special.expit(expected), atol=5e-3)
    expected = peer.fit(features, targets, data.weights).predict(new)
    expected = special.expit(regression.soft_log_odds(expected, data.prior))
    np.testing.assert_allclose(special.expit(model.log_odds(-X)), expected, atol=0.02)


@pytest.mark.parametrize("scale", [0.1, 1, 2])
def test_the_penalty_is_the_one_that_scikit_learn_finds_by_leaving_one_out(scale):
    X, y = signs(80)
    data = folded(X * np.float32(scale), y).pooled()
    trial = regression.try_kernel(data, np.arange(80), data.features @ data.features.T)
    peer = RidgeCV(regression._PENALTIES, fit_intercept=False).fit(data.features, data.targets)
    assert trial == pytest.approx((-peer.best_score_ * y.size, peer.alpha_), rel=1e-3)


def test_fourier_features_give_the_rbf_kernel():
    X = signs(40)[0]
    features = next(fourier.FourierFeatures(X.shape[1], 8192, 0.1, seed=3).transform(X))
    np.testing.assert_allclose(features @ features.T, rbf_kernel(X, gamma=0.1), atol=0.04)


def test_a_saved_seed_gives_the_same_frequencies_in_every_release_of_numpy():
    features = next(fourier.FourierFeatures(1, 1, 0.5, seed=0).transform(np.ones((1, 1), "f")))
    frequency = 1.764052345967664  # The first normal number of the Mersenne Twister's seed 0.
    np.testing.assert_allclose(features[0], [np.cos(frequency), np.sin(frequency)], atol=1e-6)


@pytest.mark.parametrize("data", [signs, words])
def test_conjugate_gradients_give_scikit_learn_s_ridge(data, monkeypatch):
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-5)
    X, y = data()
    X = sparse.csr_array(X) if data is words else X
    weights = np.linspace(0.5, 2, len(y), dtype=np.float32)
    coefficients, bias = ridge._solve(X, y.astype(np.float32), weights, 3.0)
    peer = Ridge(3.0).fit(data()[0], y, weights)
    np.testing.assert_allclose(coefficients, peer.coef_.T, atol=2e-3)
    np.testing.assert_allclose(bias, peer.intercept_, atol=2e-3)


def test_the_copied_trees_score_as_lightgbm_s_own_do(monkeypatch):
    boosters = []

    def boost(folds, pool, original=boosting._boost):
        rounds = original(folds, pool)
        boosters.append([lightgbm.Booster(model_str=x.model_to_string(rounds)) for x in folds])
        return rounds

    monkeypatch.setattr(boosting, "_boost", boost)
    X, y = signs()
    model = fit("boosting", folded(X, y))[0]
    thresholds = model.values[model.branches[:, 0] >= 0][:50, None] * np.ones(X.shape[1], "f")
    rows = np.vstack([X, thresholds, np.nextafter(thresholds, np.float32(9))])
    expected = np.mean(
        [[x.predict(rows, raw_score=True) for x in folds] for folds in boosters], 1
    ).T
    np.testing.assert_allclose(model.log_odds(rows), expected + model.bias, atol=1e-3)


def test_boosting_learns_nothing_from_unknown_labels_or_constant_features():
    X, y = signs()
    partial_labels = np.where((X[:, :1] > 0) & (X[:, 4:] > -0.5), UNKNOWN, y)
    model = fit("boosting", folded(X, partial_labels))[0]
    assert ((model.log_odds(X) > 0) == y)[partial_labels == UNKNOWN].mean() > 0.75
    constant = fit("boosting", folded(np.zeros_like(X), y))[1]
    assert not np.ptp(constant, axis=0).any()


def test_no_weights_are_the_one_row_that_has_a_label():
    X = (np.random.default_rng(0).random((120, 600)) < 0.03).astype(np.float32)
    y = np.column_stack([X[:, :40].sum(1) > 1, np.arange(120) == 17, np.arange(120) != 17])
    data = folded(sparse.csr_array(X), y).without_lone_labels()
    assert (data.labels != y).sum() == 2
    for weights in (fit("ridge", data)[0].weights.values, fit("linear", data)[0].weights.toarray()):
        for label in (1, 2):
            largest = np.argsort(-np.abs(weights[:, label]), kind="stable")[:18]
            assert X[17, largest].mean() < 0.5


def test_boosting_prints_nothing(capfd):
    fit("boosting", folded(*signs(40)))
    assert capfd.readouterr() == ("", "")


def test_the_curve_tames_scores_that_are_too_sure_at_one_end_only():
    random = np.random.default_rng(0)
    scores = (random.normal(size=(10_000, 4)) * 3).astype(np.float32)
    odds = np.where(scores > 1, 1 + (scores - 1) / 3, scores)
    curve = calibration.fit_curve(
        folded(None, random.random(odds.shape) < special.expit(odds)), scores
    )
    assert (
        np.abs(special.expit(calibration.bend(scores, curve)) - special.expit(odds)).mean() < 0.01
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


@pytest.mark.parametrize(("data", "outliers"), [(signs, 1), (signs, 10), (signs, 40), (words, 1)])
def test_outliers_leave_the_scale_of_the_other_values(data, outliers):
    X = data()[0]
    column = np.count_nonzero(X, axis=0).argmax()
    spoilt = X.copy()
    spoilt[:outliers, column] = 999_999_999
    assert abs(scaled(spoilt)[outliers:] - scaled(X)[outliers:]).max() < 0.1 + outliers / 100


def test_a_column_that_is_mostly_zero_has_no_outliers():
    X = signs()[0]
    X[5:, 0] = 0
    standard = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std()
    np.testing.assert_allclose(scaled(X)[:, 0], 4 * np.arcsinh(standard / 4), atol=1e-4)


def test_a_sparse_column_in_tiny_units_is_raised_to_the_others():
    X = words()[0]
    other = X * np.where(np.arange(60) < 3, 1e-3, 1).astype(np.float32)
    assert abs(scaled(other) - scaled(X)).max() < 1e-3


def test_a_base_s_held_out_scores_do_not_give_away_a_label_s_only_row():
    scores = fit("scikit-learn", folded(signs(50)[0], np.eye(50)))[1]
    assert np.ptp(scores) < 1e-6
