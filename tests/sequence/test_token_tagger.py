import pickle
from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities
from sklearn.model_selection import cross_val_score

import gspen
from gspen import Document, SequenceTagger
from gspen.errors import InputError
from gspen.schemes import SCHEMES, legal_moves
from gspen.sequence.corpus import Corpus
from gspen.sequence.out_of_fold import OutOfFoldScores
from tests.corpora import cued_news, news, recurring_news, sentences_of, token_recipe
from tests.sequence.test_spans import is_legal, written
from tests.toys import MODELS, chain_recipe, marginals

X, y = news()
X_test, y_test = news(20, seed=1)
LONGER = {"epochs": 12, "learning_rate": 0.02, "hidden": (64,)}


def tagger(model="struct", **settings):
    return SequenceTagger(model=model, **{"recipe": token_recipe(), "random_state": 0, **settings})


def in_scheme(scheme, documents=y):
    return [[written(tags, scheme) for tags in document] for document in documents]


@pytest.fixture(scope="module")
def fitted():
    return tagger("gspen").fit(X, y)


def test_the_default_energy_carries_a_cue_to_the_other_mentions_in_a_document():
    trained = SequenceTagger(random_state=0).fit(*recurring_news(100))
    X_test, y_test = recurring_news(200, seed=1)
    alone = trained.score(sentences_of(X_test), sentences_of(y_test))
    assert alone < 0.85
    assert trained.score(X_test, y_test) > 0.95


@pytest.mark.parametrize(("model", "scheme"), list(zip(cycle(MODELS), SCHEMES)))
def test_the_scheme_is_detected_and_even_an_untrained_model_keeps_to_it(model, scheme):
    untrained = token_recipe(scores={"learning_rate": 0})
    adjoining = written(["B-PER", "B-PER", "I-PER", "I-PER"], scheme)  # It tells IOE1 from IOB1.
    trained = tagger(model, recipe=untrained)
    trained.fit([*X, ["Ann", "Bob", "B.", "Cox"]], [*in_scheme(scheme), adjoining])
    names = trained.classes_.tolist()
    assert trained.scheme_ == scheme
    predicted = sentences_of(trained.predict(X_test))
    assert any(tag != "O" for tags in predicted for tag in tags)
    for tags in predicted:
        assert is_legal(list(map(names.index, tags)), legal_moves(names, scheme))


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "IOB1", "IOE", "IOE1"])
@pytest.mark.parametrize("energy", [None, gspen.energies.Pooled], ids=["expanded", "as given"])
def test_tags_marginals_and_confidences_are_those_of_enumeration(scheme, energy):
    adjoining = [Document([["Ann", "Bob"]] * 2)], [[written(["B-PER", "B-PER"], scheme)] * 2]
    recipe = token_recipe(scores={"epochs": 1, "learning_rate": 0.01}, energy={"learning_rate": 0})
    trained = tagger("gspen", recipe=recipe, energy=energy)
    trained.fit(X + adjoining[0] * 3, in_scheme(scheme) + adjoining[1] * 3)
    model, sentence = trained.pipeline_.model, ["Ann", "Bobby", "Qqq", "said"]
    _, examples = trained.pipeline_.examples(Corpus.of([sentence], "X"))
    scores = model.batch_scores(examples.batch(np.arange(1)))
    unary, pairwise = scores.unary[0].detach().numpy(), scores.pairwise.detach().numpy()
    paths = np.array(list(product(range(model.num_states), repeat=4)))
    chances = np.exp(unary[range(4), paths].sum(1) + pairwise[paths[:, :-1], paths[:, 1:]].sum(1))
    paths, chances = paths[chances > 0], chances[chances > 0] / chances.sum()
    tags = [written([model.tagset.states[state] for state in path], scheme) for path in paths]

    assert trained.predict([sentence]) == [tags[chances.argmax()]]
    for position, row in enumerate(trained.predict_marginals([sentence])[0]):
        assert row == pytest.approx(
            {t: chances[[x[position] == t for x in tags]].sum() for t in row}, abs=1e-5
        )
    (actual,) = trained.predict_entities([sentence])
    spans = [(entity["type"], entity["start"], entity["end"] - 1) for entity in actual]
    assert spans == get_entities(tags[chances.argmax()]) != []
    for span, entity in zip(spans, actual, strict=True):
        expected = chances[[span in get_entities(path) for path in tags]].sum()
        assert entity["confidence"] == pytest.approx(expected, abs=1e-5)


def test_score_is_seqevals_f1_in_whatever_scheme_the_truth_comes(fitted):
    expected = f1_score(sentences_of(y_test), sentences_of(fitted.predict(X_test)))
    assert 0.3 < expected < 1
    for scheme in SCHEMES:
        assert fitted.score(X_test, in_scheme(scheme, y_test)) == pytest.approx(expected)


