import copy
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import gspen
from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.decisions.set_sizes import SetScores
from gspen.errors import InputError
from gspen.rows.labels import as_rules
from gspen.rows.metrics import METRICS
from gspen.rows.rules import LabelRules

NAMES = list("abcdef")
SETS = np.array(list(itertools.product([False, True], repeat=6)))
UNKNOWN = -100
PAIRS = ["implies", "implies", "excludes"]
KINDS = [*PAIRS, "any_of", "one_of", "at_most"]


def obeys(listed, rows, names=NAMES, tolerance=0):
    """For sets and for probabilities alike."""
    rows, legal = np.asarray(rows, float), np.ones(len(rows), bool)
    for kind, *labels in listed:
        most = labels.pop(0) if kind == "at_most" else np.inf if kind == "any_of" else 1
        held = rows[:, [names.index(x) if isinstance(x, str) else x for x in labels]]
        if kind == "implies":
            legal &= held[:, 0] <= held[:, 1:].sum(1) + tolerance
        else:
            total = held.sum(1)
            legal &= (total <= most + tolerance) & (total + tolerance >= kind.endswith("_of"))
    return legal


def draw(rng, kinds):
    listed = []
    for kind in rng.choice(kinds, rng.integers(2, 6)).tolist():
        size = 2 if kind == "excludes" or kinds is PAIRS else rng.integers(2, 5)
        limit = [int(rng.integers(1, 3))] * (kind == "at_most")
        listed.append((kind, *limit, *rng.choice(6, size, replace=False).tolist()))
    return listed


def allowing_every_label(seed, kinds):
    rng = np.random.default_rng(seed)
    while not SETS[obeys(listed := draw(rng, kinds), SETS)].any(0).all():
        pass
    return as_rules(listed, NAMES), SETS[obeys(listed, SETS)], rng


@pytest.fixture(params=range(8))
def case(request):
    return allowing_every_label(request.param, KINDS)


@pytest.fixture(params=range(10))
def pairs(request):
    return allowing_every_label(request.param, PAIRS)


def some_known(legal, rng, count):
    sets = legal[rng.integers(len(legal), size=count)]
    return np.where(rng.random(sets.shape) < 0.75, UNKNOWN, sets).astype(np.int8)


def completions(legal, known):
    return legal[((legal == known) | (known == UNKNOWN)).all(1)]


def test_rules_are_refused_just_when_no_legal_set_holds_some_label():
    rng = np.random.default_rng(0)
    for listed in (draw(rng, KINDS) for _ in range(30)):
        if SETS[obeys(listed, SETS)].any(0).all():
            assert as_rules(listed, NAMES)
        else:
            with pytest.raises(InputError, match=r"never allow|never be kept"):
                as_rules(listed, NAMES)


def test_probabilities_keep_the_rules_and_the_known_labels(case):
    rules, legal, rng = case
    raw = np.vstack([rng.random((40, 6)), rng.random((40, 6)) ** 20, SETS])
    known = rules.close(some_known(legal, rng, len(raw)))
    for given in (None, known):
        projected = rules.project(raw, given)
        assert obeys(rules.listed, projected, tolerance=1e-6).all()
        assert ((projected >= 0) & (projected <= 1)).all()
    assert (projected == known)[known != UNKNOWN].all()
    np.testing.assert_allclose(rules.project(raw[7:8], known[7:8])[0], projected[7], atol=1e-6)
    assert (rules.project(raw) == raw)[obeys(rules.listed, raw)].all()


def test_probabilities_keep_pairs_exactly_and_move_no_further_than_a_linear_program_must(pairs):
    rules, _, rng = pairs
    raw, unit = np.vstack([rng.random((200, 6)), rng.integers(0, 11, (200, 6)) / 10]), np.eye(7)
    projected = rules.project(raw)
    assert obeys(rules.listed, projected).all()
    sides = [(unit[i] * sign - unit[6], sign * raw[0, i]) for i in range(6) for sign in (1, -1)]
    for kind, a, b in rules.listed:
        sides.append((unit[a] - unit[b], 0) if kind == "implies" else (unit[a] + unit[b], 1))
    least = linprog(unit[6], *zip(*sides, strict=True)).fun
    assert abs(projected - raw)[0].max() == pytest.approx(least, abs=1e-7)


