"""The energy of records, rules, incomplete annotation and the lexicon."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import gspen
from gspen import Graph, InputError, SequenceTagger, Stage
from gspen.encoders.tokens.base import Lengths, TokenizedText
from gspen.encoders.tokens.lexical import Lexical
from gspen.formats import SequenceDataset
from gspen.kernels.best_paths import best_paths
from gspen.sequence import reranking
from gspen.sequence.decoder import decode
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.lexicon import Lexicon
from gspen.sequence.model import SequenceModel
from gspen.sequence.report import SequenceReport
from gspen.sequence.span_losses import Annotation, expected_in_spans, span_log_z
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from tests.corpora import token_recipe

TAGSETS = {
    "BIO": Tagset(("B-a", "B-b", "I-a", "I-b", "O"), "BIO", expanded=True),
    "IOB1": Tagset(("B-a", "B-b", "I-a", "I-b", "O"), "IOB1", expanded=True),
    "IOE": Tagset(("E-a", "E-b", "I-a", "I-b", "O"), "IOE"),
    "none": Tagset(("a", "b", "c")),
}
LENGTHS = np.array([4, 1, 3])


@pytest.mark.parametrize("seed", range(4))
def test_the_best_paths_are_those_of_enumeration(seed):
    rng = np.random.default_rng(seed)
    unary, table = rng.normal(size=(3, 4, 4)), rng.normal(size=(4, 4))
    table[rng.random((4, 4)) < 0.4] = -np.inf
    unary, table = unary.astype(np.float32), table.astype(np.float32)
    paths, scores = np.zeros((3, 9, 4), np.int64), np.empty((3, 9), np.float32)
    best_paths(unary, table, LENGTHS, paths, scores)
    for rows, length, found, totals in zip(unary, LENGTHS, paths, scores, strict=True):
        every = np.array(list(itertools.product(range(4), repeat=length)))
        expected = rows[np.arange(length), every].sum(1) + table[every[:, :-1], every[:, 1:]].sum(1)
        order = np.argsort(-expected)[: min(9, np.isfinite(expected).sum())]
        np.testing.assert_allclose(totals[np.isfinite(totals)], expected[order], atol=1e-5)
        assert found[: len(order), :length].tolist() == every[order].tolist()


def random_tagger(tagset, *parts):
    """A model whose node scores are given, and three sentences of them."""
    torch.manual_seed(0)
    encoder = Lexical.fit(
        TokenizedText(["x"], Lengths(*np.ones((2, 1), int)), np.zeros(1, int)), "", None
    )
    model = SequenceModel(Graph(1), tagset, encoder=encoder)
    for part, network in [("scores", "mlp"), *parts]:
        model.grow(Stage(part=part, network=network))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    rows, starts = LENGTHS.sum(), np.isin(np.arange(LENGTHS.sum()), LENGTHS.cumsum() - LENGTHS)
    scores = torch.randn(rows, len(tagset.states)).numpy()
    unknown, weights = np.full(rows, -100), np.ones(3, np.float32)
    return model.eval(), SequenceExamples(
        unknown, weights, np.zeros(rows), LENGTHS, starts, None, scores
    )


def enumerated(model, scores):
    """Return every legal path's codes, its spans or runs, and its score in the chain."""
    tagset, length = model.tagset, len(scores)
    paths = np.array(list(itertools.product(range(len(tagset.states)), repeat=length)))
    if (legal := tagset.legal) is not None:
        moves = legal.between[paths[:, :-1], paths[:, 1:]].all(1)
        paths = paths[moves & legal.first[paths[:, 0]] & legal.last[paths[:, -1]]]
    totals = scores[np.arange(length), paths].sum(1)
    if model.edges is not None:
        table, first, last = (weights.detach().numpy() for weights in model.edges.parameters())
        totals += (
            table[paths[:, :-1], paths[:, 1:]].sum(1) + first[paths[:, 0]] + last[paths[:, -1]]
        )
    starts = np.arange(length) == 0
    codes = np.array([tagset.codes(path, starts) for path in paths])
    if tagset.scheme is None:
        return (
            codes,
            [[(tagset.tags[x],) for x, _ in itertools.groupby(row)] for row in codes],
            totals,
        )
    spans = [SpanTags.of(row, tagset.tags, starts).spans() for row in codes]
    return codes, [list(zip(x.types, x.starts, x.stops, strict=True)) for x in spans], totals


