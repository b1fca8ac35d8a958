"""The model's inference against enumeration, and the parts that training rests on."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from gspen import Stage
from gspen.energies.gradient import linearise
from gspen.nodes import pieces
from gspen.nodes.decoder import NodeDecoder
from gspen.nodes.edges import LinkBatch
from gspen.nodes.examples import Links
from gspen.nodes.metrics import Outcomes
from gspen.nodes.model import NodeModel
from gspen.nodes.preprocessor import GraphFeatures
from gspen.regions import UNKNOWN, View

CLASSES = 3
TREE = [
    (1, 0),
    (1, 2),
    (0, 1),
    (3, 1),
    (1, 2),
]  # Two pairs are listed twice, one of them both ways.
RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0)]


def random_examples(graphs, seed=0):
    """Each graph is its number of nodes and its links."""
    rng = np.random.default_rng(seed)

    def noise(*shape):
        return rng.normal(size=shape).astype(np.float32)

    ends = [np.array(pairs, np.int64).reshape(-1, 2) for _, pairs in graphs]
    sizes = [size for size, _ in graphs]
    links = [Links.of(size, x, noise(len(x), 2)) for size, x in zip(sizes, ends, strict=True)]
    degrees = [np.bincount(x.ravel(), minlength=n) for n, x in zip(sizes, ends, strict=True)]
    degrees = np.concatenate(degrees).clip(min=1).astype(np.float32)
    features = GraphFeatures(None, noise(sum(sizes), 4), links, degrees)
    return features.examples(torch.tensor(noise(sum(sizes), CLASSES)).log_softmax(1).numpy())


def random_model(*parts, has_tables=True):
    torch.manual_seed(0)
    model = NodeModel(CLASSES, 4, 2, has_tables)
    networks = {"scores": "blend", "edges": "mlp", "energy": "neighbourhood"}
    for part in ("scores", *parts):
        steps = {"max_iter": 2, "tol": 0.0} if part == "energy" else {}
        model.grow(Stage(part=part, network=networks[part], hidden=(8,), entropy="bethe", **steps))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return model.eval()


@pytest.mark.parametrize("has_tables", [True, False])
@pytest.mark.parametrize("known", [[UNKNOWN] * 5, [2, UNKNOWN, UNKNOWN, 0, UNKNOWN]])
def test_a_forest_s_answers_are_those_of_summing_every_link_s_table(has_tables, known):
    known = np.array(known)
    examples = replace(random_examples([(5, TREE)]), known=known)
    model = random_model("edges", has_tables=has_tables)
    seen = np.where(known[:, None] < 0, np.exp(examples.log_probabilities), np.eye(3)[known % 3])
    inputs = torch.tensor(np.hstack([2 * seen, examples.inputs])).float()
    link_inputs = torch.tensor(np.insert(examples.links[0].inputs, 0, 1, axis=1))
    links = LinkBatch(*torch.tensor(TREE).T, link_inputs, torch.tensor(examples.degrees))
    with torch.no_grad():
        unary, tables = model.edges(torch.tensor(examples.log_probabilities), inputs, links)
    tables = tables if has_tables else tables[:, None, None] * torch.eye(CLASSES)

    labellings = np.array(list(itertools.product(range(CLASSES), repeat=5)))
    labellings = labellings[((labellings == known) | (known < 0)).all(1)]
    scores = sum(unary[node, labellings[:, node]] for node in range(5))
    for table, (source, target) in zip(tables, TREE, strict=True):
        scores += table[labellings[:, source], labellings[:, target]]
    expected = np.tensordot(scores.softmax(0).numpy(), np.eye(CLASSES)[labellings], 1)

    prediction = NodeDecoder("exact_match").predict(model, examples)
    np.testing.assert_allclose(prediction.probabilities, expected, atol=1e-5)
    assert prediction.classes.tolist() == labellings[scores.argmax()].tolist()


@pytest.mark.parametrize("parts", [("edges",), ("energy",), ("edges", "energy")], ids=str)
def test_no_graph_depends_on_the_others_in_its_batch(parts):
    examples = random_examples([(5, RING), (6, []), (1, []), (5, TREE), (7, RING)])
    model = random_model(*parts)
    together = NodeDecoder().predict(model, examples).probabilities
    graphs = (examples.subset(np.array([graph])) for graph in range(len(examples)))
    alone = [NodeDecoder().predict(model, graph).probabilities for graph in graphs]
    np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-5)
    assert np.abs(together - np.exp(examples.log_probabilities)).max() > 0.01


def test_renumbering_the_nodes_renumbers_the_answers():
    examples, model = random_examples([(5, TREE)]), random_model("edges", "energy")
    (links,), order = examples.links, np.array([3, 0, 4, 2, 1])
    renumbered = Links.of(5, np.argsort(order)[links.ends][::-1].copy(), links.inputs[::-1].copy())
    shuffled = examples.with_graphs([renumbered], order, examples.weights)
    expected = NodeDecoder().predict(model, examples).probabilities[order]
    np.testing.assert_allclose(NodeDecoder().predict(model, shuffled)[0], expected, atol=1e-5)


def test_the_energy_s_gradient_with_features_is_autograd_s():
    examples, model = random_examples([(5, RING), (4, TREE)]), random_model("energy")
    graphs, unary, *_, context = model.batch_scores(examples.batch(np.arange(2)))
    mask, edge_mask = graphs.presence()

    def view(table):
        return View(table, None, mask, context, lambda: (graphs.edges, edge_mask))

    beliefs = (torch.rand_like(unary).softmax(2) * mask[..., None]).requires_grad_()
    value, gradient = linearise(model.energy, view(unary))(view(beliefs))
    (expected,) = torch.autograd.grad(value.sum(), beliefs)
    torch.testing.assert_close(gradient.unary[mask], expected[mask])


@pytest.mark.parametrize("shape", ["random", "chain", "star", "no edges"])
def test_a_large_graph_s_pieces_score_each_node_once_and_with_all_its_links(shape, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_SIZE", 200)
    monkeypatch.setattr(pieces, "_MAX_WHOLE_SIZE", 400)
    rng, nodes = np.random.default_rng(0), np.arange(1, 600)
    partners = {"random": rng.integers(nodes), "chain": nodes - 1, "star": 0 * nodes}
    ends = np.column_stack([nodes, partners[shape]]) if shape in partners else []
    whole = random_examples([(600, ends)])
    whole = replace(whole, labels=np.arange(600), is_scored=np.arange(600) % 3 > 0)

    sample = pieces.affordable(whole, 10**6, rng)
    scored = sample.labels[sample.is_scored]  # The labels are the nodes' numbers.
    assert len(sample) > 1
    assert 100 < len(scored) == len(set(scored))
    assert whole.is_scored[scored].all()
    for index, links in enumerate(sample.links):
        piece = sample.subset(np.array([index]))
        degrees = np.bincount(links.ends.ravel(), minlength=len(piece.labels)).clip(min=1)
        assert (degrees == piece.degrees)[piece.is_scored].all()
        assert set(map(tuple, piece.labels[links.ends])) <= set(map(tuple, ends))
    assert len(pieces.affordable(whole, 200, rng)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_are_scikit_learn_s(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice([0, 1, 3, 5], 40)
    predicted = np.where(rng.random(40) < 0.8, truth, rng.integers(4, size=40))
    graphs = np.arange(40) // 4
    weights = rng.random(10)
    outcomes = Outcomes(truth, predicted, graphs, weights[graphs])
    options = {"sample_weight": weights[graphs]}
    whole = np.average((truth == predicted).reshape(10, 4).all(1), weights=weights)
    f1 = metrics.f1_score(truth, predicted, average=None, **options)

    measured = outcomes.metrics(list("abcdef"))
    assert measured["accuracy"] == pytest.approx(
        metrics.accuracy_score(truth, predicted, **options)
    )
    assert measured["macro_f1"] == pytest.approx(f1.mean())
    assert measured["exact_match"] == pytest.approx(whole)
    assert [label["f1"] for label in measured["per_label"].values()] == pytest.approx(f1)
