"""What every oracle promises. `tests/oracles/subjects.py` lists them."""

import math
from dataclasses import replace

import pytest
import torch

from gspen import Graph
from gspen.errors import InputError
from gspen.kernels import forest
from gspen.kernels.vector import LANES
from gspen.oracles import Limits, Oracle
from gspen.oracles import threads as spreading
from gspen.solvers.inputs import check_inputs
from tests import enumeration
from tests.enumeration import Answer
from tests.oracles import references
from tests.oracles.subjects import SUBJECTS, Subject, every
from tests.problems import (
    SHARINGS,
    TREE,
    Case,
    assert_close,
    gradients,
    noise_like,
    random_case,
    random_forest,
)

every_oracle = every(lambda subject: True)
every_smooth_oracle = every(lambda subject: subject.temperature > 0)
every_compiled_oracle = every(lambda subject: subject.compiled and not subject.by_highs)
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
both_layouts = pytest.mark.parametrize("states", [2, 3])
NODES = {1: 4, 2: 7, 3: 5, 8: 3, 16: 2, 17: 3, 33: 2}
"""For each number of states, as many nodes as can be enumerated quickly."""


def varied_cases(subject, states, count, **options):
    """Cases that cycle through the pairwise shapes, with and without masks and -inf."""
    slow = subject.cyclic and (subject.by_highs or not subject.compiled)
    for seed in range(count)[1:4:2] if slow else range(count):
        graph = subject.random_graph(NODES[states], seed)
        variety = {"sharing": SHARINGS[seed % 3], "masks": seed % 2, "forbid": seed % 4 > 1}
        yield random_case(graph, states, seed=seed, **variety, **options)


def probe(answer):
    """A number per example that depends on every output."""
    return answer.value + sum(
        (table * noise_like(table[:1])).flatten(1).sum(1) for table in answer[1:]
    )


def with_gradients(subject, case):
    case = case.tracked()
    answer = subject(case)
    return *answer, *(gradients(probe(answer), case.scores) if subject.temperature else ())


def assert_consistent(case, answer, tol):
    (nodes, edges), (first, second) = case.present, case.graph.edges.T
    assert (enumeration.flatten(answer) >= 0).all()
    assert_close(answer.unary.sum(2), nodes.double(), tol)
    assert_close(answer.pairwise.sum(3), answer.unary[:, first] * edges[..., None], tol)
    assert_close(answer.pairwise.sum(2), answer.unary[:, second] * edges[..., None], tol)


@pytest.mark.parametrize(
    ("subject", "states"),
    [(subject, k) for subject in SUBJECTS for k in ([1, 2, 3, 17] if subject.cyclic else NODES)],
    ids=str,
)
def test_value_and_beliefs_match_the_definition(subject, states):
    for case in varied_cases(subject, states, 12 if states < 8 else 4, batch=2):
        if not len((case := subject.solvable(case)).unary):
            continue
        expected = subject.expected(case)
        for dtype in (torch.float32, torch.float64):
            answer = subject(case.to(dtype))
            assert {table.dtype for table in answer} == {dtype}
            assert_close(answer, expected, subject.tol(dtype))
            assert not enumeration.flatten(answer)[enumeration.flatten(expected) == 0].any()


@every_oracle
@pytest.mark.parametrize("states", [1, 2, 3, 17])
@pytest.mark.parametrize("graph", [Graph(1), Graph(3), Graph.star(3, hub=1)], ids=repr)
def test_edges_and_their_scores_are_optional(subject, states, graph):
    case = replace(random_case(graph, states, masks=True, forbid=True), pairwise=None)
    assert_close(subject(case), subject.expected(case), subject.tol())


@every_oracle
@both_layouts
def test_a_wholly_masked_example_is_zero_throughout(subject, states):
    case = replace(
        random_case(subject.graph, states), mask=torch.tensor([[1], [0], [1]]).expand(3, 5) > 0
    )
    case.unary[1], case.pairwise[1] = math.nan, math.inf
    for table in with_gradients(subject, case):
        assert table.isfinite().all()
        assert not table[1].any()


