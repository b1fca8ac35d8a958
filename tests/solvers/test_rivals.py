from itertools import product

import numpy as np
import pytest
import torch

import gspen
from gspen import Graph, MultiLabelClassifier, SequenceTagger, energies
from gspen.errors import InputError
from gspen.losses import Loss
from gspen.losses.value import relaxed_f1
from gspen.solvers.infer import Result
from gspen.solvers.inputs import check_inputs
from gspen.solvers.objective import Objective
from gspen.solvers.settings import StageSettings
from tests.toys import chain_recipe, recipe, sentences, signs

CHAIN = Graph.chain(3)


def objective(solver, unary, pairwise, energy, graph=CHAIN, **settings):
    return Objective.of(
        *check_inputs(graph, unary, pairwise), StageSettings(solver=solver, **settings), energy
    )


def scores(seed=0):
    torch.manual_seed(seed)
    return torch.randn(20, 3, 3).double(), torch.randn(20, 2, 3, 3).double()


def test_a_new_nlstruct_is_struct_and_so_is_its_hinge():
    tables, labels = scores(), torch.randint(3, (20, 3))
    problem = objective("saddle-point", *tables, energies.MLP(3, 3, num_edges=2), temperature=0.0)
    assert Result(problem).labels.equal(gspen.infer(CHAIN, *tables, temperature=0).labels)
    expected = gspen.GSPEN(CHAIN, temperature=0, margin=1).loss(*tables, labels, reduction="none")
    possible = labels[..., None] == torch.arange(3)
    torch.testing.assert_close(Loss("ssvm", 1.0)(problem, possible), expected)


def test_the_saddle_finds_the_best_labelling_of_a_concave_top_by_enumeration():
    (unary, pairwise), weights = scores(1), 4 * torch.rand(3, 3).double() - 0.5

    def energy(outputs, _):
        edges = outputs.pairwise.sum((1, 2, 3)) / 2
        return (weights * outputs.unary - 0.1 * outputs.unary**2).sum((1, 2)) + edges

    paths = torch.tensor(list(product(range(3), repeat=3)))
    nodes = unary[:, range(3), paths]
    edges = pairwise[:, range(2), paths[:, :2], paths[:, 1:]].sum(2)
    values = ((1 + weights[range(3), paths]) * nodes - 0.1 * nodes**2).sum(2) + 1.5 * edges
    expected = paths[values.argmax(1)]
    actual = Result(objective("saddle-point", unary, pairwise, energy, max_iter=400)).labels
    plain = gspen.infer(CHAIN, unary, pairwise, temperature=0).labels
    assert (actual == expected).all(1).sum() >= 18 > (plain == expected).all(1).sum()


def test_dvn_takes_twenty_clipped_steps_up_its_value():
    torch.manual_seed(0)
    odds, energy = torch.randn(5, 4).double(), energies.MLP(4, hidden=3).double()
    torch.nn.init.normal_(energy.output)
    on = torch.zeros(5, 4).double()
    for _ in range(20):
        on.requires_grad_()
        top = torch.nn.functional.softplus(on @ energy.weight.T + energy.bias) @ energy.output
        (slope,) = torch.autograd.grad(((odds * on).sum(1) + top).sigmoid().sum(), on)
        on = (on + 0.5 * slope).clamp(0, 1).detach()
    unary = torch.stack([0 * odds, odds], 2)
    result = Result(objective("gradient-ascent", unary, None, energy, Graph(4)))
    torch.testing.assert_close(result.unary[..., 1], on)


def test_the_relaxed_f1_skips_unknown_labels_and_is_1_for_two_empty_sets():
    on, truth = torch.tensor([[0.5, 1, 1], [0, 0, 1]]), torch.tensor([[1.0, 0, 0], [0, 0, 0]])
    assert relaxed_f1(on, truth, torch.tensor([1, 1, 0])).tolist() == pytest.approx([0.4, 1])


@pytest.mark.parametrize("model", ["nlstruct", "dvn"])
def test_one_word_changes_the_model_which_keeps_known_labels_and_is_saved(model, tmp_path):
    (X, y), custom = signs(), recipe(energy={"learning_rate": 0.01})
    partly = np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)
    fitted = MultiLabelClassifier(model=model, recipe=custom, random_state=0).fit(X, partly)
    assert fitted.history_[-1]["model"] == model
    assert fitted.score(*signs(seed=1)) > 0.85
    known = np.where([1, 0, 0], 1 - y, np.nan)
    np.testing.assert_array_equal(fitted.predict_proba(X, known=known)[:, 0], 1 - y[:, 0])
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(
        gspen.load(tmp_path / "model").predict_proba(X), fitted.predict_proba(X)
    )


@pytest.mark.parametrize("model", ["nlstruct", "dvn"])
def test_the_default_recipe_learns(model):
    fitted = MultiLabelClassifier(model=model, random_state=0).fit(*signs(120))
    assert fitted.history_[-1]["model"] == model
    assert fitted.score(*signs(seed=1)) > 0.8


def test_nlstruct_tags_arrays_and_dvn_says_that_it_does_not():
    X, y = sentences(40)
    custom = chain_recipe(energy={"learning_rate": 0.001})
    assert (
        SequenceTagger(model="nlstruct", recipe=custom, random_state=0).fit(X, y).score(X, y) > 0.9
    )
    with pytest.raises(InputError, match="'dvn' is for label sets"):
        SequenceTagger(model="dvn").fit(X, y)


def test_the_baselines_solvers_are_not_for_infer_or_for_other_models():
    with pytest.raises(InputError, match="solver must be one of"):
        gspen.infer(CHAIN, *scores(), solver="saddle-point")
    with pytest.raises(InputError, match="not for model 'gspen'"):
        MultiLabelClassifier(recipe=recipe(energy={"solver": "saddle-point"})).fit(*signs())
