import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score

import gspen
from gspen import InputError, MultiTargetClassifier
from gspen.storage.model_file import write_file
from gspen.targets.report import TargetReport
from tests.targets.toys import NETWORK, brief, brief_recipe, latin_square, tickets

(X, Y), (X_NEW, Y_NEW) = tickets(300), tickets(2000, seed=1)
URGENT_SALES = ("excludes", ("team", "sales"), ("urgent", True))


@pytest.fixture(scope="module")
def fitted():
    return MultiTargetClassifier(random_state=0).fit(X, Y)


def urgent_sales(rows):
    return (rows["team"] == "sales") & rows["urgent"]


def test_the_default_comes_near_the_best_possible_and_keeps_nested_targets_together(fitted):
    best_topic = np.array(["refund", "invoice", "crash", "quote"])[X_NEW[:, :4].argmax(1)]
    best_urgent = 2 * X_NEW[:, 4] - 2 > np.log(0.7 / 0.3)
    best = ((best_topic == Y_NEW["topic"]) & (best_urgent == Y_NEW["urgent"])).mean()
    assert fitted.score(X_NEW, Y_NEW) > best - 0.05

    predicted = fitted.predict(X_NEW)
    assert (predicted.dtypes == Y.dtypes).all()
    assert len(predicted[["team", "topic"]].drop_duplicates()) == 4
    assert [stage["model"] for stage in fitted.history_] == ["unary", "struct", "gspen"]


def test_only_the_energy_learns_what_no_pair_of_targets_shows():
    y, new = latin_square(300), latin_square(300, seed=1)
    known = np.where([True, True, False], new, None)

    def share_right(model):
        classifier = MultiTargetClassifier(model=model, random_state=0).fit(None, y)
        return (classifier.predict(None, known=known) == new).all(1).mean()

    assert share_right("struct") < 0.7
    assert share_right("gspen") == 1


def test_evaluate_skips_gaps_and_counts_an_unseen_class_as_wrong(fitted):
    truth = fitted.predict(X_NEW[:4]).astype(object)
    truth.loc[0, "team"], truth.loc[1, "topic"], truth.loc[2] = "legal", None, None
    assert fitted.evaluate(X_NEW[:4], truth[["urgent", "topic", "team"]]) == {
        "exact_match": pytest.approx(2 / 3),
        "accuracy": pytest.approx(7 / 8),
        "per_target": pytest.approx({"team": 2 / 3, "topic": 1, "urgent": 1}),
    }


def test_score_takes_weights_as_scikit_learn_does(fitted):
    weights = np.random.default_rng(0).random(len(X_NEW))
    joined = (rows.astype(str).sum(axis=1) for rows in (Y_NEW, fitted.predict(X_NEW)))
    expected = accuracy_score(*joined, sample_weight=weights)
    assert fitted.score(X_NEW, Y_NEW, weights) == pytest.approx(expected)


@pytest.mark.parametrize("given", [[], ["team"], ["team", "topic", "urgent"]])
def test_confidence_is_near_the_share_that_is_right(fitted, given):
    records = fitted.predict_records(X_NEW, known=Y_NEW[given])
    predicted = pd.DataFrame(record["targets"] for record in records)
    assert (predicted[given] == Y_NEW[given]).all(axis=None)
    right = (predicted == Y_NEW).all(axis=1)
    confidence = np.array([record["confidence"] for record in records])
    for half in np.split(confidence.argsort(), 2):
        assert confidence[half].mean() == pytest.approx(right[half].mean(), abs=0.12)


def test_the_parts_of_an_explanation_add_up_to_the_log_odds(fitted):
    parts = fitted.explain(X_NEW[:20])
    assert list(parts) == ["nodes", "edges", "energy"]
    for target, probabilities in enumerate(fitted.predict_proba(X_NEW[:20])):
        total = sum(part[target] for part in parts.values())
        np.testing.assert_allclose(special.expit(total), probabilities, atol=1e-5)
        assert probabilities.shape == (20, len(fitted.classes_[target]))


