import json
import pickle
from itertools import product

import numpy as np
import pytest
import torch
from scipy import special
from seqeval.metrics import precision_score, recall_score
from sklearn.base import clone
from typer.testing import CliRunner

import gspen
from gspen import InputError, SequenceTagger
from gspen.cli.app import app
from gspen.schemes import legal_moves
from gspen.sequence.corpus import Corpus, sentence_starts
from gspen.sequence.decision import Decision, drop_entities
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from tests.corpora import news, token_recipe, write_news
from tests.toys import chain_recipe

WORDS = list("abcdefgh")


def doubtful(count, seed):
    """Each word is a name with its own chance, from 0.1 to 0.97, whatever its neighbours."""
    rng = np.random.default_rng(seed)
    words = [rng.integers(8, size=length) for length in rng.integers(1, 5, count)]
    chances = np.array([0.1, 0.1, 0.1, 0.6, 0.65, 0.75, 0.95, 0.97])
    y = [np.where(rng.random(len(x)) < chances[x], "B-PER", "O").tolist() for x in words]
    return [[WORDS[word] for word in x] for x in words], y


def blurred(count, seed):
    """Tags of no scheme that mostly repeat, and features that show them only roughly."""
    rng = np.random.default_rng(seed)
    y = [np.cumsum(rng.random(4) < 0.2) + rng.integers(3) for _ in range(count)]
    X = [np.eye(3)[tags % 3] + rng.normal(0, 0.7, (4, 3)) for tags in y]
    return X, [(tags % 3).tolist() for tags in y]


@pytest.fixture(scope="module")
def trained():
    tagger = SequenceTagger(model="struct", recipe=token_recipe(), random_state=0)
    return tagger.fit(*doubtful(1500, 0))


@pytest.fixture
def tagger(trained):
    return pickle.loads(pickle.dumps(trained))


def calibration_error(tagger, X, y):
    records = tagger.predict_records(X)
    confidences = np.array([record["confidence"] for record in records])
    right = [record["tags"] == tags for record, tags in zip(records, y, strict=True)]
    return np.abs(np.bincount((confidences * 5).astype(int), confidences - right)).sum() / len(y)


@pytest.mark.parametrize("model", ["unary", "struct"])
@pytest.mark.parametrize("by_position", [False, True])
def test_a_sequences_probability_is_that_of_enumeration(model, by_position):
    X, y = blurred(60, 0)
    pipeline = (
        SequenceTagger(model=model, recipe=chain_recipe(), random_state=0).fit(X, y).pipeline_
    )
    pipeline.decision = Decision(by_position=by_position)
    _, examples = pipeline.examples(Corpus.of(X[:9], "X"))
    tagging = pipeline.decode(examples)
    with torch.no_grad():
        scores = pipeline.model.batch_scores(examples.batch(np.arange(9)))
    paths = np.array(list(product(range(3), repeat=4)))
    totals = scores.unary.numpy()[:, range(4), paths].sum(2)
    if scores.pairwise is not None:
        totals += scores.pairwise.detach().numpy()[paths[:, :-1], paths[:, 1:]].sum(1)
    given = tagging.codes.reshape(9, 4) @ 3 ** np.arange(3, -1, -1)
    expected = special.log_softmax(totals, 1)[range(9), given]
    np.testing.assert_allclose(tagging.log_probabilities(examples.lengths), expected, atol=1e-4)


def test_the_confidence_comes_true_before_and_after_tuning(tagger):
    test = doubtful(3000, 2)
    assert calibration_error(tagger, *test) < 0.1
    assert calibration_error(tagger.tune(*doubtful(1000, 1), precision=0.9), *test) < 0.07


def test_tuning_gives_the_most_recall_at_a_precision(tagger):
    X, y = doubtful(600, 1)
    entities = tagger.predict_entities(X)
    claims = [(x["confidence"], y[i][x["start"]] != "O") for i in range(600) for x in entities[i]]
    confidences, right = np.array(claims).T
    kept = (right[confidences >= level] for level in confidences)
    most_correct = max(outcomes.sum() for outcomes in kept if outcomes.mean() >= 0.92)
    assert precision_score(y, tagger.predict(X)) < 0.88

    predicted = tagger.tune(X, y, precision=0.9).predict(X)
    assert precision_score(y, predicted) >= 0.9
    assert recall_score(y, predicted) >= most_correct / sum(x.count("B-PER") for x in y)
    assert [record["tags"] for record in tagger.predict_records(X)] == predicted
    assert [[part["tag"] for part in parts] for parts in tagger.explain(X)] == predicted
    assert list(map(len, tagger.predict_entities(X))) == [x.count("B-PER") for x in predicted]


