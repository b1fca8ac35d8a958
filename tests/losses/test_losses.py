import math
import re
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import one_hot

from gspen import Graph
from gspen.energies import MLP
from gspen.errors import InputError
from tests import enumeration
from tests.enumeration import Answer, all_scores, exact, labellings
from tests.problems import (
    SHARINGS,
    Case,
    assert_close,
    gradients,
    noise_like,
    random_case,
    randomised,
)

both_layouts = pytest.mark.parametrize("states", [2, 3])
both_losses = pytest.mark.parametrize("loss", ["ssvm", "marginal"])


def legal_labels(case, unknown=False):
    """An arbitrary legal labelling per example, with nonsense under the mask."""
    scores = all_scores(case).detach()
    labels = labellings(case)[noise_like(scores).where(scores.isfinite(), -math.inf).argmax(1)]
    if unknown:
        labels[1:, ::2] = -100
    return labels.where(case.present[0], 77)


def agreement(case, labels):
    """Whether each labelling has each known label, `[B, L, N]`."""
    free = (labels == -100) | ~case.present[0]
    return (labellings(case) == labels[:, None]) | free[:, None]


def assert_same_with_gradients(actual, expected, inputs, tol=1e-9):
    assert_close(actual, expected, tol)
    weights = torch.arange(1, len(actual) + 1)
    assert_close(gradients(actual * weights, inputs), gradients(expected * weights, inputs), tol)


@both_layouts
@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize("energy", [False, True], ids=["plain", "fresh-energy"])
def test_ssvm_is_the_crfs_negative_log_likelihood(states, sharing, unknown, energy):
    case = random_case(states=states, sharing=sharing, masks=True, forbid=True).tracked()
    labels, scores = legal_labels(case, unknown), all_scores(case)
    agreeing = scores.where(agreement(case, labels).all(2), -math.inf)
    actual = case.loss(labels, energy=MLP(5, states) if energy else None)
    assert_same_with_gradients(actual, scores.logsumexp(1) - agreeing.logsumexp(1), case.scores)


@both_layouts
@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_the_margin_adds_the_hamming_loss_of_known_labels(states, unknown, temperature):
    def top(scores):
        return temperature * (scores / temperature).logsumexp(1) if temperature else scores.amax(1)

    case = random_case(states=states, masks=True, forbid=True).tracked()
    labels, scores = legal_labels(case, unknown), all_scores(case)
    wrong = (~agreement(case, labels)).sum(2).double()
    expected = top(scores + 1.5 * wrong) - top(scores.where(wrong == 0, -math.inf))
    actual = case.loss(labels, temperature=temperature, margin=1.5)
    assert_same_with_gradients(actual, expected, case.scores)


