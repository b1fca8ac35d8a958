"""The best labelling with cycles: its certificate, and the exact programs."""

import itertools
import math

import pytest
import torch

from gspen import Graph
from gspen.errors import InputError
from gspen.oracles import Limits, Oracle, programs
from gspen.solvers.inputs import check_inputs
from tests import enumeration
from tests.oracles.references import linear_optimum
from tests.problems import SHARINGS, Case, assert_close, noise_like, random_case, ring

both_twins = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "torch"])
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
SIZES = {2: 8, 3: 5, 17: 3}
"""For each number of states, the nodes of a complete graph that can be enumerated quickly."""


def best(case, messages=None, **options):
    scores, polytope = check_inputs(
        case.graph, case.unary, case.pairwise, case.mask, case.edge_mask
    )
    return Oracle(polytope, **options).best(scores, messages)


def frustrated(states, count=4, batch=6, **options):
    for seed in range(count):
        variety = {"sharing": SHARINGS[seed % 3], "masks": seed % 2, "forbid": seed % 4 > 1}
        graph = Graph.complete(SIZES[states])
        case = random_case(graph, states, seed=seed, batch=batch, **variety, **options)
        yield case.scored(case.unary / 4, case.pairwise)


def assert_certified(case, vertex, tol):
    value, gap = vertex.value.double(), vertex.progress.gap
    optimum = enumeration.exact(case, 0).value
    slack = tol * optimum.abs().clamp_min(1)
    assert_close(value, enumeration.score(case, vertex.labels), tol)
    assert (gap >= 0).all()
    assert (value + gap >= optimum - slack - tol * value.abs()).all()
    assert (vertex.bound >= optimum - slack).all()
    assert (value >= optimum - slack)[gap == 0].all()


def assert_locally_best(case, labels):
    reached = enumeration.score(case, labels)
    for node, state in itertools.product(*map(range, case.unary.shape[1:])):
        moved = labels.index_fill(1, torch.tensor(node), state)
        assert (enumeration.score(case, moved) <= reached + 1e-9).all()


@both_twins
@pytest.mark.parametrize("states", SIZES)
def test_the_bound_holds_and_the_labels_are_a_local_optimum(compiled, states):
    gaps = []
    for case in frustrated(states):
        relaxed = linear_optimum(case).value
        for sweeps in (1, None) if compiled else (1, 20):
            vertex = best(case, compiled=compiled, limits=Limits(sweeps))
            assert_certified(case, vertex, 1e-12)
            assert_locally_best(case, vertex.labels)
            assert (vertex.value + vertex.progress.gap >= relaxed - 1e-9).all()
        gaps += vertex.progress.gap.tolist()
    assert min(gaps) == 0 < max(gaps)


def test_the_bound_of_a_binary_problem_reaches_the_linear_program():
    for case in frustrated(2, 2):
        assert_close(best(case).bound, linear_optimum(case).value, 1e-6)


