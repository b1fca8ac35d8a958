import re

import pytest
import torch
from torch.nn.functional import softplus

from gspen.energies import MLP, Quadratic
from gspen.energies.gradient import linearise
from gspen.errors import InputError
from gspen.regions import View
from tests.problems import assert_close, gradients, random_case, randomised

both_kinds = pytest.mark.parametrize("kind", [MLP, Quadratic])


@pytest.fixture(
    params=[
        {"num_states": states, "num_edges": edges, "with_scores": with_scores}
        for states in (2, 3)
        for edges in (0, 4)
        for with_scores in (False, True)
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def options(request):
    return request.param


def view(states, seed):
    case = random_case(states=states, seed=seed).tracked()
    return View(case.unary, lambda: case.pairwise, case.present[0])


@both_kinds
def test_a_new_or_reset_energy_is_zero(kind, options):
    beliefs, scores = view(options["num_states"], 0), view(options["num_states"], 1)
    used = randomised(kind(5, **options))
    assert used(beliefs, scores).all()
    used.reset_parameters()
    for energy in (kind(5, **options), used):
        assert energy(beliefs, scores).tolist() == [0, 0, 0]


@both_kinds
def test_the_value_follows_the_documented_formula(kind, options):
    energy, binary = randomised(kind(5, **options)), options["num_states"] == 2
    beliefs, scores = view(options["num_states"], 0), view(options["num_states"], 1)
    p = [beliefs.unary[..., 1] if binary else beliefs.unary, beliefs.pairwise]
    s = [scores.unary.diff(dim=2) if binary else scores.unary, scores.pairwise]
    parts = 2 if options["num_edges"] else 1
    p, s = (torch.cat([table.flatten(1) for table in tables[:parts]], 1) for tables in (p, s))
    offset = energy.bias + (s @ energy.score_weight.T if options["with_scores"] else 0)
    if kind is MLP:
        expected = softplus(p @ energy.weight.T + offset) @ energy.output
    else:
        expected = torch.einsum("bi,ij,bj->b", p, energy.weight, p) / 2 + (p * offset).sum(1)
    assert_close(energy(beliefs, scores), expected)


@both_kinds
def test_the_closed_form_gradient_and_its_derivatives_match_autograd(kind, options):
    energy = randomised(kind(5, **options))
    beliefs, scores = view(options["num_states"], 0), view(options["num_states"], 1)
    tables = [beliefs.unary, beliefs.pairwise][: 2 if options["num_edges"] else 1]
    inputs = [*tables, scores.unary, scores.pairwise, *energy.parameters()]

    value, gradient = linearise(energy, scores)(beliefs)
    actual = [table for table in (gradient.unary, gradient.pairwise) if table is not None]
    expected = torch.autograd.grad(energy(beliefs, scores).sum(), tables, create_graph=True)
    assert_close([value, *actual], [energy(beliefs, scores), *expected])
    squares = (sum(table.square().sum() for table in group) for group in (actual, expected))
    assert_close(*(gradients(total, inputs) for total in squares))


def test_a_subclass_or_hook_that_changes_the_value_changes_the_gradient():
    class Doubled(MLP):
        def forward(self, beliefs, scores):
            return 2 * super().forward(beliefs, scores)

    plain, hooked, doubled = (randomised(kind(5)) for kind in (MLP, MLP, Doubled))
    hooked.register_forward_hook(lambda module, inputs, value: 2 * value)
    beliefs, scores = view(2, 0), view(2, 1)
    expected = 2 * linearise(plain, scores)(beliefs)[1].unary
    for energy in (hooked, doubled):
        assert_close(linearise(energy, scores)(beliefs)[1].unary, expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MLP(0), "num_nodes must be a whole number"),
        (lambda: MLP(5, 3, hidden=0), "hidden must be a whole number"),
        (lambda: Quadratic(5, 3, num_edges=-1), "num_edges must be a whole number, at least 0"),
        (lambda: MLP(4, 3), "was given 5 nodes of 3 states"),
        (lambda: Quadratic(5, with_scores=True), "was given 5 nodes of 3 states"),
        (lambda: MLP(5, 3, num_edges=2), "was given 5 nodes of 3 states and 4 edges"),
    ],
)
def test_a_wrong_size_is_an_error(build, message):
    with pytest.raises(InputError, match=re.escape(message)):
        random_case().infer(energy=build())
