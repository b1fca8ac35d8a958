"""Raw texts with spans of characters, and what else a tagger may be told."""

import pickle
from itertools import product

import numpy as np
import pytest
from sklearn.base import clone

import gspen
from gspen.encoders.tokens.attributes import flatten_features
from gspen.encoders.tokens.base import Lengths, TokenizedText
from gspen.encoders.tokens.gazetteers import Gazetteers
from gspen.formats.tokens.character_spans import Span
from gspen.formats.tokens.segmenter import Segmenter
from gspen.sequence.segmenter_choice import segmenter_for_texts, segmenter_for_tokens
from tests.corpora import token_recipe


def marked(template):
    """Return the text and the spans of such as "[Ann|PER] left"."""
    text, spans = "", []
    for part in template.replace("]", "[").split("["):
        content, _, entity_type = part.partition("|")
        if entity_type:
            spans.append(Span(len(text), len(text) + len(content), entity_type))
        text += content
    return text, spans


def unzipped(templates):
    return map(list, zip(*map(marked, templates), strict=True))


def tagger(**params):
    return gspen.SequenceTagger(model="struct", recipe=token_recipe(), random_state=0, **params)


TRIPS = [
    f"[{person}|PER] {verb} [{town}|LOC]."
    for person, verb, town in product(
        ["Ann", "Bo Lind", "Cy"], ["left", "flew to", "saw"], ["Oslo", "New York", "Rome"]
    )
]
X, y = unzipped(TRIPS * 3)


@pytest.fixture(scope="module")
def fitted():
    return tagger().fit(X, y)


def test_offsets_are_those_of_the_users_own_text(fitted):
    text, spans = marked("\r\n  [Bo  Lind|PER]\tflew to [New\r\nYork|LOC].")
    assert fitted.predict([text, ""]) == [spans, []]
    (entities,) = fitted.predict_entities([text])
    assert [entity["text"] for entity in entities] == ["Bo  Lind", "New\r\nYork"]
    assert list(entities[0]) == ["type", "text", "start_char", "end_char", "confidence"]
    assert [len(x["entities"]) for x in fitted.predict_records([text, ""])] == [2, 0]
    assert [x["start_char"] for x in fitted.predict_marginals(["Cy  saw"])[0]] == [0, 4]


def test_spans_that_the_tokens_cannot_express_are_misses(fitted):
    texts, spans = unzipped(["[Ann|PER] left [Os|LOC][lo|LOC].", "[Cy |PER]saw [Rome|LOC]."])
    with pytest.warns(UserWarning, match=r"2 of 5 spans .* 'Os', in y\[0\]"):
        metrics = fitted.evaluate(texts, spans)
    assert (metrics["precision"], metrics["recall"]) == (3 / 4, 3 / 5)
    assert metrics["exact_match"] == 1 / 2


def test_training_keeps_a_span_that_ends_inside_a_token():
    texts, spans = unzipped([*TRIPS, *["The [Acme|ORG]line closed."] * 9])
    with pytest.warns(UserWarning, match=r"9 of 63 spans .* 'Acme', in y\[27\]"):
        trained = tagger(tokenizer="words").fit(texts, spans)
    assert trained.predict(["The Acme line closed."]) == [[(4, 8, "ORG")]]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 3, "A"), (2, 8, "B")], "overlap"),
        ([(4, 9, "A")], "outside its text, which has 8"),
        ([(3, 4, "A")], "only white space"),
        ([(0.5, 3, "A")], "whole numbers"),
        ([{"start": 0, "end": 3}], "needs one type"),
        ([(0, 3)], r"a span is \(start, end, type\)"),
    ],
)
def test_a_faulty_span_is_an_error_with_its_place(spans, message):
    with pytest.raises(gspen.InputError, match=rf"y\[1\]: .*{message}"):
        tagger().fit(["Bo left", "Ann left"], [[(0, 2, "A")], spans])


@pytest.mark.parametrize(
    ("template", "tokenizer", "splits"),
    [
        ("[Lind, B.|author] [(2001).|date] [On ice. A study.|title]", "whitespace", False),
        ("[Ann|PER] moved to [Oslo|LOC] .", "english", False),
        ("[李娜|PER]住在[上海|LOC]。", "words", False),
        ("Le chef d'[Alstom|ORG] part.", "words", False),
        ("Der [Bahn|ORG]chef geht.", "characters", False),
        ("Am [3. Mai|DATE] kam sie mit dem Zug aus der Stadt zurück. " * 12, "english", True),
        ("[Tea|item] 2.50\nThank you\n" * 30, "english", False),
    ],
)
def test_the_spans_choose_the_tokenizer_and_the_unit(template, tokenizer, splits):
    text, spans = marked(template)
    segmenter = segmenter_for_texts([(text, spans)], "auto")
    assert segmenter == Segmenter(tokenizer, splits, from_spans=True)
    assert len(segmenter.cut(text)) == (12 if splits else 1)


