import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import gspen
from gspen import Graph, MultiLabelClassifier
from gspen.errors import InputError
from gspen.rows.metrics import METRICS
from tests.toys import recipe, signs, twins, words

(X, y), (X_NEW, Y_NEW) = twins(), twins(500, seed=1)
FIRST_KNOWN = np.where([True, False, False, False], Y_NEW, np.nan)


def quick(**settings):
    """The default structure, on a scorer that takes no time."""
    return MultiLabelClassifier(**{"base": LogisticRegression(), "random_state": 0, **settings})


@pytest.fixture(scope="module")
def fitted():
    return MultiLabelClassifier(random_state=0).fit(X, y)


def test_probabilities_are_close_to_the_true_ones(fitted):
    truth = special.expit(X_NEW[:, [0, 0, 2, 3]] / [1.5, 1.5, 0.15, 0.15])
    assert np.abs(fitted.predict_proba(X_NEW) - truth).mean() < 0.07


def test_a_known_label_comes_back_exactly_and_settles_its_twin(fitted):
    assert (fitted.predict(X_NEW) == Y_NEW)[:, 1].mean() < 0.7
    np.testing.assert_array_equal(fitted.predict(X_NEW, known=FIRST_KNOWN)[:, :2], Y_NEW[:, :2])
    probabilities = fitted.predict_proba(X_NEW, known=FIRST_KNOWN)
    np.testing.assert_array_equal(probabilities[:, 0], Y_NEW[:, 0])
    assert np.abs(probabilities - Y_NEW)[:, 1].mean() < 0.1


def test_knowing_nothing_changes_nothing(fitted):
    blank = fitted.predict_proba(X_NEW, known=np.full(Y_NEW.shape, np.nan))
    np.testing.assert_allclose(blank, fitted.predict_proba(X_NEW), atol=1e-6)


@pytest.mark.parametrize(
    ("known", "message"),
    [(FIRST_KNOWN[:, :3], r"shape \[500, 4\]"), (2 * Y_NEW, r"known\[\d+, \d\] is 2")],
)
def test_a_bad_known_is_refused(fitted, known, message):
    with pytest.raises(InputError, match=message):
        fitted.predict(X_NEW, known=known)


def test_the_table_says_where_structure_helps(fitted, capsys):
    assert "with half known: helps" in fitted.pipeline_.stage_table()
    # Every set is as common as any other, in validation too, so there is no structure to find.
    features, labels = np.zeros((400, 1)), np.tile(list(product((0, 1), repeat=3)), (50, 1))
    quick(verbose=True).fit(features, labels, X_val=features, y_val=labels)
    assert "with half known: no clear change" in capsys.readouterr().err


def test_rows_alone_and_from_threads_get_the_batch_s_answers(fitted):
    with ThreadPoolExecutor(4) as pool:
        alone = np.vstack(list(pool.map(fitted.predict_proba, X_NEW[:40, None])))
    np.testing.assert_allclose(alone, fitted.predict_proba(X_NEW)[:40], atol=1e-5)


def test_a_saved_or_pickled_blend_predicts_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "model.gspen")
    for copy in (gspen.load(tmp_path / "model.gspen"), pickle.loads(pickle.dumps(fitted))):
        for method in ("predict", "predict_proba"):
            found, expected = (getattr(x, method)(X_NEW, known=FIRST_KNOWN) for x in (copy, fitted))
            np.testing.assert_array_equal(found, expected)
        assert copy.pipeline_.stage_table() == fitted.pipeline_.stage_table()


def test_each_metric_is_best_served_by_its_own_decoding():
    # No label is more likely on than off, the likeliest set is {0}, and {1, 2} has the best F1.
    sets = np.repeat([[1, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1]], [36, 25, 23, 16], 0)
    features, labels = np.zeros((500, 1)), np.tile(sets, (5, 1))
    fitted = {metric: quick(metric=metric).fit(features, labels) for metric in METRICS}
    assert fitted["hamming_loss"].predict([[0]]).tolist() == [[0, 0, 0, 0]]
    assert fitted["exact_match"].predict([[0]]).tolist() == [[1, 0, 0, 0]]
    assert fitted["f1"].predict([[0]])[0, 1:3].all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("settings", [{}, {"base": None, "recipe": recipe()}])
def test_rules_hold_even_where_the_data_breaks_them(metric, settings):
    rules = [("implies", "b", "c"), ("excludes", 2, 3)]
    with pytest.warns(UserWarning, match="of 300 training rows break a rule"):
        ruled = quick(rules=rules, metric=metric, **settings).fit(
            X, pd.DataFrame(y, columns=[*"abcd"])
        )
    for known in (None, FIRST_KNOWN):
        for found in (ruled.predict(X_NEW, known=known), ruled.predict_proba(X_NEW, known=known)):
            assert (found[:, 1] <= found[:, 2]).all()
            assert (found[:, 2] + found[:, 3] <= 1).all()
            assert found.any(0).all()
    with pytest.raises(InputError, match="row 0: 'b' and 'd' are both on"):
        ruled.predict(X[:1], known=[[np.nan, 1, np.nan, 1]])


