"""Any callable is an energy, in any of autograd's modes."""

import math
import re

import pytest
import torch
from torch import nn

from gspen.energies import MLP
from gspen.errors import InputError
from tests.enumeration import exact
from tests.problems import assert_close, gradients, noise_like, random_case, randomised

every_mode = pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode], ids=lambda m: m.__name__
)


def total(table):
    return table.flatten(1).sum(1)


def linear_energies(case):
    """Energies that are linear in the beliefs, and the node and edge scores that each adds."""
    nodes, edges = noise_like(case.unary, 5), noise_like(case.tables, 6)
    layer = nn.Linear(case.unary[0].numel(), 1, bias=False, dtype=torch.float64)
    weights = layer.weight.detach().view(case.unary.shape[1:])
    return {
        "nodes": (lambda p, s: total(p.unary * nodes), nodes, 0),
        "edges": (lambda p, s: total(p.pairwise * edges), 0, edges),
        "scores": (
            lambda p, s: total(p.unary * s.unary) + total(p.pairwise * s.pairwise),
            case.unary,
            case.tables,
        ),
        "context": (lambda p, s: total(p.unary * s.context), noise_like(case.unary), 0),
        "mask": (lambda p, s: total(p.unary[..., 0] * (p.mask & s.mask)), torch.eye(3)[0], 0),
        "module": (lambda p, s: layer(p.unary.flatten(1))[:, 0], weights, 0),
        "list": (lambda p, s: total(torch.stack([p.unary, nodes]).prod(0)), nodes, 0),
        "constant": (lambda p, s: torch.zeros(len(p.unary), dtype=torch.long), 0, 0),
        "ignores beliefs": (lambda p, s: 0 * total(s.unary), 0, 0),
    }


@every_mode
@pytest.mark.parametrize("name", linear_energies(random_case()))
@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "mirror-descent"}, {"temperature": 0}],
    ids=["auto", "mirror", "line-search"],
)
def test_a_linear_energy_acts_as_added_scores(mode, name, options):
    with mode():
        case = random_case(masks=True, forbid=True, sharing="KK").tracked()
        energy, nodes, edges = linear_energies(case)[name]
        result = case.infer(energy=energy, context=noise_like(case.unary), **options)
    with torch.no_grad():
        summed = case.scored(case.unary + nodes, case.tables + edges)
        expected = exact(summed, options.get("temperature", 1))
    assert_close((result.value, result.unary, result.pairwise), expected)
    assert result.value.requires_grad == (mode is torch.enable_grad)


@every_mode
@pytest.mark.parametrize("entropy", ["tree", "regions"])
def test_a_built_in_energy_gives_the_same_behind_a_plain_function(mode, entropy):
    with mode():
        case = random_case(masks=True)
        energy = randomised(MLP(5, 3, num_edges=4, with_scores=True))
        direct, wrapped = (
            case.infer(energy=form, entropy=entropy) for form in (energy, lambda *a: energy(*a))
        )
    assert_close((wrapped.value, wrapped.pairwise), (direct.value, direct.pairwise), 1e-8)


def test_an_autograd_function_may_save_scores_made_in_inference_mode():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, beliefs, weights):
            ctx.save_for_backward(weights)
            return beliefs * weights

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0], None

    def energy(p, s):
        return total(Product.apply(p.unary, s.unary) + Product.apply(p.unary, s.context))

    with torch.inference_mode():
        case = random_case()
        actual = case.infer(energy=energy, context=case.unary).unary
    assert_close(actual, exact(case.scored(3 * case.unary, case.pairwise)).unary)


def test_masked_and_forbidden_entries_read_as_zero():
    case, seen = random_case(masks=True, forbid=True), []
    case.infer(energy=lambda *views: seen.append(views) or total(views[0].unary))
    for beliefs, scores in seen:
        assert_close(scores.unary, case.unary.nan_to_num(0, 0, 0), 0)
        assert_close(scores.pairwise, case.pairwise.nan_to_num(0, 0, 0), 0)
        assert not beliefs.unary[~case.unary.isfinite()].any()
        assert not beliefs.pairwise[~case.pairwise.isfinite()].any()
        assert beliefs.mask.equal(case.mask)
    assert seen


@pytest.mark.parametrize("source", ["closure", "context"])
def test_gradients_reach_what_only_the_energy_reads(source):
    case = random_case()
    bonus = noise_like(case.unary).requires_grad_()
    actual = case.infer(
        energy=lambda p, s: total(p.unary * (bonus if s.context is None else s.context)),
        context=bonus if source == "context" else None,
    )
    expected = exact(case.scored(case.unary + bonus, case.pairwise))
    assert_close(*(gradients(answer.unary.square(), [bonus]) for answer in (actual, expected)))


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("entropy", ["tree", "regions"])
def test_an_infinite_slope_at_masked_or_forbidden_entries_does_no_harm(states, entropy):
    case = random_case(states=states, masks=True)
    case.unary[:, 4, 0] = case.pairwise[:, 0, 0, 1] = -math.inf

    def outcome(floor):
        def energy(beliefs, _):
            tables = beliefs.unary, beliefs.pairwise
            return 0.1 * sum(total((table + floor).sqrt()) for table in tables)

        tracked = case.tracked()
        beliefs = tracked.infer(energy=energy, entropy=entropy, max_iter=3).unary
        return beliefs, *gradients(beliefs.square(), tracked.scores)

    assert_close(outcome(0), outcome(1e-30), 1e-7)


@pytest.mark.parametrize("built_in", [True, False])
def test_autocast_leaves_results_in_single_precision(built_in):
    case = random_case().to(torch.float32).tracked()
    module = randomised(MLP(5, 3) if built_in else nn.Linear(15, 1)).float()
    energy = module if built_in else lambda p, _: module(p.unary.flatten(1))[:, 0].tanh()

    def outcome():
        result = case.infer(energy=energy)
        return result.unary, result.value, result.unary.square().sum()

    expected = outcome()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        actual = outcome()
    assert {tensor.dtype for tensor in actual} == {torch.float32}
    actual, expected = ((*o, *gradients(o[2], [module.weight])) for o in (actual, expected))
    assert_close(actual, expected, 0 if built_in else 2e-2)


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        ("mlp", "energy must be a function or a module instance; got 'mlp'"),
        (MLP, "energy must be a function or a module instance; got <class"),
        (lambda p, s: p.unary.sum(), "one number per example, shape [3]; got shape []"),
        (lambda p, s: p.unary[:, 0, :1], "one number per example, shape [3]; got shape [3, 1]"),
        (lambda p, s: 0.0, "one number per example, shape [3]; got float"),
        (lambda p, s: torch.tensor([0, math.nan, 0]), "the energy is nan for example 1"),
        (lambda p, s: torch.tensor([0, 0, -math.inf]), "the energy is -inf for example 2"),
        (lambda p, s: total((0 * p.unary).sqrt()), "gradient is not finite for example 0"),
    ],
)
def test_a_faulty_energy_is_an_error_that_names_the_cause(energy, message):
    with pytest.raises(InputError, match=re.escape(message)):
        random_case().infer(energy=energy)