def test_the_likeliest_legal_set_is_that_of_enumeration(case):
    rules, legal, rng = case
    edges = np.array([(0, 1), (1, 2), (2, 0), (3, 5)])
    nodes, weights = rng.normal(size=(10, 6)), rng.normal(size=(10, 4))
    known = rules.close(some_known(legal, rng, 10))
    alone, joint = (
        rules.best(nodes, known),
        rules.likeliest(SetScores(nodes, weights, edges), known),
    )
    for row in range(10):
        left = completions(legal, known[row])
        assert (alone[row] == left[(left @ nodes[row]).argmax()]).all()
        totals = left @ nodes[row] + left[:, edges].all(2) @ weights[row]
        assert (joint[row] == left[totals.argmax()]).all()


@pytest.mark.parametrize(("spread", "margin"), [(0, 1e-9), (1, 0.02)])
def test_the_legal_set_for_f1_is_as_good_as_that_of_enumeration(case, spread, margin):
    rules, legal, rng = case
    chances = rules.project(rng.random((10, 6)) ** 2)
    sizes = 1 + chances.sum(1, keepdims=True) - spread * chances
    decoder = ExpectedF1Decoder(1.0, 6, np.array([0.0, 1]), np.zeros(6), 1.0)
    start = decoder.decode(chances, 1 / (1 + sizes), chances > 0)
    may_be_empty = np.full(10, not legal[0].any())
    chosen = decoder.decode_legal(
        chances, 1 / (1 + sizes), start, lambda gains, _: rules.best(gains), may_be_empty
    )
    assert obeys(rules.listed, chosen).all()
    for row in range(10):
        sets = np.vstack([chosen[row], legal])
        f1 = (2 * chances[row] * sets / (sets.sum(1, keepdims=True) + sizes[row])).sum(1)
        f1[~sets.any(1)] = (1 - chances[row]).prod()
        assert f1[0] >= f1.max() - margin


def test_a_released_model_keeps_labels_one_by_one_from_the_likeliest(pairs):
    rules, legal, rng = pairs
    probabilities = rng.integers(0, 5, SETS.shape) / 4
    left = rules.pairs.drop_conflicts(SETS, probabilities)
    for candidates, row, found in zip(SETS, probabilities, left, strict=True):
        kept = []
        for label in sorted(np.flatnonzero(candidates), key=lambda label: -row[label]):
            if legal[:, [*kept, label]].all(1).any():
                kept.append(label)
        assert np.flatnonzero(found).tolist() == sorted(kept)
    assert (rules.pairs.add_implied(left) == [legal[legal[:, x].all(1)].all(0) for x in left]).all()


