"""Every solver and loss on graphs with cycles."""

import pytest
import torch

import gspen
from gspen import Graph
from gspen.energies import MLP
from gspen.oracles import relaxation, sweeps
from tests import enumeration
from tests.oracles import references
from tests.oracles.test_sweeps import spin_glass
from tests.problems import HOUSE, assert_close, gradients, noise_like, random_case, randomised, ring
from tests.solvers.test_solvers import fields, of_all, of_nodes, slope

ENTROPIES = ("tree", "bethe", "regions")
SMOOTH = [
    {"solver": solver, "entropy": entropy, "temperature": 0.8}
    for solver in ("auto", "mirror-descent")
    for entropy in ENTROPIES
]
COLD = [
    {"solver": solver, "oracle": oracle, "temperature": 0}
    for solver in ("auto", "frank-wolfe", "mirror-descent")
    for oracle in ("auto", "lp", "ilp")
] + [{"solver": "mirror-descent", "entropy": e, "temperature": 0} for e in ENTROPIES[1:]]


def named(options):
    return "-".join(map(str, options.values()))


def every(settings):
    return pytest.mark.parametrize("options", settings, ids=named)


def objective(case, energy, beliefs, temperature, entropy="tree", **_):
    spread = references.entropy_of(case, beliefs, entropy)
    return enumeration.expected_score(case, beliefs) + energy(beliefs) + temperature * spread


def spy(monkeypatch, module, name):
    """The (problem, answer) of each call from now on."""
    calls, algorithm = [], getattr(module, name)

    def watched(problem, *rest):
        calls.append((problem, algorithm(problem, *rest)))
        return calls[-1][1]

    monkeypatch.setattr(module, name, watched)
    return calls


@every(SMOOTH + COLD)
@pytest.mark.parametrize("energy", [of_nodes, of_all])
def test_value_and_gap_belong_to_the_returned_beliefs(options, energy):
    case = random_case(HOUSE, 3, batch=2, sharing="EKK", masks=True, scale=0.7)
    result = case.infer(energy=energy, max_iter=4, **options)
    assert_close(result.value, objective(case, energy, result, **options), 1e-6)
    final = slope(case, energy, result)
    here = objective(final, lambda _: 0, result, **options)
    if temperature := options["temperature"]:
        best = references.smooth_optimum(final, temperature, options["entropy"]).value
        assert_close(result.gap, best - here, 1e-6)
    else:
        assert (result.gap >= enumeration.exact(final, 0).value - here - 1e-6).all()


@every(
    [{**settings, "loss": "marginal"} for settings in SMOOTH]
    + [{**settings, "loss": "ssvm", "margin": 1.0} for settings in SMOOTH + COLD]
)
@pytest.mark.parametrize("with_energy", [False, True])
def test_a_gradient_step_lowers_every_loss(options, with_energy):
    case = random_case(HOUSE, 2, batch=2, sharing="EKK", masks=True, forbid=True).tracked()
    energy = randomised(MLP(5, hidden=4)) if with_energy else None
    labels = torch.tensor([[0, 0, 0, 0, 0], [0, -100, 0, 0, -100]])

    def loss():
        return case.loss(labels, "sum", energy=energy, max_iter=5 if energy else None, **options)

    inputs, before = [*case.scores, *(energy.parameters() if energy else ())], loss()
    for table, gradient in zip(inputs, gradients(before, inputs), strict=True):
        assert gradient.isfinite().all()
        table.data -= 0.01 * gradient
    assert 0 <= loss() < before


@every(SMOOTH)
def test_gradients_through_the_steps_match_finite_differences(options):
    case = random_case(HOUSE, 3, batch=2, sharing="EKK", masks=True, scale=0.5).tracked()
    energy, step = randomised(MLP(5, 3, num_edges=6, hidden=4), 0.5), 1e-4

    def measure():
        layer = gspen.GSPEN(case.graph, energy=energy, max_iter=3, **options)
        result = layer(*case.scores, case.mask, edge_mask=case.edge_mask)
        return sum((t * noise_like(t)).sum() for t in (result.value, result.unary, result.pairwise))

    inputs = [*case.scores, energy.weight, energy.output]
    for table, gradient in zip(inputs, gradients(measure(), inputs), strict=True):
        direction, ends = noise_like(table, 1), []
        for move in (1, -2, 1):
            table.data += move * step * direction
            ends.append(measure())
        assert_close((gradient * direction).sum(), (ends[0] - ends[1]) / (2 * step), 1e-4)