def test_a_document_is_tagged_alike_alone_and_among_others(fitted):
    documents = [*X_test[:5], Document(sentences_of(X_test)), Document([["Hi"]])]
    together = fitted.predict_marginals(documents)
    for document, expected in zip(documents, together, strict=True):
        actual = fitted.predict_marginals([document])[0]
        for mine, theirs in zip(sentences_of(actual), sentences_of(expected), strict=True):
            assert mine == pytest.approx(theirs, abs=1e-4)


def test_without_an_energy_a_sentence_does_not_feel_its_neighbours():
    trained = tagger().fit(X, y)
    assert sentences_of(trained.predict(X_test)) == trained.predict(sentences_of(X_test))


def test_empty_sentences_and_documents_keep_their_places(fitted):
    first, second = X_test[0][:2]
    mixed = [[], Document([[], first, [], second]), Document(), first]
    (a, b), alone = fitted.predict([Document([first, second]), first])
    assert fitted.predict(mixed) == [[], [[], a, [], b], [], alone]
    assert fitted.predict_entities(mixed)[1][2] == []
    for method in (fitted.predict, fitted.predict_marginals, fitted.predict_entities):
        assert (method([]), method([[]])) == ([], [[]])
    padded = tagger("gspen").fit([Document(), [], *X], [[], [], *y])
    assert padded.predict(X_test) == fitted.predict(X_test)


def test_a_chunk_that_starts_with_i_is_repaired_and_reported(fitted):
    broken = [[list(tags) for tags in document] for document in y]
    broken[3][1][2] = broken[3][1][2].replace("B-", "I-")
    with pytest.warns(UserWarning, match=r"repaired 1 tag.*y\[3\]\[1\]\[2\], from I-\w+ to B-"):
        repaired = tagger("gspen").fit(X, broken)
    assert repaired.history_ == fitted.history_


def test_a_kind_only_in_validation_data_is_a_miss_with_a_warning():
    held = (
        [["Mr", "Abcdef", "said"], ["we", "like", "."]],
        [["O", "B-PER", "O"], ["B-NEW", "O", "O"]],
    )
    with pytest.warns(UserWarning, match="unseen in training.*'B-NEW'"):
        trained = tagger().fit(X, y, X_val=held[0], y_val=held[1])
    assert trained.history_[-1]["score"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        (["NOUN", "O"], None),
        (["E", "S"], None),
        (["O", "O"], None),
        ([1, 2], None),
        (["B", "I"], "BIO"),
    ],
)
def test_only_tags_of_a_scheme_are_constrained(tags, scheme):
    trained = tagger("unary").fit([["a", "b"]] * 40, [tags] * 40)
    assert (trained.scheme_, trained.predict([["a", "b"]])) == (scheme, [tags])


def test_a_stray_tag_among_span_tags_is_pointed_out():
    with pytest.warns(UserWarning, match="'0' fit no scheme"):
        tagger("unary").fit([["a", "b", "c", "d"]] * 3, [["B-X", "I-X", "0", "O"]] * 3)


def test_partly_known_tags_teach_the_rest():
    rng, (X, y) = np.random.default_rng(0), cued_news(200)
    partial = [
        [[None if rng.random() < 0.3 else t for t in tags] for tags in document] for document in y
    ]
    trained = tagger("gspen", recipe=token_recipe(scores=LONGER)).fit(X, partial)
    assert trained.score(*cued_news(100, seed=1)) > 0.9


def test_a_single_document_is_enough_to_train_on():
    X, y = cued_news(80)
    trained = tagger("gspen", recipe=token_recipe(folds=2, scores=LONGER))
    trained.fit([Document(sentences_of(X))], [sentences_of(y)])
    assert trained.predict([["Mr", "Abcdef", "said"]]) == [["O", "B-PER", "O"]]


def test_the_copies_for_folds_train_for_at_most_the_fold_epochs(monkeypatch):
    epochs, train = [], OutOfFoldScores.train

    def noting_epochs(scores, stages):
        epochs.extend(stage.epochs for stage in stages)
        return train(scores, stages)

    monkeypatch.setattr(OutOfFoldScores, "train", noting_epochs)
    edges = gspen.Stage(part="edges", network="shared", epochs=1, folds=2, fold_epochs=2)
    recipe = gspen.Recipe(stages=(gspen.Stage(part="scores", epochs=3), edges))
    trained = tagger("struct", recipe=recipe).fit(*cued_news(10))
    assert epochs == [2, 2]
    assert len(trained.history_[0]["losses"]) == 3
    with pytest.raises(gspen.InputError, match="fold_epochs"):
        gspen.Stage(part="edges", fold_epochs=0)


def described(tokens):
    return [
        {"word": token.lower(), "title": token.istitle(), "size": len(token)} for token in tokens
    ]


