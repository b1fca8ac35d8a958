"""Inference without padding gives what the general solver does, which enumeration checks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gspen.encoders.tokens.lexical import Lexical
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.regions import UNKNOWN
from gspen.sequence.chains import Chains, OutOfRangeError
from gspen.sequence.corpus import sentence_starts
from gspen.sequence.decoder import decode
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.model import SequenceModel
from gspen.sequence.tagset import Tagset
from gspen.sequence.token_recipes import token_recipe

TAGSETS = {
    "no scheme": Tagset(tuple("abc")),
    "IOB1": Tagset(("B-a", "I-a", "I-b", "O"), "IOB1", expanded=True),
    "states with no tag": Tagset(("B-a", "B-b", "I-a", "O"), "BIO", expanded=True),
}


def random_tagger(tagset, num_stages, spread=2.0):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = SequenceModel(Graph(1), tagset, encoder=Lexical(np.ones(1, np.uint64), np.ones(1)))
    for stage in token_recipe("lexical", 100).stages[:num_stages]:
        for parameter in model.grow(stage):
            torch.nn.init.normal_(parameter, std=0.6)
    starts, lengths = (
        sentence_starts(np.array([1, 4, 70, 2, 3, 5, 1, 6])),
        np.array([75, 2, 8, 1, 6]),
    )
    rows = len(starts)
    codes = tagset.codes(np.zeros(rows, np.int64), starts)
    codes[1::5], codes[2::7] = 1, -1
    examples = SequenceExamples(
        labels=tagset.labels(codes, starts),
        weights=np.ones(len(lengths), np.float32),
        features=np.empty((rows, 0)),
        lengths=lengths,
        starts_sentence=starts,
        mentions=rng.integers(4, size=(rows, 6), dtype=np.uint64),
        scores=rng.normal(0, spread, (rows, model.num_states)).astype(np.float32),
    )
    return model.eval(), examples


def decode_all(model, examples):
    has_spans = model.tagset.scheme is not None
    return decode(
        model, examples, with_marginals=True, with_confidences=has_spans, with_conditionals=True
    )


@pytest.mark.parametrize("name", TAGSETS)
@pytest.mark.parametrize("num_stages", [2, 3], ids=["struct", "gspen"])
def test_predictions_are_those_of_the_general_solver(name, num_stages, monkeypatch):
    model, examples = random_tagger(TAGSETS[name], num_stages)
    with monkeypatch.context() as patch:
        patch.delattr("gspen.training.model.solve")
        quick = decode_all(model, examples)
    monkeypatch.setattr(SequenceModel, "infers_by_rows", False)
    for actual, expected in zip(quick, decode_all(model, examples), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", TAGSETS)
@pytest.mark.parametrize("num_stages", [2, 3], ids=["edges", "energy"])
def test_losses_and_gradients_are_those_of_the_general_solver(name, num_stages, monkeypatch):
    model, examples = random_tagger(TAGSETS[name], num_stages)
    if model.energy is None:  # The likelihood goes by rows only if every tag is known.
        codes = decode(model.only(), examples).codes
        examples = replace(examples, labels=model.tagset.labels(codes, examples.starts_sentence))
    batch, part = examples.batch(np.arange(len(examples))), model.energy or model.edges

    def loss_and_gradient():
        losses = model.loss(batch)
        return losses, torch.autograd.grad(losses, list(part.parameters()), torch.arange(1.0, 6))

    with monkeypatch.context() as patch:
        patch.delattr("gspen.training.model.Loss")
        quick = loss_and_gradient()
    monkeypatch.setattr(SequenceModel, "infers_by_rows", False)
    torch.testing.assert_close(quick, loss_and_gradient(), atol=1e-3, rtol=1e-3)


def test_a_step_is_refused_where_the_general_solver_refuses_it():
    model, examples = random_tagger(TAGSETS["IOB1"], 3)
    with torch.no_grad():  # Tokens repel their like, so strongly that a step can overshoot.
        model.energy.by_class.zero_()
        model.energy.shared[:, :, 0] = -model.energy.shared[:, :, 1]
    batch = examples.batch(np.arange(len(examples)))
    before, after = (x.infer_by_rows(batch) for x in (model.only("edges"), model))
    parts = (before.scores == after.scores).split(examples.lengths.tolist())
    assert {bool(part.all()) for part in parts if len(part) > 1} == {False, True}
    beliefs = model.infer(batch)[1].beliefs.unary
    expected = beliefs[examples.mask(beliefs.shape[1])]
    torch.testing.assert_close(after.beliefs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("part", ["tables", "first"])
def test_transitions_that_are_nan_are_an_error(part):
    model, examples = random_tagger(TAGSETS["no scheme"], 2)
    getattr(model.edges, part).data[0] = torch.nan
    with pytest.raises(InputError, match=r"(?i)nan"):
        decode(model, examples)


def test_scores_that_are_far_apart_go_to_the_general_solver(monkeypatch):
    model, examples = random_tagger(TAGSETS["IOB1"], 3, spread=100)
    with pytest.raises(OutOfRangeError):
        model.infer_by_rows(examples.batch(np.arange(len(examples))))
    tagging = decode_all(model, examples)
    monkeypatch.setattr(SequenceModel, "infers_by_rows", False)
    np.testing.assert_array_equal(tagging.marginals, decode_all(model, examples).marginals)


def test_a_long_chain_keeps_its_precision():
    scores = torch.randn(100_000, 3, generator=torch.Generator().manual_seed(0)) + 50
    chains = Chains(np.array([len(scores)]), torch.full((3, 3), 7.0))
    log_z, beliefs, _ = chains.marginals(scores)
    assert log_z[0] == pytest.approx(
        scores.double().logsumexp(1).sum().item() + 7 * 99_999, abs=0.1
    )
    torch.testing.assert_close(beliefs, scores.softmax(1))
    assert (chains.best(scores) != scores.argmax(1).numpy()).sum() < 5


def test_the_loss_of_independent_tags_is_the_general_one(monkeypatch):
    model, examples = random_tagger(TAGSETS["no scheme"], 1)
    batch = examples.batch(np.arange(len(examples)))
    assert UNKNOWN in examples.labels
    quick = model.loss(batch)
    monkeypatch.setattr(SequenceModel, "_has_independent_tags", False)
    torch.testing.assert_close(quick, model.loss(batch))