def test_a_thousand_labels_and_rules_stay_legal():
    rng = np.random.default_rng(0)
    listed = [("implies", child, (child - 1) // 2) for child in range(1, 1000)]
    listed += [("excludes", child, child + 1) for child in range(1, 999, 4)]
    rules, raw = as_rules(listed, list(map(str, range(1000)))), rng.random((5, 1000))
    assert obeys(listed, projected := rules.project(raw)).all()
    assert obeys(listed, rules.best(projected - 0.3)).all()


def test_a_derived_label_is_as_likely_as_one_of_its_children():
    listed = [("implies", *pair) for pair in ["aP", "bP", "cQ", "dQ", "PR", "eR"]]
    rules = as_rules([*listed, ("at_most", 1, "c", "d", "f")], NAMES)
    assert rules.names == [*NAMES, "P", "Q", "R"]
    projected = rules.project(np.array([[0.5, 0.2, 0.3, 0.4, 0.5, 0.1]]))
    np.testing.assert_allclose(projected, [[0.5, 0.2, 0.3, 0.4, 0.5, 0.1, 0.6, 0.7, 0.8]])
    truth = np.array([[1, UNKNOWN, 0, UNKNOWN, 0, 0], [0, 0, 0, 0, 0, 1]], np.int8)
    assert rules.arrange(truth, NAMES)[0][:, 6:].tolist() == [[1, UNKNOWN, 1], [0, 0, 0]]


def test_rules_survive_json():
    listed = [("implies", "a", np.int64(1)), ["at_most", np.int8(1), 1, "c"], ("implies", 0, "P")]
    rules = as_rules(listed, NAMES)
    assert rules.listed == [["implies", 0, 1], ["at_most", 1, 1, 2], ["implies", 0, "P"]]
    assert LabelRules(json.loads(json.dumps(rules.listed)), NAMES).listed == rules.listed


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (("implies", "a", "b"), "rule 'implies' is malformed"),
        ([("needs", "a", "b")], "rule ('needs', 'a', 'b') is malformed"),
        ([("implies", "a")], "rule ('implies', 'a') is malformed"),
        ([("excludes", "a", "b", "c")], "is malformed"),
        ([("at_most", "a", "b")], "k must be a whole number"),
        ([("at_most", 1)], "is malformed"),
        ([("one_of", "a", "b", 0)], "names 0 twice"),
        ([("implies", "bb", "a")], "('implies', 'bb', 'a'): there is no label 'bb'; did you mean"),
        ([("implies", "a", "b", "x")], "there is no label 'x', and no label implies it"),
        ([("implies", "a", "B ")], "there is no label 'B '; did you mean 'b'?"),
        ([("implies", "a", "top"), ("any_of", "b", "tpo")], "did you mean 'top'?"),
        ([("implies", *pair) for pair in ["aP", "PQ", "QP"]], "cannot form a cycle"),
        ([("implies", 0, 6)], "rule ('implies', 0, 6): the labels' columns are 0 to 5"),
        ([("implies", 0, -1)], "got -1"),
        ([("implies", 0, True)], "a name or a column number"),
        (3, "rules must be a list"),
        ([("excludes", "a", "a")], "never allow label 'a'"),
        ([("at_most", 0, "a")], "never allow label 'a', because of this: at_most(0, 'a')"),
        (
            [("implies", 0, 1), ("implies", 1, 2), ("implies", 2, 3), ("excludes", 3, 1)],
            "label 'b', as these contradict each other: 'b' implies 'c', 'c' implies 'd', "
            "'d' excludes 'b'",
        ),
        (
            [("one_of", 0, 1), ("implies", 3, 4), ("one_of", 1, 2), ("one_of", 2, 0)],
            "can never be kept, as these contradict each other: one_of('a', 'b'), "
            "one_of('b', 'c'), one_of('c', 'a')",
        ),
    ],
)
def test_a_bad_rule_is_named(listed, message):
    with pytest.raises(InputError) as error:
        as_rules(listed, NAMES)
    assert message in str(error.value)


def test_a_new_name_that_is_nearly_a_label_s_gets_a_warning():
    with pytest.warns(UserWarning, match="'vehicel', so it is a new label.*mean 'vehicle'"):
        as_rules([("implies", "car", "vehicel")], ["car", "vehicle"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({0: 1, 2: 0}, "row 1: 'a' is on and 'c' is off, but 'a' implies 'b', 'b' implies 'c'$"),
        ({0: 0, 1: 1, 3: 1}, "'b' and 'd' are both on, but 'b' implies 'c', 'd' excludes 'c'$"),
        ({3: 0, 4: 0, 5: 0}, r"'d', 'e' and 'f' are all off, but any_of\('d', 'e', 'f'\)$"),
    ],
)
def test_known_labels_that_contradict_the_rules_are_named(row, message):
    listed = [("implies", 0, 1), ("implies", 1, 2), ("excludes", 3, 2), ("any_of", 3, 4, 5)]
    known = np.full((2, 6), UNKNOWN, np.int8)
    known[1, list(row)] = list(row.values())
    with pytest.raises(InputError, match=message):
        as_rules(listed, NAMES).close(known)


# The classifier. One of a, b and c is on; the data breaks the other rules now and then.
RULES = [
    ("one_of", "a", "b", "c"),
    ("implies", "d", "a", "e"),
    ("at_most", 2, "c", "d", "e", "f"),
    ("implies", "a", "P"),
    ("implies", "f", "P"),
]
ALL_NAMES = [*NAMES, "P"]
X = np.random.default_rng(0).normal(size=(500, 6))
NOISY = X + 0.5 * np.random.default_rng(1).normal(size=X.shape)
Y = pd.DataFrame(np.c_[np.eye(3)[NOISY[:, :3].argmax(1)], NOISY[:, 3:] > 0.5], columns=NAMES)
DEV, NEW = (X[200:400], Y[200:400]), X[400:]