@both_types
@pytest.mark.parametrize("states", SIZES)
@pytest.mark.parametrize("scale", [1e-6, 1e3, 1e6])
def test_the_bound_holds_at_any_scale(dtype, states, scale):
    for case in frustrated(states, scale=scale):
        assert_certified(case.to(dtype), best(case.to(dtype)), 16 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("penalty", [-1e4, -1e9, -1e30])
def test_the_bound_holds_beside_large_penalties(states, scale, penalty):
    for seed, sharing in enumerate(SHARINGS):
        variety = {"seed": seed, "sharing": sharing, "scale": scale, "masks": seed == 1}
        case = random_case(Graph.complete(5), states, batch=40, forbid=True, **variety)
        case = case.map(lambda table: table.where(~table.isneginf(), penalty)).to(torch.float32)
        assert_certified(case, best(case), 1e-5)


@both_twins
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_penalty_that_cannot_be_avoided_is_paid_by_that_example_alone(compiled, temperature):
    case = random_case(ring(3), 2, batch=3, seed=1)
    case.pairwise[1, 0] += 1e7 * (torch.eye(2) - 1)
    case.unary[1, 0, 0] = case.unary[1, 1, 1] = case.unary[2, 0, 0] = -2e7

    def value(case):
        scores, polytope = check_inputs(case.graph, case.unary, case.pairwise)
        oracle = Oracle(polytope, compiled=compiled)
        return (oracle.marginals(scores, 1.0) if temperature else oracle.best(scores)).value

    assert_close(value(case)[1], enumeration.exact(case, temperature).value[1], 1e-8)
    assert_close(value(case), torch.cat([value(case[row : row + 1]) for row in range(3)]))


@both_twins
def test_a_lifted_penalty_leaves_no_trace_in_the_messages(compiled):
    hard = random_case(ring(4), 3, batch=8, forbid=True)
    before, after = (hard.map(lambda t, low=low: t.where(t > -9, low)) for low in (-1e9, 5.0))
    messages = best(before, compiled=compiled).progress.messages
    assert_certified(after, best(after, messages, compiled=compiled), 1e-10)


@both_twins
@pytest.mark.parametrize("states", [2, 3])
def test_more_sweeps_never_raise_the_bound(compiled, states):
    case, once = next(frustrated(states)), Limits(1)
    vertices = [best(case, compiled=compiled, limits=once)]
    for _ in range(8):  # One at a time, so that no call can fall back on an earlier bound.
        vertices.append(best(case, vertices[-1].progress.messages, compiled=compiled, limits=once))
    bounds = torch.stack([vertex.bound for vertex in vertices])
    assert (bounds.diff(dim=0) <= 1e-12).all()
    assert (bounds[-1] < bounds[0] - 1e-3).any()
    assert_close(best(case, compiled=compiled, limits=Limits(9)).bound, bounds[-1])


@pytest.mark.parametrize("states", SIZES)
@pytest.mark.parametrize("limits", [Limits(3), Limits(None, 1e-4)])
def test_the_kernel_equals_its_twin(states, limits):
    for case in frustrated(states):
        kernel, twin = (best(case, compiled=compiled, limits=limits) for compiled in (True, False))
        assert_close((kernel.value, kernel.bound), (twin.value, twin.bound))
        assert_close(kernel.progress.sweeps, twin.progress.sweeps, 0)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e9, 1e30])
def test_the_programs_are_exact_at_any_scale(scale):
    for case in frustrated(3, batch=2):
        scaled = case.map(lambda table: table * scale)
        assert_close(best(scaled, method="ilp").value / scale, enumeration.exact(case, 0).value)
        assert_close(best(scaled, method="lp").value / scale, linear_optimum(case).value)


@pytest.mark.parametrize("penalty", [-1e9, -1e30])
def test_the_programs_are_exact_when_most_entries_are_penalties(penalty):
    case = random_case(ring(4), 5, batch=4)
    legal = (torch.eye(5) + torch.eye(5).roll(1, 0) > 0) & (noise_like(case.pairwise, 1) > -0.5)
    legal[..., :2, :2] = True
    soft, hard = (
        case.scored(case.unary, case.pairwise.where(legal, x)) for x in (penalty, -math.inf)
    )
    assert_close(best(soft, method="ilp").value, enumeration.exact(hard, 0).value)
    assert_close(best(soft, method="lp").value, linear_optimum(hard).value)


def test_the_integer_program_sees_past_a_common_offset():
    case = next(frustrated(3))
    labels = best(case.map(lambda table: table + 1e10), method="ilp").labels
    assert_close(enumeration.score(case, labels), enumeration.exact(case, 0).value)


def test_the_integer_program_pays_the_smallest_of_unavoidable_penalties():
    case = random_case(ring(3), 2, batch=1)
    case.pairwise[0] -= torch.tensor([3e20, 1e20, 2e20]).double()[:, None, None] * torch.eye(2)
    case = Case(
        Graph(9, case.graph.edges), noise_like(torch.empty(1, 9, 2)).double(), case.pairwise
    )
    assert best(case, method="ilp").value.item() == pytest.approx(-1e20)