def test_unknown_labels_and_weights_move_the_probabilities_as_they_should():
    random = np.random.default_rng(0)
    labels = np.tile([[1.0, 1], [0, 0]], (150, 1))
    weights = 1 + 3 * labels[:, 0]
    labels[random.random(300) < 0.5, 1] = np.nan
    found = MultiLabelClassifier(random_state=0).fit(np.zeros((300, 1)), labels, weights)
    np.testing.assert_allclose(found.predict_proba([[0]]), [[0.8, 0.8]], atol=0.05)


def test_validation_rows_are_never_learned():
    new = np.full((100, 4), 9, np.float32) * [1, 1, 1, -1]
    found = quick().fit(X, y, X_val=new, y_val=np.tile([0, 0, 0, 1], (100, 1)))
    assert found.predict(new[:1]).tolist() == [[1, 1, 1, 0]]


@pytest.mark.parametrize("rows", [2, 7])
@pytest.mark.parametrize("data", [signs, words])
def test_a_few_rows_and_constant_labels_still_give_a_model(data, rows):
    features, labels = data(rows)
    labels = np.column_stack([labels, np.zeros(rows), np.ones(rows)])
    found = MultiLabelClassifier(metric="hamming_loss", random_state=0).fit(features, labels)
    assert (found.predict(features)[:, 3:] == [0, 1]).all()


def test_a_graph_with_cycles_carries_known_labels():
    found = quick(model="struct", graph=Graph.complete(4)).fit(X, y)
    assert found.graph_ == Graph.complete(4)
    np.testing.assert_array_equal(found.predict(X_NEW, known=FIRST_KNOWN)[:, 1], Y_NEW[:, 1])