def record_energy(model, spans):
    counts = torch.tensor([[span[0] for span in spans].count(x) for x in model.tagset.fields])
    presence, energy = 1 - torch.exp(-4.0 * counts), model.energy
    pairs = (energy.together.triu(1) * presence[:, None] * presence).sum()
    return (energy.present @ presence + energy.repeat_scores @ (counts - presence) + pairs).item()


@pytest.mark.parametrize("scheme", TAGSETS)
@pytest.mark.parametrize("num_candidates", [5, 400])
def test_reranking_gives_the_answers_of_enumeration(scheme, num_candidates, monkeypatch):
    monkeypatch.setattr(reranking, "NUM_CANDIDATES", num_candidates)
    model, examples = random_tagger(TAGSETS[scheme], ("edges", "shared"), ("energy", "record"))
    options = {"with_marginals": True, "with_conditionals": True}
    tagging = decode(model, examples, with_confidences=scheme != "none", **options)
    log_probabilities = tagging.log_probabilities(LENGTHS)
    truth = model.tagset.labels(tagging.codes, examples.starts_sentence)
    losses = model.loss(replace(examples, labels=truth).batch(np.arange(3)))

    for index in range(3):
        rows = examples.rows(np.array([index]))
        codes, spans, totals = enumerated(model, examples.scores[rows])
        factors = np.exp([record_energy(model, own) for own in spans])
        ranks = np.argsort(-totals)
        factors[ranks[num_candidates:]] = factors[ranks[:num_candidates]].mean()
        probabilities = np.exp(totals) * factors / (np.exp(totals) @ factors)
        best = ranks[probabilities[ranks[:num_candidates]].argmax()]

        assert tagging.codes[rows].tolist() == codes[best].tolist()
        expected = np.tensordot(probabilities, np.eye(len(model.tagset.tags))[codes], 1)
        np.testing.assert_allclose(tagging.marginals[rows], expected, atol=1e-4)
        assert np.exp(log_probabilities[index]) == pytest.approx(probabilities[best], abs=1e-4)
        assert (-losses[index]).exp().item() == pytest.approx(probabilities[best], abs=1e-4)
        for span in spans[best] if scheme != "none" else ():
            expected = probabilities @ [span in own for own in spans]
            assert tagging.confidences[rows[span[1]]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "IOE"])
@pytest.mark.parametrize("rules", [{"a": 1}, {"a": 0, "b": 1}], ids=str)
@pytest.mark.parametrize("has_energy", [False, True])
def test_under_rules_the_best_legal_tags_are_predicted(scheme, rules, has_energy, monkeypatch):
    monkeypatch.setattr(reranking, "NUM_CANDIDATES", 400)
    parts = [("edges", "shared"), ("energy", "record")][: 1 + has_energy]
    model, examples = random_tagger(TAGSETS[scheme], *parts)
    examples.scores[:, np.isin(model.tagset.states, ["S-a", "S-b", "E-a"])] += 3
    predicted = decode(model, examples, rules=rules).codes
    assert predicted.tolist() != decode(model, examples).codes.tolist()
    for rows in (examples.rows(np.array([index])) for index in range(3)):
        codes, spans, totals = enumerated(model, examples.scores[rows])
        totals += [record_energy(model, own) if has_energy else 0 for own in spans]
        types = [[span[0] for span in own] for own in spans]
        is_legal = [all(own.count(name) <= rules[name] for name in rules) for own in types]
        assert (
            predicted[rows].tolist() == codes[np.where(is_legal, totals, -np.inf).argmax()].tolist()
        )


def test_the_quick_sums_over_spans_are_those_of_the_chain():
    model, examples = random_tagger(TAGSETS["BIO"])
    scores = torch.tensor(examples.scores, requires_grad=True)
    allowed = np.ones(9, bool)
    log_z = span_log_z(scores, allowed, LENGTHS)
    tagging = decode(model, examples, with_marginals=True)
    for index in range(3):
        _, _, totals = enumerated(model, examples.scores[examples.rows(np.array([index]))])
        assert log_z[index].item() == pytest.approx(np.logaddexp.reduce(totals), abs=1e-5)
    (marginals,) = torch.autograd.grad(log_z.sum(), scores)
    np.testing.assert_allclose(marginals[:, 0], tagging.marginals[:, -1], atol=1e-5)
    in_spans = expected_in_spans(scores, allowed, LENGTHS).item()
    assert in_spans == pytest.approx(marginals[:, 1:].sum().item(), abs=1e-2)


