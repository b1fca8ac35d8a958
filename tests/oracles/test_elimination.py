"""What is particular to `oracle="exact"`: its orders, its limits, and wider graphs."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch

import gspen
from gspen import Graph, InputError
from gspen.oracles import elimination_order, elimination_torch
from gspen.oracles.elimination_order import find_order
from tests import enumeration
from tests.oracles.subjects import Subject
from tests.oracles.test_contract import with_gradients
from tests.problems import HOUSE, Case, assert_close, noise_like, random_case, ring

both_paths = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "torch"])


def exact(compiled, temperature):
    return Subject("", compiled, temperature, cyclic=True, method="exact")


def random_graph(nodes, density, seed):
    rng = np.random.default_rng(seed)
    pairs = [rng.permutation(pair) for pair in combinations(range(nodes), 2)]
    return Graph(nodes, [pair for pair in rng.permutation(pairs) if rng.random() < density])


def renumbered(graph):
    names = np.random.default_rng(0).permutation(graph.num_nodes)
    return Graph(graph.num_nodes, names[graph.edges.numpy()])


def bipartite(size):
    return Graph(2 * size, [(left, size + right) for left in range(size) for right in range(size)])


def order_of(graph):
    return find_order(graph.num_nodes, graph.edges.numpy())


@both_paths
@pytest.mark.parametrize("temperature", [0, 0.6])
@pytest.mark.parametrize(("nodes", "states"), [(11, 2), (7, 3)])
def test_graphs_of_any_density_match_enumeration(compiled, temperature, nodes, states):
    for seed, density in enumerate([0.25, 0.4, 0.6, 0.8, 1]):
        graph = random_graph(nodes, density, seed)
        case = random_case(graph, states, seed=seed, masks=seed % 2, forbid=seed > 2)
        assert_close(exact(compiled, temperature)(case), enumeration.exact(case, temperature))


@pytest.mark.parametrize("graph", [Graph.grid(7, 9), random_graph(30, 0.15, 0)], ids=repr)
def test_kernels_and_plain_torch_agree_beyond_enumeration(graph):
    case = random_case(graph, 2, masks=True, forbid=True)
    for temperature in (0, 1.5):
        paths = (with_gradients(exact(compiled, temperature), case) for compiled in (True, False))
        assert_close(*paths)


def test_a_ring_has_the_log_z_of_its_transfer_matrix():
    nodes, table = 5000, noise_like(torch.zeros(3, 3).double())
    largest = torch.linalg.eigvals(table.exp()).abs().max()
    result = Case(ring(nodes), torch.zeros(1, nodes, 3), table.float()).infer(oracle="exact")
    assert result.value.item() == pytest.approx(nodes * math.log(largest), rel=1e-6)
    assert result.gap.tolist() == [0]


@pytest.mark.parametrize("entropy", ["bethe", "regions"])
@pytest.mark.parametrize("graph", [HOUSE, Graph.chain(4)], ids=["cycles", "forest"])
def test_the_entropy_is_always_the_true_one(entropy, graph):
    case = random_case(graph)
    assert_close(case.infer(oracle="exact", entropy=entropy).value, enumeration.exact(case).value)


def test_second_derivatives_match_finite_differences():
    case = random_case(HOUSE, 2, batch=1, sharing="KK", forbid=True).tracked()

    def outputs(unary, pairwise):
        result = case.scored(unary, pairwise).infer(oracle="exact", temperature=0.8)
        return result.value, result.unary, result.pairwise

    assert torch.autograd.gradgradcheck(outputs, case.scores, fast_mode=True)


def test_a_large_batch_is_taken_in_parts(monkeypatch):
    case = random_case(HOUSE, batch=5, masks=True, forbid=True)
    whole = [with_gradients(exact(False, temperature), case) for temperature in (0, 1)]
    monkeypatch.setattr(elimination_torch, "_ENTRIES_PER_PART", 200)
    assert_close([with_gradients(exact(False, temperature), case) for temperature in (0, 1)], whole)


@pytest.mark.parametrize("seed", range(12))
def test_an_order_has_the_separators_that_elimination_gives(seed):
    graph = random_graph(40, 0.04 + seed / 100, seed) if seed else Graph.grid(9, 12)
    order = order_of(graph)
    joined = np.zeros((graph.num_nodes,) * 2, bool)
    joined[*graph.edges.numpy().T] = True
    joined |= joined.T
    assert sorted(order.nodes) == list(range(graph.num_nodes))
    for node, separator in zip(order.nodes, order.separators, strict=True):
        assert separator == set(np.flatnonzero(joined[node])) - {node}
        joined |= np.outer(joined[node], joined[node])
        joined[:, node] = False
    assert order.width == max(map(len, order.separators))


@pytest.mark.parametrize(
    ("graph", "treewidth"),
    [
        (ring(50), 2),
        (Graph.complete(9), 8),
        (bipartite(20), 20),
        (Graph.grid(10, 10), 10),
        (Graph.grid(16, 16), 16),
        (Graph(301, [*ring(300).edges.tolist(), *((300, node) for node in range(300))]), 3),
    ],
    ids=str,
)
def test_the_order_reaches_the_treewidth_however_nodes_are_numbered(graph, treewidth):
    assert order_of(graph).width == order_of(renumbered(graph)).width == treewidth


def test_a_long_grid_is_swept_along_its_length():
    assert order_of(Graph.grid(12, 40)).width <= 13


@pytest.mark.parametrize(
    ("graph", "states", "width"),
    [(Graph.complete(60), 2, 59), (Graph.grid(30, 30), 2, 30), (Graph.grid(6, 6), 21, 6)],
    ids=str,
)
@pytest.mark.parametrize("temperature", [0, 1])
def test_too_wide_a_graph_is_refused_with_its_width(graph, states, width, temperature):
    unary = torch.zeros(2, graph.num_nodes, states)
    with pytest.raises(InputError, match=rf"has width {width}, .* {states}\^{width + 1} entries"):
        gspen.infer(graph, unary, gspen.Potts(1.0), oracle="exact", temperature=temperature)


def test_tables_that_are_too_many_are_refused():
    with pytest.raises(InputError, match=r"has width 2, .* 298,010,100 entries in all"):
        gspen.infer(ring(300), torch.zeros(1, 300, 100), oracle="exact")


def test_a_refusal_names_the_example():
    graphs = [HOUSE, Graph.chain(3), Graph.complete(30)]
    with pytest.raises(InputError, match=r"graph of example 2 is too wide .* has width 29,"):
        gspen.infer(graphs, torch.zeros(3, 30, 2), oracle="exact")


@pytest.mark.parametrize(("shape", "width"), [((300, 300), 300), ((6000, 15), 15)], ids=str)
def test_a_large_graph_is_refused_from_a_part_of_it(shape, width, monkeypatch):
    sizes, min_fill = [], elimination_order._min_fill
    monkeypatch.setattr(
        elimination_order,
        "_min_fill",
        lambda size, edges: sizes.append(size) or min_fill(size, edges),
    )
    with pytest.raises(InputError, match=f"has width {width},"):
        gspen.infer(Graph.grid(*shape), torch.zeros(1, 90_000, 2), oracle="exact")
    assert sum(sizes) < 9000


def test_counts_are_an_error_that_points_to_the_integer_program():
    with pytest.raises(InputError, match="oracle='ilp'"):
        random_case(HOUSE).infer(oracle="exact", constraints=[gspen.Count([0, 1], at_most=1)])
