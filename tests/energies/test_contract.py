"""What every built-in energy promises. A new one is tested here as soon as its file exists."""

import json
from dataclasses import replace

import pytest
import torch

from gspen import Graph, infer
from gspen.energies.base import built_in_energies
from gspen.energies.documents import NUM_RELATIONS
from gspen.energies.gradient import linearise
from gspen.regions import View
from tests.problems import assert_close, gradients, noise_like, random_case, randomised

GRAPH = Graph.chain(5)
MASK = torch.arange(5) < torch.tensor([[5], [3], [1]])
SIZES = {"num_nodes": 5, "hidden": 8, "width": 3}
OPTIONS = [
    {"num_states": states, "num_edges": edges, "with_scores": with_scores}
    for states in (2, 3)
    for edges in (0, GRAPH.num_edges)
    for with_scores in (False, True)
]


def variants():
    """Each energy with each combination of the options that it takes."""
    distinct = {}
    for name, kind in built_in_energies().items():
        for options in OPTIONS:
            if kind.needs == "log-odds" and options["num_states"] != 2:
                continue
            taken = {key: value for key, value in options.items() if key in kind.argument_names()}
            label = "-".join([name, *(f"{key}={value}" for key, value in taken.items())])
            distinct.setdefault(label, (kind, options))
    return [pytest.param(*variant, id=label) for label, variant in distinct.items()]


every_energy = pytest.mark.parametrize(("kind", "options"), variants())


def build(kind, options):
    torch.manual_seed(0)
    offered = SIZES | options
    return kind(**{key: offered[key] for key in kind.argument_names() if key in offered}).double()


def context_for(kind):
    """For "mentions": tokens of one parity form a group under every relation, and have a class."""
    if kind.needs != "mentions":
        return None
    return (torch.arange(5) % 2 * MASK)[..., None].repeat(1, 1, NUM_RELATIONS + 1)


def views(kind, options):
    """Beliefs and scores, which are 0 under the mask."""
    case = random_case(GRAPH, options["num_states"])
    nodes, edges = replace(case, mask=MASK).present

    def view(unary, pairwise, context):
        unary = (unary * nodes[..., None]).requires_grad_()
        pairwise = (pairwise * edges[..., None, None]).requires_grad_()
        links = GRAPH.edges.expand(len(MASK), -1, -1), edges
        return View(unary, lambda: pairwise, MASK, context, lambda: links)

    joint = noise_like(case.pairwise, 1).flatten(2).softmax(2).view_as(case.pairwise)
    beliefs = view(noise_like(case.unary, 1).softmax(2), joint, None)
    return beliefs, view(case.unary, case.pairwise, context_for(kind))


def test_the_energies_that_model_files_name_are_found():
    released = {"convolutional", "cooccurrence", "document", "mlp", "pooled", "quadratic"}
    assert released <= set(built_in_energies())


@every_energy
def test_a_new_energy_changes_no_inference(kind, options):
    energy = build(kind, options)
    assert not energy(*views(kind, options)).any()

    case = random_case(GRAPH, options["num_states"])
    expected = infer(GRAPH, *case.scores, mask=MASK)
    result = infer(GRAPH, *case.scores, mask=MASK, energy=energy, context=context_for(kind))
    assert_close([result.value, result.unary], [expected.value, expected.unary])


@every_energy
def test_a_new_energy_has_a_gradient_to_learn_from(kind, options):
    energy = build(kind, options)
    value = energy(*views(kind, options))
    assert any(gradient.any() for gradient in gradients(value, energy.parameters()))


@every_energy
@pytest.mark.parametrize("tracked", [False, True], ids=["predicting", "training"])
def test_the_closed_form_gradient_is_autograd_s(kind, options, tracked):
    energy = randomised(build(kind, options))
    beliefs, scores = views(kind, options)
    expected_value = energy(beliefs, scores)
    by_nodes, by_edges = gradients(expected_value, [beliefs.unary, beliefs.pairwise])
    assert energy.has_closed_form()
    assert by_nodes.any()

    with torch.set_grad_enabled(tracked):
        value, gradient = linearise(energy, scores)(beliefs)
    assert_close(value, expected_value)
    assert_close(gradient.unary[MASK], by_nodes[MASK])
    if gradient.pairwise is None:
        assert not by_edges.any()
    else:
        assert_close(gradient.pairwise[MASK[:, 1:]], by_edges[MASK[:, 1:]])


@every_energy
def test_the_closed_form_gradient_has_the_derivatives_of_autograd_s(kind, options):
    """The "marginal" loss trains an energy through these."""
    energy = randomised(build(kind, options))
    beliefs, scores = views(kind, options)
    inputs = [beliefs.unary, scores.unary, *energy.parameters()]
    closed_form = linearise(energy, scores)(beliefs)[1].unary
    value = energy(beliefs, scores).sum()
    (by_autograd,) = torch.autograd.grad(value, beliefs.unary, create_graph=True)

    actual, expected = (
        gradients(gradient[MASK].square(), inputs) for gradient in (closed_form, by_autograd)
    )
    # Under the mask, beliefs and scores are constants.
    assert_close([table[MASK] for table in actual[:2]], [table[MASK] for table in expected[:2]])
    assert_close(actual[2:], expected[2:])


@every_energy
def test_the_arguments_and_the_weights_rebuild_the_energy(kind, options):
    energy = randomised(build(kind, options))
    rebuilt = kind(**json.loads(json.dumps(energy.arguments()))).double()
    rebuilt.load_state_dict(energy.state_dict())
    beliefs, scores = views(kind, options)
    assert rebuilt.arguments() == energy.arguments()
    assert_close(rebuilt(beliefs, scores), energy(beliefs, scores), 0)


@every_energy
def test_resetting_makes_it_a_no_op_again(kind, options):
    energy = build(kind, options)
    for parameter in energy.parameters():
        parameter.detach().fill_(torch.nan)
    energy.reset_parameters()
    assert not energy(*views(kind, options)).any()


@pytest.mark.parametrize("kind", built_in_energies().values())
def test_it_can_be_built_by_a_stage_that_gives_no_hidden_size(kind):
    offered = {"num_nodes": 5, "width": 3} | OPTIONS[0]
    energy = kind(**{key: offered[key] for key in kind.argument_names() if key in offered})
    assert list(energy.arguments()) == kind.argument_names()
