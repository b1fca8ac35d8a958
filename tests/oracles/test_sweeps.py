"""Marginals with cycles: the "tree" entropy's bound, and what happens short of convergence."""

import itertools
import warnings

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import optimize

from gspen import Graph
from gspen.oracles import Limits, Oracle
from gspen.oracles.topology import topology
from gspen.solvers.inputs import check_inputs
from tests import enumeration
from tests.oracles import references
from tests.problems import (
    HOUSE,
    TREE,
    Case,
    assert_close,
    gradients,
    noise_like,
    random_case,
    random_cyclic,
    ring,
)


def marginals(case, entropy, **options):
    scores, polytope = check_inputs(
        case.graph, case.unary, case.pairwise, case.mask, case.edge_mask
    )
    return Oracle(polytope, entropy, **options).marginals(scores, 1.0, edges=True)


def spin_glass(nodes=8, batch=8, strength=3.0):
    """Couplings so strong and so mixed that belief propagation does not settle."""
    case = random_case(Graph.complete(nodes), 2, batch=batch)
    couplings = strength * case.pairwise[..., :1, :1] * (2 * torch.eye(2) - 1)
    return case.scored(case.unary / 10, couplings)


@pytest.mark.parametrize(
    ("graph", "forests", "uses"),
    [
        (TREE, 1, "1111"),
        (ring(3), 2, "211"),
        (HOUSE, 2, "212111"),
        (Graph.grid(4, 5), 2, "2111121211211212111111111121111"),
        (Graph.complete(10), 6, "211112111121121111111111112111111121211211112"),
    ],
    ids=str,
)
def test_the_edge_shares_that_saved_models_rely_on_never_change(graph, forests, uses):
    assert topology(graph).forest_shares.tolist() == [int(count) / forests for count in uses]


@pytest.mark.parametrize(
    "graph", [HOUSE, Graph.complete(5), Graph.grid(3, 3), *(random_cyclic(8, s) for s in range(3))]
)
def test_the_edge_shares_are_a_mixture_of_spanning_forests(graph):
    edges, shares = graph.edges.tolist(), topology(graph).forest_shares
    whole = nx.Graph(edges)
    size = len(whole) - nx.number_connected_components(whole)
    forests = [
        np.isin(range(len(edges)), chosen)
        for chosen in itertools.combinations(range(len(edges)), size)
        if nx.is_forest(nx.Graph([edges[edge] for edge in chosen]))
    ]
    system = np.vstack([np.transpose(forests), np.ones(len(forests))])
    assert optimize.nnls(system, np.r_[shares, 1])[1] < 1e-9
    assert shares.min() > 0


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("masks", [False, True])
def test_the_tree_entropy_bounds_log_z_and_solves_its_convex_problem(states, masks):
    case = random_case(Graph.complete(6), states, batch=4, masks=masks, scale=0.7)
    result = case.infer()
    assert (result.value >= enumeration.exact(case).value).all()
    expected = references.smooth_optimum(case, 1.0, "tree")
    assert_close((result.value, result.unary, result.pairwise), expected, 1e-7)


@pytest.mark.parametrize("entropy", ["tree", "bethe", "regions"])
def test_the_kernel_equals_its_twin_in_beliefs_and_gradients(entropy):
    case, actual = random_case(Graph.grid(3, 4), 3, masks=True, scale=0.5).tracked(), []
    for compiled in (True, False):
        answer = marginals(case, entropy, compiled=compiled)[:3]
        actual.append(
            (*answer, *gradients(sum((t * noise_like(t)).sum() for t in answer), case.scores))
        )
    assert_close(*actual, 1e-7)


def test_belief_propagation_is_exact_once_a_mask_cuts_the_cycle():
    case = random_case(ring(5))
    case = Case(case.graph, *case.scores, edge_mask=~torch.eye(3, 5, dtype=torch.bool))
    assert_close(marginals(case, "bethe")[:3], enumeration.exact(case))


@pytest.mark.parametrize("entropy", ["tree", "bethe"])
def test_a_huge_bonus_fixes_a_state_and_leaves_the_other_beliefs_accurate(entropy):
    bonus, rule = (random_case(HOUSE).to(torch.float32) for _ in range(2))
    bonus.unary[:, 1, 0], rule.unary[:, 1, 1:] = 1e9, -torch.inf
    assert_close(marginals(bonus, entropy).unary, marginals(rule, entropy).unary, 1e-5)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_when_belief_propagation_does_not_converge(compiled, dtype):
    case = spin_glass().to(dtype).tracked()
    answer = marginals(case, "bethe", compiled=compiled, limits=Limits(1000 if compiled else 45))
    assert answer.progress.gap.max() > 0.01
    actual = gradients(answer.unary * noise_like(answer.unary), case.scores)
    assert all(table.abs().max() < 1e4 for table in actual)


def test_sweeps_that_run_out_warn_unless_the_caller_set_the_limit():
    case = spin_glass(12)
    with pytest.warns(UserWarning, match="did not converge in 10,000 sweeps"):
        result = case.infer(entropy="bethe")
    assert (result.gap[result.iterations == 10_000] > 1e-10).all()
    with warnings.catch_warnings(action="error"):
        assert case.infer(entropy="bethe", max_iter=50).gap.max() > 0.01
        assert random_case(HOUSE).infer(entropy="bethe").gap.max() <= 1e-10