@every([SMOOTH[0], SMOOTH[1], SMOOTH[3], COLD[0]])
def test_an_example_does_not_depend_on_its_batch(options):
    case = random_case(Graph.complete(6), 2, masks=True)
    case.unary[1, 0, 0] = -1e9
    together = fields(case.infer(energy=of_nodes, tol=1e-3, **options))
    for row in range(3):
        alone = fields(case[row : row + 1].infer(energy=of_nodes, tol=1e-3, **options))
        assert_close(alone, [field[row : row + 1] for field in together], 1e-8)


@pytest.mark.parametrize("entropy", ["tree", "regions"])
@pytest.mark.parametrize("strength", [0.1, 1, 10])
def test_auto_converges_on_a_concave_energy(entropy, strength):
    def energy(beliefs, _=None):
        return strength * of_nodes(beliefs)

    case = random_case(Graph.complete(5), 3, batch=4)
    result = case.infer(energy=energy, entropy=entropy, tol=1e-7)
    assert result.iterations.max() < 40
    expected = references.smooth_optimum(slope(case, energy, result), 1.0, entropy)
    assert_close(result.unary, expected.unary, 5e-3)


@pytest.mark.parametrize("solver", ["auto", "mirror-descent"])
def test_a_dense_graph_takes_few_sweeps_a_step_and_admits_what_is_left(solver, monkeypatch):
    case, calls = random_case(Graph.complete(16), 2, batch=4), spy(monkeypatch, sweeps, "marginals")
    with torch.no_grad():
        result = case.infer(energy=MLP(16), solver=solver, max_iter=5)
    assert max(answer.progress.sweeps.max() for _, answer in calls) == 250
    assert result.iterations.max() == 5
    # A new energy is a no-op, so all that is left to do is message passing.
    shortfall = (result.value - case.infer(max_iter=10_000).value).abs()
    assert shortfall.max() > 1e-4
    assert (result.gap >= shortfall - 1e-8).all()


@pytest.mark.parametrize("solver", ["auto", "mirror-descent"])
@pytest.mark.parametrize("loss", ["ssvm", "marginal"])
def test_gradients_are_finite_when_belief_propagation_oscillates(solver, loss):
    case, energy = spin_glass(batch=4).to(torch.float32).tracked(), randomised(MLP(8, hidden=4))
    options = {"energy": energy.float(), "entropy": "bethe", "solver": solver, "max_iter": 10}
    assert case.infer(**options).gap.max() > 0.01
    losses = case.loss(torch.zeros(4, 8, dtype=torch.long), loss=loss, **options)
    actual = gradients(losses, [*case.scores, *energy.parameters()])
    assert all(table.isfinite().all() for table in (losses, *actual))


def test_the_hinge_has_the_gradient_of_the_beliefs_that_the_solver_returned():
    case, options = random_case(Graph.complete(16), 2), {"energy": of_nodes, "max_iter": 3}
    labels, tracked = torch.zeros(3, 16, dtype=torch.long), case.tracked()
    (gradient,) = gradients(tracked.loss(labels, **options), [tracked.unary])
    assert_close(gradient[..., 1], case.infer(**options).unary[..., 1])


def test_a_belief_that_underflows_still_has_its_loss_and_gradient():
    case = random_case(ring(4), 2, batch=1)
    case.unary[0, 0, 0] = -200
    labels, case = torch.zeros(1, 4, dtype=torch.long), case.to(torch.float32).tracked()
    loss = case.loss(labels, loss="marginal")
    expected = -case.to(torch.float64).infer().unary[..., 0].log().sum(1)
    assert_close(
        (loss, *gradients(loss, case.scores)), (expected, *gradients(expected, case.scores)), 1e-3
    )


@every([SMOOTH[0], SMOOTH[3], COLD[0], COLD[3]])
def test_messages_carry_over_between_steps(options, monkeypatch):
    target = (sweeps, "marginals") if options["temperature"] else (relaxation, "best")
    calls = spy(monkeypatch, *target)
    random_case(HOUSE).infer(energy=of_nodes, max_iter=6, **options)
    assert len(calls) > 6
    assert all(problem.messages.any() for problem, _ in calls[4:])
