import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, f1_score, hamming_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gspen import Graph, MultiLabelClassifier, energies
from gspen.errors import InputError
from tests.toys import MODELS, clear_signs, recipe, signs, words

X, y = signs()
NAMES = ["c", "a", "b"]


def classifier(model="unary", **settings):
    return MultiLabelClassifier(model=model, **{"recipe": recipe(), "random_state": 0, **settings})


def frame(matrix):
    return pd.DataFrame(matrix).add_prefix("f")


def as_names(labels, names=NAMES):
    return [[name for name, on in zip(names, row, strict=True) if on] for row in labels]


def changed(matrix, place, value):
    matrix = np.array(matrix, float)
    matrix[place] = value
    return matrix


@pytest.fixture(scope="module")
def named():
    return classifier("gspen").fit(frame(X), pd.DataFrame(y, columns=NAMES))


@pytest.mark.parametrize("data", [clear_signs, words])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_the_same_from_arrays_sparse_matrices_and_frames(model, data):
    (X, y), (X_test, y_test), results = data(500), data(seed=1), []
    for store in (np.asarray, sparse.csc_matrix, frame):
        fitted = classifier(model).fit(store(X), y)
        predicted = fitted.predict(store(X_test))
        assert predicted.dtype == np.int64
        assert (predicted == y_test).mean() > 0.9
        assert fitted.history_[-1]["model"] == model
        results.append(fitted.predict_proba(store(X_test)))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("metric", "peer"),
    [
        ("f1", lambda *a, **k: f1_score(*a, **k, average="samples", zero_division=1)),
        ("exact_match", accuracy_score),
        ("hamming_loss", lambda *a, **k: -hamming_loss(*a, **k)),
    ],
)
def test_score_is_the_chosen_metric(metric, peer):
    fitted, truth, weights = classifier(metric=metric).fit(X, y), y[::-1], np.arange(200)
    expected = peer(truth, fitted.predict(X), sample_weight=weights)
    assert fitted.score(X, truth, weights) == pytest.approx(expected)


def test_edges_find_the_likeliest_set_where_single_labels_mislead():
    # Alone, the first label is on 60% of the time and the second 30%, but "neither" is likeliest.
    labels, features = np.repeat([[0, 0], [1, 0], [1, 1]], [40, 30, 30], 0), np.zeros((100, 1))
    long = {"epochs": 40, "patience": 40, "batch_size": 100}
    for model, likeliest in (("unary", [1, 0]), ("struct", [0, 0])):
        fitted = classifier(model, metric="exact_match", recipe=recipe(scores=long, edges=long))
        fitted.fit(features, labels, X_val=features, y_val=labels)
        assert fitted.predict([[0]]).tolist() == [likeliest]
        np.testing.assert_allclose(fitted.predict_proba([[0]]), [[0.6, 0.3]], atol=0.05)


@pytest.mark.parametrize(("model", "least", "most"), [("unary", 0, 0.7), ("gspen", 0.85, 1)])
def test_an_energy_learns_a_parity_that_linear_scores_cannot(model, least, most):
    def parity(seed):
        X, y = signs(800, seed)
        return X + 0.3 * np.sign(X), np.column_stack([y[:, :2], y[:, 0] ^ y[:, 1]])

    longer = recipe(energy={"hidden": (16,), "epochs": 25, "patience": 25, "learning_rate": 0.2})
    fitted = classifier(model, metric="hamming_loss", recipe=longer).fit(*parity(0))
    X_test, y_test = parity(1)
    assert least <= (fitted.predict(X_test) == y_test)[:, 2].mean() <= most


@pytest.mark.parametrize("edges", [[(3, 0), (1, 2)], [(2, 0), (2, 1), (3, 2)], []])
@pytest.mark.parametrize("network", ["table", "shared", "mlp"])
def test_an_own_forest_is_used_as_given(edges, network):
    X, y = clear_signs()
    labels, graph = np.column_stack([y, y[:, 0]]), Graph(4, edges)
    fitted = classifier("gspen", graph=graph, recipe=recipe(edges={"network": network}))
    assert (fitted.fit(X, labels).predict(X) == labels).mean() > 0.9
    assert fitted.graph_ == graph


def test_an_own_energy_is_built_for_the_size_and_obeyed():
    def first_label_off(num_labels, num_states):
        assert (num_labels, num_states) == (3, 2)
        return lambda beliefs, scores: -100 * beliefs.unary[:, 0, 1]

    fitted = classifier("gspen", energy=first_label_off, recipe=recipe(selective=True)).fit(X, y)
    assert fitted.predict_proba(X)[:, 0].max() < 1e-3


def test_a_row_is_predicted_alike_alone_and_among_others(named):
    many = signs(600, seed=2)[0]
    alone = [named.predict_proba(many[[row]])[0] for row in (0, 300, 599)]
    np.testing.assert_allclose(alone, named.predict_proba(many)[[0, 300, 599]], atol=1e-5)
    assert named.predict(many[:0]).shape == (0, 3)


