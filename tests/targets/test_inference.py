"""The model's distribution and its decoder, against enumeration of every row."""

from itertools import product

import numpy as np
import pytest
import torch

from gspen import Graph
from gspen.regions import UNKNOWN
from gspen.targets.coding import TargetCoding
from gspen.targets.combinations import Combinations
from gspen.targets.decoder import TargetDecoder
from gspen.targets.model import TargetModel
from gspen.targets.recipes import target_recipe
from gspen.targets.rules import TargetRules
from gspen.training.examples import RowExamples
from gspen.training.recipes import ABLATIONS, stages_for

SIZES = np.array([3, 2, 1, 4])
ROWS = np.array(list(product(*map(range, SIZES))))
KEPT = ROWS[[0, 5, 10, 15, 22]]
BATCH_SIZE = 32

every_model = pytest.mark.parametrize("name", ABLATIONS)


def random_model(name):
    """Return a model with random weights, and random logits of a stack for it."""
    labels = np.repeat(KEPT, [9, 7, 6, 3, 2], axis=0)
    training = RowExamples(labels, np.ones(len(labels), np.float32), np.zeros((len(labels), 0)))
    combinations = Combinations.find(labels, training.weights, SIZES, to_score=True)
    assert combinations.num_scored == 3
    model = TargetModel.empty(Graph(4, [(0, 1), (3, 0)]), SIZES, training, combinations, None)
    for stage in stages_for(
        target_recipe("default", has_features=True, has_own_energy=False), name
    ):
        model.grow(stage)
    torch.manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.5)
    logits = 3 * torch.randn(BATCH_SIZE, 3 + 1 + 1 + 4 + 4).numpy()
    return model.eval(), RowExamples.unlabelled(logits, 4)


def enumerate_rows(model, examples):
    """Return each row's probability `[B, rows]`, by the formula, a term at a time."""
    batch = examples.batch(np.arange(BATCH_SIZE))
    graph, unary, pairwise, *_ = model.batch_scores(batch)
    scores = sum(unary[:, node, ROWS[:, node]] for node in range(4))
    for edge, (first, second) in enumerate(graph.edges.tolist()):
        scores = scores + pairwise[edge, ROWS[:, first], ROWS[:, second]]
    joint = scores.softmax(1)
    if model.mixture is None:
        return joint.double().numpy()
    components = model.mixture(model.node_scores(batch), model.mixture.counts())
    weights = components.log_weights.exp()
    joint = weights[:, :1] * joint
    for place, classes in enumerate(model.combinations.classes):
        term = weights[:, 1 + place, None]
        for node, size in enumerate(SIZES):
            logits = (
                components.tables[node, classes[node], :size] + components.nodes[:, node, :size]
            )
            term = term * logits.softmax(1)[:, ROWS[:, node]]
        joint = joint + term
    return joint.double().numpy()


def some_known(seed):
    random = np.random.default_rng(seed)
    rows = ROWS[random.integers(len(ROWS), size=BATCH_SIZE)]
    return np.where(random.random(rows.shape) < 0.3, rows, UNKNOWN)


def agree(labels):
    return ((labels[:, None] == ROWS) | (labels[:, None] == UNKNOWN)).all(2)


def given(joint, known):
    joint = joint * agree(known)
    return joint / joint.sum(1, keepdims=True)


def marginals(joint):
    return np.hstack([joint @ np.eye(size)[ROWS[:, node]] for node, size in enumerate(SIZES)])


@every_model
@pytest.mark.parametrize("has_known", [False, True])
def test_probabilities_and_the_likeliest_row_are_those_of_enumeration(name, has_known):
    model, examples = random_model(name)
    joint, known = enumerate_rows(model, examples), some_known(0) if has_known else None
    np.testing.assert_allclose(joint.sum(1), 1, atol=1e-5)
    joint = given(joint, known) if has_known else joint

    prediction = TargetDecoder(model, "exact_match").predict(examples, known)
    np.testing.assert_allclose(prediction.probabilities, marginals(joint), atol=1e-5)
    of_answers = joint[agree(prediction.classes)]
    np.testing.assert_allclose(np.exp(prediction.log_probability), of_answers, atol=1e-5)
    # A mixture's likeliest row is sought among candidates, which may miss it.
    assert (of_answers == joint.max(1)).mean() >= (1 if model.mixture is None else 0.85)


@every_model
def test_unknown_labels_are_summed_out_of_the_likelihood(name):
    model, examples = random_model(name)
    labels = some_known(1)
    posterior = model.posterior(examples.batch(np.arange(BATCH_SIZE)))
    expected = (enumerate_rows(model, examples) * agree(labels)).sum(1)
    actual = posterior.log_probability(model.as_tensor(labels)).exp()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_accuracy_takes_the_row_with_the_most_right_cells_in_expectation():
    model, examples = random_model("gspen")
    num_right = enumerate_rows(model, examples) @ (ROWS[:, None] == ROWS).sum(2)
    predicted = TargetDecoder(model, "accuracy").predict(examples).classes
    np.testing.assert_array_equal(predicted, ROWS[num_right.argmax(1)])


A, B, D = (ROWS[:, node] for node in (0, 1, 3))
RULES = [
    (("implies", (1, 0), (0, 1), (3, 2)), (B != 0) | (A == 1) | (D == 2)),
    (("excludes", (0, 0), (1, 0)), (A != 0) | (B != 0)),
    (("any_of", (0, 2), (3, 3)), (A == 2) | (D == 3)),
    (("one_of", (0, 1), (1, 1)), (A == 1) != (B == 1)),
    (("at_most", 0, (0, 0), (0, 1), (3, 0)), (A == 2) & (D != 0)),
]


@pytest.mark.parametrize(("rule", "is_legal"), RULES, ids=[rule[0] for rule, _ in RULES])
def test_each_kind_of_rule_is_kept(rule, is_legal):
    rules = TargetRules([rule], TargetCoding.fit(ROWS))
    np.testing.assert_array_equal(rules.solver.are_kept(ROWS), is_legal)

    model, examples = random_model("struct")
    joint = enumerate_rows(model, examples)
    assert not is_legal[joint.argmax(1)].all()
    predicted = TargetDecoder(model, "exact_match", rules).predict(examples).classes
    np.testing.assert_array_equal(predicted, ROWS[(joint * is_legal).argmax(1)])

    model, examples = random_model("gspen")
    known = rules.close_where_legal(some_known(2))
    for metric in ("exact_match", "accuracy"):
        predicted = TargetDecoder(model, metric, rules).predict(examples, known).classes
        assert (agree(predicted) & agree(known) & is_legal).any(1).all()


def test_a_row_that_was_counted_leaves_itself_out():
    model, _ = random_model("spen")
    rows = RowExamples(np.vstack([KEPT[[0, 4]], ROWS[1]]), np.ones(3, np.float32), np.zeros((3, 0)))
    counts = model.practice_counts(rows, were_counted=True)
    assert counts.tolist() == [[8, 7, 6, 3, 2], [9, 7, 6, 3, 0], [9, 7, 6, 3, 2]]