@pytest.mark.parametrize(
    ("annotation", "unknown"), [(None, -1), (None, 4), (Annotation(0.2, 0.3), -1)]
)
def test_the_quick_loss_is_the_general_one(annotation, unknown, monkeypatch):
    model, examples = random_tagger(TAGSETS["BIO"])
    model.annotation = annotation
    codes = np.array([0, unknown, 4, 1, unknown, 0, 2, unknown])
    labels = model.tagset.labels(codes, examples.starts_sentence)
    batch = replace(examples, labels=labels, lengths=np.array([5, 3]), weights=np.ones(2)).batch(
        np.arange(2)
    )
    quick = model.loss(batch)
    monkeypatch.setattr(SequenceModel, "_has_only_legal_spans", False)
    torch.testing.assert_close(quick, model.loss(batch), atol=1e-2, rtol=0)


def dates(count, seed):
    """Two numbers look alike. One is the year, and a word before the first mostly says which."""
    rng = np.random.default_rng(seed)
    X, y = [], []
    for is_first in rng.random(count) < 0.5:
        cue = ["on"] if is_first and rng.random() < 0.9 else ["see"]
        X.append([*cue, "19", *["x"] * 6, "19", *["x"] * 6, "Ada"])
        fields = ["B-year", "B-page"] if is_first else ["B-page", "B-year"]
        y.append(["O", fields[0], *["O"] * 6, fields[1], *["O"] * 6, "B-name"])
    return X, y


def test_the_default_for_records_learns_that_no_field_repeats(tmp_path):
    X, y = dates(60, 0)
    SequenceTagger(random_state=0).fit(X, y).save(tmp_path / "model.gspen")
    tagger = gspen.load(tmp_path / "model.gspen")
    assert tagger.pipeline_.model.reranks
    assert (tagger.pipeline_.model.energy.repeat_scores < 0).all()
    assert tagger.evaluate(*dates(40, 1))["exact_match"] > 0.8
    assert tagger.predict([gspen.Document(X[:2])]) == [tagger.predict(X[:2])]
    known = [[None, "B-page", *[None] * 14]]
    assert tagger.predict([["on", *X[0][1:]]], known=known)[0][1] == "B-page"
    tagger.tune(X, y, rules=[("at_most", 1, "name")])
    assert sum(tags.count("B-name") for tags in tagger.predict([gspen.Document(X[:3])])[0]) == 1
    with pytest.raises(InputError, match=r"known\[1\] has 2 spans of the type 'name', but a rule"):
        tagger.predict([["x"], ["x"] * 3], known=[[None], ["B-name", None, "B-name"]])
    page = SequenceReport(tagger.pipeline_, SequenceDataset(X, y, list(tagger.classes_))).html("")
    assert "A field that occurs again" in page


def test_rules_are_refused_at_once_where_no_tag_marks_every_span():
    tagger = SequenceTagger(scheme="IOE1", rules=[("at_most", 1, "a")])
    with pytest.raises(InputError, match="write the tags in BIO"):
        tagger.fit([["x", "y"]] * 4, [["I-a", "I-a"]] * 4)


def test_entities_that_were_not_marked_are_found():
    rng = np.random.default_rng(0)
    names = rng.choice(["Ada", "Bo", "Cy"], 150)
    X = [["we", "met", name, "in", "town"] for name in names]
    y = [["O", "O", "B-PER" if rng.random() < 0.25 else "O", "O", "O"] for _ in X]
    recipe = token_recipe(scores={"epochs": 10, "learning_rate": 0.01})
    tagger = SequenceTagger(model="struct", recipe=recipe, entity_ratio=0.2, random_state=0)
    assert tagger.fit(X, y).score(X, [["O", "O", "B-PER", "O", "O"]] * 150) > 0.9
    with pytest.raises(InputError, match=r"but 0\.05 of them are marked"):
        tagger.set_params(entity_ratio=0.01).fit(X, y)


def test_a_pattern_outside_the_lexicon_is_left_to_the_node_scores():
    model, examples = random_tagger(
        TAGSETS["none"], ("edges", "shared"), ("energy", "convolutional")
    )
    whole, plain = (decode(x, examples, with_marginals=True) for x in (model, model.only()))
    lexicon = Lexicon.find(np.tile(whole.codes[5:], 20), np.full(20, 3))
    guarded = pickle.loads(pickle.dumps(model.with_lexicon(lexicon)))
    tagging = decode(guarded, examples, with_marginals=True)
    assert np.abs(whole.marginals - plain.marginals).max(1).min() > 1e-3
    np.testing.assert_allclose(tagging.marginals[:5], plain.marginals[:5], atol=1e-6)
    np.testing.assert_allclose(tagging.marginals[5:], whole.marginals[5:], atol=1e-6)
    assert Lexicon.find(np.arange(60), np.full(20, 3)) is None