def test_columns_are_matched_by_name(named):
    shuffled = frame(X).assign(note="text").iloc[:, ::-1]
    truth = pd.DataFrame(y, columns=NAMES).iloc[:, ::-1]
    assert named.score(shuffled, truth) == named.score(X, as_names(y)) == named.score(X, y)
    assert (named.label_names_, named.classes_.tolist()) == (NAMES, [0, 1, 2])
    assert named.feature_names_in_.tolist() == ["f0", "f1", "f2", "f3", "f4"]
    with pytest.raises(InputError, match="such as 'f2'"):
        named.predict(shuffled.drop(columns="f2"))


def test_columns_are_matched_even_if_only_some_names_are_text():
    mixed = pd.DataFrame(X, columns=["a", 1, 2, 3, 4])
    fitted = classifier().fit(mixed, y)
    np.testing.assert_array_equal(fitted.predict(mixed.iloc[:, ::-1]), fitted.predict(X))


def test_label_names_that_look_like_numbers_are_still_names():
    names = ["0", "1", "2"]
    fitted = classifier().fit(X, as_names(y, names))
    backwards = pd.DataFrame(y, columns=names).iloc[:, ::-1]
    assert fitted.score(X, as_names(y, names)) == fitted.score(X, backwards) == fitted.score(X, y)


@pytest.mark.parametrize("form", [as_names, lambda y, names: pd.DataFrame(y, columns=names)])
def test_a_label_unseen_in_training_is_a_miss_with_a_warning(named, form):
    truth, predicted = (
        np.column_stack([y, np.ones(200)]),
        np.pad(named.predict(X), [(0, 0), (0, 1)]),
    )
    with pytest.warns(UserWarning, match="unseen in training.*new"):
        score = named.score(X, form(truth, [*NAMES, "new"]))
    assert score == pytest.approx(f1_score(truth, predicted, average="samples"))


@pytest.mark.parametrize(
    "hide",
    [
        lambda y, hidden: np.where(hidden, np.nan, y),
        lambda y, hidden: np.where(hidden, None, y).tolist(),
        lambda y, hidden: np.ma.array(np.where(hidden, 0, y), mask=hidden),
        lambda y, hidden: pd.DataFrame(y).astype("boolean").mask(hidden),
    ],
)
def test_unknown_labels_are_not_taken_for_absent_ones(hide):
    X, y = clear_signs()
    hidden = np.random.default_rng(0).random(y.shape) < 0.5
    fitted = classifier("gspen", metric="hamming_loss").fit(X, hide(y, hidden))
    wrong = fitted.predict(X) != y
    assert wrong.mean() < 0.12
    assert fitted.score(X, hide(y, hidden)) == pytest.approx(-wrong[~hidden].mean())


def test_sample_weights_shift_the_probabilities_as_repeats_would():
    features, labels = np.zeros((100, 1)), np.repeat([[1], [0]], 50, 0)
    weighted = np.repeat([[1], [0]], [8, 2], 0)
    fitted = classifier(metric="hamming_loss", recipe=recipe(scores={"epochs": 30}))
    fitted.fit(features, labels, 3 * labels[:, 0] + 1, X_val=features[:10], y_val=weighted)
    assert fitted.predict_proba([[0]])[0, 0] == pytest.approx(0.8, abs=0.03)


def test_rows_of_weight_zero_change_nothing():
    padded = classifier().fit(np.r_[9 * X, X], np.r_[1 - y, y], np.repeat([0, 5], 200))
    np.testing.assert_array_equal(padded.predict_proba(X), classifier().fit(X, y).predict_proba(X))


def test_validation_data_is_never_trained_on():
    once = recipe(scores={"epochs": 1}, edges={"epochs": 1}, energy={"epochs": 1})
    first, second = (
        classifier("gspen", recipe=once).fit(X, y, X_val=X_val, y_val=y_val).predict_proba(X)
        for X_val, y_val in ((X, y), (5 * X[:50], 1 - y[:50]))
    )
    np.testing.assert_array_equal(first, second)


def test_labels_that_never_vary_keep_their_columns():
    labels = np.column_stack([np.zeros(200), y, np.ones(200)])
    predicted = classifier("gspen").fit(X, labels).predict(X)
    assert (predicted[:, [0, 4]] == [0, 1]).all()


def test_the_default_recipe_does_not_predict_only_empty_sets_for_rare_labels():
    labels = (X[:, :3] > 1.5).astype(int)
    predicted = MultiLabelClassifier(random_state=0).fit(X, labels).predict(X)
    assert predicted.any()
    assert labels[predicted == 1].mean() > 0.5  # Guessing gets 0.04.


