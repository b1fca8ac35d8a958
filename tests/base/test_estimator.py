"""What both estimators get from their base class."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import gspen
from gspen import MultiLabelClassifier, SequenceTagger
from gspen.errors import InputError
from tests.toys import chain_recipe, recipe, sentences, signs

STAGE_KEYS = {"model", "part", "score", "best_epoch", "kept", "losses", "scores"}


@pytest.fixture(params=["label sets", "sequences"])
def case(request):
    """An estimator that is not fitted yet, with X and y."""
    if request.param == "label sets":
        return MultiLabelClassifier(model="struct", recipe=recipe(), random_state=0), *signs(60)
    return SequenceTagger(model="struct", recipe=chain_recipe(), random_state=0), *sentences(30)


def predictions(estimator, X):
    return [list(row) for row in estimator.predict(X)]


def test_an_estimator_that_is_not_fitted_says_so_and_has_no_fitted_attributes(case, tmp_path):
    estimator, X, y = case
    uses = {"predict": [X], "explain": [X], "score": [X, y], "save": [tmp_path / "model"]}
    for unfitted in (estimator, pickle.loads(pickle.dumps(estimator))):
        for method, arguments in uses.items():
            with pytest.raises(NotFittedError):
                getattr(unfitted, method)(*arguments)
        for name in ("history_", "classes_", "n_features_in_", "feature_names_in_", "graph_"):
            assert not hasattr(unfitted, name)


def test_parameters_set_after_a_fit_change_neither_predictions_nor_the_model_file(case, tmp_path):
    estimator, X, y = case
    expected = predictions(estimator.fit(X, y), X)
    estimator.set_params(model="unary", random_state=1).save(tmp_path / "model")
    loaded = gspen.load(tmp_path / "model")
    copies = [pickle.loads(pickle.dumps(estimator)), copy.deepcopy(estimator)]
    for fitted in (estimator, loaded, *copies):
        assert predictions(fitted, X) == expected
    assert [fitted.model for fitted in (loaded, *copies)] == ["struct", "unary", "unary"]
    assert [stage["part"] for stage in estimator.fit(X, y).history_] == ["scores"]


def test_a_fit_that_fails_leaves_the_earlier_model(case):
    estimator, X, y = case
    expected = predictions(estimator.fit(X, y), X)
    with pytest.raises(InputError):
        estimator.fit(X, y[:-1])
    assert predictions(estimator, X) == expected


def test_the_history_has_a_plain_dict_for_each_stage(case):
    estimator, X, y = case
    assert [set(stage) for stage in estimator.fit(X, y).history_] == [STAGE_KEYS] * 2


def test_on_a_stack_the_history_compares_each_stage_with_the_first():
    history = MultiLabelClassifier(random_state=0).fit(*signs(60)).history_
    assert [stage["part"] for stage in history] == ["scores", "edges", "energy", "whole sets"]
    for stage in history:
        assert set(stage) == STAGE_KEYS | {"log_loss", "log_loss_half_known", "changes"}
        for name in ("score", "log_loss", "log_loss_half_known"):
            change = stage[name] - history[0][name]
            assert stage["changes"][name][0] == pytest.approx(change, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "first_label", "message"),
    [
        ({"rules": [("implies", 0, 1)]}, 1, "break a rule"),
        ({}, np.nan, "never known"),
        ({"recipe": recipe(edges={"learning_rate": 1e38})}, 1, "diverged"),
    ],
)
def test_a_warning_points_at_the_caller_s_line(settings, first_label, message):
    X, y = signs(60)
    labels = np.where([True, False, False], first_label, y)
    classifier = MultiLabelClassifier(model="struct", **{"recipe": recipe(), **settings})
    with pytest.warns(UserWarning, match=message) as warned:
        classifier.set_params(random_state=0).fit(X, labels)
    assert {warning.filename for warning in warned} == {__file__}