@pytest.mark.parametrize(
    "form", [described, lambda tokens: [[f"w={t[0] < 'a'}", t] for t in tokens]]
)
def test_crfsuites_features_are_learnt_from_and_saved(form, tmp_path):
    features, tags = [form(document[0]) for document in X], [document[0] for document in y]
    trained = SequenceTagger(model="struct", random_state=0).fit(features, tags)
    trained.save(tmp_path / "model")
    test = [form(document[0]) for document in X_test]
    assert gspen.load(tmp_path / "model").score(test, [document[0] for document in y_test]) > 0.95


def test_arrays_keep_to_a_scheme_and_are_still_scored_by_accuracy():
    tags = sentences_of(y)
    arrays = [np.array([[tag == "O"] for tag in sequence], float) for sequence in tags]
    trained = tagger(recipe=chain_recipe()).fit(arrays, tags)
    right = np.concatenate(trained.predict(arrays)) == np.concatenate(tags)
    assert trained.scheme_ == "BIO"
    assert trained.score(arrays, tags) == pytest.approx(right.mean())


@pytest.mark.parametrize("encoder", [None, "bilstm-cnn"])
def test_saving_and_pickling_change_nothing(encoder, tmp_path):
    trained, test = tagger("gspen", encoder=encoder).fit(X[:10], y[:10]), sentences_of(X_test)
    trained.save(tmp_path / "model")
    for copy in (gspen.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        np.testing.assert_array_equal(marginals(copy, test), marginals(trained, test))
        assert (copy.predict(X_test), copy.scheme_) == (trained.predict(X_test), "BIO")
        assert copy.score(X_test, y_test) == trained.score(X_test, y_test)
        assert copy.get_params() == trained.get_params()


def test_documents_survive_cross_validation():
    assert cross_val_score(tagger("unary"), X, y, cv=2).min() > 0.3


@pytest.mark.parametrize(
    ("settings", "features", "tags", "message"),
    [
        ({}, ["a b", "c"], [["O", "O"], ["O"]], r"X\[0\] is text"),
        ({}, X[0], y[0], "X is one Document"),
        ({}, [["a"], ["b", None]], [["O"], ["O", "O"]], r"X\[1\]\[1\] is None"),
        ({}, [["a"], [["b"]]], [["O"], [["O"]]], r"X\[1\]\[0\] is \['b'\].*gspen.Document"),
        ({}, X[:2], [y[0], y[1][:3]], r"X\[1\] is a document of 4 sequences, but y\[1\] has 3"),
        ({}, X[:1], [[*y[0][:3], []]], r"X\[0\]\[3\] has \d positions, but y\[0\]\[3\] has 0"),
        (
            {"recipe": "default"},
            [[{"a": 1}, {"a": np.nan}]],
            [["O", "O"]],
            r"X\[0\]\[1\]: feature 'a'",
        ),
        ({"scheme": "BIO"}, [["a"]], [["S-X"]], "'S-X' does not belong to scheme BIO"),
        ({"scheme": "bilou"}, X, y, "scheme, unless it is None, must be one of"),
        ({"encoder": 3}, X, y, "encoder must be one of"),
        ({"recipe": "paper-words"}, X, y, "'table' for the edges is for arrays"),
        ({"recipe": "default", "encoder": "flair"}, [[[1]]], [["O"]], "X holds arrays"),
    ],
)
def test_bad_input_is_refused_with_its_place(settings, features, tags, message):
    with pytest.raises(InputError, match=message):
        tagger(**settings).fit(features, tags)


def test_letters_that_only_look_like_a_schemes_tags_stay_free():
    codes = np.random.default_rng(0).integers(3, size=(40, 5))
    tags = [["BIS"[code] for code in sequence] for sequence in codes]
    trained = tagger(recipe=chain_recipe()).fit(np.eye(3)[codes], tags)
    assert (trained.scheme_, trained.predict(np.eye(3)[codes])) == (None, tags)


def test_a_stray_or_missing_tag_does_not_stop_the_rest_from_being_converted(fitted):
    (tags,) = fitted.predict([X[0][0]])
    truth = written(tags, "BIOES")
    assert truth != tags
    with pytest.warns(UserWarning, match="misses: 'X'$"):
        actual = fitted.pipeline_.evaluate([X[0][0]], [["X", *truth[1:]]])
    assert actual["accuracy"] == pytest.approx(1 - 1 / len(tags))
    assert (
        fitted.pipeline_.evaluate([X[0][0]], [pd.Series([None, *truth[1:]], dtype="string")])[
            "accuracy"
        ]
        == 1
    )


def test_an_energy_trained_on_documents_leaves_a_lone_sentence_alone(fitted):
    alone, struct = sentences_of(X_test), tagger().fit(X, y)
    np.testing.assert_allclose(marginals(fitted, alone), marginals(struct, alone), atol=1e-6)
    on_sentences = tagger("gspen").fit(sentences_of(X), sentences_of(y))
    assert any(
        abs(position["energy"]) > 1e-3 for position in sentences_of(on_sentences.explain(alone))
    )