@pytest.fixture(scope="module")
def trained():
    with pytest.warns(UserWarning, match="training rows break a rule") as caught:
        fitted = gspen.MultiLabelClassifier(rules=RULES, random_state=0).fit(X[:200], Y[:200])
    broken = (~obeys(RULES[:3], Y[:200])).sum()
    assert str(caught[0].message).startswith(f"{broken} of 200")
    return fitted


@pytest.mark.parametrize("goal", [*({"metric": metric} for metric in METRICS), {"precision": 0.8}])
def test_no_goal_and_no_known_label_makes_a_prediction_break_a_rule(trained, goal):
    tuned = copy.copy(trained).tune(*DEV, **goal)
    sets = np.c_[SETS, SETS[:, 0] | SETS[:, 5]]
    known = some_known(sets[obeys(RULES, sets, ALL_NAMES)], np.random.default_rng(0), len(NEW))
    for given in (None, np.where(known == UNKNOWN, np.nan, known)):
        labels = tuned.predict(NEW, known=given)
        assert obeys(RULES, labels, ALL_NAMES).all()
        assert (labels[:, 6] == labels[:, 0] | labels[:, 5]).all()
        assert obeys(RULES, tuned.predict_proba(NEW, known=given), ALL_NAMES, 1e-6).all()
    assert (labels == known)[known != UNKNOWN].all()
    if "precision" in goal:
        truth = np.c_[DEV[1], DEV[1][["a", "f"]].max(axis=1)]
        assert truth[tuned.predict(DEV[0]) == 1].mean() >= 0.8


def test_a_derived_label_is_in_every_output_and_may_be_left_out_of_every_input(trained, tmp_path):
    assert trained.label_names_ == ALL_NAMES
    assert list(trained.predict_records(NEW[:1])[0]["probabilities"]) == ALL_NAMES
    assert trained.explain(NEW)["nodes"].shape == (100, 7)
    assert trained.predict(NEW[:0]).shape == (0, 7)

    y = Y[400:]
    whole = y.assign(P=y[["a", "f"]].max(axis=1))
    figures = trained.evaluate(NEW, y)
    assert figures["hamming_loss"] == pytest.approx((trained.predict(NEW) != whole).values.mean())
    name_lists = [list(y.columns[row == 1]) for row in y.values]
    for same in (whole, whole.values, y.values, whole.iloc[:, ::-1], name_lists):
        assert trained.evaluate(NEW, same) == figures
    assert trained.predict(NEW, known=[{"P": 1, "a": 0}] * 100)[:, 5].all()
    assert not trained.predict(NEW, known=pd.DataFrame({"P": [0] * 100}))[:, [0, 5]].any()
    assert (trained.predict(NEW, known=np.full((100, 6), np.nan)) == trained.predict(NEW)).all()
    with pytest.raises(InputError, match="row 0: 'P' is on and 'a' and 'f' are both off, but"):
        trained.predict(NEW[:1], known=[{"P": 1, "a": 0, "f": 0}])

    trained.save(tmp_path / "ruled.gspen")
    for restored in (gspen.load(tmp_path / "ruled.gspen"), pickle.loads(pickle.dumps(trained))):
        assert restored.predict_records(NEW) == trained.predict_records(NEW)


def test_tuning_adds_and_removes_derived_labels_and_they_change_no_other(trained):
    plain = copy.copy(trained).tune(*DEV, rules=[])
    assert plain.label_names_ == NAMES
    nested = copy.copy(plain).tune(*DEV, rules=[("implies", *pair) for pair in ["dQ", "eQ", "QR"]])
    assert nested.label_names_ == [*NAMES, "Q", "R"]
    labels = plain.predict(NEW)
    either = labels[:, 3] | labels[:, 4]
    np.testing.assert_array_equal(nested.predict(NEW), np.c_[labels, either, either])
    np.testing.assert_array_equal(nested.predict_proba(NEW)[:, :6], plain.predict_proba(NEW))