@pytest.mark.parametrize(
    ("sequence", "tokenizer", "splits"),
    [
        ("Lind, B. (2001). On ice. Oslo: Pax.", "whitespace", False),
        ("Ann 's well-known firm did n't pay .", "english", True),
        ("L' usine de Saint - Malo ferme .", "words", True),
        ("李 娜 住 在 上 海 。", "characters", True),
    ],
)
def test_tokens_choose_the_tokenizer_that_gives_them(sequence, tokenizer, splits):
    chosen = segmenter_for_tokens([sequence.split()], "auto", has_documents=False, coverage=0.2)
    assert chosen == Segmenter(tokenizer, splits)


def test_known_spans_and_tags_are_kept(fitted):
    known = [[(4, 8, "LOC")], [(7, 9, "PER")]]
    first, second = fitted.predict(["Ann left Oslo.", "Cy saw Rome."], known=known)
    assert {(0, 3, "PER"), (4, 8, "LOC")} <= set(first)
    assert (7, 9, "PER") in second
    tokens = [["Ann", "left", "Oslo", "."]]
    assert fitted.predict(tokens, [[None, None, "O", None]]) == [["B-PER", "O", "O", "O"]]


@pytest.mark.parametrize(
    ("X", "known", "message"),
    [
        (["Ann left"], [[(0, 3, "ORG")]], r"known\[0\]: the model has no tags"),
        ([["Ann", "left"]], [[None, "B-ORG"]], r"known\[0\], position 1: .* not among"),
        ([["Ann", "left"]], [["O", "I-PER"]], r"known\[0\], position 1: .* cannot stand"),
    ],
)
def test_what_cannot_be_kept_is_an_error(fitted, X, known, message):
    with pytest.raises(gspen.InputError, match=message):
        fitted.predict(X, known=known)


def test_tuning_replaces_the_rules_which_are_saved(fitted, tmp_path):
    tuned = pickle.loads(pickle.dumps(fitted)).tune(X, y, rules=[("at_most", 0, "LOC")])
    tuned.save(tmp_path / "m.gspen")
    loaded = gspen.load(tmp_path / "m.gspen")
    assert loaded.rules == [("at_most", 0, "LOC")]
    assert loaded.tune(X, y, rules=[]).pipeline_.span_limits is None
    with pytest.raises(gspen.InputError, match=r"rules\[0\]: .* the types are LOC, PER"):
        loaded.tune(X, y, rules=[("at_most", 1, "town")])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"entity_ratio": 15}, "above 0 and below 1"),
        ({"tokenizer": "spacy"}, "tokenizer must be one of"),
        ({"rules": [("implies", "PER", "LOC")]}, "a tagger's rule is"),
        ({"gazetteers": {"town": "Oslo"}}, "must be a list of phrases"),
        ({"gazetteers": {"town": ["Oslo"]}, "encoder": "bilstm-cnn"}, "encoder 'lexical'"),
    ],
)
def test_bad_parameters_are_refused(params, message):
    with pytest.raises(gspen.InputError, match=message):
        tagger(**params).fit(X, y)


def test_phrases_match_within_a_sentence_under_any_tokens():
    gazetteers = Gazetteers.of({"town": ["Saint-Malo", "new york", "York"]})
    tokens = ["saint", "-", "Malo", "NEW", "York", "New", "York"]
    text = TokenizedText(tokens, Lengths(np.array([6, 1]), np.array([7])))
    rows = gazetteers.features(text).toarray() > 0
    roles = ["".join(np.array(list("BIES"))[row]) for row in rows]
    assert roles == ["B", "I", "E", "B", "ES", "", "S"]


def test_a_gazetteer_names_what_training_never_saw_and_is_saved_as_hashes(tmp_path):
    random = np.random.default_rng(0)
    words = [f"hydro{''.join(random.choice(list('abcdefgh'), 7))}amine" for _ in range(240)]
    drugs = words[::2]
    texts, spans = unzipped(
        f"take [{x}|DRUG] now" if x in drugs else f"take {x} now" for x in words
    )
    trained = gspen.SequenceTagger(model="unary", gazetteers={"drug": drugs}, random_state=0)
    trained.fit(texts[:200], spans[:200]).save(tmp_path / "m.gspen")
    loaded = gspen.load(tmp_path / "m.gspen")
    assert loaded.score(texts[200:], spans[200:]) > 0.95
    assert drugs[-1].encode() not in (tmp_path / "m.gspen").read_bytes()
    assert clone(loaded).gazetteers.names == ["drug"]


@pytest.mark.parametrize("vector", [[0.5, -2], np.array([0.5, -2], np.float32)])
def test_a_word_vector_is_a_feature_per_number(vector):
    assert list(flatten_features({"v": vector})) == [("v:0", 0.5), ("v:1", -2.0)]
