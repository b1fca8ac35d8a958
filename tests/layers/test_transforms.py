"""Under torch.func: what autograd and a loop give eagerly, or the cause."""

import math

import pytest
import torch
import torchcrf
from torch import func
from torch.autograd.functional import hessian

import gspen
from tests.layers.tool_cases import Calls, batch, every_call, layer, weighted_total
from tests.problems import HOUSE, TREE, assert_close, gradients, noise_like, random_case, randomised

OPTIONS = [{}, {"batch_first": False}, {"margin": 0.5}, {"loss": "marginal"}]


def parameters_of(module):
    return {name: parameter.detach() for name, parameter in module.named_parameters()}


def with_energy():
    return layer(energy=gspen.energies.Pooled(5, hidden=4), max_iter=2)


def likelihood_and_tags(crf, emissions, tags, mask):
    return (
        crf(emissions, tags, mask),
        crf.marginals(emissions, mask),
        crf.best_tags(emissions, mask),
    )


def assert_grad_is_autograd_s(model, emissions, *others):
    def total(parameters, emissions):
        outputs = func.functional_call(model, parameters, (emissions, *others))
        return weighted_total(outputs), outputs

    slopes, outputs = func.grad(total, (0, 1), has_aux=True)(parameters_of(model), emissions)
    expected = model(emissions.requires_grad_(), *others)
    assert_close(outputs, expected)
    inputs = [*model.parameters(), emissions]
    assert_close((*slopes[0].values(), slopes[1]), gradients(weighted_total(expected), inputs))


@pytest.mark.parametrize("options", OPTIONS)
def test_grad_of_every_call_is_autograd_s(options):
    crf = layer(**options)
    assert_grad_is_autograd_s(Calls(crf, every_call), *batch(4, 6, crf.batch_first))


@pytest.mark.parametrize("options", OPTIONS)
def test_jvp_of_every_call_is_autograd_s(options):
    def total(parameters, emissions):
        return weighted_total(func.functional_call(model, parameters, (emissions, *others)))

    model = Calls(crf := layer(**options), every_call)
    emissions, *others = batch(4, 6, crf.batch_first)
    parameters, emissions = parameters_of(model), emissions.contiguous()
    directions = {name: noise_like(x) for name, x in parameters.items()}, noise_like(emissions)
    _, slope = func.jvp(total, (parameters, emissions), directions)
    inputs = [*model.parameters(), emissions.requires_grad_()]
    expected = gradients(weighted_total(model(emissions, *others)), inputs)
    assert_close(slope, sum((x * noise_like(x)).sum() for x in expected))


def test_grad_passes_through_an_energy():
    assert_grad_is_autograd_s(Calls(with_energy(), likelihood_and_tags), *batch())


def per_sample_gradients(crf, *inputs):
    def likelihood(parameters, *sample):
        return func.functional_call(crf, parameters, tuple(tensor[None] for tensor in sample))

    return func.vmap(func.grad(likelihood), (None, 0, 0, 0))(parameters_of(crf), *inputs)


@pytest.mark.parametrize("new_crf", [layer, with_energy])
def test_per_sample_gradients_are_those_of_a_loop(new_crf):
    crf, inputs = new_crf(), batch()
    actual = per_sample_gradients(crf, *inputs)
    for row in range(3):
        expected = gradients(crf(*(tensor[row, None] for tensor in inputs)), crf.parameters())
        assert_close([slopes[row] for slopes in actual.values()], list(expected))


def test_no_samples_have_no_gradients():
    slopes = per_sample_gradients(layer(), *(tensor[:0] for tensor in batch()))
    assert slopes["transitions"].shape == (0, 5, 5)


def test_per_sample_gradients_compile_and_keep_their_checks():
    crf, (emissions, tags, mask) = layer(), batch(2, 1)
    compiled = torch.compile(per_sample_gradients, backend="aot_eager", fullgraph=True)
    expected = per_sample_gradients(crf, emissions, tags, mask)
    assert_close(compiled(crf, emissions, tags, mask), expected)
    with pytest.raises(gspen.InputError, match=r"tags\[0, 0\] is 9"):
        compiled(crf, emissions, torch.full_like(tags, 9), mask)


