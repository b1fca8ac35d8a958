"""A second derivative is right, or else an error."""

import pytest
import torch
import torchcrf
from torch.autograd import forward_ad, gradgradcheck
from torch.autograd.functional import hessian

import gspen
from gspen.energies import MLP
from gspen.oracles import Oracle
from gspen.solvers.inputs import check_inputs
from tests.enumeration import exact
from tests.problems import HOUSE, TREE, assert_close, noise_like, random_case, randomised

NAMES = ("start_transitions", "transitions", "end_transitions")


def crf_hessian(crf, emissions, tags, mask):
    def log_likelihood(emissions, *tables):
        parameters = dict(zip(NAMES, tables, strict=True))
        return torch.func.functional_call(crf, parameters, (emissions, tags, mask))

    return hessian(log_likelihood, (emissions, *(getattr(crf, name).detach() for name in NAMES)))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_a_crfs_hessian_is_pytorch_crfs(batch_first, masked):
    ours, peer = (randomised(kind(3, batch_first), 1.0) for kind in (gspen.CRF, torchcrf.CRF))
    peer.load_state_dict(ours.state_dict())
    tags = torch.tensor([[0, 2, 1, 1], [1, 0, 0, 2]])
    inputs = (
        noise_like(torch.zeros(2, 4, 3).double()),
        tags,
        torch.arange(4) < torch.tensor([[4], [2]]),
    )
    emissions, tags, mask = (tensor if batch_first else tensor.transpose(0, 1) for tensor in inputs)
    actual, expected = (
        crf_hessian(crf, emissions, tags, mask if masked else None) for crf in (ours, peer)
    )
    assert expected[0][0].abs().max() > 0.1
    assert_close(actual, expected)


def test_a_gradient_penalty_trains_a_crf_as_it_does_pytorch_crf():
    tags, actual = torch.tensor([[0, 1], [2, 1], [1, 0]]), []
    for kind in (gspen.CRF, torchcrf.CRF):
        torch.manual_seed(0)
        crf, network, inputs = kind(3), torch.nn.Linear(4, 3), torch.randn(3, 2, 4)
        crf.load_state_dict({name: noise_like(getattr(crf, name)) for name in NAMES})
        loss = -crf(network(inputs.requires_grad_()), tags)
        (slope,) = torch.autograd.grad(loss, inputs, create_graph=True)
        slope.square().sum().backward()
        actual.append((network.weight.grad, crf.transitions.grad))
    assert_close(*actual, 1e-5)


@pytest.mark.parametrize("unknown", [False, True])
def test_schemes_holes_and_unknown_tags_agree_with_finite_differences(unknown):
    crf = randomised(gspen.CRF(3, True, tag_names=["O", "B-X", "I-X"], scheme="BIO"))
    tags = torch.tensor([[1, -100, 2, 0], [0, 1, -100 if unknown else 2, 0], [0, 0, 0, 0]])
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]])
    emissions = noise_like(torch.zeros(3, 4, 3).double()).requires_grad_()

    def slope(create_graph):
        return torch.autograd.grad(crf(emissions, tags, mask), emissions, create_graph=create_graph)

    assert_close(slope(True), slope(False))
    assert gradgradcheck(lambda scores: crf(scores, tags, mask, "none"), emissions)
    assert gradgradcheck(lambda scores: crf.marginals(scores, mask), emissions, fast_mode=True)


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("field", ["value", "unary", "pairwise"])
def test_on_a_forest_they_are_those_of_enumeration(states, field):
    case = random_case(TREE, states, batch=1, sharing="KK", forbid=states == 3)

    def second(solve):
        def total(*scores):
            output = getattr(solve(case.scored(*scores)), field)
            return (output * noise_like(output)).sum()

        return hessian(total, case.scores)

    actual = second(lambda case: case.infer(temperature=0.7))
    assert_close(actual, second(lambda case: exact(case, 0.7)))


def test_they_pass_through_a_solvers_steps_on_a_forest():
    case, energy = random_case(batch=1).tracked(), randomised(MLP(5, 3, hidden=4))

    def beliefs(*scores):
        return case.scored(*scores).infer(energy=energy, max_iter=2).unary

    assert gradgradcheck(beliefs, case.scores, fast_mode=True)


def in_plain_torch(case):
    scores, polytope = check_inputs(case.graph, *case.scores)
    return Oracle(polytope, compiled=False).marginals(scores, 1.0)


ENERGY = randomised(MLP(5, 3, hidden=4))
LABELS = torch.zeros(1, 5, dtype=torch.long)
WITHOUT = {
    "cycles, value": (HOUSE, lambda case: case.infer().value),
    "cycles, beliefs": (HOUSE, lambda case: case.infer().unary[..., 0]),
    "plain torch, value": (HOUSE, lambda case: in_plain_torch(case).value),
    "plain torch, beliefs": (HOUSE, lambda case: in_plain_torch(case).unary[..., 0]),
    "regions": (TREE, lambda case: case.infer(entropy="regions").value),
    "ssvm": (TREE, lambda case: case.loss(LABELS, energy=ENERGY, max_iter=3)),
    "cold value": (TREE, lambda case: case.infer(energy=ENERGY, temperature=0, max_iter=3).value),
}


@pytest.mark.parametrize("name", WITHOUT)
def test_elsewhere_they_are_an_error(name):
    graph, output = WITHOUT[name]
    case = random_case(graph, batch=1)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        hessian(lambda unary: output(case.scored(unary, case.pairwise)).sum(), case.unary)

    case = case.tracked()
    expected = torch.autograd.grad(output(case).sum(), case.unary)
    (slope,) = torch.autograd.grad(output(case).sum(), case.unary, create_graph=True)
    assert_close((slope,), expected)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(slope.square().sum(), case.pairwise, allow_unused=True)


@pytest.mark.parametrize("graph", [TREE, HOUSE])
def test_forward_mode_does_not_lose_its_tangent_in_a_kernel(graph):
    case = random_case(graph)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        case.scored(forward_ad.make_dual(case.unary, case.unary), case.pairwise).infer()


def test_a_crf_trains_on_emissions_that_were_made_in_inference_mode():
    with torch.inference_mode():
        emissions = torch.randn(5, 2, 3)
    crf = gspen.CRF(3)
    crf(emissions, torch.zeros(5, 2, dtype=torch.long)).backward()
    assert crf.transitions.grad.any()