@every_oracle
@both_layouts
def test_a_masked_edge_forbids_nothing(subject, states):
    case = random_case(subject.line(3), states, batch=2, sharing="EKK")
    case.pairwise[0, 0] = case.pairwise[0, 1, 1:] = -math.inf
    case = replace(case, edge_mask=torch.ones_like(case.present[1]))
    case.edge_mask[0, 0] = False
    assert_close(subject(case), subject.expected(case), subject.tol())


@every_oracle
@both_layouts
@both_types
@pytest.mark.parametrize("cause", ["node", "edge", "path"])
def test_an_example_with_no_legal_labelling_is_named(subject, states, dtype, cause):
    case = random_case(subject.line(6), states, batch=LANES + 3).to(dtype)
    unary, pairwise = case.unary[LANES + 1], case.pairwise[LANES + 1]
    if cause == "node":
        unary[2] = -math.inf
    elif cause == "edge":
        pairwise[2] = -math.inf
    else:  # Neighbours must agree, and the two ends cannot.
        pairwise += torch.eye(states).log()
        unary[0, 1:] = unary[-1, 0] = -math.inf
    with pytest.raises(InputError, match=f"example {LANES + 1} has no legal labelling"):
        subject(case)


@every_oracle
@both_layouts
@both_types
def test_no_finite_score_outweighs_a_prohibition(subject, states, dtype):
    unary = torch.full((1, 6, states), 1e6, dtype=dtype)
    unary[..., 0], unary[0, 0, 1:] = -1e6, -math.inf
    answer = subject(Case(subject.line(6), unary, torch.eye(states, dtype=dtype).log()))
    assert_close(answer.unary[0, :, 0], torch.ones(6), subject.tol(dtype))
    assert_close(answer.value, torch.tensor([-6e6]), subject.tol(dtype))


@every_oracle
@both_types
@pytest.mark.parametrize("states", [2, 3, 17])
@pytest.mark.parametrize("scale", [30, 1e3, 1e6])
def test_large_scores_lose_only_their_own_rounding(subject, dtype, states, scale):
    tol = subject.tol(dtype) + 8 * scale * torch.finfo(dtype).eps
    for case in varied_cases(subject, states, 4, scale=scale):
        actual = with_gradients(subject, case.to(dtype))
        assert all(table.isfinite().all() for table in actual)
        answer = Answer(*(table.detach().double() for table in actual[:3]))
        assert_consistent(case, answer, min(tol, 1e-3))
        # The value is both attained by the beliefs and, up to the entropy, the best score.
        entropy = references.entropy_of(case, answer, subject.entropy)
        if subject.method == "exact":
            entropy = enumeration.true_entropy(case, subject.temperature)
        attained = enumeration.expected_score(case, answer) + subject.temperature * entropy
        assert_close(answer.value / scale, attained / scale, 4 * subject.tol(dtype))
        best = enumeration.exact(case, 0).value
        assert (answer.value >= best - 4 * tol).all()
        if subject.exact:
            assert_close(answer[1:], subject.expected(case)[1:], min(tol, 1e-3))


@every_oracle
@both_layouts
@pytest.mark.parametrize("penalty", [-1e9, torch.finfo(torch.float32).min])
def test_a_large_penalty_acts_as_a_prohibition(subject, states, penalty):
    case = random_case(subject.graph, states, forbid=True).to(torch.float32)
    answer = subject(case.map(lambda table: table.clamp_min(penalty)))
    assert_close(answer, subject.expected(case), subject.tol(torch.float32))


@every_oracle
@both_layouts
def test_a_value_that_overflows_is_an_error(subject, states):
    case = random_case(subject.graph, states).to(torch.float32)
    case.unary[2] = 3e38
    with pytest.raises(InputError, match=r"example 2 are too large for torch\.float32"):
        subject(case)


