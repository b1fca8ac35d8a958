import copy
import pickle
import re

import pytest
import torch

from gspen import GSPEN, Graph
from gspen.energies import MLP, Quadratic
from gspen.errors import InputError
from tests.problems import TREE, assert_close, noise_like, random_case, randomised


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.4, "entropy": "regions", "tol": 1e-2},
        {"temperature": 0, "solver": "frank-wolfe", "max_iter": 3},
    ],
)
def test_the_layer_infers_with_its_settings(options):
    def energy(beliefs, scores):
        return -(beliefs.unary * scores.context).sum((1, 2)).square()

    case = random_case(masks=True)
    context = noise_like(case.unary)
    layer = GSPEN(TREE, energy=energy, **options)
    actual = layer(*case.scores, case.mask, edge_mask=case.edge_mask, context=context)
    expected = case.infer(energy=energy, context=context, **options)
    assert_close((actual.value, actual.pairwise), (expected.value, expected.pairwise), 0)


def test_the_only_state_is_the_energys():
    assert not GSPEN(TREE).state_dict()
    layer = GSPEN(TREE, energy=Quadratic(5, 3))
    assert list(layer.state_dict()) == ["energy.weight", "energy.bias"]


def test_a_used_layer_survives_pickle_deepcopy_and_its_state_dict():
    case, labels = random_case(), torch.ones(3, 5)
    layer, restored = (GSPEN(TREE, energy=MLP(5, 3), margin=0.5).double() for _ in range(2))
    expected = randomised(layer).loss(*case.scores, labels)
    restored.load_state_dict(layer.state_dict())
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer), restored):
        assert_close(twin.loss(*case.scores, labels), expected, 0)


@pytest.mark.parametrize("loss", ["ssvm", "marginal"])
def test_training_the_energy_teaches_a_rule_that_the_scores_lack(loss):
    # The second label copies the first, and only the first has evidence.
    labels = torch.tensor([[0, 0], [1, 1]])
    unary = torch.zeros(2, 2, 2)
    unary[:, 0, 1] = torch.tensor([-4.0, 4.0])
    layer = GSPEN(Graph(2), energy=Quadratic(2), loss=loss)
    optimiser = torch.optim.SGD(layer.parameters(), lr=1)
    for _ in range(40):
        optimiser.zero_grad()
        layer.loss(unary, None, labels).backward()
        optimiser.step()
    assert_close(layer(unary).unary[:, 1, 1], torch.tensor([0.0, 1.0]), 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": 5}, "graph must be a gspen.Graph; got int"),
        ({"loss": "hinge"}, "loss must be one of 'ssvm', 'marginal'; got 'hinge'"),
        ({"margin": -1}, "margin must be a finite number, at least 0; got -1"),
        ({"loss": "marginal", "temperature": 0}, "loss 'marginal' needs a temperature above 0"),
        ({"loss": "marginal", "margin": 1}, "loss 'marginal' has no margin"),
        ({"solver": "frank-wolfe"}, "needs temperature=0"),
    ],
)
def test_bad_settings_are_an_error_at_construction(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        GSPEN(**{"graph": TREE, **options})


def test_an_unknown_reduction_is_an_error():
    with pytest.raises(InputError, match="reduction must be one of 'mean', 'sum', 'none'"):
        random_case().loss(torch.zeros(3, 5), "max")


def test_a_wrong_local_maximum_is_pushed_down_even_below_the_truth():
    # The scores lead the solver to state 0, but the energy has a higher, narrow peak at state 1.
    unary = torch.tensor([[[4.0, 0.0]]], requires_grad=True)
    head = GSPEN(Graph(1), energy=lambda beliefs, _: 9 * beliefs.unary[:, 0, 1] ** 8)
    assert head(unary).labels.item() == 0
    loss = head.loss(unary, None, torch.tensor([[1]]))
    assert loss == 0
    expected = unary.softmax(2) - torch.tensor([0.0, 1.0])
    torch.testing.assert_close(torch.autograd.grad(loss, unary)[0], expected)