def test_a_large_sparse_matrix_is_never_made_dense():
    rows = np.arange(500)
    wide = sparse.csr_array((np.ones(500), (rows, 997 * rows)), shape=(500, 500_000))
    model = MultiLabelClassifier(model="unary", random_state=0)
    model.fit(wide[:5], Y_NEW[:5])  # Imports and compilation are not to be measured.
    tracemalloc.start()
    try:
        model.fit(wide, Y_NEW).predict(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6  # Dense, it takes 1,000 MB.


@pytest.mark.parametrize(
    "base",
    [
        LinearSVC(),
        KNeighborsClassifier(),
        RandomForestClassifier(10),
        ClassifierChain(LogisticRegression()),
        make_pipeline(SelectKBest(k=3), RandomForestClassifier(10)),
    ],
)
def test_structure_goes_on_top_of_any_classifier(base):
    labels = np.column_stack([y, np.zeros(300)])
    known = np.pad(FIRST_KNOWN, [(0, 0), (0, 1)], constant_values=np.nan)
    apart = np.array([0, 0, 2, 2])  # The features then show the last two labels plainly.
    stacked = quick(base=base, metric="hamming_loss").fit(X + apart * y, labels)
    predicted = stacked.predict(X_NEW + apart * Y_NEW, known=known)
    assert (predicted[:, :4] == Y_NEW).mean(0).min() > 0.8
    assert not predicted[:, 4].any()


def test_a_base_gets_frames_and_texts_as_they_are(tmp_path):
    texts, labels = ["red", "blue", "red blue"] * 20, [["r"], ["b"], ["b", "r"]] * 20
    columns = make_column_transformer((OneHotEncoder(), ["colour"]))
    frame = pd.DataFrame({"colour": texts})
    for first, inputs in ((TfidfVectorizer(), texts), (columns, frame), (OneHotEncoder(), frame)):
        base = OneVsRestClassifier(make_pipeline(first, LogisticRegression()))
        found = quick(base=base, model="unary").fit(inputs, labels)
        assert found.score(inputs, labels) == 1
        with pytest.raises(
            InputError, match="own base classifier; save this estimator with pickle"
        ):
            found.save(tmp_path / "model.gspen")


@pytest.mark.parametrize("base", [LinearRegression(), LogisticRegression, "forest"])
def test_a_base_that_is_no_classifier_is_refused(base):
    with pytest.raises(InputError, match="base must be an instance"):
        quick(base=base).fit(X, y)


def test_a_grid_search_reaches_the_base_s_settings():
    search = GridSearchCV(quick(model="unary"), {"base__l1_ratio": [1], "base__C": [1e-6, 1]}, cv=2)
    search.estimator.base.solver = "liblinear"
    assert search.fit(X, y).best_params_["base__C"] == 1


def test_texts_are_learned_saved_and_loaded(tmp_path):
    texts = [f"{a} and {b}" for a in ("cats", "dogs", "fish") for b in ("rain", "sun")] * 8
    found = MultiLabelClassifier(random_state=0).fit(texts, [text.split(" and ") for text in texts])
    found.save(tmp_path / "model.gspen")
    predicted = gspen.load(tmp_path / "model.gspen").predict(["Sun, and DOGS!"])[0]
    assert np.compress(predicted, found.label_names_).tolist() == ["dogs", "sun"]


@pytest.mark.parametrize("categories", [30, 3000])
def test_numbers_beside_one_hot_columns_keep_their_signal(categories):
    def table(seed):
        numbers, labels = signs(seed=seed)
        codes = np.random.default_rng(seed).integers(categories, size=200)
        return np.c_[2000 + 10 * numbers[:, :3], np.eye(categories)[codes]], labels

    found = MultiLabelClassifier(model="unary", random_state=0).fit(*table(0))
    assert found.score(*table(1)) > 0.9


def test_a_column_that_float32_flattens_is_named():
    with pytest.warns(UserWarning, match="column 2 varies by .* around 1.7e"):
        MultiLabelClassifier(recipe=recipe()).fit(X + np.array([0, 0, 1.7e9, 0]), y)


def test_oversampling_does_not_make_noise_look_learnable():
    twice = np.tile(range(100), 2)
    found = quick(base=KNeighborsClassifier(1), metric="hamming_loss").fit(X[twice], y[::-1][twice])
    assert np.abs(found.predict_proba(X_NEW) - 0.5).mean() < 0.15


def test_an_own_energy_is_not_overruled_by_the_sets_that_training_saw():
    found = quick(energy=lambda *size: lambda beliefs, _: -50 * beliefs.unary[:, 2, 1]).fit(X, y)
    assert found.predict_proba(X_NEW)[:, 2].max() < 1e-3


def one_of_eight(count, seed):
    """Each row has one label. The features show which is likeliest, but never likelier on."""
    random = np.random.default_rng(seed)
    hint = random.integers(8, size=count)
    label = np.where(random.random(count) < 0.3, hint, random.integers(8, size=count))
    return np.eye(8)[hint] + 0.05 * random.normal(size=(count, 8)), np.eye(8, dtype=int)[label]


@pytest.mark.parametrize("model", ["unary", "struct", "spen", "gspen"])
def test_every_model_knows_how_many_labels_a_set_has(model):
    found = quick(model=model, metric="exact_match").fit(*one_of_eight(1000, seed=0))
    features, labels = one_of_eight(1000, seed=1)
    assert (found.predict(features).sum(1) == 1).all()
    assert found.score(features, labels) > 0.3
    assert found.history_[0]["score"] > 0.25  # The table's first row is decoded in that way too.


def test_an_own_energy_is_not_overruled_by_the_sizes_that_training_saw():
    def two_on(*size):
        return lambda beliefs, _: 6 * beliefs.unary[:, :2, 1].sum(1)

    features, labels = one_of_eight(500, seed=0)
    found = quick(energy=two_on, metric="exact_match").fit(features, labels)
    assert found.predict(features)[:, :2].all()


def test_a_label_that_is_never_known_is_named_and_not_chosen():
    with pytest.warns(UserWarning, match="never known in training are taken to be off: 0"):
        found = quick().fit(X, np.where([True, False, False, False], np.nan, y))
    assert not found.predict(X_NEW)[:, 0].any()


def test_known_may_be_a_frame_of_some_labels():
    found = quick(model="struct").fit(X, pd.DataFrame(y, columns=[*"abcd"]))
    predicted = found.predict(X_NEW, known=pd.DataFrame({"b": Y_NEW[:, 1]}))
    np.testing.assert_array_equal(predicted[:, :2], Y_NEW[:, :2])
    with pytest.raises(InputError, match="column 'B', which is not a label"):
        found.predict(X_NEW, known=pd.DataFrame({"B": Y_NEW[:, 1]}))


def test_a_base_s_own_limits_are_reported():
    with pytest.raises(InputError, match=r"LogisticRegression, could not learn label 0 .*NaN"):
        quick().fit(np.where(X > 2, np.nan, X), y)
    frozen = FrozenEstimator(OneVsRestClassifier(LogisticRegression()).fit(X, y))
    with pytest.raises(InputError, match="scores 4 labels, but was given 3"):
        quick(base=frozen).fit(X, y * [1, 1, 1, 0])
    with pytest.warns(UserWarning, match="base takes no sample_weight"):
        quick(base=KNeighborsClassifier(), model="unary").fit(X, y, 1e308 / (1 + y[:, 0]))
