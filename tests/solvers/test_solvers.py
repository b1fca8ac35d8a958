"""The solvers against their definitions, with enumeration as the oracle."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize

from gspen import Graph, infer
from gspen.energies import MLP, Quadratic
from tests import enumeration
from tests.enumeration import Answer, entropy_of, exact, expected_score
from tests.problems import Case, assert_close, gradients, noise_like, random_case, randomised

SMOOTH = {
    "auto": {"temperature": 0.7},
    "auto-regions": {"temperature": 0.7, "entropy": "regions"},
    "mirror": {"temperature": 0.7, "solver": "mirror-descent"},
    "mirror-regions": {"temperature": 0.7, "solver": "mirror-descent", "entropy": "regions"},
    "mirror-cold": {"temperature": 0, "solver": "mirror-descent"},
}
SOLVERS = {
    **SMOOTH,
    "line-search": {"temperature": 0},
    "frank-wolfe": {"temperature": 0, "solver": "frank-wolfe"},
}
every_solver = pytest.mark.parametrize("options", SOLVERS.values(), ids=SOLVERS)
every_smooth_solver = pytest.mark.parametrize("options", SMOOTH.values(), ids=SMOOTH)
both_layouts = pytest.mark.parametrize("states", [2, 3])


def of_nodes(beliefs, scores=None):
    """A concave energy: each state should be used about once."""
    return -(beliefs.unary.sum(1) - 1.1).square().sum(1)


def of_all(beliefs, scores=None):
    return of_nodes(beliefs) - beliefs.pairwise.sum(1).square().sum((1, 2))


both_energies = pytest.mark.parametrize("energy", [of_nodes, of_all])


def slope(case, energy, beliefs):
    """g = θ + ∇T, as a case."""
    watched = Answer(
        None, *(t.detach().requires_grad_() for t in (beliefs.unary, beliefs.pairwise))
    )
    by_unary, by_pairwise = gradients(energy(watched), watched[1:])
    return case.scored(case.unary + by_unary, case.tables + by_pairwise)


def blend(first, a, second, b):
    """a·first + b·second, where both have -inf in the same places."""
    pairs = (first.unary, second.unary), (first.tables, second.tables)
    return first.scored(*((a * x + b * y).where(~y.isinf(), y) for x, y in pairs))


def objective(case, energy, beliefs, temperature, entropy="tree", **_):
    energy_value = energy(beliefs) * case.present[0].any(1)
    return (
        expected_score(case, beliefs)
        + energy_value
        + temperature * entropy_of(case, beliefs, entropy)
    )


def fields(result):
    names = "unary", "pairwise", "labels", "value", "gap", "iterations"
    return [getattr(result, name) for name in names]


@both_layouts
@both_energies
def test_frank_wolfe_follows_the_papers_algorithm(states, energy):
    case = random_case(states=states, masks=True, forbid=True)
    beliefs = exact(case, 0)
    for step in range(1, 8):
        vertex = exact(slope(case, energy, beliefs), 0)
        beliefs = Answer(*(p + (v - p) / step for p, v in zip(beliefs, vertex, strict=True)))
    result = case.infer(energy=energy, temperature=0, solver="frank-wolfe", max_iter=7, tol=0)
    assert result.iterations.max() == 7
    assert_close((result.unary, result.pairwise), beliefs[1:])


@both_energies
@pytest.mark.parametrize("temperature", [0, 0.3, 1.6])
@pytest.mark.parametrize("entropy", ["tree", "regions"])
def test_mirror_descent_follows_the_papers_algorithm(energy, temperature, entropy):
    case = random_case(masks=True, forbid=True)
    dual = blend(case, 0, case, 0)
    beliefs = enumeration.optimum(dual, 1, entropy)
    for step in range(1, 5):
        rate = min(1 / math.sqrt(step), 1 / temperature if temperature else math.inf)
        dual = blend(dual, 1 - rate * temperature, slope(case, energy, beliefs), rate)
        beliefs = enumeration.optimum(dual, 1, entropy)
    settings = {"temperature": temperature, "entropy": entropy, "max_iter": 4, "tol": 0}
    result = case.infer(energy=energy, solver="mirror-descent", **settings)
    assert_close((result.unary, result.pairwise), beliefs[1:], 1e-8)


@both_layouts
@both_energies
def test_auto_takes_damped_steps_and_refuses_those_that_fall(states, energy):
    case, refusals = random_case(states=states, batch=1, seed=1), 0
    dual, rate = case, 0.5
    for _ in range(4):
        beliefs = exact(dual, 0.3)
        trial = blend(dual, 1 - rate, slope(case, energy, beliefs), rate)
        if objective(case, energy, exact(trial, 0.3), 0.3) > objective(case, energy, beliefs, 0.3):
            dual, rate = trial, min(1.5 * rate, 1)
        else:
            rate, refusals = rate / 2, refusals + 1
    result = case.infer(energy=energy, temperature=0.3, max_iter=4, tol=0)
    assert refusals
    assert_close((result.unary, result.pairwise), exact(dual, 0.3)[1:])


def test_the_line_search_solves_one_quadratic_node_in_one_step():
    # F = p − 4·(p − 0.25)², whose peak is at p = 3/8.
    result = Case(Graph(1), torch.tensor([[[0.0, 1.0]]])).infer(
        energy=lambda beliefs, _: -4 * (beliefs.unary[:, 0, 1] - 0.25) ** 2, temperature=0
    )
    assert (result.unary[0, 0, 1], result.iterations, result.gap) == (3 / 8, 1, 0)


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_auto_never_lowers_an_objective_that_is_not_concave(temperature):
    case, energy = random_case(batch=16), randomised(MLP(5, 3, num_edges=4, hidden=8), 2)
    with torch.no_grad():
        values = [
            case.infer(energy=energy, temperature=temperature, max_iter=steps).value
            for steps in range(1, 10)
        ]
    assert (torch.stack(values).diff(dim=0) >= -1e-12).all()
    assert (values[-1] > values[0] + 0.1).any()


def scipy_maximum(case, energy, temperature, entropy="tree", **_):
    free, matrix, target = enumeration.local_polytope(case)
    assert free.all()

    def cost(entries):
        entries = torch.tensor(entries[None], requires_grad=True)
        beliefs = enumeration.unflatten(case, None, entries)
        value = objective(case, energy, beliefs, temperature, entropy)
        return -value.item(), -gradients(value, [entries])[0][0].numpy()

    actual = optimize.minimize(
        cost,
        np.linalg.lstsq(matrix, target, rcond=None)[0],
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * len(free),
        constraints=optimize.LinearConstraint(matrix, target, target),
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert actual.success
    return -actual.fun


@every_solver
@both_energies
def test_with_a_concave_energy_the_gap_bounds_the_distance_to_the_optimum(options, energy):
    case = random_case(Graph(3, [(1, 0), (1, 2)]), 2, batch=1, scale=0.5)
    best = scipy_maximum(case, energy, **options)
    for steps in (1, 3, 300):
        result = case.infer(energy=energy, max_iter=steps, **options)
        assert result.value - 1e-7 <= best <= result.value + result.gap + 1e-7
    assert best - result.value < (1e-7 if options["temperature"] else 1e-2)


@every_solver
@both_layouts
@both_energies
@pytest.mark.parametrize("steps", [2, 12])
def test_value_gap_and_labels_belong_to_the_returned_beliefs(options, states, energy, steps):
    case = random_case(states=states, masks=True, forbid=True, sharing="EKK")
    temperature, entropy = options["temperature"], options.get("entropy", "tree")
    for given in (case, case.tracked()):
        result = given.infer(energy=energy, max_iter=steps, tol=1e-3, **options)
        assert_close(result.value, objective(case, energy, result, **options), 1e-8)
        final = slope(case, energy, result)
        here = expected_score(final, result) + temperature * entropy_of(case, result, entropy)
        gap = enumeration.optimum(final, temperature, entropy).value - here
        assert_close(result.gap, gap, 1e-7)
        if temperature:  # At 0 they come from a search, which test_labels.py checks.
            assert_close(enumeration.score(final, result.labels), exact(final, 0).value)


@every_solver
@both_energies
@pytest.mark.parametrize("tracked", [False, True])
def test_each_example_stops_on_its_own(options, energy, tracked):
    case = random_case(batch=4, masks=True)
    case.unary[0] *= 30
    case.mask[3] = False
    case, tol = (case.tracked(), 1e-9) if tracked else (case, 1e-2)
    together = case.infer(energy=energy, tol=tol, **options)
    assert len(together.iterations.unique()) > 1
    converged = together.gap <= tol * together.value.abs().clamp_min(1)
    assert (converged | (together.iterations == 100)).all()
    for row in range(4):
        alone = case[row : row + 1].infer(energy=energy, tol=tol, **options)
        assert_close(fields(alone), [field[row : row + 1] for field in fields(together)], 1e-8)


@pytest.mark.parametrize("name", ["auto", "auto-regions", "line-search", "frank-wolfe"])
@pytest.mark.parametrize("kind", [MLP, Quadratic])
def test_a_fresh_energy_changes_nothing(name, kind):
    case, energy = random_case(masks=True, forbid=True), kind(5, 3, num_edges=4, with_scores=True)
    expected = fields(case.infer(**SOLVERS[name]))[:5]
    assert_close(fields(case.infer(energy=energy, **SOLVERS[name]))[:5], expected, 1e-8)
    with torch.no_grad():
        assert not case.infer(energy=energy, **SOLVERS[name]).iterations.any()


@every_smooth_solver
@pytest.mark.parametrize("kind", [MLP, Quadratic])
def test_a_fresh_energy_gets_a_gradient_through_the_beliefs(options, kind):
    energy = kind(5, 3)
    beliefs = random_case().infer(energy=energy, **options).unary
    (gradient,) = gradients(beliefs[..., 0], [energy.output if kind is MLP else energy.weight])
    assert gradient.abs().max() > 1e-2


@every_smooth_solver
@both_layouts
@pytest.mark.parametrize("closed_form", [True, False])
def test_gradients_through_the_steps_match_finite_differences(options, states, closed_form):
    case = random_case(states=states, batch=2, sharing="EKK", masks=True, forbid=True)
    module = randomised(MLP(5, states, num_edges=4, with_scores=True, hidden=4), 0.7)
    energy = module if closed_form else lambda beliefs, scores: module(beliefs, scores)

    def measure():
        result = case.infer(energy=energy, max_iter=3, **options)
        return sum((t * noise_like(t)).sum() for t in (result.value, result.unary, result.pairwise))

    case, step = case.tracked(), 1e-4
    inputs = [*case.scores, module.weight, module.score_weight, module.output]
    for table, gradient in zip(inputs, gradients(measure(), inputs), strict=True):
        direction, ends = noise_like(table, 1), []
        for move in (1, -2, 1):
            table.data += move * step * direction
            ends.append(measure())
        assert_close((gradient * direction).sum(), (ends[0] - ends[1]) / (2 * step), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("steps", [None, 30, 100])
@pytest.mark.parametrize("strength", [1, 10, 40])
def test_gradients_stay_right_when_steps_continue_past_convergence(dtype, steps, strength):
    # At the optimum logit(p) = θ − strength·(p − ½), which gives dp/dθ.
    unary = torch.zeros(41, 1, 2, dtype=dtype)
    unary[:, 0, 1] = torch.linspace(-2, 2, 41) + 0.01
    result = Case(Graph(1), unary.requires_grad_()).infer(
        energy=lambda beliefs, _: -strength / 2 * (beliefs.unary[:, 0, 1] - 0.5) ** 2,
        max_iter=steps,
    )
    on = result.unary[:, 0, 1]
    expected = 1 / (1 / (on * (1 - on)) + strength)
    assert_close(gradients(on, [unary])[0][:, 0, 1] / expected, torch.ones(41), 0.05)


@pytest.mark.parametrize("name", ["line-search", "frank-wolfe"])
def test_at_temperature_zero_the_gradient_of_the_value_holds_the_beliefs_fixed(name):
    case, weight = random_case().tracked(), torch.tensor(1.0, requires_grad=True)
    result = case.infer(energy=lambda beliefs, _: weight * of_nodes(beliefs), **SOLVERS[name])
    expected = result.unary, result.pairwise, of_nodes(result).sum()
    assert_close(gradients(result.value, [*case.scores, weight]), expected, 1e-6)


@every_solver
@both_layouts
def test_huge_scores_in_single_precision_give_the_best_labelling(options, states):
    case = random_case(states=states, scale=1e6, forbid=True).to(torch.float32).tracked()
    result = case.infer(energy=of_all, **options)
    assert_close(result.unary, exact(case, 0).unary, 1e-6)
    assert all(gradient.isfinite().all() for gradient in gradients(result.value, case.scores))


@every_solver
def test_empty_batches_and_wholly_masked_examples_are_zero(options):
    def mean_pooled(beliefs, scores):
        return 1 + of_all(beliefs) / beliefs.mask.sum(1)

    case = random_case(masks=True)
    case.mask[1] = False
    assert not any(f[1].any() for f in fields(case.infer(energy=mean_pooled, **options))[:5])
    for energy in (of_all, MLP(5, 3, num_edges=4)):
        assert [len(field) for field in fields(case[:0].infer(energy=energy, **options))] == [0] * 6


@pytest.mark.parametrize("coupling", [3.9, -3.99], ids=["plateau", "oscillation"])
def test_auto_is_quick_where_plain_iteration_barely_contracts(coupling):
    def energy(beliefs, scores):
        return coupling / 2 * (beliefs.unary[:, 0, 1] - 0.5) ** 2

    unary = torch.tensor([[[0.0, 0.01]]], dtype=torch.float64)
    result = infer(Graph(1), unary, energy=energy)
    on = optimize.brentq(lambda p: 0.01 + coupling * (p - 0.5) - math.log(p / (1 - p)), 0.4, 0.99)
    assert result.iterations.item() < 40  # It takes hundreds at a rate of 1.
    assert result.unary[0, 0, 1].item() == pytest.approx(on, abs=1e-3)
