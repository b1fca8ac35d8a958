"""A GPU gives what the CPU gives. These are skipped where there is none."""

import pickle

import numpy as np
import pytest
import torch

import gspen
from gspen.energies import MLP, Convolutional
from tests import toys
from tests.oracles.compositions import concave, legal_scores, place_of, random_composition
from tests.problems import HOUSE, TREE, Case, assert_close, gradients, random_case, randomised

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_gpu(case):
    tensors = case.unary, case.pairwise, case.mask, case.edge_mask
    return Case(case.graph, *(None if tensor is None else tensor.cuda() for tensor in tensors))


@pytest.mark.parametrize("graph", [TREE, HOUSE], ids=["tree", "cycles"])
@pytest.mark.parametrize("with_energy", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"entropy": "regions"}, {"temperature": 0}, {"temperature": 0, "oracle": "ilp"}],
    ids=str,
)
def test_inference_and_its_gradients(graph, with_energy, options):
    case, actual = random_case(graph, masks=True, forbid=True), []
    for given in (case.tracked(), on_gpu(case).tracked()):
        energy = randomised(MLP(5, 3, hidden=8)).to(given.unary.device) if with_energy else None
        result = given.infer(energy=energy, max_iter=5 if with_energy else None, **options)
        fields = result.unary, result.labels, result.score, result.value
        assert {field.device for field in fields} == {given.unary.device}
        actual.append([x.cpu() for x in (*fields, *gradients(result.value, given.scores))])
    assert_close(*actual, 1e-5)


@pytest.mark.parametrize("as_list", [False, True], ids=["graph", "list"])
@pytest.mark.parametrize("is_potts", [False, True], ids=["tables", "potts"])
@pytest.mark.parametrize("energy", [None, concave], ids=["linear", "energy"])
@pytest.mark.parametrize(
    ("oracle", "temperature", "with_counts"),
    [
        ("exact", 0, False),
        ("exact", 1, False),
        ("auto", 1, False),
        ("auto", 1, True),
        ("ilp", 0, True),
    ],
)
def test_lists_potts_counts_and_elimination(
    as_list, is_potts, energy, oracle, temperature, with_counts
):
    problem = random_composition(3, as_list=as_list, is_potts=is_potts, with_counts=with_counts)
    options = {"oracle": oracle, "temperature": temperature, "max_iter": energy and 3}
    actual = []
    for device in ("cpu", "cuda"):
        given = problem.to(device).map(lambda table: table.clone().requires_grad_())
        result = given.infer(energy=energy, **options)
        fields = result.unary, result.pairwise, result.value
        assert {field.device for field in (*fields, result.labels)} == {given.unary.device}
        probe = result.value + result.unary.square().sum((1, 2))
        actual.append([x.cpu() for x in (*fields, *gradients(probe, given.scores))])
    assert_close(*actual, 1e-4)


@pytest.mark.parametrize("temperature", [0, 1])
def test_counts_are_kept_and_the_gap_bounds_the_best_score(temperature):
    problem = random_composition(3, as_list=True, is_potts=True, with_counts=True)
    best = problem.infer(oracle="ilp", temperature=0).value
    result = problem.to("cuda").infer(temperature=temperature)
    for row, case in enumerate(problem.cases):
        labels = result.labels[row, : case.graph.num_nodes].cpu()
        assert legal_scores(case, problem.limits)[place_of(labels)].isfinite()
    assert ((result.value + result.gap).cpu() >= best - 1e-9).all()


@pytest.mark.parametrize("with_energy", [False, True])
def test_a_crf(with_energy):
    energy = Convolutional(3, hidden=8) if with_energy else None
    crf = randomised(gspen.CRF(3, True, tag_names=["O", "B-X", "I-X"], scheme="BIO", energy=energy))
    tags, mask = torch.tensor([[1, 2, 0], [0, -100, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]])
    emissions, actual, decoded = torch.randn(2, 3, 3).double(), [], []
    for device in ("cpu", "cuda"):
        scores, present = emissions.to(device).requires_grad_(), mask.to(device)
        likelihood = crf.to(device)(scores, tags.to(device), present)
        outputs = likelihood, *gradients(likelihood, [scores]), crf.marginals(scores, present)
        actual.append([output.cpu() for output in outputs])
        decoded.append(crf.decode(scores, present))
    assert_close(*actual, 1e-6)
    assert decoded[0] == decoded[1]


@pytest.mark.parametrize("recipe", ["default", toys.recipe()], ids=["default", "networks"])
def test_a_classifier_learns_and_its_file_opens_on_the_cpu(recipe, tmp_path):
    X, y = toys.signs()
    classifier = gspen.MultiLabelClassifier(recipe=recipe, device="cuda", random_state=0).fit(X, y)
    assert classifier.score(*toys.signs(seed=1)) > 0.8
    classifier.save(tmp_path / "model.gspen")
    for copy in (gspen.load(tmp_path / "model.gspen"), pickle.loads(pickle.dumps(classifier))):
        np.testing.assert_allclose(copy.predict_proba(X), classifier.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("encoder", [None, "bilstm-cnn"])
def test_a_tagger_learns_and_its_file_opens_on_the_cpu(encoder, tmp_path):
    sentences = [["Ada", "saw", "New", "York"], ["Rome", "saw", "Ada"]] * 20
    tags = [["B-PER", "O", "B-LOC", "I-LOC"], ["B-LOC", "O", "B-PER"]] * 20
    tagger = gspen.SequenceTagger(encoder=encoder, device="cuda", random_state=0)
    assert tagger.fit(sentences, tags).predict(sentences) == tags
    assert len(tagger.predict_entities(sentences)[0]) == 2
    tagger.save(tmp_path / "model.gspen")
    for device in ("cpu", "cuda"):
        assert gspen.load(tmp_path / "model.gspen", device=device).predict(sentences) == tags