@pytest.mark.parametrize("edges", [0, 4])
@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"temperature": 0.7, "entropy": "regions"},
        {"temperature": 0.7, "solver": "mirror-descent"},
        {"temperature": 0},
        {"temperature": 0, "solver": "frank-wolfe"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_ssvm_gradient_holds_the_maximiser_fixed(edges, margin, options):
    case, options = random_case(sharing="EKK").tracked(), {"max_iter": 2, **options}
    energy = randomised(MLP(5, 3, num_edges=edges, with_scores=True, hidden=8))
    labels, scores = legal_labels(case), Answer(None, case.unary, case.tables)
    truth = exact(Case(case.graph, one_hot(labels, 3).double()), 0)
    augmented = replace(case, unary=case.unary + margin * (1 - truth.unary))
    with torch.no_grad():  # The energy sees the scores without the margin.
        best = augmented.infer(energy=lambda beliefs, _: energy(beliefs, scores), **options)
    entropy = enumeration.entropy_of(case, best, options.get("entropy"))
    expected = (
        enumeration.expected_score(augmented, best)
        + energy(best, scores)
        + options["temperature"] * entropy
        - enumeration.score(case, labels)
        - energy(truth, scores)
    )
    actual = case.loss(labels, energy=energy, margin=margin, **options)
    assert_same_with_gradients(actual, expected, [*case.scores, *energy.parameters()], 1e-8)


def test_a_truth_above_the_solvers_answer_costs_nothing_but_keeps_its_gradient():
    # The solver stops at state 0, where the energy is flat; state 1 is better.
    case = Case(Graph(1), torch.tensor([[[1.0, 0.0]]])).tracked()
    loss = case.loss([[1]], temperature=0, energy=lambda p, _: 5 * p.unary[:, 0, 1] ** 2)
    assert loss.tolist() == [0]
    assert gradients(loss, case.scores)[0].tolist() == [[[1, -1]]]


def test_an_infinite_slope_at_states_that_known_labels_rule_out_does_no_harm():
    case = random_case()
    actual, expected = (
        case.loss(
            legal_labels(case, unknown=True),
            energy=lambda p, _, floor=floor: 0.1 * (p.unary + floor).sqrt().sum((1, 2)),
        )
        for floor in (0, 1e-24)
    )
    assert_close(actual, expected, 1e-5)


@both_layouts
@pytest.mark.parametrize("scale", [1, 10, 30, 1000])
@pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
@pytest.mark.parametrize("energy", [False, True], ids=["plain", "fresh-energy"])
def test_marginal_loss_is_cross_entropy_however_wrong_the_scores(states, scale, dtype, tol, energy):
    case = random_case(states=states, batch=24, scale=scale, masks=True, forbid=True)
    case = case.to(dtype).tracked()
    labels, log_weights = legal_labels(case, unknown=True), (all_scores(case) / 0.5).log_softmax(1)
    expected = -log_weights[..., None].where(agreement(case, labels), -math.inf).logsumexp(1).sum(1)
    energy = MLP(5, states) if energy else None
    actual = case.loss(labels, loss="marginal", temperature=0.5, energy=energy)
    assert_same_with_gradients(actual, expected, case.scores, tol)


@pytest.mark.parametrize(("entropy", "scale"), [("tree", 1), ("tree", 100), ("regions", 1)])
@pytest.mark.parametrize("solver", ["auto", "mirror-descent"])
def test_marginal_loss_is_differentiated_through_the_solver(entropy, solver, scale):
    case = random_case(batch=2, scale=scale, sharing="KK").tracked()
    energy, labels = randomised(MLP(5, 3, hidden=4), 1), legal_labels(case)
    options = {"energy": energy, "entropy": entropy, "solver": solver, "max_iter": 3}
    loss = case.loss(labels, loss="marginal", **options)
    if scale == 1:
        beliefs = case.infer(**options).unary.gather(2, labels[..., None])
        assert_close(loss, -beliefs.log().sum((1, 2)))
    inputs, step = [case.unary, energy.output], 1e-4
    for table, gradient in zip(inputs, gradients(loss, inputs), strict=True):
        direction, ends = noise_like(table, 1), []
        for move in (1, -2, 1):
            table.data += move * step * direction
            ends.append(case.loss(labels, "sum", loss="marginal", **options))
        assert_close((gradient * direction).sum(), (ends[0] - ends[1]) / (2 * step), 1e-5)


@both_losses
def test_examples_with_nothing_known_cost_nothing(loss):
    case = random_case(masks=True).tracked()
    labels = legal_labels(case)
    case.mask[0], labels[1] = False, -100
    losses = case.loss(labels, loss=loss, energy=randomised(MLP(5, 3)))
    assert losses[:2].tolist() == [0, 0]
    assert losses[2] > 0
    for gradient in gradients(losses, case.scores):
        assert_close(gradient[:2], torch.zeros_like(gradient[:2]), 1e-14)


@both_losses
def test_reductions_are_over_examples(loss):
    case = random_case()
    labels = legal_labels(case)
    by_example = case.loss(labels, "none", loss=loss)
    assert_close(case.loss(labels, "sum", loss=loss), by_example.sum())
    assert_close(case.loss(labels, "mean", loss=loss), by_example.mean())
    assert case[:0].loss(labels[:0], "mean", loss=loss) == 0


@pytest.mark.parametrize("convert", ["tolist", "numpy", "bool", "byte", "half"])
def test_labels_may_be_anything_that_holds_whole_numbers(convert):
    case = random_case(states=2)
    labels = legal_labels(case)
    assert_close(case.loss(getattr(labels, convert)()), case.loss(labels), 0)


@both_losses
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0], "labels must be a tensor of shape [2, 3]"),
        ([0, 2, 0], "labels[1, 1] is 2; a label is a whole number from 0 to 1, or -100"),
        ([0, 0, -1], "labels[1, 2] is -1;"),
        ([0.5, 0, 0], "labels[1, 0] is 0.5;"),
        ([math.nan, 0, 0], "labels[1, 0] is nan;"),
        ([1, 1, 1], "true labels of example 1 are forbidden: node 2 in state 1 scores -inf"),
        ([0, 1, -100], "true labels of example 1 are forbidden: nodes [0, 1] in states [0, 1]"),
        ([1, -100, -100], "given its known labels, example 1 has no legal labelling"),
    ],
)
def test_bad_labels_are_an_error_that_names_the_place(loss, labels, message):
    case = Case(Graph.chain(3), torch.zeros(2, 3, 2), torch.eye(2).log())
    case.unary[1, 2, 1] = -math.inf
    with pytest.raises(InputError, match=re.escape(message)):
        case.loss([[0, 0, 0], labels], loss=loss)


@both_losses
def test_known_labels_that_no_legal_labelling_joins_are_an_error(loss):
    case = Case(Graph.chain(3), torch.zeros(2, 3, 2), torch.eye(2).log())
    with pytest.raises(InputError, match="given its known labels, example 1 has no legal"):
        case.loss([[0, -100, 0], [0, -100, 1]], loss=loss)


def test_labels_of_the_wrong_shape_are_an_error():
    with pytest.raises(InputError, match=re.escape("labels must have shape [3, 5]; got [5]")):
        random_case().loss(torch.zeros(5))