@every_smooth_oracle
@pytest.mark.parametrize("states", [1, 2, 3, 17])
@pytest.mark.parametrize("output", Answer._fields)
def test_gradients_match_finite_differences(subject, states, output):
    def measure(case):
        table = getattr(subject(case), output)
        return (table * noise_like(table)).sum()

    step = 1e-4
    for case in varied_cases(subject, states, 6 if states < 8 else 3, batch=2):
        tracked, single = case.tracked(), case.to(torch.float32).tracked()
        actual = gradients(measure(tracked), tracked.scores)
        assert_close(gradients(measure(single), single.scores), actual, 1e-4)
        for name, gradient in zip(("unary", "pairwise"), actual, strict=True):
            table = getattr(case, name)
            assert not gradient[~table.isfinite()].any()
            direction = noise_like(table, seed=1)
            above, below = (
                measure(replace(case, **{name: table + sign * step * direction}))
                for sign in (1, -1)
            )
            assert_close((gradient * direction).sum(), (above - below) / (2 * step), 1e-5)


@every_smooth_oracle
@both_layouts
@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_gradient_of_the_value_is_the_beliefs(subject, states, sharing):
    case = random_case(subject.graph, states, sharing=sharing, masks=True, forbid=True)
    # The Bethe entropy has several stationary points here, and the reference finds a worse one.
    expected = subject(case) if subject.entropy == "bethe" else subject.expected(case)
    case = case.tracked()
    result = subject(case).value
    wanted = expected.unary, expected.pairwise.sum_to_size(case.pairwise.shape)
    assert_close(gradients(result, case.scores), wanted, subject.tol())


