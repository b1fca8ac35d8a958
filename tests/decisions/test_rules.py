"""Rules on nodes of three states, against enumeration. `tests/rows/test_rules.py` has labels."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special

from gspen.decisions.rule_conflicts import check_allowed, check_satisfiable, find_conflict
from gspen.decisions.rule_list import Literal, parse_rules
from gspen.decisions.rules import Rules
from gspen.errors import InputError

UNKNOWN = -100
ALL = np.array(list(itertools.product(range(3), repeat=4)))
LITERALS = [Literal(node, state) for node in range(4) for state in range(3)]


def slack(rule, beliefs):
    """By how much beliefs `[..., nodes, states]` keep a rule; it is negative if they break it."""
    held = np.stack([beliefs[..., node, state] for node, state in rule.literals], -1)
    total = held.sum(-1)
    return {
        "implies": total - 2 * held[..., 0],
        "excludes": 1 - total,
        "any_of": total - 1,
        "one_of": -abs(total - 1),
        "at_most": (rule.limit or 0) - total,
    }[rule.kind]


def legal(listed):
    return ALL[np.all([slack(rule, np.eye(3)[ALL]) >= 0 for rule in listed] or [ALL[:, 0] >= 0], 0)]


def draw(rng):
    listed = []
    for kind in rng.choice(["implies", "excludes", "any_of", "one_of", "at_most"], 4):
        places = rng.choice(12, 2 if kind == "excludes" else rng.integers(2, 5), replace=False)
        listed.append((kind, *([1] * (kind == "at_most")), *(divmod(int(x), 3) for x in places)))
    return Rules(list(parse_rules(listed, lambda name: Literal(*name))), 4, 3)


@pytest.fixture(params=range(6))
def case(request):
    rng = np.random.default_rng(request.param)
    while not len(legal((rules := draw(rng)).listed)):
        pass
    return rules, legal(rules.listed), rng


def hide(labels, rng):
    return np.where(rng.random(labels.shape) < 0.6, UNKNOWN, labels)


def completions(labellings, known):
    return labellings[((labellings == known) | (known == UNKNOWN)).all(1)]


def test_legal_labellings_are_told_from_the_others(case):
    rules, labellings, _ = case
    np.testing.assert_array_equal(ALL[rules.are_kept(ALL)], labellings)


def test_closing_finds_every_impossible_row_and_loses_no_legal_labelling(case):
    rules, labellings, rng = case
    known = hide(ALL, rng)
    for row, closed, is_impossible in zip(known, *rules.close(known), strict=True):
        left = completions(labellings, row)
        assert is_impossible == (not len(left))
        assert is_impossible or len(completions(left, closed)) == len(left)


def test_a_conflict_needs_each_fact_and_each_rule_that_it_names(case):
    rules, _, rng = case

    def is_possible(facts, listed):
        return any(all(row[node] == state for node, state in facts) for row in legal(listed))

    for row in rng.permutation(ALL[~rules.are_kept(ALL)])[:3]:
        facts, listed = find_conflict(rules, row)
        assert not is_possible(facts, listed)
        assert all(is_possible(set(facts) - {fact}, listed) for fact in facts)
        assert all(is_possible(facts, set(listed) - {rule}) for rule in listed)


def test_the_best_legal_labelling_is_that_of_enumeration(case):
    rules, labellings, rng = case
    scores = rng.normal(size=(12, 4, 3))
    known = hide(labellings[rng.integers(len(labellings), size=12)], rng)
    for table, row, found in zip(scores, known, rules.best(scores, known), strict=True):
        left = completions(labellings, row)
        np.testing.assert_array_equal(found, left[table[np.arange(4), left].sum(1).argmax()])


def test_projected_beliefs_keep_the_rules_and_no_legal_ones_are_nearer(case):
    rules, labellings, rng = case
    beliefs = rng.dirichlet(np.ones(3), (8, 4))
    projected = rules.project(beliefs)
    assert all(slack(rule, projected).min() > -1e-6 for rule in rules.listed)
    np.testing.assert_allclose(projected.sum(2), 1)

    def mixed(logits):
        return np.tensordot(special.softmax(logits), np.eye(3)[labellings], 1)

    def divergence(logits):
        return special.rel_entr(mixed(logits), beliefs[0]).sum()

    nearest = optimize.minimize(divergence, np.zeros(len(labellings))).fun
    assert special.rel_entr(projected[0], beliefs[0]).sum() <= nearest + 1e-5


def test_rules_are_refused_just_when_some_state_is_never_allowed():
    rng = np.random.default_rng(0)
    for rules in (draw(rng) for _ in range(15)):
        labellings = legal(rules.listed)
        if not len(labellings):
            with pytest.raises(InputError, match="can never be kept"):
                check_satisfiable(rules, str)
        elif np.eye(3)[labellings].any(0).all():
            check_allowed(rules, LITERALS, str, "value")
        else:
            with pytest.raises(InputError, match="never allow"):
                check_allowed(rules, LITERALS, str, "value")
