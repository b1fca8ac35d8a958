import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import gspen
from gspen import InputError, MultiLabelClassifier, Recipe, Stage
from gspen.rows.metrics import METRICS, label_set_score, label_set_terms

RELEASED = Path(__file__).parents[1] / "storage" / "released" / "0.1.0"
GOALS = [*({"metric": metric} for metric in METRICS), {"precision": 0.8}]


def rows(count, seed):
    """Exactly one of three labels is on, the fourth copies the first, and the last is rare."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4))
    one_of = np.eye(3)[(1.5 * X[:, :3] + rng.gumbel(size=(count, 3))).argmax(1)]
    is_rare = X[:, 3] + rng.logistic(size=count) > 3
    return X, np.column_stack([one_of, one_of[:, 0], is_rare]).astype(int)


TRAIN, DEV, (X_NEW, Y_NEW) = rows(600, 0), rows(1000, 1), rows(3000, 2)


def quick(**settings):
    return MultiLabelClassifier(**{"base": LogisticRegression(), "random_state": 0, **settings})


@pytest.fixture(scope="module")
def trained():
    return MultiLabelClassifier(model="unary", random_state=0).fit(*TRAIN)


@pytest.fixture
def classifier(trained):
    return copy.copy(trained)


def calibration_error(classifier, known=None):
    confidence = np.array([x["confidence"] for x in classifier.predict_records(X_NEW, known)])
    right = (classifier.predict(X_NEW, known=known) == Y_NEW).all(1)
    bins = np.minimum(5 * confidence, 4).astype(int)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_pooled_scores_match_scikit_learn_and_vary_as_a_bootstrap_does(average):
    rng = np.random.default_rng(0)
    truth, weights = Y_NEW[:400], rng.random(400)
    predicted = truth ^ (rng.random(truth.shape) < 0.15)
    metric = f"{average}_f1"
    expected = metrics.f1_score(truth, predicted, average=average, sample_weight=weights)
    assert label_set_score(metric, truth, predicted, weights) == pytest.approx(expected)
    draws = rng.integers(400, size=(300, 400))
    spread = np.std([label_set_score(metric, truth[x], predicted[x]) for x in draws])
    assert label_set_terms(metric, truth, predicted)[0].std() / 20 == pytest.approx(spread, 0.15)


def test_tuning_changes_the_labels_and_the_score_but_no_probability(classifier, trained):
    assert classifier.tune(*DEV, metric="macro_f1") is classifier
    assert (classifier.predict_proba(X_NEW) == trained.predict_proba(X_NEW)).all()
    tuned = metrics.f1_score(Y_NEW, classifier.predict(X_NEW), average="macro")
    assert classifier.score(X_NEW, Y_NEW) == pytest.approx(tuned)
    assert tuned > metrics.f1_score(Y_NEW, trained.predict_proba(X_NEW) > 0.5, average="macro")
    assert classifier.pipeline_.stage_table() == trained.pipeline_.stage_table()


def test_a_precision_holds_on_new_rows_though_some_labels_are_unknown(classifier):
    X, y = DEV
    y = np.where(np.random.default_rng(0).random(y.shape) < 0.3, np.nan, y)
    predicted = classifier.tune(X, y, precision=0.85).predict(X_NEW)
    assert 0.83 < metrics.precision_score(Y_NEW, predicted, average="micro") < 0.92
    assert calibration_error(classifier) < 0.12


@pytest.mark.parametrize("goal", [None, *GOALS], ids=str)
def test_confidence_is_calibrated_for_every_goal(classifier, goal):
    if goal:
        classifier.tune(*DEV, **goal)
    known = np.where(np.random.default_rng(0).random(Y_NEW.shape) < 0.4, Y_NEW, np.nan)
    assert calibration_error(classifier) < 0.06
    assert calibration_error(classifier, known) < 0.08


def test_confidence_is_one_with_all_labels_known_and_as_ever_with_none(trained):
    X, y = X_NEW[:20], Y_NEW[:20]
    assert {record["confidence"] for record in trained.predict_records(X, y)} == {1.0}
    assert trained.predict_records(X, y * np.nan) == trained.predict_records(X)


def test_tuning_is_saved_and_pickled_but_not_cloned_or_refitted(classifier, trained, tmp_path):
    classifier.tune(*DEV, precision=0.9, rules=[("excludes", 1, 2)])
    classifier.save(tmp_path / "tuned.gspen")
    expected, untuned = classifier.predict_records(X_NEW[:50]), trained.predict_records(X_NEW[:50])
    assert expected != untuned
    for restored in (gspen.load(tmp_path / "tuned.gspen"), pickle.loads(pickle.dumps(classifier))):
        assert restored.predict_records(X_NEW[:50]) == expected
        assert clone(restored).get_params() == trained.get_params()
    assert classifier.fit(*TRAIN).predict_records(X_NEW[:50]) == untuned


def test_a_goal_replaces_the_last_one(classifier, trained):
    once = copy.copy(trained).tune(*DEV, metric="f1")
    classifier.tune(*DEV, precision=0.9).tune(*DEV, metric="f1")
    assert classifier.predict_records(X_NEW[:50]) == once.predict_records(X_NEW[:50])


def test_a_threshold_takes_over_where_the_rows_are_of_a_new_kind(classifier, trained):
    X, y = DEV
    y = y | (trained.predict_proba(X) > 0.1)
    assert classifier.tune(X, y, metric="hamming_loss").score(X, y) > -0.05


def test_new_rules_replace_the_old_and_keep_the_goal(classifier):
    classifier.tune(*DEV, metric="macro_f1", rules=[("excludes", 0, 1)])
    assert not classifier.predict(X_NEW)[:, :2].all(1).any()
    with pytest.warns(UserWarning, match="tuning rows break a rule"):
        classifier.tune(*DEV, rules=[("implies", 4, 2)])
    predicted = classifier.predict(X_NEW)
    assert predicted[:, :2].all(1).any()
    assert (predicted[:, 4] <= predicted[:, 2]).all()
    assert classifier.score(*DEV) == pytest.approx(classifier.evaluate(*DEV)["macro_f1"])
    known = np.tile([np.nan] * 4 + [1], (9, 1))
    assert classifier.predict(X_NEW[:9], known=known)[:, [2, 4]].all()
    predicted = classifier.tune(*DEV, rules=[]).predict(X_NEW)
    assert (predicted[:, 4] > predicted[:, 2]).any()


@pytest.mark.parametrize(
    ("y", "goal", "message"),
    [
        (DEV[1], {}, "needs a metric, a precision or rules"),
        (DEV[1], {"metric": "f1", "precision": 0.5}, "both were given"),
        (DEV[1], {"metric": "auc"}, "macro_f1"),
        (DEV[1], {"precision": 90}, "at most 1"),
        (DEV[1], {"precision": float("nan")}, "at most 1"),
        (DEV[1], {"rules": [("implies", 0, 9)]}, "columns are 0 to 4"),
        (DEV[1][::-1], {"precision": 0.99, "rules": [("implies", 0, 3)]}, "cannot be reached"),
        (DEV[1][:5], {"metric": "f1"}, "X has 1000 rows"),
        (DEV[1] * np.nan, {"metric": "f1"}, "no known label"),
    ],
)
def test_a_failed_tuning_says_why_and_changes_nothing(classifier, y, goal, message):
    before = pickle.dumps(classifier)
    with pytest.raises(InputError, match=message):
        classifier.tune(DEV[0], y, **goal)
    assert pickle.dumps(classifier) == before


@pytest.mark.parametrize("metric", ["macro_f1", "micro_f1"])
@pytest.mark.parametrize("is_stacked", [True, False])
def test_the_constructor_takes_the_pooled_metrics(metric, is_stacked):
    recipe = Recipe(stages=(Stage(part="scores", hidden=(16,), epochs=30, learning_rate=0.03),))
    settings = {} if is_stacked else {"base": None, "recipe": recipe, "model": "unary"}
    classifier = quick(metric=metric, **settings).fit(*TRAIN)
    best = copy.copy(classifier).tune(X_NEW, Y_NEW, metric=metric).score(X_NEW, Y_NEW)
    assert classifier.score(X_NEW, Y_NEW) > best - 0.05
    assert f"validation {metric}" in classifier.pipeline_.stage_table()
    assert classifier.history_[0]["score"] == pytest.approx(best, abs=0.15)


def test_records_have_a_frames_ids():
    X = pd.DataFrame(TRAIN[0], columns=list("wxyz")).assign(id=np.arange(600) + 7)
    classifier = quick(model="unary").fit(X, pd.DataFrame(TRAIN[1], columns=list("abcde")))
    records = classifier.predict_records(X[:2])
    assert [record["id"] for record in records] == ["7", "8"]
    assert list(records[0]) == ["id", "labels", "probabilities", "confidence"]
    assert records[0]["labels"] == list(np.compress(classifier.predict(X[:1])[0], list("abcde")))


@pytest.mark.parametrize("name", ["f1", "neighbours", "exact-match", "unary"])
def test_a_released_model_gives_its_own_estimate_until_it_is_tuned(name, tmp_path):
    classifier = gspen.load(RELEASED / f"{name}.gspen")
    X = np.random.default_rng(0).normal(size=(200, classifier.n_features_in_))
    probabilities, chosen = classifier.predict_proba(X), classifier.predict(X)
    product = np.where(chosen, probabilities, 1 - probabilities).prod(1)
    records = classifier.predict_records(X)
    assert [record["confidence"] for record in records] == pytest.approx(product, abs=1e-5)

    y = chosen ^ (np.random.default_rng(1).random(chosen.shape) < 0.2)
    classifier.tune(X, y, metric="micro_f1").save(tmp_path / "tuned.gspen")
    tuned = gspen.load(tmp_path / "tuned.gspen")
    confidence = np.mean([record["confidence"] for record in tuned.predict_records(X)])
    assert confidence == pytest.approx(tuned.evaluate(X, y)["exact_match"], abs=0.05)


def test_tuning_refuses_labels_that_cannot_measure_the_goal():
    X, y = rows(200, seed=0)
    named = pd.DataFrame(y).add_prefix("label ")
    classifier = quick().fit(X, named)
    with pytest.raises(InputError, match="no label that is known to be off"):
        classifier.tune(X, named.where(named == 1), precision=0.9)
    with pytest.warns(UserWarning, match="unseen"), pytest.raises(InputError, match="none of the"):
        classifier.tune(X, [["other"]] * len(X), metric="macro_f1")


def test_known_may_be_a_dict_per_row_that_leaves_the_other_labels_open():
    X, y = rows(200, seed=0)
    classifier = quick().fit(X, pd.DataFrame(y).add_prefix("label "))
    matrix = np.full((2, y.shape[1]), np.nan)
    matrix[0, 1] = 1
    by_name = classifier.predict_proba(X[:2], known=[{"label 1": 1}, {}])
    np.testing.assert_array_equal(by_name, classifier.predict_proba(X[:2], known=matrix))