@every_oracle
@both_layouts
@pytest.mark.parametrize("batch", [1, LANES - 1, LANES, LANES + 1, 2 * LANES + 1])
def test_an_example_does_not_depend_on_its_batch(subject, states, batch):
    case = random_case(subject.graph, states, batch=batch, masks=True, forbid=True).to(
        torch.float32
    )
    case.unary[::2] *= 10  # So that examples need different numbers of sweeps.
    together = with_gradients(subject, case)
    for row in {0, batch // 2, batch - 1}:
        alone = with_gradients(subject, case[row : row + 1])
        # Torch's own vector code rounds by position in the batch. The kernels do not.
        tol = 0 if subject.compiled else subject.tol(torch.float32)
        assert_close(alone, [table[row : row + 1] for table in together], tol)


@every_smooth_oracle
@both_layouts
@pytest.mark.parametrize("sharing", ["EKK", "KK"])
def test_a_shared_table_gets_the_sum_of_its_gradients(subject, states, sharing):
    case = random_case(subject.graph, states, batch=LANES + 3, sharing=sharing, masks=True)
    expanded = with_gradients(subject, replace(case, pairwise=case.tables))[-1]
    summed = expanded.sum_to_size(case.pairwise.shape)
    assert_close(with_gradients(subject, case)[-1], summed, subject.tol())


@every_oracle
@both_layouts
@pytest.mark.parametrize("sharing", SHARINGS)
def test_an_empty_batch_gives_empty_results(subject, states, sharing):
    case = random_case(subject.graph, states, batch=0, sharing=sharing, masks=True)
    actual = with_gradients(subject, case)
    assert [table.shape for table in actual[:3]] == [(0,), case.unary.shape, case.tables.shape]
    assert not any(table.any() for table in actual[3:])


@every_compiled_oracle
@both_layouts
@pytest.mark.parametrize("sharing", ["BEKK", "KK"])
def test_two_threads_agree_with_one(subject, states, sharing, monkeypatch):
    case = random_case(subject.random_graph(40, 0), states, batch=2003, sharing=sharing, masks=True)
    team, uses = spreading._openmp(), []
    monkeypatch.setattr(spreading, "_openmp", lambda: uses.append(1) or team)
    results = []
    for threads in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(with_gradients(subject, case))
        assert bool(uses) == (threads == 2)
    assert_close(results[0][:4], results[1][:4], 0)
    assert_close(results[0][4:], results[1][4:], 1e-11)  # A shared table's sum has another order.


@pytest.mark.parametrize("sharing", ["BEKK", "KK"])
def test_conditionals_too_many_to_keep_are_recomputed(sharing):
    nodes, states = 70, 129
    assert nodes * states**2 > forest._MAX_KEPT
    case = random_case(
        random_forest(nodes, 0), states, batch=2, sharing=sharing, masks=True, forbid=True
    )
    actual, expected = (
        with_gradients(Subject("", compiled, 0.7), case) for compiled in (True, False)
    )
    assert_close(actual, expected, 1e-11)


@every(lambda subject: subject.exact and not subject.cyclic)
@both_layouts
def test_rounding_does_not_add_up_along_a_chain(subject, states):
    # With the same score for staying in any state, each edge is an independent choice.
    nodes, stay = 20_000 if subject.compiled else 600, 1.25
    unary = torch.full((1, nodes, states), 100.0)
    answer = subject(Case(Graph.chain(nodes), unary, stay * torch.eye(states)))
    if tau := subject.temperature:
        step = tau * math.log(math.exp(stay / tau) + states - 1)
        value = 100 * nodes + (nodes - 1) * step + tau * math.log(states)
        assert_close(answer.unary, torch.full_like(unary, 1 / states), 1e-6)
    else:
        value = 100 * nodes + (nodes - 1) * stay
    assert answer.value.item() == pytest.approx(value, rel=1e-6)


@every(lambda subject: subject.compiled and not subject.cyclic)
@both_layouts
@pytest.mark.parametrize("graph", [Graph.chain(3000), Graph.star(300)], ids=["chain", "star"])
def test_single_precision_follows_double_on_large_graphs(subject, states, graph):
    case = random_case(graph, states, batch=1)
    expected = with_gradients(subject, case)
    assert_consistent(case, Answer(*expected[:3]), subject.tol())
    assert_close(with_gradients(subject, case.to(torch.float32)), expected, 1e-4)


@both_layouts
@pytest.mark.parametrize(("batch", "nodes"), [(1, 100_001), (1000, 1001)])
def test_a_shared_gradient_stays_accurate_over_many_edges(states, batch, nodes):
    pairwise = torch.eye(states, requires_grad=True)
    value = Case(Graph.chain(nodes), torch.zeros(batch, nodes, states), pairwise).infer().value
    expected = pairwise.flatten().softmax(0).view_as(pairwise) * batch * (nodes - 1)
    assert_close(gradients(value, [pairwise])[0], expected, 1e-5)


@pytest.mark.parametrize("compiled", [True, False])
@both_layouts
def test_ties_go_to_the_lowest_state(compiled, states):
    scores, polytope = check_inputs(TREE, torch.zeros(2, 5, states), None)
    assert not Oracle(polytope, compiled=compiled).best(scores).labels.any()


@pytest.mark.parametrize("compiled", [True, False])
@both_layouts
def test_sweeps_stop_at_the_limit_and_resume_from_their_messages(compiled, states):
    case = random_case(states=states)
    scores, polytope = check_inputs(case.graph, case.unary, case.pairwise)
    oracle = Oracle(polytope, "regions", compiled=compiled)
    early = replace(oracle, limits=Limits(max_iter=2)).marginals(scores, 1.0)
    whole = oracle.marginals(scores, 1.0)
    resumed = oracle.marginals(scores, 1.0, early.progress.messages)
    assert early.progress.sweeps.tolist() == [2, 2, 2]
    assert (early.progress.gap > 1e-3).all()
    assert (early.value > whole.value).all()  # The dual bounds the optimum.
    assert (whole.progress.gap <= 1e-10).all()
    assert_close(resumed.progress.sweeps, whole.progress.sweeps - 2, 0)
    assert_close(resumed.unary, whole.unary, 0)
