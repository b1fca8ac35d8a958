import itertools
import json
import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

from gspen.decisions.rules import Rules
from gspen.errors import InputError

NAMES = list("abcdef")
SETS = np.array(list(itertools.product([False, True], repeat=6)))
UNKNOWN = -100


def obeys(listed, rows):
    """For sets and for probabilities alike."""
    rows, legal = np.asarray(rows, float), np.ones(len(rows), bool)
    for kind, a, b in listed:
        legal &= rows[:, a] <= rows[:, b] if kind == "implies" else rows[:, a] + rows[:, b] <= 1
    return legal


def draw(rng):
    kinds = rng.choice(["implies", "excludes"], rng.integers(1, 8), p=[0.65, 0.35])
    return [(str(kind), *rng.choice(6, 2, replace=False).tolist()) for kind in kinds]


@pytest.fixture(params=range(25))
def case(request):
    """Random rules that allow every label, the legal sets, and the generator."""
    rng = np.random.default_rng(request.param)
    while not SETS[obeys(listed := draw(rng), SETS)].any(0).all():
        pass
    return Rules(listed, NAMES), SETS[obeys(listed, SETS)], rng


def hide(sets, rng):
    return np.where(rng.random(sets.shape) < 0.6, UNKNOWN, sets).astype(np.int8)


def completions(legal, known):
    return legal[((legal == known) | (known == UNKNOWN)).all(1)]


def test_rules_are_refused_just_when_no_legal_set_holds_some_label():
    rng = np.random.default_rng(0)
    for listed in (draw(rng) for _ in range(100)):
        if SETS[obeys(listed, SETS)].any(0).all():
            assert Rules(listed, NAMES)
        else:
            with pytest.raises(InputError, match="never allow"):
                Rules(listed, NAMES)


def test_closing_and_counting_agree_with_enumeration(case):
    rules, legal, rng = case
    known, broken = hide(SETS, rng), 0
    for row in known:
        if len(left := completions(legal, row)):
            closed = rules.close(row[None])
            assert closed.dtype == np.int8
            assert (closed == np.select([left.all(0), ~left.any(0)], [1, 0], UNKNOWN)).all()
        else:
            broken += 1
            with pytest.raises(InputError, match=r"row 0: .* but .*(implies|excludes)"):
                rules.close(row[None])
    assert rules.count_broken(known) == broken


def test_projection_is_exactly_legal_row_by_row_and_keeps_known_labels(case):
    rules, legal, rng = case
    raw = np.vstack([rng.random((400, 6)), rng.integers(0, 11, (400, 6)) / 10, SETS])
    known = hide(legal[rng.integers(len(legal), size=len(raw))], rng)
    for given in (None, known):
        projected = rules.project(raw, given)
        assert obeys(rules.listed, projected).all()
        assert ((projected >= 0) & (projected <= 1)).all()
        assert (rules.project(projected, given) == projected).all()
    closed = rules.close(known)
    assert (projected == closed)[closed != UNKNOWN].all()
    assert (rules.project(raw[7:8], known[7:8]) == projected[7]).all()
    assert (rules.project(raw, None) == raw)[obeys(rules.listed, raw)].all()


def test_projection_moves_no_further_than_a_linear_program_must(case):
    rules, _, rng = case
    raw, unit = rng.random(6), np.eye(7)
    sides = [(unit[i] * sign - unit[6], sign * raw[i]) for i in range(6) for sign in (1, -1)]
    for kind, a, b in rules.listed:
        sides.append((unit[a] - unit[b], 0) if kind == "implies" else (unit[a] + unit[b], 1))
    least = linprog(unit[6], *zip(*sides, strict=True)).fun
    assert abs(rules.project(raw[None], None) - raw).max() == pytest.approx(least, abs=1e-7)


def test_a_violated_pair_meets_in_between():
    rules = Rules([("implies", "a", "b"), ("excludes", "c", "d")], NAMES)
    projected = rules.project(np.array([[0.8, 0.4, 0.9, 0.5, 0.3, 1]]), None)
    np.testing.assert_allclose(projected, [[0.6, 0.6, 0.7, 0.3, 0.3, 1]])


