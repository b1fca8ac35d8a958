import numpy as np
import pytest
import torch
from seqeval import scheme as strict
from seqeval.metrics import f1_score

import gspen
from tests.corpora import news, sentences_of, token_recipe
from tests.sequence.test_spans import written

X, y = map(sentences_of, news())
X, y = [*X, ["Ann", "B.", "Cox"]], [*y, ["B-PER", "I-PER", "I-PER"]]
X_test, y_test = map(sentences_of, news(20, seed=1))


def tagger(**settings):
    return gspen.SequenceTagger(model="struct", recipe=token_recipe(), random_state=0, **settings)


def spelt(sentences, scheme, form="{0}-{1}", outside="O"):
    return [
        [outside if tag == "O" else form.format(tag[0], tag[2:]) for tag in written(tags, scheme)]
        for tags in sentences
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        ("BIO", "{1}_{0}", "-"),
        ("BILOU", "{0}_{1}", "Else"),
        ("BMES", "{0}-{1}", "O"),
        ("IOE", "{1}-{0}", "0"),
    ],
)
def test_other_spellings_give_the_same_spans_in_the_users_spelling(spelling, tmp_path):
    tagger(scheme=spelling[0]).fit(X, spelt(y, *spelling)).save(tmp_path / "model")
    trained = gspen.load(tmp_path / "model")
    plain = tagger().fit(X, spelt(y, spelling[0]))
    assert trained.predict(X_test) == spelt(plain.predict(X_test), *spelling)
    expected = pytest.approx(plain.score(X_test, y_test))
    assert trained.score(X_test, spelt(y_test, *spelling)) == expected
    assert trained.score(X_test, y_test) == expected
    assert plain.score(X_test, spelt(y_test, *spelling)) == expected


@pytest.mark.parametrize(("scheme", "peer"), [("BILOU", strict.BILOU), ("IOE", strict.IOE2)])
def test_f1_is_seqevals_in_its_strict_mode(scheme, peer):
    trained = tagger().fit(X, spelt(y, scheme, "{1}-{0}"))
    truth = spelt(y_test, scheme, "{1}-{0}")
    expected = f1_score(truth, trained.predict(X_test), mode="strict", scheme=peer, suffix=True)
    assert trained.scheme_ == scheme
    assert 0.3 < expected < 1
    assert trained.score(X_test, truth) == pytest.approx(expected)


def test_words_are_segmented_without_a_tag_for_the_outside():
    rng = np.random.default_rng(0)
    words = {"a": "S", "bc": "BE", "def": "BME"}
    sentences = [rng.choice(list(words), 4) for _ in range(60)]
    letters = [list("".join(sentence)) for sentence in sentences]
    tags = [list("".join(map(words.get, sentence))) for sentence in sentences]
    trained = tagger().fit(letters, tags)
    assert (trained.scheme_, trained.classes_.tolist()) == ("BMES", list("BEMS"))
    assert trained.predict([["b"], list("defa")]) == [["S"], list("BMES")]
    (entities,) = trained.predict_entities([list("defa")])
    assert [(entity["start"], entity["end"]) for entity in entities] == [(0, 3), (3, 4)]


@pytest.mark.parametrize(
    "names", ["b i o e s m", "B I A", "B M E S", "N_S V_S N_M", "e-mail other"]
)
def test_tags_that_only_resemble_a_schemes_stay_free(names):
    tags = np.random.default_rng(0).choice(names.split(), (30, 5)).tolist()
    assert tagger().fit(tags, tags).scheme_ is None


def test_the_crf_keeps_to_a_scheme_however_it_is_spelt():
    names = ["-", "X_B", "X_I", "X_L", "X_U"]
    crf = gspen.CRF(5, batch_first=True, tag_names=names, scheme="BILOU")
    emissions = torch.tensor([0.0, 0, 9, 0, 0]).expand(1, 4, 5)
    assert [names[tag] for tag in crf.decode(emissions)[0]] == ["X_B", "X_I", "X_I", "X_L"]
