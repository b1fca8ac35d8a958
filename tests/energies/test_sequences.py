import pytest
import torch
from torch.nn import functional

from gspen import Graph, energies, infer
from gspen.energies.gradient import linearise
from gspen.errors import InputError
from gspen.regions import View
from tests.problems import assert_close, gradients, noise_like, randomised

KINDS = {
    "width 1": lambda **options: energies.Convolutional(3, width=1, hidden=6, **options),
    "width 4": lambda **options: energies.Convolutional(3, width=4, hidden=6, **options),
    "width 9": lambda **options: energies.Convolutional(3, width=9, hidden=6, **options),
    "pooled": lambda **options: energies.Pooled(3, hidden=6, **options),
}


@pytest.fixture(
    params=[(kind, with_scores) for kind in KINDS for with_scores in (False, True)], ids=str
)
def energy(request):
    kind, with_scores = request.param
    return randomised(KINDS[kind](with_scores=with_scores))


def views(lengths=(6, 2, 1)):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    scores = noise_like(torch.empty(*mask.shape, 3).double()) * mask[..., None]
    beliefs = noise_like(scores, 1).softmax(2) * mask[..., None]
    return View(beliefs.requires_grad_(), None, mask), View(scores, None, mask)


def test_the_closed_form_gradient_is_autograd_s(energy):
    beliefs, scores = views()
    value, gradient = linearise(energy, scores)(beliefs)
    assert_close(value, energy(beliefs, scores))
    assert_close(gradient.unary, gradients(energy(beliefs, scores), [beliefs.unary])[0])


@pytest.mark.parametrize("padding", [(0, 5), (3, 0), (2, 7)])
def test_padding_changes_nothing(energy, padding):
    unary, pairwise = views((6,))[1].unary, noise_like(torch.empty(3, 3).double())
    mask = functional.pad(torch.ones(1, 6, dtype=torch.bool), padding)
    padded = functional.pad(unary, (0, 0, *padding), value=torch.nan)
    actual = infer(Graph.chain(mask.shape[1]), padded, pairwise, mask=mask, energy=energy)
    expected = infer(Graph.chain(6), unary, pairwise, energy=energy)
    assert_close(actual.value, expected.value)
    assert_close(actual.unary[mask], expected.unary[0])


def test_convolutional_is_a_convolution():
    energy, (beliefs, scores) = randomised(energies.Convolutional(3, hidden=6)), views((7,))
    kernel = energy.weight.view(6, 5, 3).mT
    hidden = functional.conv1d(beliefs.unary.mT, kernel, energy.bias, padding=2)
    assert_close(energy(beliefs, scores), functional.softplus(hidden).sum(2) @ energy.output)


def test_pooled_ignores_the_order():
    energy, (beliefs, scores) = randomised(energies.Pooled(3)), views((7,))
    shuffled = View(beliefs.unary[:, [3, 0, 6, 1, 5, 2, 4]], None, beliefs.mask)
    assert_close(energy(shuffled, scores), energy(beliefs, scores))


def test_another_number_of_states_is_an_error(energy):
    with pytest.raises(InputError, match="was given 4 states"):
        infer(Graph.chain(3), torch.zeros(1, 3, 4), energy=energy)
