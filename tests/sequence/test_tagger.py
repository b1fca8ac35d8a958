import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from gspen import SequenceTagger
from gspen.errors import InputError
from tests.toys import MODELS, chain_recipe, marginals, noisy, sentences

X, y = sentences()


def tagger(model="struct", **settings):
    return SequenceTagger(model=model, **{"recipe": chain_recipe(), "random_state": 0, **settings})


def flat(sequences):
    return np.concatenate([np.array(sequence, object) for sequence in sequences])


@pytest.fixture(scope="module")
def fitted():
    return tagger("gspen").fit(X, y)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_the_same_from_arrays_sparse_matrices_and_frames(model):
    (X_test, y_test), results = sentences(seed=1), []
    for store in (np.asarray, sparse.csr_matrix, pd.DataFrame):
        trained, stored = tagger(model).fit(list(map(store, X)), y), list(map(store, X_test))
        accuracy = (flat(trained.predict(stored)) == flat(y_test)).mean()
        assert trained.score(stored, y_test) == pytest.approx(accuracy)
        assert accuracy > 0.95
        results.append(marginals(trained, stored))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-4)
    np.testing.assert_allclose(results[0].sum(1), 1, atol=1e-5)


def test_the_default_recipe_learns():
    assert SequenceTagger(random_state=0).fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.95


@pytest.mark.parametrize(
    ("pattern", "weaker", "stronger"),
    [
        (lambda a, b: (a + np.arange(8)) % 3, "unary", "struct"),
        # Neighbours are independent here, so a chain has nothing to learn.
        (lambda a, b: np.tile([a, b], 4), "struct", "gspen"),
    ],
    ids=["a cycle", "a period of two"],
)
def test_structure_sees_through_noise_that_a_weaker_model_cannot(pattern, weaker, stronger):
    codes = [pattern(*pair) for pair in np.random.default_rng(0).integers(3, size=(500, 2))]
    features = noisy(codes, 0.7)
    longer = chain_recipe(edges={"epochs": 6}, energy={"epochs": 10, "hidden": (16,)})
    low, high = (
        tagger(model, recipe=longer)
        .fit(features[:300], codes[:300])
        .score(features[300:], codes[300:])
        for model in (weaker, stronger)
    )
    assert high > low + 0.1


def test_struct_is_the_crf_that_enumeration_gives():
    trained, features = tagger().fit(X, y), np.random.default_rng(0).random((4, 3)) / 2
    state = {name: value.numpy() for name, value in trained.pipeline_.model.state_dict().items()}
    inputs = (features - state["scaler.centre"]) / state["scaler.spread"]
    unary = inputs @ state["scores.weights.0"] + state["scores.biases.0"]
    paths = np.array(list(product(range(3), repeat=4)))
    weights = np.exp(
        unary[np.arange(4), paths].sum(1)
        + state["edges.tables"][paths[:, :-1], paths[:, 1:]].sum(1)
        + state["edges.first"][paths[:, 0]]
        + state["edges.last"][paths[:, -1]]
    )
    batch = [features, np.zeros((9, 3))]
    expected = np.tensordot(weights / weights.sum(), np.eye(3)[paths], 1)
    np.testing.assert_allclose(marginals(trained, batch)[:4], expected, atol=1e-5)
    assert trained.predict(batch)[0] == trained.classes_[paths[weights.argmax()]].tolist()


@pytest.mark.parametrize(
    ("edges", "energy"),
    [("shared", "convolutional"), ("mlp", "pooled"), ("table", "mlp"), ("shared", "quadratic")],
)
def test_a_sequence_is_tagged_alike_alone_and_among_others(edges, energy):
    parts = chain_recipe(edges={"network": edges}, energy={"network": energy, "with_scores": True})
    trained, unclear = (
        tagger("gspen", recipe=parts).fit(X, y),
        [sequence / 4 for sequence in X[:12]],
    )
    alone = np.concatenate([marginals(trained, [sequence]) for sequence in unclear])
    np.testing.assert_allclose(alone, marginals(trained, unclear), atol=1e-4)
    assert [trained.predict([sequence])[0] for sequence in unclear] == trained.predict(unclear)


@pytest.mark.parametrize("parts", [{"edges": {"network": "table"}}, {"energy": {"network": "mlp"}}])
def test_a_recipe_of_fixed_size_names_a_sequence_that_is_too_long(parts):
    trained = tagger("gspen", recipe=chain_recipe(**parts)).fit(X, y)
    with pytest.raises(InputError, match=r"length at 7 or less.*sequence 1 has 8"):
        trained.predict([X[0], np.zeros((8, 3))])


def test_empty_sequences_change_nothing_and_keep_their_place(fitted):
    padded = tagger("gspen").fit([[], *X, np.empty((0, 3))], [[], *y, []])
    np.testing.assert_array_equal(marginals(padded, X), marginals(fitted, X))
    assert fitted.predict([[], X[0], []]) == [[], fitted.predict(X[:1])[0], []]
    assert (fitted.predict([]), fitted.predict_marginals([[]])) == ([], [[]])


@pytest.mark.parametrize("network", ["shared", "mlp", "table"])
def test_sequences_of_one_position_can_be_trained_on(network):
    features, tags = [sequence[:1] for sequence in X], [sequence[:1] for sequence in y]
    trained = tagger("gspen", recipe=chain_recipe(edges={"network": network}))
    assert trained.fit(features, tags, X_val=features, y_val=tags).score(features, tags) > 0.9


