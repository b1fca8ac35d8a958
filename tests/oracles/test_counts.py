"""Counts, against enumeration, an independent LP and finite differences."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize
from torch.testing import assert_close

import gspen
from gspen import Count, Graph, InputError
from gspen.oracles import counts_best, programs
from gspen.solvers.inputs import check_inputs
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings
from tests import enumeration
from tests.problems import (
    HOUSE,
    TREE,
    Case,
    noise_like,
    random_case,
    random_cyclic,
    random_forest,
    randomised,
)

GRAPHS = {"none": lambda nodes, _: Graph(nodes), "forest": random_forest, "cycles": random_cyclic}
every_graph = pytest.mark.parametrize("kind", GRAPHS)
SOME = [Count(range(5), 1, 2, 2), Count([0, 0, 3, 4], [0, 2, 2, 0], at_most=1)]


def matrix(counts, nodes, states):
    """A `[C, N, K]`, and the bounds."""
    rows = torch.zeros(len(counts), nodes, states).double()
    for row, count in zip(rows, counts, strict=True):
        row[list(count.nodes), np.broadcast_to(count.state, len(count.nodes)).tolist()] = 1
    bounds = [(c.at_least, nodes if c.at_most is None else c.at_most) for c in counts]
    return rows, *torch.tensor(bounds).double().T


def totals(case, counts, labels):
    """`[B, L, C]`, for `labels` `[L, N]`."""
    rows = matrix(counts, *case.unary.shape[1:])[0]
    counted = rows[:, torch.arange(labels.shape[1]), labels]
    return torch.einsum("cln,bn->blc", counted, case.present[0].double())


def legal(case, counts, labels):
    _, lower, upper = matrix(counts, *case.unary.shape[1:])
    sums = totals(case, counts, labels)
    return ((lower <= sums) & (sums <= upper)).all(2)


def legal_scores(case, counts):
    keeps = legal(case, counts, enumeration.labellings(case))
    return enumeration.all_scores(case).masked_fill(~keeps, -math.inf)


def assert_kept(case, counts, result, tol=1e-8):
    assert legal(case, counts, result.labels).diagonal().all()
    assert enumeration.score(case, result.labels).isfinite().all()
    rows, lower, upper = matrix(counts, *case.unary.shape[1:])
    expected = torch.einsum("cnk,bnk->bc", rows, result.unary.detach().double())
    assert (expected >= lower - tol).all()
    assert (expected <= upper + tol).all()


def random_counts(nodes, states, seed):
    """Counts of every kind, which one random labelling keeps."""
    rng = np.random.default_rng(seed)
    planted = rng.integers(states, size=nodes)
    counts = []
    for _ in range(rng.integers(1, 6)):
        cells = rng.permutation(nodes * states)[: rng.integers(1, nodes + 2)]
        if rng.random() < 0.5:
            cells = np.unique(cells // states) * states + rng.integers(states)
        total = (planted[cells // states] == cells % states).sum()
        least, most = [(total, total), (0, total), (total, None), (total, total + 1)][
            rng.integers(4)
        ]
        counts.append(Count(cells // states, cells % states, least, most))
    return counts


def problems(kind, seeds, batch=6):
    """Yield cases with their counts, and only the examples that have a legal labelling."""
    for seed in seeds:
        nodes, states = (8, 2) if seed % 2 else (6, 3)
        graph = GRAPHS[kind](nodes, seed)
        options = {"masks": seed % 3 == 0, "forbid": seed % 5 < 2}
        case = random_case(graph, states, seed=seed, batch=batch, **options)
        counts = random_counts(nodes, states, seed)
        case = case[legal_scores(case, counts).amax(1).isfinite()]
        if len(case.unary):
            yield case, counts


def all_different(nodes, states):
    return [Count(range(nodes), state, at_most=1) for state in range(states)]


@every_graph
def test_the_kernels_alone_find_the_best_legal_labelling(kind, monkeypatch):
    monkeypatch.setattr(gspen.oracles.Oracle, "search_on", None)
    for case, counts in problems(kind, range(40)):
        result = case.infer(temperature=0, constraints=counts)
        assert_kept(case, counts, result)
        assert_close(result.value, legal_scores(case, counts).amax(1))
        assert_close(result.value, enumeration.score(case, result.labels))
        assert not result.labels[~case.present[0]].any()
        assert not result.gap.any()


@every_graph
@pytest.mark.parametrize("penalty", [-1e9, torch.finfo(torch.float32).min])
def test_penalties_in_place_of_minus_infinity_give_the_same_labels(kind, penalty):
    for case, counts in problems(kind, range(0, 40, 5)):
        penalised = case.map(lambda table: table.masked_fill(table.isneginf(), penalty).float())
        labels = penalised.infer(temperature=0, constraints=counts).labels
        assert_close(enumeration.score(case, labels), legal_scores(case, counts).amax(1))


@every_graph
def test_a_search_with_no_time_keeps_the_counts_and_has_an_honest_gap(kind):
    for case, counts in problems(kind, range(5)):
        for oracle in ("auto", "lp", "ilp"):
            result = case.infer(temperature=0, constraints=counts, oracle=oracle, time_limit=1e-9)
            assert_kept(case, counts, result)
            assert_close(result.value, enumeration.score(case, result.labels))
            assert (result.value + result.gap >= legal_scores(case, counts).amax(1) - 1e-9).all()


@every_graph
def test_the_programs_agree_with_enumeration_and_an_independent_lp(kind):
    for case, counts in problems(kind, range(6), batch=2):
        exact = case.infer(temperature=0, constraints=counts, oracle="ilp")
        assert_kept(case, counts, exact)
        assert_close(exact.value, legal_scores(case, counts).amax(1))
        relaxed = case.infer(temperature=0, constraints=counts, oracle="lp")
        assert_kept(case, counts, relaxed)
        first = case[:1]
        scores = enumeration.flatten(enumeration.Answer(None, first.unary, first.tables))[0].numpy()
        rows, lower, upper = matrix(counts, *case.unary.shape[1:])
        rows = np.pad(rows.flatten(1), [(0, 0), (0, first.tables.numel())])
        equalities, targets = enumeration.constraints(first)
        expected = optimize.milp(
            -np.where(np.isfinite(scores), scores, 0),
            bounds=optimize.Bounds(0, np.isfinite(scores)),
            constraints=[(equalities, targets, targets), (rows, lower.numpy(), upper.numpy())],
        )
        assert relaxed.value[0].item() == pytest.approx(-expected.fun)


@pytest.mark.parametrize("graph", [Graph(40), Graph.chain(40), Graph.grid(2, 20)], ids=str)
def test_where_the_search_stops_early_the_gap_bounds_the_best(graph, monkeypatch):
    monkeypatch.setattr(counts_best, "_SMALL_PROGRAM", 0)
    case = random_case(graph, 3, batch=1, sharing="EKK")
    rng = np.random.default_rng(0)
    counts = [Count(rng.permutation(40)[:15], index % 3, 2, 3) for index in range(9)]
    result = case.infer(temperature=0, constraints=counts)
    best = case.infer(temperature=0, constraints=counts, oracle="ilp").value
    assert_kept(case, counts, result)
    assert (result.value <= best + 1e-9).all()
    assert (result.value + result.gap >= best - 1e-9).all()


def test_highs_closes_the_gap_that_the_kernels_leave_in_a_small_problem(monkeypatch):
    monkeypatch.setattr(counts_best.CountedBatch, "search", lambda *_: None)
    for case, counts in problems("cycles", range(4), batch=3):
        result = case.infer(temperature=0, constraints=counts)
        assert_kept(case, counts, result)
        assert_close(result.value, legal_scores(case, counts).amax(1))
        assert not result.gap.any()


def test_an_assignment_is_the_best_there_is():
    unary = noise_like(torch.zeros(4, 15, 15).double())
    labels = gspen.infer(Graph(15), unary, temperature=0, constraints=all_different(15, 15)).labels
    for scores, found in zip(unary, labels, strict=True):
        assert found.tolist() == optimize.linear_sum_assignment(scores, maximize=True)[1].tolist()


def constrained_marginals(case, counts, temperature):
    """The value and the node beliefs of the first example, by tilting every labelling."""
    labels = enumeration.labellings(case)
    scores, sums = enumeration.all_scores(case)[0], totals(case, counts, labels)[0]
    _, lower, upper = matrix(counts, *case.unary.shape[1:])
    excess = torch.cat([sums - upper, lower - sums], 1)

    def weights_and_value(multipliers):
        tilted = (scores - excess @ torch.from_numpy(multipliers)) / temperature
        return tilted.softmax(0), temperature * tilted.logsumexp(0).item()

    def dual(multipliers):
        weights, value = weights_and_value(multipliers)
        return value, -(weights @ excess).numpy()

    size = excess.shape[1]
    options = {"ftol": 0, "gtol": 1e-9}
    found = optimize.minimize(
        dual, np.zeros(size), jac=True, bounds=[(0, None)] * size, options=options
    )
    weights, value = weights_and_value(found.x)
    one_hot = torch.nn.functional.one_hot(labels).double() * case.present[0][0, :, None]
    return value, torch.einsum("l,lnk->nk", weights, one_hot)


@pytest.mark.parametrize("kind", ["none", "forest"])
@pytest.mark.parametrize("temperature", [1.0, 0.02])
def test_marginals_are_those_of_the_best_distribution_that_keeps_the_counts(kind, temperature):
    for case, counts in problems(kind, range(10), batch=3):
        result = case.infer(temperature=temperature, constraints=counts)
        assert_kept(case, counts, result)
        value, beliefs = constrained_marginals(case, counts, temperature)
        assert result.value[0].item() == pytest.approx(value, abs=1e-5)
        assert_close(result.unary[0], beliefs, atol=1e-4, rtol=0)
        assert_close(enumeration.score(case, result.labels), legal_scores(case, counts).amax(1))
        assert not result.gap.any()


@pytest.mark.parametrize("entropy", ["tree", "bethe", "regions"])
@pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
def test_message_passing_keeps_the_counts(entropy, dtype, tol):
    for case, counts in problems("cycles", range(5), batch=3):
        assert_kept(case, counts, case.to(dtype).infer(entropy=entropy, constraints=counts), tol)


@pytest.mark.parametrize("graph", [TREE, HOUSE], ids=["tree", "cycles"])
@pytest.mark.parametrize(
    "counts",
    [
        SOME,
        [Count([0, 1], 1, at_most=0), Count([1, 2], 2, at_least=2), Count([3, 4], 0, 1, 1)],
        [Count([0, 1, 2], state, 1, 1) for state in range(3)] * 2,
        [Count([0, 1, 2], 1, at_most=1), Count([0, 1], 1, at_least=1)],
    ],
    ids=["plain", "forcing", "redundant", "forcing together"],
)
def test_gradients_agree_with_finite_differences(graph, counts):
    case = random_case(graph, batch=2)

    def outputs(unary, pairwise):
        result = case.scored(unary, pairwise).infer(constraints=counts)
        return result.value, result.unary, result.pairwise

    assert torch.autograd.gradcheck(outputs, case.tracked().scores, eps=1e-4, fast_mode=True)


@pytest.mark.parametrize("loss", ["ssvm", "marginal"])
def test_losses_have_the_right_gradients(loss):
    case = random_case(batch=2)
    labels = torch.tensor([[1, 1, 0, 2, 2], [-100, 0, 1, -100, -100]])

    def losses(unary, pairwise):
        return case.scored(unary, pairwise).loss(labels, loss=loss, constraints=SOME)

    assert torch.autograd.gradcheck(losses, case.tracked().scores, eps=1e-4, fast_mode=True)


def test_gradients_pass_through_an_energy_and_through_beliefs_that_underflow():
    case = random_case(batch=1)
    labels = torch.tensor([[1, 1, 0, 2, 2]])
    energy = randomised(gspen.energies.Quadratic(5, 3), 0.1)
    options = {"loss": "marginal", "constraints": SOME[:1]}

    def under_the_energy(unary):
        return case.scored(unary, case.pairwise).loss(labels, energy=energy, max_iter=2, **options)

    def with_a_rare_label(unary):
        rare = torch.zeros_like(unary)
        rare[0, 2, 0] = -80
        return case.scored(unary + rare, case.pairwise).loss(labels, **options)

    for function in (under_the_energy, with_a_rare_label):
        assert torch.autograd.gradcheck(function, case.tracked().unary, eps=1e-4, fast_mode=True)


def test_a_legal_labelling_is_remembered_for_when_time_has_run_out(monkeypatch):
    case = random_case()
    scores, polytope = check_inputs(TREE, *case.scores)
    oracle = Objective.of(scores, polytope, Settings(constraints=tuple(SOME))).oracle
    oracle.best(scores)
    oracle.budget.left = 0
    monkeypatch.setattr(counts_best.CountedBatch, "search", lambda *_: None)
    vertex = oracle.best(gspen.regions.Scores(-scores.unary))
    assert legal(case, SOME, vertex.labels).diagonal().all()


def test_a_second_derivative_is_an_error():
    case = random_case().tracked()
    value = case.infer(constraints=SOME).value.sum()
    (beliefs,) = torch.autograd.grad(value, case.unary, create_graph=True)
    with pytest.raises(RuntimeError, match="through counts"):
        beliefs.square().sum().backward()


@pytest.mark.parametrize("graph", [TREE, HOUSE], ids=["tree", "cycles"])
def test_plain_torch_and_inference_mode_give_the_same(graph):
    case = random_case(graph, masks=True, seed=1)
    scores, polytope = check_inputs(graph, *case.scores, case.mask, case.edge_mask)
    oracle = Objective.of(scores, polytope, Settings(constraints=tuple(SOME))).oracle
    plain = replace(oracle, compiled=False)
    with torch.inference_mode():
        expected = case.map(torch.clone).infer(constraints=SOME)
    assert_close(plain.marginals(scores, 1.0).unary, expected.unary)
    assert_close(plain.best(scores).labels, expected.labels)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_list_of_graphs_with_potts_equals_each_alone_with_tables(temperature):
    graphs = [HOUSE, Graph.chain(7), Graph.complete(4)]
    unary, weights = (
        noise_like(torch.zeros(3, 7, 3).double()),
        noise_like(torch.zeros(3, 6).double(), 1),
    )
    counts = [Count(range(7), 0, 2, 2)]
    for oracle in ("auto",) if temperature else ("auto", "lp", "ilp"):
        options = {"temperature": temperature, "oracle": oracle}
        result = gspen.infer(graphs, unary, gspen.Potts(weights), constraints=counts, **options)
        for index, graph in enumerate(graphs):
            nodes = graph.num_nodes
            case = Case(
                graph, unary[index, None, :nodes], weights[index, :, None, None] * torch.eye(3)
            )
            alone = case.infer(constraints=[Count(range(nodes), 0, 2, 2)], **options)
            assert_close(result.value[index], alone.value[0])
            assert_close(result.unary[index, :nodes], alone.unary[0])
            assert_close(result.labels[index, :nodes], alone.labels[0])


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 0, "solver": "frank-wolfe"},
        {"temperature": 0, "solver": "mirror-descent"},
        {"temperature": 0, "oracle": "lp"},
        {"solver": "mirror-descent"},
        {},
    ],
    ids=str,
)
@pytest.mark.parametrize("graph", [TREE, HOUSE], ids=["tree", "cycles"])
def test_every_solver_keeps_the_counts_under_an_energy(graph, options):
    case = random_case(graph, batch=2)

    def against_the_counts(beliefs, _):
        return beliefs.unary[..., 1].sum(1) ** 2 - (beliefs.unary[..., 0].sum(1) - 1.5) ** 2

    result = case.infer(energy=against_the_counts, constraints=SOME, max_iter=4, **options)
    assert_kept(case, SOME, result)


@pytest.mark.parametrize("counts", [SOME, all_different(3, 3)], ids=["some", "all different"])
def test_the_label_search_finds_the_best_legal_labelling_under_an_energy(counts):
    case = random_case(batch=16, sharing="EKK")
    energy = randomised(gspen.energies.Quadratic(5, 3), 1.0)
    with torch.no_grad():
        result = case.infer(energy=energy, temperature=0, constraints=counts, max_iter=5)
        certain = torch.nn.functional.one_hot(enumeration.labellings(case)).double().log()
        energies = gspen.infer(TREE, certain, energy=energy, temperature=0).score
    best = (legal_scores(case, counts) + energies).amax(1)
    assert_kept(case, counts, result)
    assert (result.score > best - 1e-9).sum() >= 15


def test_one_count_over_a_large_grid_is_kept_near_its_bound():
    graph = Graph.grid(40, 40)
    unary = noise_like(torch.zeros(1, 1600, 2))
    area = [Count(range(1600), 1, 300, 300)]
    result = gspen.infer(graph, unary, gspen.Potts(0.5), temperature=0, constraints=area)
    assert result.labels.sum() == 300
    assert result.gap < 1e-3 * result.value


@pytest.mark.parametrize(
    "options",
    [{}, *({"temperature": 0, "oracle": name} for name in ("auto", "lp", "ilp"))],
    ids=str,
)
@pytest.mark.parametrize("pigeons", [4, 14])
def test_too_few_pigeonholes_are_an_error_that_names_the_example(pigeons, options):
    case = random_case(Graph.chain(pigeons), pigeons - 1, batch=2, sharing="KK")
    mask = torch.ones(2, pigeons, dtype=torch.bool)
    mask[0, 0] = False
    with pytest.raises(InputError, match="example 1 has no legal labelling: the counts contradict"):
        replace(case, mask=mask).infer(constraints=all_different(pigeons, pigeons - 1), **options)


def test_an_odd_cycle_of_counts_is_an_error_though_beliefs_could_keep_them():
    counts = [Count([node, (node + 1) % 3], 1, 1, 1) for node in range(3)]
    with pytest.raises(InputError, match="example 0 has no legal labelling"):
        gspen.infer(Graph(3), torch.zeros(1, 3, 2), constraints=counts)


def test_a_count_that_a_mask_puts_out_of_reach_is_named():
    mask = torch.tensor([[1, 1, 1], [1, 0, 0]])
    counts = [Count([0]), Count([0, 1, 2], at_least=2)]
    with pytest.raises(InputError, match=r"example 1 has no .*constraints\[1\].*at most 1 of"):
        gspen.infer(Graph(3), torch.zeros(2, 3, 2), mask=mask, constraints=counts)


def test_running_out_of_time_does_not_claim_that_there_is_no_labelling():
    with pytest.raises(InputError, match=r"was found for example 0 within the time_limit"):
        gspen.infer(
            Graph(14), torch.zeros(1, 14, 13), constraints=all_different(14, 13), time_limit=1e-9
        )


def test_the_time_limit_is_shared_by_a_batch_and_reaches_highs(monkeypatch):
    limits, milp = [], optimize.milp

    def spy(*arguments, options, **rest):
        limits.append(options["time_limit"])
        return milp(*arguments, options=options, **rest)

    monkeypatch.setattr(programs.optimize, "milp", spy)
    random_case(HOUSE).infer(temperature=0, oracle="ilp", time_limit=50)
    assert len(limits) == 3
    assert limits[1] < limits[0] <= limits[2] * 0.9 < 45
    random_case(HOUSE).infer(temperature=0, oracle="ilp", time_limit=math.inf)
    assert limits[3:] == [math.inf] * 3


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 1, 1, 0, 1], r"example 1 break a count: constraints\[0\].*at least 4 of"),
        ([2, -100, 0, 0, 2], r"example 1 break a count: constraints\[0\].*at most 1 of"),
        ([0, 0, 0, 1, 2], r"example 1 break a count"),
    ],
)
@pytest.mark.parametrize("loss", ["ssvm", "marginal"])
def test_true_labels_that_break_a_count_are_an_error(labels, message, loss):
    with pytest.raises(InputError, match=message):
        random_case(batch=2).loss([[1, 1, 0, 2, 2], labels], loss=loss, constraints=SOME)


def test_known_labels_that_leave_no_legal_labelling_are_an_error():
    counts = [Count([0, 1, 2], 1, at_most=1), Count([1, 3], 1, at_least=1)]
    with pytest.raises(InputError, match="given its known labels, example 0 has no legal"):
        random_case(batch=1).loss([[1, -100, -100, 0, 0]], constraints=counts)


def test_a_call_adds_its_counts_to_those_of_the_layer():
    case = random_case()
    layer = pickle.loads(pickle.dumps(gspen.GSPEN(TREE, temperature=0, constraints=SOME[:1])))
    assert_close(layer(*case.scores, constraints=SOME[1:]).value, legal_scores(case, SOME).amax(1))
    assert_close(layer(*case.scores).value, legal_scores(case, SOME[:1]).amax(1))


def test_counts_take_any_collection_of_whole_numbers():
    expected = Count([0, 1], [1, 1], 1)
    for nodes in (range(2), (0, 1), {0, 1}, np.arange(2), torch.arange(2), list(torch.arange(2))):
        assert Count(nodes, torch.ones(2).long(), np.int64(1)) == expected
    case = random_case()
    vacuous = case.infer(constraints=[Count([]), Count([0, 1], at_most=10**30)])
    assert_close(vacuous.unary, case.infer(constraints=[]).unary)
    for temperature in (0, 1):
        assert case[:0].infer(constraints=SOME, temperature=temperature).labels.shape == (0, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"constraints": [Count([0.5])]}, "nodes must hold whole numbers"),
        (lambda: {"constraints": [Count([True, False])]}, "nodes must hold whole numbers"),
        (lambda: {"constraints": [Count([-1])]}, "nodes must not be negative"),
        (lambda: {"constraints": [Count(3)]}, "nodes must be a flat list"),
        (lambda: {"constraints": [Count([[0], [1, 2]])]}, "nodes must be a flat list"),
        (lambda: {"constraints": [Count([0, 1], [1])]}, "one for each of its 2 nodes"),
        (lambda: {"constraints": [Count([0, 0])]}, "lists node 0 twice with state 1"),
        (lambda: {"constraints": [Count([0], at_least=-1)]}, "at_least must be a whole number"),
        (lambda: {"constraints": [Count([0], at_most=1.5)]}, "at_most must be a whole number"),
        (lambda: {"constraints": [Count([0], 1, 2, 1)]}, "at_least, 2, is above its at_most, 1"),
        (lambda: {"constraints": [*SOME, Count([5])]}, r"constraints\[2\] names node 5, but"),
        (lambda: {"constraints": [Count([0], 3)]}, r"constraints\[0\] names state 3, but"),
        (lambda: {"constraints": Count([0])}, "must be a list of gspen.Count"),
        (lambda: {"constraints": [(0, 1)]}, r"constraints\[0\] must be a gspen.Count"),
        (lambda: {"constraints": SOME, "oracle": "exact"}, "oracle='ilp'"),
        *((lambda t=t: {"time_limit": t}, "time_limit must be") for t in (0, -1, math.nan, None)),
    ],
)
def test_bad_counts_and_limits_get_a_clear_error(make, message):
    with pytest.raises(InputError, match=message):
        random_case().infer(**make())


@pytest.mark.parametrize("pairwise", [torch.eye(2), gspen.Potts(1.0)])
@pytest.mark.parametrize("count", [Count([0, 1], 1, 3, 3), Count([0], 1, 2), Count([], 1, 1, 1)])
def test_a_count_that_asks_for_more_nodes_than_it_lists_is_an_error(pairwise, count):
    unary = torch.tensor([[[0.0, 1.0], [0.0, 1.0]]])
    with pytest.raises(InputError, match=r"example 0 has no legal labelling: constraints\[0\]"):
        gspen.infer(Graph.chain(2), unary, pairwise, temperature=0, constraints=[count])


def test_a_count_may_name_nodes_beyond_every_graph_of_a_list():
    unary = torch.tensor([[[0.0, 1.0], [0.0, 3.0], [0.0, 2.0]]])
    counts = [Count(range(5), at_most=1), Count([4], at_most=math.inf)]
    result = gspen.infer([Graph.chain(3)], unary, temperature=0, constraints=counts)
    assert result.labels.tolist() == [[0, 1, 0]]
