"""Potts weights against enumeration, and against the tables that they stand for."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import gspen
from gspen import GSPEN, Graph, InputError, Potts, infer
from gspen.oracles import Oracle
from gspen.solvers.inputs import check_inputs

TREE = Graph(6, [(0, 1), (2, 1), (1, 3), (4, 3)])
LOOPS = Graph(6, [(0, 1), (2, 1), (1, 3), (4, 3), (0, 2), (4, 5), (5, 1)])
CLOSE = {"atol": 1e-6, "rtol": 1e-6}
both_ways = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "torch"])


def problem(graph, states=3, seed=0, batch=3):
    generator = torch.Generator().manual_seed(seed)
    graphs = graph if isinstance(graph, list) else [graph]
    edges = max(part.num_edges for part in graphs)
    unary = torch.randn(batch, graphs[0].num_nodes, states, generator=generator).double()
    return unary, torch.randn(batch, edges, generator=generator).double()


def tables(weights, states):
    return torch.where(torch.eye(states, dtype=torch.bool), weights[..., None, None], 0)


def enumerate_scores(graph, unary, weights):
    """Every labelling, whether each edge's states are equal in it, and its scores."""
    labellings = torch.tensor(list(itertools.product(*[range(unary.shape[2])] * graph.num_nodes)))
    same = torch.eq(*labellings[:, graph.edges].unbind(2))
    nodes = unary[:, torch.arange(graph.num_nodes), labellings].sum(2)
    return labellings, same, nodes + torch.where(same, weights[:, None], 0).sum(2)


def oracle_for(graph, unary, pairwise, compiled, entropy="tree", **masks):
    scores, polytope = check_inputs(graph, unary, pairwise, **masks)
    return Oracle(polytope, entropy, compiled=compiled), scores


def harsh(unary, weights, kind):
    """Give a problem what strains the arithmetic."""
    unary, weights = unary.clone(), weights.clone()
    if kind == "strong":
        return unary * 100, weights * 100
    if kind == "ties":
        return unary.round(), weights.round()
    if kind != "plain":
        never = math.inf if kind == "forbidden" else 1e9
        unary[:, 1, 1:] = unary[:, 4, 0] = weights[:, 0] = -never
        weights[:, 2] = 1e9 if kind == "penalties" else 5
    return unary, weights


@both_ways
@pytest.mark.parametrize("kind", ["plain", "strong", "ties", "forbidden", "penalties"])
@pytest.mark.parametrize("temperature", [0.01, 0.7])
def test_a_forest_matches_enumeration(compiled, kind, temperature):
    unary, weights = harsh(*problem(TREE), kind)
    labellings, same, scores = enumerate_scores(TREE, unary, weights)
    chances = (scores / temperature).softmax(1)
    oracle, given = oracle_for(TREE, unary, Potts(weights), compiled)
    answer = oracle.marginals(given, temperature)
    loose = {"atol": 1e-4, "rtol": 1e-12}  # Enumeration adds 1e9 to each score.
    assert_close(answer.value, temperature * (scores / temperature).logsumexp(1), **loose)
    assert_close(
        answer.unary,
        torch.einsum("bl,lnk->bnk", chances, torch.eye(3).double()[labellings]),
        **loose,
    )
    assert_close(answer.same, chances @ same.double(), **loose)
    vertex = oracle.best(given)
    assert_close(vertex.value, scores.amax(1), **loose)
    assert_close(oracle.polytope.score(given, vertex.labels), scores.amax(1), **loose)


@both_ways
@pytest.mark.parametrize("kind", ["plain", "strong", "ties", "forbidden", "penalties"])
def test_with_cycles_the_value_and_the_bound_enclose_the_best_score(compiled, kind):
    unary, weights = harsh(*problem(LOOPS, batch=20), kind)
    best = enumerate_scores(LOOPS, unary, weights)[2].amax(1)
    oracle, given = oracle_for(LOOPS, unary, Potts(weights), compiled)
    vertex = oracle.best(given)
    assert_close(vertex.value, oracle.polytope.score(given, vertex.labels), atol=1e-5, rtol=0)
    assert (vertex.value + vertex.progress.gap >= best - 1e-5).all()
    assert (vertex.value > best - 1e-5).sum() >= 18


@both_ways
@pytest.mark.parametrize(
    ("graph", "entropy", "states", "kind"),
    [
        (TREE, "tree", 19, "plain"),
        (TREE, "tree", 3, "ties"),
        (TREE, "regions", 3, "plain"),
        (LOOPS, "tree", 19, "plain"),
        (LOOPS, "bethe", 4, "forbidden"),
        (LOOPS, "bethe", 4, "penalties"),
        ([LOOPS, TREE, Graph.chain(4)], "tree", 3, "plain"),
    ],
)
def test_marginals_and_their_gradients_are_those_of_tables(compiled, graph, entropy, states, kind):
    inputs = [part.requires_grad_() for part in harsh(*problem(graph, states), kind)]
    unary, weights = inputs
    mask = torch.ones(unary.shape[:2], dtype=torch.bool)
    mask[0, 2] = False
    directions = problem(graph, states, seed=1)
    outcomes = []
    for pairwise, way in ((Potts(weights), compiled), (tables(weights, states), False)):
        oracle, given = oracle_for(graph, unary, pairwise, way, entropy, mask=mask)
        answer = oracle.marginals(given, 0.8)
        beliefs = oracle.beliefs(answer, given, 0.8)
        total = (beliefs.unary * directions[0]).sum() + (beliefs.same * directions[1]).sum()
        gradients = torch.autograd.grad(total + answer.value.sum(), inputs)
        outcomes.append((answer.value, beliefs.unary, beliefs.same, beliefs.pairwise, *gradients))
    assert_close(*outcomes, **CLOSE)