def test_a_single_tag_is_always_predicted():
    tags = [[7] * len(sequence) for sequence in X]
    assert tagger("gspen").fit(X, tags).predict(X) == tags


@pytest.mark.parametrize("unknown", [None, -100, np.nan])
def test_unknown_tags_are_neither_learnt_nor_scored(unknown):
    partial = [[unknown if place % 2 else tag for place, tag in enumerate(tags)] for tags in y]
    trained = tagger("gspen").fit(X, partial)
    assert trained.classes_.tolist() == ["a", "b", "c"]
    assert trained.score(X, y) > 0.9
    right = flat([tags[::2] for tags in trained.predict(X)]) == flat([tags[::2] for tags in y])
    assert trained.score(X, partial) == pytest.approx(right.mean())


def test_a_tag_only_in_validation_data_is_a_miss_with_a_warning():
    with pytest.warns(UserWarning, match="unseen in training.*'new'"):
        trained = tagger().fit(X, y, X_val=[np.eye(3)], y_val=[["a", "new", "c"]])
    assert trained.classes_.tolist() == ["a", "b", "c"]
    assert trained.history_[-1]["score"] == pytest.approx(2 / 3)


def test_weights_decide_between_sequences_that_disagree():
    features, tags = [np.zeros((2, 1))] * 60, [["a", "a"], ["b", "b"]] * 30
    for weights, heavier in (([9, 1], tags[0]), ([1, 9], tags[1])):
        assert tagger().fit(features, tags, weights * 30).predict(features[:1]) == [heavier]


def test_the_columns_of_frames_are_matched_by_name():
    frames = [pd.DataFrame(sequence, columns=["p", "q", "r"]) for sequence in X]
    backwards = [frame.iloc[:, ::-1] for frame in frames]
    trained = tagger().fit([*frames[:40], *backwards[40:]], y)
    np.testing.assert_allclose(marginals(trained, backwards), marginals(tagger().fit(X, y), X))


def test_padded_arrays_of_one_length_are_sequences_too():
    codes = np.random.default_rng(0).integers(3, size=(60, 4))
    features = np.array(noisy(codes, 0.05))
    assert tagger().fit(features, codes).predict(features) == codes.tolist()


def test_an_own_energy_is_built_for_the_tags_and_obeyed():
    def never_the_last_tag(num_tags):
        return lambda beliefs, scores: -100 * beliefs.unary[..., num_tags - 1].sum(1)

    assert set(flat(tagger("gspen", energy=never_the_last_tag).fit(X, y).predict(X))) == {"a", "b"}


def test_one_sequence_of_100_000_positions_is_trained_on_and_tagged():
    codes = np.random.default_rng(0).integers(3, size=100_000)
    features, once = noisy([codes], 0.05), {"epochs": 1, "learning_rate": 0.01}
    trained = tagger("gspen", recipe=chain_recipe(edges=once, energy=once))
    trained.fit(features, [codes], X_val=[features[0][:100]], y_val=[codes[:100]])
    assert (trained.predict(features)[0] == codes).mean() > 0.99


def test_repr_clone_pickle_and_grid_search_work(fitted):
    assert repr(SequenceTagger(model="spen")) == "SequenceTagger(model='spen')"
    np.testing.assert_array_equal(
        marginals(pickle.loads(pickle.dumps(fitted)), X), marginals(fitted, X)
    )
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)
    recipes = [chain_recipe(scores={"learning_rate": 0}), chain_recipe()]
    assert GridSearchCV(tagger("unary"), {"recipe": recipes}, cv=2).fit(X, y).best_index_ == 1


@pytest.mark.parametrize(
    ("features", "tags", "message"),
    [
        ("text", [["a"]], "X must be a list of sequences"),
        ([[[1]], ""], [["a"], []], r"X\[1\] is text"),
        (np.ones((2, 3)), [["a"], ["b"]], r"X\[0\] must be a matrix"),
        ([np.array(1.0)], [["a"]], r"X\[0\] must be a matrix"),
        ([[[1]], [[1, 2]]], [["a"], ["b"]], r"X\[1\] has 2 features per position, not 1"),
        ([[[1]], np.array([[1], [np.nan]])], [["a"], ["a", "b"]], r"X\[1\]\[1, 0\] is NaN"),
        ([np.ma.masked_equal([[1], [2]], 2)], [["a", "b"]], r"X\[0\]\[1, 0\] is NaN"),
        ([[[1]], [[2]]], [["a"]], "X has 2 sequences, but y has 1"),
        ([[[1]], [[2]]], [["a"], ["a", "b"]], r"X\[1\] has 1 positions, but y\[1\] has 2"),
        ([[[1]], [[2]]], ["a", "b"], r"y\[0\] must be a list of tags"),
        ([[[1], [2]]], [{"a", "b"}], r"y\[0\] must be a list of tags"),
        ([[[1]], [[2]]], [["a"], [1]], "mixes tags"),
        ([[[1]], [[2]]], [[1], [0.5]], r"y\[1\] holds 0.5"),
        ([[[1]], []], [[None], []], "no known tag"),
    ],
)
def test_bad_data_is_refused_with_its_place(features, tags, message):
    with pytest.raises(InputError, match=message):
        tagger().fit(features, tags)