def test_tuned_rules_are_kept_saved_and_removed(fitted, tmp_path):
    assert urgent_sales(fitted.predict(X_NEW)).any()
    (tmp_path / "rules.csv").write_text("excludes,team=sales,urgent=True\n")
    with pytest.warns(UserWarning, match=f"{urgent_sales(Y).sum()} of 300 tuning rows break"):
        tuned = copy.copy(fitted).tune(X, Y, metric="accuracy", rules=tmp_path / "rules.csv")
    tuned.save(tmp_path / "model")
    for restored in (gspen.load(tmp_path / "model"), pickle.loads(pickle.dumps(tuned))):
        assert restored.predict_records(X_NEW[:50]) == tuned.predict_records(X_NEW[:50])
        assert not urgent_sales(restored.predict(X_NEW[:300])).any()
        assert restored.get_params() == fitted.get_params()
    team, _, urgent = tuned.predict_proba(X_NEW[:300])
    assert (team[:, 1] + urgent[:, 1]).max() < 1 + 1e-6
    assert tuned.score(X, Y) == tuned.evaluate(X, Y)["accuracy"]

    known = [{}, {"team": "sales", "urgent": True}]
    with pytest.raises(InputError, match="row 1: it gives 'team=sales' and 'urgent=True', but"):
        tuned.predict(X[:2], known=known)
    assert tuned.tune(X, Y, rules=[]).predict(X[:2], known=known)["urgent"][1]


def test_rules_of_training_are_parameters_of_the_loaded_model(tmp_path):
    with pytest.warns(UserWarning, match="training rows break a rule"):
        brief(X, Y, rules=[("excludes", "team=sales", "urgent=True")]).save(tmp_path / "model")
    loaded = gspen.load(tmp_path / "model")
    assert loaded.rules == [URGENT_SALES]
    assert not urgent_sales(loaded.predict(X_NEW[:300])).any()


def test_a_model_file_holds_no_combination_that_one_row_has(tmp_path):
    y = np.vstack([latin_square(60), [2, 2, 2]])
    brief(None, y).save(tmp_path / "model")
    kept = gspen.load(tmp_path / "model").pipeline_.model.combinations.classes
    assert len(kept) == 9
    assert [2, 2, 2] not in kept.tolist()


def test_a_file_whose_parts_disagree_is_refused(fitted, tmp_path):
    pipeline = fitted.pipeline_
    coding, model = pipeline.coding, copy.copy(pipeline.model)
    model.combinations = replace(model.combinations, classes=model.combinations.classes + 1)
    faults = {
        "the model is for other targets": {"coding": replace(coding, targets=coding.targets[::-1])},
        "a class that its target lacks": {"model": model},
        "reads 5 features, but is given 0": {"preprocessor": None},
        "has no class": {"listed_rules": [("any_of", ("team", "legal"))]},
    }
    for message, fault in faults.items():
        write_file(tmp_path / "model", replace(pipeline, **fault))
        with pytest.raises(InputError, match=message):
            gspen.load(tmp_path / "model")


def test_a_target_may_have_one_class_or_hundreds_and_a_class_one_row():
    town = np.append(np.arange(1200) % 200, 200)
    y = np.column_stack([town, town % 7, np.zeros_like(town)])
    known = np.where([True, False, False], y, np.nan)
    classifier = brief(None, y)
    assert (classifier.predict(None, known=known) == y).all(1).mean() > 0.95
    assert [len(classes) for classes in classifier.classes_] == [201, 7, 1]


def test_the_blend_takes_a_constant_target_a_lone_class_and_gaps():
    y = Y[:60].astype(object).mask(np.random.default_rng(0).random((60, 3)) < 0.2)
    y.loc[0, "topic"], y["site"] = "lone", "Oslo"
    predicted = MultiTargetClassifier(random_state=0).fit(X[:60], y).predict(X_NEW)
    assert (predicted["site"] == "Oslo").all()
    assert (predicted["topic"] == Y_NEW["topic"]).mean() > 0.55


def test_a_continuous_target_gets_a_warning():
    with pytest.warns(UserWarning, match="40 of 40 rows have a class of 'price' that no other has"):
        brief(None, pd.DataFrame({"price": X[:40, 0]}), model="unary")


def test_edges_learn_from_rows_of_which_none_is_complete():
    first = np.arange(300) % 4
    y = np.column_stack([first, first, first]).astype(float)
    y[np.arange(300), np.arange(300) % 3] = np.nan
    predicted = brief(None, y).predict(None, known=[[value, None, None] for value in range(4)])
    assert predicted.tolist() == [[value] * 3 for value in range(4)]


def test_weights_decide_which_class_is_the_commonest():
    y, weights = [["a"]] * 30 + [["b"]] * 10, [1] * 30 + [9] * 10
    classifier = MultiTargetClassifier(model="unary", random_state=0).fit(None, y, weights)
    (probabilities,) = classifier.predict_proba(None, known=[[None]])
    np.testing.assert_allclose(probabilities, [[0.25, 0.75]], atol=0.02)


