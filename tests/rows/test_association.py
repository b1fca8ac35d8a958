import numpy as np
import pytest
import torch

import gspen
from gspen.energies.labels import Cooccurrence
from gspen.regions import UNKNOWN
from gspen.rows.association import Association
from gspen.rows.model import LabelSetModel
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.training.examples import RowExamples
from gspen.training.model import StructuredModel


@pytest.mark.parametrize("seed", range(5))
def test_edges_set_the_odds_ratio_and_leave_each_label_s_probability(seed):
    torch.manual_seed(seed)
    graph = gspen.Graph(5, [(1, 0), (1, 2), (3, 2), (2, 4)])
    edges, odds = Association(graph).requires_grad_(False), 3 * torch.randn(6, 5)
    edges.strengths.normal_(std=0.7)
    unary = torch.stack([torch.zeros_like(odds), odds], 2)
    result = gspen.infer(graph, unary.double(), edges(odds).double())
    np.testing.assert_allclose(result.unary[..., 1], odds.sigmoid(), rtol=1e-4)
    ratios = (result.pairwise.log() * torch.tensor([[1, -1], [-1, 1]])).sum((2, 3))
    np.testing.assert_allclose(ratios, 8 * (edges.strengths / 2).tanh().expand(6, 4), atol=1e-4)


def test_the_kernel_s_scores_and_gradient_are_those_of_plain_torch_and_autograd():
    torch.manual_seed(0)
    edges, odds = Association(gspen.Graph.complete(4)), 8 * torch.randn(9, 4)
    edges.strengths.data.normal_()
    along = torch.randn(9, 6, 2, 2)
    answers = []
    for log_odds in (odds, odds.clone().requires_grad_()):
        tables = edges(log_odds)
        answers.append((tables, torch.autograd.grad(tables, edges.strengths, along)))
    torch.testing.assert_close(*answers, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("pairs", [[(1, 0), (1, 2), (3, 2)], [(0, 1), (1, 2), (2, 0)], []])
@pytest.mark.parametrize("states", [[0, 1], [0, 1, UNKNOWN]])
def test_the_edges_loss_and_its_gradient_are_those_of_inference(pairs, states):
    random, model = np.random.default_rng(0), LabelSetModel(gspen.Graph(5, pairs), None)
    for stage in LABEL_SET_RECIPES["default"].stages[:2]:
        model.grow(stage)
    strengths = model.edges.strengths
    strengths.data += torch.linspace(-0.4, 0.6, len(pairs))
    labels, log_odds = random.choice(np.int8(states), (9, 5)), random.normal(size=(9, 5), scale=2)
    batch = RowExamples(labels, np.ones(9, "f"), log_odds.astype("f")).batch(np.arange(9))
    losses = model.loss(batch), StructuredModel.loss(model, batch)
    torch.testing.assert_close(*losses)
    if pairs:
        gradients = (torch.autograd.grad(loss.sum(), strengths) for loss in losses)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_edges_stay_finite_for_certain_labels_and_the_strongest_ties():
    edges = Association(gspen.Graph.complete(4))
    edges.strengths.data = torch.tensor([1e3, -1e3, 0, 1e3, -1e3, 1e3])
    tables = edges(torch.tensor([[200.0, -200, 200, -200], [0, 0, 50, -50]]))
    tables.sum().backward()
    assert tables.isfinite().all()
    assert edges.strengths.grad.isfinite().all()


def test_the_energy_s_closed_form_gradient_is_that_of_its_value():
    torch.manual_seed(0)
    energy, graph, unary = Cooccurrence(4), gspen.Graph(4), torch.randn(5, 4, 2).double()
    plain = gspen.infer(graph, unary).unary
    torch.testing.assert_close(
        gspen.infer(graph, unary.float(), energy=energy).unary, plain.float()
    )
    for parameter in energy.double().parameters():
        parameter.data.normal_(std=0.5)
    closed, by_autograd = (
        gspen.infer(graph, unary, energy=each).unary for each in (energy, lambda *v: energy(*v))
    )
    torch.testing.assert_close(closed, by_autograd)
    assert (closed - plain).abs().max() > 0.05