@pytest.mark.parametrize("new_crf", [layer, with_energy])
def test_an_ensemble_gives_and_trains_what_its_members_do(new_crf):
    members = [randomised(Calls(new_crf(), likelihood_and_tags), scale) for scale in (0.5, -1)]
    (stacked, _), inputs = func.stack_module_state(members), batch()
    outputs = func.vmap(lambda state: func.functional_call(members[0], state, inputs))(stacked)
    slopes = gradients(outputs[0], stacked.values())
    for row, member in enumerate(members):
        expected = member(*inputs)
        assert_close([output[row] for output in outputs], list(expected))
        assert_close(tuple(x[row] for x in slopes), gradients(expected[0], member.parameters()))


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_a_hessian_in_any_mode_is_pytorch_crf_s(outer, inner):
    ours, peer = (randomised(kind(3), 1.0) for kind in (gspen.CRF, torchcrf.CRF))
    emissions, tags = (
        noise_like(torch.zeros(3, 2, 3).double()),
        torch.tensor([[0, 1], [2, 1], [1, 0]]),
    )
    mask = torch.tensor([[1, 1], [1, 1], [1, 0]]).bool()
    expected = hessian(lambda scores: peer(scores, tags, mask), emissions)
    assert_close(outer(inner(ours))(emissions, tags, mask), expected)


def grad_of_grad(function):
    return func.grad(lambda *inputs: func.grad(function)(*inputs).square().sum())


@pytest.mark.parametrize("shape", [(2, 0), (0, 3)])
@pytest.mark.parametrize("transform", [func.grad, grad_of_grad])
def test_nothing_to_tag_has_no_gradient(shape, transform):
    emissions, tags = torch.zeros(*shape, 5), torch.zeros(shape, dtype=torch.long)
    assert transform(layer())(emissions, tags).shape == emissions.shape


@pytest.mark.parametrize("new_crf", [layer, with_energy])
def test_bad_input_is_named(new_crf):
    emissions, tags, mask = batch()
    emissions[0, 0, 1] = math.inf
    with pytest.raises(gspen.InputError, match=r"emissions\[0, 0, 1\] is \+inf"):
        per_sample_gradients(new_crf(), emissions, tags, mask)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="tolist may not work under torch.func")
def test_decode_works_beside_a_gradient():
    crf, (emissions, tags, mask), decoded = layer(False), batch(batch_first=False), []
    func.grad(lambda x: decoded.extend(crf.decode(x, mask)) or crf(x, tags, mask))(emissions)
    assert decoded == crf.decode(emissions, mask)


@pytest.mark.parametrize(("method", "arguments"), [("decode", ()), ("topk", (2,)), ("sample", ())])
def test_lists_are_an_error_under_vmap(method, arguments):
    call = getattr(layer(), method)
    with pytest.raises(RuntimeError, match=f"CRF.{method} returns lists.*best_tags"):
        func.vmap(lambda x: call(x, *arguments))(torch.zeros(2, 1, 3, 5))


FIELDS = "unary", "pairwise", "labels", "score", "value", "gap", "iterations"


@pytest.mark.parametrize("graph", [TREE, HOUSE])
@pytest.mark.parametrize("temperature", [0, 1])
def test_every_field_of_a_result_and_the_loss_pass_through_grad(graph, temperature):
    def outputs(head, unary, labels, mask):
        result = head(unary, case.pairwise, mask)
        loss = head.loss(unary, case.pairwise, labels, mask)
        return loss, *(getattr(result, field) for field in FIELDS)

    case, energy = random_case(graph, batch=2), randomised(gspen.energies.MLP(5, 3, hidden=4))
    head = gspen.GSPEN(graph, energy=energy, temperature=temperature, max_iter=2)
    labels = torch.tensor([[0, 1, 2, -100, 0], [2, 2, 1, 0, 0]])
    assert_grad_is_autograd_s(Calls(head, outputs), case.unary, labels, labels != 1)


def test_a_field_is_of_the_scores_as_they_were():
    def beliefs(unary):
        result = gspen.infer(TREE, scores := unary.clone())
        scores.zero_()
        return result.unary

    unary = random_case().unary
    assert_close(func.vmap(beliefs)(unary[None])[0], unary.softmax(2))


def test_vmap_and_second_derivatives_reach_potts_weights():
    def log_z(weight):
        return gspen.infer(TREE, unary, gspen.Potts(weight)).value.sum()

    unary, weights = random_case().unary, torch.tensor([0.5, -1.0]).double()
    expected = torch.stack([hessian(log_z, weight) for weight in weights])
    assert_close(func.vmap(func.jacrev(func.jacrev(log_z)))(weights), expected)


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (func.jacfwd, {}, "forward-mode derivatives only for a CRF"),
        (lambda f: func.jacrev(func.jacrev(f)), {}, "no second derivatives"),
        (func.grad, {"energy": lambda p, _: p.unary.sum((1, 2))}, "only the energies of gspen"),
    ],
)
def test_what_inference_cannot_do_is_an_error(transform, options, message):
    case = random_case(HOUSE, batch=1)
    with pytest.raises(RuntimeError, match=message):
        transform(lambda x: gspen.infer(HOUSE, x, case.pairwise, **options).value.sum())(case.unary)