def test_a_large_sparse_matrix_is_never_made_dense():
    rows = np.arange(1000)
    wide = sparse.csr_array((np.ones(1000), (rows, 97 * rows)), shape=(1000, 100_000))
    fitted = classifier(recipe=recipe(scores={"epochs": 1}))
    fitted.fit(wide[:5], y[:5])  # Imports and compilation are not to be measured.
    tracemalloc.start()
    try:
        fitted.fit(wide, np.tile(y, (5, 1))).predict(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6  # Dense, it takes 400 MB.


def test_read_only_input_is_accepted_and_repeated_sparse_entries_add_up(named):
    halves = sparse.csr_array(
        (np.tile(X / 2, 2).ravel(), np.tile(range(5), 400), range(0, 2001, 10))
    )
    fixed = X.copy()
    for array in (fixed, halves.data, halves.indices, halves.indptr):
        array.flags.writeable = False
    np.testing.assert_array_equal(named.predict_proba(halves), named.predict_proba(fixed))


def test_repr_clone_and_pickle_keep_the_settings_and_the_model(named):
    assert repr(MultiLabelClassifier(model="spen")) == "MultiLabelClassifier(model='spen')"
    own = classifier("gspen", graph=Graph.chain(3), energy=energies.MLP)
    assert clone(own).get_params() == own.get_params()
    copied = pickle.loads(pickle.dumps(named))
    np.testing.assert_array_equal(copied.predict_proba(X), named.predict_proba(X))
    with pytest.raises(NotFittedError):
        clone(named).predict(X)


def test_a_second_fit_forgets_the_first(named):
    again = pickle.loads(pickle.dumps(named)).fit(X[:, :2], y[:, :2])
    assert not hasattr(again, "feature_names_in_")
    assert again.label_names_ == ["0", "1"]
    fresh = classifier("gspen").fit(X[:, :2], y[:, :2])
    np.testing.assert_array_equal(again.predict_proba(X[:, :2]), fresh.predict_proba(X[:, :2]))


def test_a_grid_search_over_a_pipeline_in_two_processes_finds_the_better_recipe():
    X, y = clear_signs()
    recipes = [recipe(scores={"learning_rate": 0}), recipe()]
    pipeline = make_pipeline(StandardScaler(), classifier())
    search = GridSearchCV(pipeline, {"multilabelclassifier__recipe": recipes}, cv=2, n_jobs=2)
    assert search.fit(X, y).best_index_ == 1
    assert (search.predict(X) == y).mean() > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": changed(X, (7, 2), np.nan)}, r"X\[7, 2\] is NaN"),
        ({"X": sparse.csr_array(changed(X, (7, 2), 1e300))}, r"X\[7, 2\] is infinity"),
        ({"X": np.ma.masked_equal(X, X[7, 2])}, r"X\[7, 2\] is NaN"),
        ({"X": X[:, 0]}, "X must be a matrix"),
        ({"X": frame(X).assign(day=[[1]] * 200)}, "one number, date or text per row"),
        ({"X": X[:-1]}, "X has 199 rows, but y has 200"),
        ({"y": changed(y, (4, 1), -1)}, r"y\[4, 1\] is -1"),
        ({"y": y[:, 0]}, "a column per label"),
        ({"y": ["a"] * 200}, "a column per label"),
        ({"y": y.astype(str)}, "held as text"),
        ({"y": np.where(y, "TRUE", "FALSE").tolist()}, "held as text"),
        ({"y": pd.DataFrame(y, columns=["a", "b", "a"])}, "several columns named 'a'"),
        ({"y": y * np.nan}, "no known label"),
        ({"X": X[:1], "y": y[:1]}, "needs 2 labelled examples"),
        ({"sample_weight": -np.ones(200)}, r"sample_weight\[0\] is -1"),
        ({"sample_weight": "balanced"}, "a number per example"),
        ({"sample_weight": [1, 2]}, r"shape \[200\]"),
        ({"X_val": X}, "go together"),
        ({"X_val": X[:, :4], "y_val": y}, "X_val has 4 features"),
        ({"X_val": X, "y_val": y[:, :2]}, "y_val has 2 labels"),
        ({"X_val": X, "y_val": as_names(y)}, "gives labels by name"),
    ],
)
def test_bad_data_is_refused_with_its_place(changes, message):
    with pytest.raises(InputError, match=message):
        classifier().fit(**{"X": X, "y": y, **changes})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "crf"}, "model must be one of"),
        ({"metric": "auc"}, "metric must be one of"),
        ({"recipe": "paper"}, "must be one of 'default'"),
        ({"graph": [(0, 1)]}, "unless it is a gspen.Graph"),
        ({"graph": Graph.chain(4)}, "4 nodes, but y has 3 labels"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"random_state": -1}, "is no seed"),
        ({"energy": energies.MLP(3)}, "builds the energy"),
        ({"energy": energies.Pooled}, r"called as energy\(num_labels, num_states\)"),
        ({"energy": lambda *size: torch.zeros(())}, "must build a function"),
        ({"energy": energies.MLP, "model": "struct"}, "has no energy"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        classifier(**{"model": "gspen", **settings}).fit(X, y)


def test_a_huge_feature_is_clipped_or_if_it_is_not_scaled_names_its_row():
    huge = changed(signs(300)[0], 290, -3e38)
    scaled = classifier().fit(X, y)
    assert np.isfinite(scaled.predict_proba(huge)).all()
    unscaled = scaled.set_params(recipe=replace(scaled.recipe, scaling="none"))
    with pytest.raises(InputError, match="example 290 overflow"):
        unscaled.fit(X, y).predict(huge)
