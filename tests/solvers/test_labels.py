"""`labels` under an energy at a temperature of 0, and `score`, against enumeration."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import gspen
from gspen import Graph
from gspen.energies import MLP, Quadratic
from gspen.errors import InputError
from tests import enumeration
from tests.problems import HOUSE, TREE, Case, assert_close, gradients, random_case, randomised


def count(beliefs):
    return beliefs.unary[..., 1].sum(1)


def about_three_on(beliefs, scores):
    return -((count(beliefs) - 3) ** 2)


def two_patterns(beliefs, scores):
    """Convex, and flat near neither of two labellings that have no node in common."""
    nodes, states = beliefs.unary.shape[1:]
    patterns = one_hot((torch.arange(nodes) + torch.arange(2)[:, None]) % states, states)
    return (3.0 * (beliefs.unary[:, None] * patterns).sum((2, 3))).logsumexp(1)


def energies(graph, states):
    nodes, edges = graph.num_nodes, graph.num_edges
    return {
        "concave": about_three_on,
        "convex": lambda beliefs, scores: (count(beliefs) - nodes / 2) ** 2,
        "patterns": two_patterns,
        "quadratic": randomised(Quadratic(nodes, states), 1.0),
        "MLP": randomised(MLP(nodes, states, with_scores=True, hidden=8), 0.7),
        "MLP on edges": randomised(MLP(nodes, states, num_edges=edges, hidden=8), 0.7),
    }


def energy_of(case, energy, labels):
    nodes, edges = case.present
    unary = one_hot(labels, case.unary.shape[2]).double() * nodes[..., None]
    first, second = case.graph.edges.T
    pairwise = unary[:, first, :, None] * unary[:, second, None, :] * edges[..., None, None]
    scores = SimpleNamespace(unary=case.unary.nan_to_num(0, 0, 0), pairwise=pairwise, mask=nodes)
    return energy(SimpleNamespace(unary=unary, pairwise=pairwise, mask=nodes), scores)


def score_of(case, energy, labels):
    return enumeration.score(case, labels) + energy_of(case, energy, labels)


def best_score(case, energy):
    every = enumeration.labellings(case)
    heights = [energy_of(case, energy, each.expand(len(case.unary), -1)) for each in every]
    return (enumeration.all_scores(case) + torch.stack(heights, 1)).amax(1)


def test_a_tie_between_all_on_and_all_off_is_rounded_to_the_count():
    result = gspen.infer(
        Graph.chain(6), torch.zeros(1, 6, 2), torch.eye(2), energy=about_three_on, temperature=0
    )
    assert result.labels.tolist() in ([[1, 1, 1, 0, 0, 0]], [[0, 0, 0, 1, 1, 1]])
    assert result.score.item() == 4


def test_the_count_is_met_with_more_nodes_than_the_search_has_moves():
    def about_sixty_on(beliefs, scores):
        return -((count(beliefs) - 60) ** 2)

    unary, graph = torch.zeros(1, 200, 2), Graph.chain(200)
    result = gspen.infer(graph, unary, torch.eye(2), energy=about_sixty_on, temperature=0)
    assert (result.labels.sum().item(), result.score.item()) == (60, 198)


@pytest.mark.parametrize("name", energies(TREE, 2))
@pytest.mark.parametrize(
    ("graph", "states"), [(TREE, 3), (Graph.grid(2, 4), 2)], ids=["tree", "grid"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"oracle": "lp"},
        {"oracle": "ilp"},
        {"solver": "frank-wolfe"},
        {"solver": "mirror-descent"},
    ],
    ids=lambda options: next(iter(options.values()), "auto"),
)
@torch.no_grad()
def test_labels_are_the_best_labelling(name, graph, states, options):
    case, energy = random_case(graph, states, batch=4), energies(graph, states)[name]
    result = case.infer(energy=energy, temperature=0, max_iter=4, **options)
    assert_close(result.score, score_of(case, energy, result.labels))
    assert_close(result.score, best_score(case, energy))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", energies(HOUSE, 3))
@torch.no_grad()
def test_labels_keep_to_masks_and_forbidden_scores_whatever_the_batch(name, seed):
    case = random_case(HOUSE, seed=seed, batch=5, masks=True, forbid=True)
    energy = energies(HOUSE, 3)[name]
    result = case.infer(energy=energy, temperature=0, max_iter=5)
    assert not result.labels[~case.mask].any()
    assert_close(result.score, score_of(case, energy, result.labels))
    assert (best_score(case, energy) - result.score).mean() < 0.1
    alone = case[2:3].infer(energy=energy, temperature=0, max_iter=5)
    assert alone.labels.equal(result.labels[2:3])


class Counter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, on):
        ctx.shape = on.shape
        return torch.from_numpy(on.detach().numpy().sum(1))

    @staticmethod
    def backward(ctx, gradient):
        return gradient[:, None].expand(ctx.shape)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("counter", [count, lambda beliefs: Counter.apply(beliefs.unary[..., 1])])
def test_an_energy_may_close_over_a_row_per_example_or_use_numpy(mode, counter):
    with mode():
        targets = torch.tensor([1.0, 4.0, 2.0])
        result = random_case(TREE, 2).infer(
            energy=lambda beliefs, scores: -50 * (counter(beliefs) - targets) ** 2,
            temperature=0,
            max_iter=5,
        )
    assert result.labels.sum(1).tolist() == [1, 4, 2]


def test_a_labelling_whose_energy_is_not_finite_is_passed_over():
    def some_on(beliefs, scores):
        return count(beliefs).log()

    unary = torch.tensor([[[0.0, 0.1], [0.0, -5.0], [0.0, -5.0]]])
    result = gspen.infer(Graph.chain(3), unary, energy=some_on, temperature=0)
    assert result.labels.tolist() == [[1, 0, 0]]


@torch.no_grad()
def test_the_score_of_an_energy_that_is_finite_only_inside_the_polytope_is_an_error():
    def entropy(beliefs, scores):
        return -(beliefs.unary * beliefs.unary.log()).sum((1, 2))

    case = random_case(scale=0.3)
    result = case.infer(energy=entropy, temperature=0, solver="mirror-descent", max_iter=5)
    assert result.labels.shape == (3, 5)
    with pytest.raises(InputError, match="the energy is nan for example 0"):
        _ = result.score


@pytest.mark.parametrize("energy", [None, about_three_on], ids=["plain", "energy"])
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0}, {"temperature": 0, "oracle": "lp"}], ids=str
)
def test_the_score_and_its_gradient_are_those_of_the_labels(energy, options):
    case = random_case(HOUSE, masks=True, sharing="EKK").tracked()
    result = case.infer(energy=energy, max_iter=5, **options)
    labels = result.labels.clone()
    result.labels.fill_(-100)
    expected = score_of(case, energy or (lambda beliefs, scores: 0), labels)
    assert_close(result.score, expected)
    assert_close(gradients(result.score, case.scores), gradients(expected, case.scores))


def test_the_score_is_not_the_value_of_fractional_beliefs():
    disagree = 1 - torch.eye(2)
    case = Case(Graph.complete(3), torch.zeros(1, 3, 2), disagree)
    result = case.infer(temperature=0, oracle="lp")
    assert_close((result.value.item(), result.score.item()), (3.0, 2.0), 1e-6)


def test_a_step_of_the_optimiser_changes_no_label_and_gives_no_wrong_score():
    case, energy = random_case(), randomised(MLP(5, 3), 1.0)
    layer = gspen.GSPEN(TREE, energy=energy, temperature=0, max_iter=5)
    expected, result = layer(*case.scores).labels, layer(*case.scores)
    nn.init.constant_(energy.output, math.pi)
    assert result.labels.equal(expected)
    with pytest.raises(RuntimeError, match=r"parameters changed after inference; read \.score"):
        _ = result.score