def test_eligible_labels_are_those_kept_one_by_one_from_the_likeliest(case):
    rules, legal, rng = case
    probabilities = rng.integers(0, 5, SETS.shape) / 4
    eligible = rules.eligible(SETS, probabilities)
    for candidates, row, found in zip(SETS, probabilities, eligible, strict=True):
        kept = []
        for label in sorted(np.flatnonzero(candidates), key=lambda label: -row[label]):
            if legal[:, [*kept, label]].all(1).any():
                kept.append(label)
        assert np.flatnonzero(found).tolist() == sorted(kept)
    chosen = eligible & (rng.random(SETS.shape) < 0.7)
    smallest = [legal[legal[:, row].all(1)].all(0) for row in chosen]
    assert (rules.complete(chosen) == smallest).all()
    assert obeys(rules.listed, rules.complete(chosen)).all()


def test_a_thousand_labels_and_rules_stay_legal():
    rng = np.random.default_rng(0)
    listed = [("implies", child, (child - 1) // 2) for child in range(1, 1000)]
    listed += [("excludes", child, child + 1) for child in range(1, 999, 4)]
    rules, raw = Rules(listed, list(map(str, range(1000)))), rng.random((300, 1000))
    assert obeys(listed, rules.project(raw, None)).all()
    assert obeys(listed, rules.complete(rules.eligible(raw > 0.3, raw))).all()


def test_labels_in_a_cycle_of_implications_go_together():
    rules = Rules([("implies", 0, 1), ("implies", 1, 2), ("implies", 2, 0)], NAMES[:3])
    assert rules.close(np.array([[UNKNOWN, 0, UNKNOWN]], np.int8)).tolist() == [[0, 0, 0]]
    np.testing.assert_allclose(rules.project(np.array([[0.2, 0.3, 0.8]]), None), 0.5)


def test_rules_survive_json_and_pickle():
    rules = Rules([("implies", "a", np.int64(1)), ["excludes", 1, "c"]], NAMES)
    assert rules.listed == [["implies", 0, 1], ["excludes", 1, 2]]
    rebuilt = Rules(json.loads(json.dumps(rules.listed)), NAMES)
    for copy in (rebuilt, pickle.loads(pickle.dumps(rules))):
        assert (copy.project(SETS, None) == rules.project(SETS, None)).all()


def test_no_rules_change_nothing_and_no_rows_are_no_error():
    for rules, sets in [(Rules([], NAMES), SETS), (Rules([("excludes", 0, 1)], NAMES), SETS[:0])]:
        known = sets.astype(np.int8)
        assert bool(rules) == bool(rules.listed)
        assert rules.count_broken(known) == 0
        for result in (rules.close(known), rules.complete(sets), rules.eligible(sets, sets / 2)):
            np.testing.assert_array_equal(result, sets)
        np.testing.assert_array_equal(rules.project(np.full(sets.shape, 0.5), known), sets)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (("implies", "a", "b"), "rule 'implies' is malformed"),
        ([("needs", "a", "b")], "rule ('needs', 'a', 'b') is malformed"),
        ([("implies", "a")], "rule ('implies', 'a') is malformed"),
        ([("implies", "a", "bb")], "there is no label 'bb'; did you mean 'b'?"),
        ([("implies", 0, 6)], "rule ('implies', 0, 6): the labels' columns are 0 to 5"),
        ([("implies", 0, -1)], "got -1"),
        ([("implies", 0, True)], "a name or a column number"),
        (3, "rules must be a list"),
        ([("excludes", "a", "a")], "never allow label 'a'"),
        (
            [("implies", 0, 1), ("implies", 1, 2), ("implies", 2, 3), ("excludes", 3, 1)],
            "label 'b', as these contradict each other: 'b' implies 'c', 'c' implies 'd', "
            "'d' excludes 'b'",
        ),
    ],
)
def test_a_bad_rule_is_named(listed, message):
    with pytest.raises(InputError) as error:
        Rules(listed, NAMES)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, UNKNOWN, 0], "row 1: 'a' is on and 'c' is off, but 'a' implies 'b', 'b' implies 'c'"),
        ([0, 1, UNKNOWN, 1], "'b' and 'd' are both on, but 'b' implies 'c', 'd' excludes 'c'"),
    ],
)
def test_known_labels_that_contradict_the_rules_are_named(row, message):
    rules = Rules([("implies", "a", "b"), ("implies", "b", "c"), ("excludes", "d", "c")], NAMES)
    known = np.full((2, 6), UNKNOWN, np.int8)
    known[1, : len(row)] = row
    with pytest.raises(InputError, match=message):
        rules.close(known)