def test_a_forest_has_second_derivatives():
    inputs = [part.requires_grad_() for part in problem(TREE, batch=1)]
    assert torch.autograd.gradgradcheck(
        lambda unary, weights: infer(TREE, unary, Potts(weights)).unary, inputs, fast_mode=True
    )


def test_no_expansion_move_improves_the_labels():
    graph = Graph.complete(7)
    unary, weights = problem(graph, states=4, batch=60)
    weights = weights.abs() * 0.3
    result = infer(graph, unary, Potts(weights), temperature=0, max_iter=1)
    assert (result.gap > 0).any()
    subsets = torch.tensor(list(itertools.product([False, True], repeat=7)))
    for state in range(4):
        moved = torch.where(subsets[:, None], state, result.labels)
        same = torch.eq(*moved[..., graph.edges].unbind(3))
        nodes = (torch.eye(4)[moved] * unary).sum((2, 3))
        assert (nodes + (same * weights).sum(2) <= result.value + 1e-9).all()


@pytest.mark.parametrize("strength", [0.5, 1.5])
def test_the_bound_on_a_grid_is_that_of_the_linear_program(strength):
    graph = Graph.grid(7, 7)
    unary, weights = problem(graph, states=5, batch=2)
    potts = Potts(strength * weights.abs())
    result = infer(graph, unary, potts, temperature=0)
    relaxed = infer(graph, unary, potts, temperature=0, oracle="lp").value
    assert (result.value + result.gap >= relaxed - 1e-7).all()
    assert (result.value >= relaxed * 0.995).all()
    assert (result.value + result.gap <= relaxed * 1.005).all()


def balance(beliefs, scores):
    return -0.3 * (beliefs.unary[..., 0].sum(1) - 2) ** 2


def on_edges(beliefs, scores):
    return -0.1 * (beliefs.pairwise * scores.pairwise).sum((1, 2, 3)) ** 2


SETTINGS = [
    {"loss": "marginal"},
    {"margin": 1.0, "temperature": 0},
    {"energy": balance, "loss": "marginal", "max_iter": 3},
    {"energy": balance, "max_iter": 3},
    {"energy": balance, "temperature": 0, "max_iter": 3},
    {"energy": balance, "solver": "mirror-descent", "max_iter": 3},
]


@pytest.mark.parametrize(
    "settings", [*SETTINGS, {"energy": on_edges, "max_iter": 3}], ids=lambda given: "-".join(given)
)
def test_the_layer_gives_what_it_gives_for_tables(settings):
    unary, weights = problem(TREE)
    inputs = unary.requires_grad_(), weights[0].clone().requires_grad_()
    labels = torch.tensor([[0, 1, 2, -100, 1, 1]] * 3)
    layer = GSPEN(TREE, **settings)
    outcomes = []
    for pairwise in (Potts(inputs[1]), tables(inputs[1], 3)):
        loss = layer.loss(unary, pairwise, labels)
        result = layer(unary, pairwise)
        fields = result.value, result.unary, result.pairwise, result.labels, result.score
        outcomes.append((loss, *torch.autograd.grad(loss, inputs), *fields))
    assert_close(*outcomes, **CLOSE)


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda given: "-".join(given))
def test_no_table_is_built_unless_it_is_asked_for(settings, monkeypatch):
    monkeypatch.setattr("gspen.regions.MAX_TABLE_ENTRIES", 0)
    unary, weights = problem(LOOPS)
    weights[:, 0] = -math.inf
    layer = GSPEN(LOOPS, **settings)
    potts = Potts(weights.requires_grad_())
    layer.loss(unary, potts, torch.tensor([[0, 1, 2, -100, 1, 1]] * 3)).backward()
    assert weights.grad.isfinite().all()
    result = layer(unary, potts)
    assert (result.labels[:, 0] != result.labels[:, 1]).all()
    with pytest.raises(InputError, match="entries"):
        _ = result.pairwise


def test_counts_hold_with_the_gradients_of_tables():
    inputs = [part.requires_grad_() for part in problem(TREE)]
    counts = [gspen.Count(range(6), state=0, at_most=1)]
    outcomes = []
    for pairwise in (Potts(inputs[1]), tables(inputs[1], 3)):
        result = infer(
            TREE,
            inputs[0],
            pairwise,
            constraints=counts,
            energy=balance,
            solver="mirror-descent",
            max_iter=2,
        )
        outcomes.append(
            (result.unary, result.score, *torch.autograd.grad(result.value.sum(), inputs))
        )
    assert_close(*outcomes, atol=1e-5, rtol=1e-5)


def test_must_differ_colours_a_graph_or_says_that_it_cannot():
    unary = problem(Graph.complete(4), states=4)[0]
    labels = infer(Graph.complete(4), unary, Potts(-math.inf), temperature=0).labels
    assert (labels.sort().values == torch.arange(4)).all()
    with pytest.raises(InputError, match="example 0 has no legal labelling"):
        infer(Graph.complete(4), unary[..., :3], Potts(-math.inf))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (torch.zeros(5), r"a scalar, or have shape \[4\] or \[3, 4\]"),
        ("strong", "must be a number or a tensor; got str"),
        (math.nan, "Potts weights is NaN"),
        (torch.tensor([0, 0, math.inf, 0]), r"Potts weights\[2\] is \+inf"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        infer(TREE, problem(TREE)[0], Potts(weights))