def test_the_linear_program_of_a_frustrated_triangle_is_half_of_each_state():
    case = Case(ring(3), torch.zeros(1, 3, 2), 1 - torch.eye(2)).tracked()
    result = case.infer(temperature=0, oracle="lp")
    assert (result.value, result.gap, enumeration.score(case, result.labels)) == (3, 0, 2)
    assert_close(result.unary, torch.full((1, 3, 2), 0.5))
    result.value.backward()
    assert_close(case.pairwise.grad, 1.5 * (1 - torch.eye(2)))


def colouring(graph, colours, batch=2):
    unary = random_case(Graph(graph.num_nodes), colours, batch=batch).unary
    return Case(graph, unary, (1 - torch.eye(colours)).log().double())


def planted(nodes, seed):
    """A graph that three colours suffice for, with so many edges that they are hard to find."""
    pairs = Graph.complete(nodes).edges
    pairs = pairs[pairs[:, 0] % 3 != pairs[:, 1] % 3]
    return Graph(nodes, pairs[noise_like(pairs[:, 0].float(), seed).argsort()[: nodes * 7 // 3]])


@both_twins
def test_a_hard_colouring_is_legal_even_where_message_passing_finds_none(compiled, monkeypatch):
    searches, search = [], programs.made_legal
    monkeypatch.setattr(programs, "made_legal", lambda *given: searches.append(1) or search(*given))
    case = colouring(planted(30, 0), 3, batch=4)
    vertex = best(case, compiled=compiled, limits=Limits(2))
    assert searches
    assert vertex.value.isfinite().all()
    assert_close(vertex.value, enumeration.score(case, vertex.labels))
    assert_locally_best(case, vertex.labels)
    assert (vertex.value + vertex.progress.gap >= best(case, method="ilp").value - 1e-9).all()


def test_a_search_that_gives_up_does_not_claim_that_there_is_no_labelling(monkeypatch):
    monkeypatch.setattr(programs, "_SEARCH", {"time_limit": 0.0, "presolve": False})
    with pytest.raises(InputError, match=r"no legal labelling was found for example 0.*'ilp'"):
        best(colouring(Graph.complete(6), 5))


@pytest.mark.parametrize(("graph", "colours"), [(ring(5), 2), (Graph.complete(4), 3)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        *({"temperature": 0, "oracle": oracle} for oracle in ("auto", "lp", "ilp")),
        *({"entropy": entropy} for entropy in ("tree", "bethe", "regions")),
        {"energy": lambda beliefs, _: beliefs.unary[:, 0, 0]},
    ],
)
def test_too_few_colours_are_an_error_though_fractional_beliefs_exist(graph, colours, options):
    case = colouring(graph, colours)
    with pytest.raises(InputError, match="example 0 has no legal labelling"):
        case.infer(**options)
    mask = torch.ones(2, graph.num_nodes, dtype=torch.bool)
    mask[0, 0] = False
    with pytest.raises(InputError, match="example 1 has no legal labelling"):
        Case(graph, case.unary, case.pairwise, mask).infer(**options)


@pytest.mark.parametrize("temperature", [0, 1])
def test_labels_and_beliefs_obey_rules_that_form_cycles(temperature):
    case = random_case(Graph.complete(7), 2, batch=16, sharing="EKK")
    (first, second), kinds = case.graph.edges.T, torch.arange(21) % 5
    implies, excludes = kinds == 0, kinds == 1
    case.pairwise[implies, 1, 0] = case.pairwise[excludes, 1, 1] = -math.inf
    result = case.infer(temperature=temperature)
    for on in (result.labels, result.unary[..., 1]):
        assert (on[:, first] <= on[:, second] + 1e-6)[:, implies].all()
        assert (on[:, first] + on[:, second] <= 1 + 1e-6)[:, excludes].all()