def test_validation_rows_are_scored_and_never_trained_on():
    y, y_val = [["a", "x"]] * 20, [["a", "x"]] * 3 + [["b", "x"]]
    classifier = MultiTargetClassifier(recipe=brief_recipe(has_features=True))
    classifier.fit(X[:20], y, X_val=X[20:24], y_val=y_val)
    assert classifier.history_[0]["score"] == 0.75
    assert classifier.classes_[0].tolist() == ["a"]
    assert classifier.fit(None, y, y_val=y_val).n_features_in_ == 0


def test_it_works_in_cross_validation_on_the_user_s_base():
    classifier = MultiTargetClassifier(model="unary", base=LogisticRegression(), random_state=0)
    scores = cross_val_score(clone(classifier), sparse.csr_array(X), Y.to_numpy(str), cv=2)
    assert scores.mean() > 0.5


def test_the_same_seed_gives_the_same_model_of_texts():
    texts = list("about the " + Y["topic"][:60] + " that I had")
    first, second = (brief(texts, Y[:60]).predict_records(texts[:9]) for _ in range(2))
    assert first == second
    assert [record["targets"]["topic"] for record in first] == list(Y["topic"][:9])


def test_the_user_s_energy_has_its_say_on_the_user_s_graph():
    def against_the_first_class(num_targets, num_states):
        assert (num_targets, num_states) == (3, 3)
        return lambda beliefs, scores: -20 * beliefs.unary[:, 0, 0]

    graph = gspen.Graph.complete(3)
    classifier = MultiTargetClassifier(energy=against_the_first_class, graph=graph, random_state=0)
    classifier.fit(None, latin_square(40))
    assert classifier.graph_ == graph
    assert classifier.predict_proba(None, known=[[None] * 3])[0][0, 0] < 1e-3


def test_a_built_in_energy_is_saved_and_reported(tmp_path):
    energy = gspen.Stage(part="energy", hidden=(8,), loss="marginal", max_iter=2, epochs=2)
    recipe = gspen.Recipe(stages=(NETWORK, energy), selective=False)
    classifier = brief(X, Y, model="spen", recipe=recipe)
    classifier.save(tmp_path / "model")
    loaded = gspen.load(tmp_path / "model").pipeline_
    assert torch.equal(loaded.model.energy.output, classifier.pipeline_.model.energy.output)
    assert "what fixing one class adds" in TargetReport(loaded, X, Y).html("Tickets")


def test_the_report_gives_the_metrics_the_combinations_and_an_unseen_class(fitted):
    y = Y.astype(object)
    y.loc[0, "team"] = "<legal>"
    page = TargetReport(fitted.pipeline_, X, y).html("Tickets")
    assert f"<b>{fitted.score(X, y):.4f}</b>exact_match" in page
    assert "mixture of the 8 combinations" in page
    assert "team: a new class" in page


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": "dvn"}, "model must be one of"),
        ({"metric": "f1"}, "metric must be one of 'exact_match', 'accuracy'"),
        ({"graph": gspen.Graph.chain(2)}, "the graph has 2 nodes, but y has 3 targets"),
        ({"base": LogisticRegression()}, "base is for features, but X has none"),
        ({"rules": [("any_of", ("team", "sale"))]}, "no class 'sale'; did you mean 'sales'"),
        ({"rules": [("any_of", "teem=sales")]}, "no target 'teem'; did you mean 'team'"),
        ({"rules": [("any_of", "sales")]}, r"a class is \(column, value\)"),
        ({"rules": [("at_most", 0, "urgent=True", "urgent=False")]}, "can never be kept"),
    ],
)
def test_a_fault_in_the_parameters_is_named(params, message):
    with pytest.raises(InputError, match=message):
        MultiTargetClassifier(**params).fit(None, Y)


def test_a_fault_in_a_call_is_named(fitted):
    with pytest.raises(InputError, match="X has 3 rows, but known has 2"):
        fitted.predict(X[:3], known=Y[:2])
    with pytest.raises(InputError, match="X is None, but the model was trained on features"):
        fitted.predict(None, known=Y)
    with pytest.raises(InputError, match="no precision to aim for"):
        fitted.tune(X, Y, precision=0.9)
    with pytest.raises(InputError, match="no features, so it needs known"):
        brief(None, Y[:20], model="unary").predict(None)
    with pytest.raises(InputError, match="'combinations' is for categorical targets only"):
        gspen.MultiLabelClassifier(recipe=brief_recipe()).fit(X, X > 0)


def test_no_rows_give_no_answers(fitted):
    assert fitted.predict(X[:0]).shape == (0, 3)
    assert fitted.predict_records(X[:0], known=Y[:0]) == []
