"""`labels` under an energy at a temperature of 0, and `score`, against enumeration."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.utils.checkpoint import checkpoint

import gspen
from gspen import Graph
from gspen.energies import MLP, Quadratic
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
    energy_values = [
        energy_of(case, energy, labelling.expand(len(case.unary), -1)) for labelling in every
    ]
    return (enumeration.all_scores(case) + torch.stack(energy_values, 1)).amax(1)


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
def test_an_energy_that_is_finite_only_inside_the_polytope_gives_labels_and_no_score():
    def entropy(beliefs, scores):
        return -(beliefs.unary * beliefs.unary.log()).sum((1, 2))

    case = random_case(scale=0.3)
    for options in ({"temperature": 0, "solver": "mirror-descent"}, {}):
        result = case.infer(energy=entropy, max_iter=5, **options)
        assert result.labels.shape == (3, 5)
        assert result.score.isnan().all()


def test_an_energy_that_pays_only_where_all_nodes_agree_is_found():
    def all_equal(beliefs, scores):
        return 100 * beliefs.unary.prod(1).sum(1)

    unary = one_hot(torch.arange(8) // 4).float()[None]
    assert gspen.infer(Graph.chain(8), unary, energy=all_equal, temperature=0).score.item() == 104


def test_a_budget_is_spent_as_enumeration_would():
    costs, values = torch.tensor([[9.0, 1, 3, 7, 8, 7], [8, 2, 2, 1, 9, 3]]).double()

    def budget(beliefs, scores):
        return -3 * (beliefs.unary[..., 1] @ costs - 15).relu()

    case = Case(Graph.chain(6), torch.stack([0 * values, values], 1)[None])
    assert_close(case.infer(energy=budget, temperature=0).score, best_score(case, budget))


@pytest.mark.filterwarnings("error")
def test_the_search_leaves_a_network_as_the_solver_did():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.attention = nn.BatchNorm1d(5), nn.MultiheadAttention(3, 1)

        def forward(self, beliefs, scores):
            nodes = self.norm(beliefs.unary).transpose(0, 1)
            return checkpoint(self.attention, *[nodes] * 3, use_reentrant=False)[0].sum((0, 2))

    energy = Network().double()
    with torch.no_grad():
        random_case().infer(energy=energy, temperature=0, solver="frank-wolfe", max_iter=1)
    assert energy.norm.training
    assert energy.norm.num_batches_tracked <= 2  # The start, and the one step.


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


@pytest.mark.parametrize("temperature", [0, 1])
def test_labels_and_score_are_those_of_the_energy_as_it_was(temperature):
    case, network, target = random_case(), randomised(MLP(5, 3), 1.0), torch.ones(3)

    def energy(beliefs, scores):
        return network(beliefs, scores) - (count(beliefs) - scores.context) ** 2

    layer = gspen.GSPEN(TREE, energy=energy, temperature=temperature, max_iter=5)
    first, second = (layer(*case.scores, context=target) for _ in range(2))
    expected = first.labels, first.score
    nn.init.constant_(network.output, math.pi)
    target.fill_(4)
    assert_close((second.labels, second.score), expected)
