import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from seqeval import metrics as seqeval

import gspen
from gspen.schemes import SCHEMES, grammar_of, legal_moves, spelling_of
from gspen.sequence.corpus import sentence_starts
from gspen.sequence.metrics import span_metrics
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset, with_needed_tags

TAGS = ["O", *(f"{prefix}-{kind}" for kind in ("X", "Y-Z") for prefix in "BIES")]


def span_tags(sentences):
    tags = sorted({tag for sequence in sentences for tag in sequence if tag})
    codes = np.array([tags.index(tag) if tag else -1 for sequence in sentences for tag in sequence])
    return SpanTags.of(codes, tags, sentence_starts(np.array(list(map(len, sentences)))))


def drawn(rng, lengths, tags=TAGS):
    return [rng.choice(tags, length).tolist() for length in lengths]


def written(sentence, scheme):
    spans = span_tags([sentence])
    codes, tags = spans.written(spans.legal_roles(scheme), spelling_of(TAGS, scheme))
    return [tags[code] if code >= 0 else None for code in codes]


def is_legal(path, moves):
    return (
        moves.first[path[0]] and moves.between[path[:-1], path[1:]].all() and moves.last[path[-1]]
    )


@pytest.mark.parametrize("seed", range(20))
def test_entity_scores_are_seqevals_even_for_illegal_tags(seed):
    rng = np.random.default_rng(seed)
    lengths, tags = rng.integers(1, 7, 30), TAGS if seed % 2 else TAGS[:3] + TAGS[5:7]
    truth, predicted = drawn(rng, lengths, tags), drawn(rng, lengths, tags)
    actual = span_metrics(span_tags(truth), span_tags(predicted), np.ones(lengths.sum()))
    for name in ("f1", "precision", "recall"):
        assert actual[name] == pytest.approx(getattr(seqeval, f"{name}_score")(truth, predicted))


@pytest.mark.skipif("GSPEN_DATA" not in os.environ, reason="GSPEN_DATA is not set")
def test_a_published_system_gets_its_published_score():
    folder = Path(os.environ["GSPEN_DATA"], "wnut17")
    truth, predicted = (gspen.read(folder / x).y for x in ("emerging.test.annotated", "uh_ritual"))
    actual = span_metrics(span_tags(truth), span_tags(predicted), np.ones(sum(map(len, truth))))
    assert round(100 * actual["f1"], 2) == 41.86


def test_spans_that_touch_an_unknown_tag_are_not_scored():
    truth = [["B-X", None, "O", "O", "B-X", "O", "B-X"]]
    predicted = [["B-X", "I-X", "O", "O", "B-X", "O", "O"]]
    actual = span_metrics(span_tags(truth), span_tags(predicted), np.ones(7))
    assert (actual["precision"], actual["recall"]) == (1, 0.5)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_rewriting_keeps_the_spans_and_is_legal_and_is_detected(scheme):
    rng = np.random.default_rng(0)
    sentences = drawn(rng, rng.integers(1, 7, 200))
    legal = [written(sequence, scheme) for sequence in sentences]
    in_bioes = dict(zip("MLUW", "IESS", strict=True))
    respelt = [[in_bioes.get(tag[0], tag[0]) + tag[1:] for tag in tags] for tags in legal]
    assert seqeval.f1_score(sentences, respelt) == 1
    names = sorted({tag for sequence in legal for tag in sequence})
    moves = legal_moves(names, scheme)
    assert all(is_legal([names.index(tag) for tag in sequence], moves) for sequence in legal)
    assert [written(sequence, scheme) for sequence in legal] == legal
    assert span_tags(legal).detect_grammar() == grammar_of(scheme)


@pytest.mark.parametrize("scheme", sorted(set(SCHEMES) - {"IOE1"}))
def test_labels_allow_just_the_paths_that_fit_the_known_tags(scheme):
    rng = np.random.default_rng(1)
    everything = {f"{letter}-{kind}" for letter in SCHEMES[scheme] for kind in ("X", "Y-Z")}
    tagset, starts = (
        Tagset(tuple(sorted(with_needed_tags(everything, scheme))), scheme, True),
        sentence_starts(np.array([4])),
    )
    paths = np.array([p for p in product(range(9), repeat=4) if is_legal(list(p), tagset.legal)])
    as_tags = np.array([tagset.codes(path, starts) for path in paths])
    assert len(np.unique(as_tags, axis=0)) == len(paths)
    for _ in range(200):
        sentence = written([None if rng.random() < 0.3 else x for x in drawn(rng, [4])[0]], scheme)
        codes = np.array([tagset.tags.index(tag) if tag else -1 for tag in sentence])
        labels = tagset.labels(codes, starts)
        allowed = (tagset.states_of_label[labels.clip(0), paths] | (labels < 0)).all(1)
        fitting = ((as_tags == codes) | (codes < 0)).all(1)
        assert fitting.any()
        assert allowed[fitting].all()
        if scheme != "IOB1" or None not in sentence:  # There an I may begin a span, or not.
            assert (allowed == fitting).all()


def test_no_legal_path_needs_a_tag_that_training_never_saw():
    tagset = Tagset(("I-X", "O"), "IOB1", True)
    single = tagset.states.index("S-X")
    assert not tagset.legal.between[single, single]
    assert tagset.legal.between[single, 0]