def test_tuning_starts_afresh_and_is_saved_but_not_cloned(tagger, tmp_path):
    X, y = doubtful(300, 1)
    untuned, marginals = tagger.predict(X), tagger.predict_marginals(X)
    tagger.tune(X, y, precision=0.9).save(tmp_path / "model")
    assert tagger.predict(X) != untuned
    assert tagger.predict_marginals(X) == marginals
    assert gspen.load(tmp_path / "model").predict_records(X) == tagger.predict_records(X)
    assert not hasattr(clone(tagger), "pipeline_")
    assert tagger.tune(X, y, precision=0.1).predict(X) == untuned


@pytest.mark.parametrize("metric", ["f1", "accuracy", "exact_match"])
def test_tuning_for_a_metric_drops_what_the_data_shows_to_be_wrong(tagger, metric):
    X, y = doubtful(300, 1)
    y = [
        [tag if word in "gh" else "O" for word, tag in zip(*x, strict=True)]
        for x in zip(X, y, strict=True)
    ]
    before = tagger.evaluate(X, y)[metric]
    assert tagger.tune(X, y, metric=metric).evaluate(X, y)[metric] > before + 0.1


def test_tags_of_no_scheme_are_decided_by_position_where_that_is_more_accurate():
    tagger = SequenceTagger(model="struct", recipe=chain_recipe(), random_state=0)
    X, _ = blurred(300, 1)
    tagger.fit(*blurred(300, 0))
    likeliest = [[max(row, key=row.get) for row in rows] for rows in tagger.predict_marginals(X)]
    best = tagger.predict(X)
    assert likeliest != best
    assert tagger.tune(X, likeliest, metric="accuracy").predict(X) == likeliest
    assert tagger.tune(X, best, metric="exact_match").predict(X) == best
    with pytest.raises(InputError, match="precision is for entities"):
        tagger.tune(X, best, precision=0.9)


@pytest.mark.parametrize(
    ("scheme", "letters"),
    [("BIO", "BI"), ("IOB1", "BI"), ("IOE", "IE"), ("IOE1", "IE"), ("BILOU", "BILU")],
)
def test_dropping_entities_leaves_the_others_and_legal_tags(scheme, letters):
    tags = tuple(sorted(["O", *(f"{letter}-{kind}" for letter in letters for kind in "XY")]))
    legal, rng = legal_moves(list(tags), scheme), np.random.default_rng(0)

    def is_legal(paths):
        inside = legal.between[paths[:, :-1], paths[:, 1:]].all(1)
        return legal.first[paths[:, 0]] & inside & legal.last[paths[:, -1]]

    paths = np.array(list(product(range(len(tags)), repeat=4)))
    paths = paths[is_legal(paths)]
    starts = sentence_starts(np.full(len(paths), 4))
    spans = SpanTags.of(paths.ravel(), tags, starts).spans()
    dropped = rng.random(len(spans.starts)) < 0.5
    codes = drop_entities(Tagset(tags, scheme), paths.ravel(), starts, spans.subset(dropped))
    assert is_legal(codes.reshape(-1, 4)).all()
    np.testing.assert_equal(SpanTags.of(codes, tags, starts).spans(), spans.subset(~dropped))


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "needs a metric"),
        ({"rules": [("excludes", "PER", "LOC")]}, "a tagger's rule is"),
        ({"metric": "hamming_loss"}, "a tagger's metric"),
        ({"precision": 90}, "at most 1"),
    ],
)
def test_a_goal_that_does_not_apply_is_refused(tagger, goal, message):
    with pytest.raises(InputError, match=message):
        tagger.tune(*doubtful(20, 1), **goal)


def test_a_precision_that_cannot_be_met_is_refused(tagger):
    with pytest.raises(InputError, match="10 of the 20 likeliest entities"):
        tagger.tune([["h"]] * 20, [["O"], ["B-PER"]] * 10, precision=0.9)


def test_spans_that_fill_every_sequence_cannot_be_dropped():
    X, y = [["a", "b", "c"]] * 9, [["B-W", "I-W", "B-W"]] * 9
    tagger = SequenceTagger(model="unary", recipe=token_recipe(), random_state=0).fit(X, y)
    with pytest.raises(InputError, match="fill every sequence"):
        tagger.tune(X, y, precision=0.9)


def test_an_empty_sequence_is_surely_right(tagger):
    empty = {"tokens": [], "tags": [], "entities": [], "confidence": 1.0}
    assert tagger.predict_records([[], ["h"]])[0] == empty
    assert tagger.predict_records([]) == []


def test_the_commands_give_what_the_methods_do(tmp_path):
    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    tagger, (X, y) = SequenceTagger(recipe=token_recipe(), random_state=0).fit(*news()), news(20, 1)
    tagger.save(model := tmp_path / "model")
    write_news(data := tmp_path / "data.conll", 20, 1)
    assert "recall" in run("tune", model, data, "--precision", 0.7, "--out", model)
    tagger.tune(X, y, precision=0.7)
    written = run("predict", model, data).splitlines()
    assert list(map(json.loads, written)) == tagger.predict_records(X)
    assert json.loads(run("evaluate", model, data, "--json")) == tagger.evaluate(X, y)
