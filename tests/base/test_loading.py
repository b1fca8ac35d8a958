import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import gspen
from gspen import Graph, MultiLabelClassifier, SequenceTagger, energies
from gspen.errors import InputError
from gspen.storage.container import read_container, write_container
from tests.toys import MODELS, chain_recipe, marginals, recipe, sentences, signs, words

X, y = signs()


class Count(torch.nn.Module):
    """An energy of the user's own, which starts with a liking for full sets of this strength."""

    start = 0.0

    def __init__(self, *size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(self.start))

    def forward(self, beliefs, scores):
        return self.weight * beliefs.unary[..., 1].sum(1) ** 2


class HarmfulCount(Count):
    start = 50.0


def classifier(**settings):
    return MultiLabelClassifier(**{"recipe": recipe(), "random_state": 0, **settings})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gspen"


def reloaded(estimator, path):
    estimator.save(path)
    return gspen.load(path)


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": model} for model in MODELS),
        {"metric": "exact_match", "graph": Graph(3, [(2, 0)])},
        {"recipe": recipe(edges={"network": "mlp"}, energy={"with_edges": True})},
        {"recipe": recipe(energy={"network": "quadratic", "with_scores": True})},
        {"recipe": recipe(energy={"network": "pooled", "temperature": 0.5})},
        {"recipe": recipe(scores={"hidden": (np.int64(4),), "dropout": 0.5}, selective=True)},
    ],
)
@pytest.mark.parametrize("data", [signs, words])
def test_a_loaded_classifier_is_the_one_that_was_saved(path, settings, data):
    X, y = data(80)
    X = pd.DataFrame(X).add_prefix("f")
    saved = classifier(**settings).fit(X, pd.DataFrame(y, columns=["é", "NA", "007"]))
    loaded, backwards = reloaded(saved, path), X.iloc[:, ::-1]
    np.testing.assert_array_equal(loaded.predict_proba(backwards), saved.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(backwards), saved.predict(X))
    assert loaded.get_params() == saved.get_params()
    assert (loaded.history_, loaded.graph_) == (saved.history_, saved.graph_)
    assert loaded.label_names_ == ["é", "NA", "007"]


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": model} for model in MODELS),
        {"recipe": chain_recipe(edges={"network": "mlp"}, energy={"network": "pooled"})},
        {"recipe": chain_recipe(energy={"network": "mlp", "with_edges": True})},
        {"recipe": chain_recipe(edges={"network": "table"}, energy={"network": "quadratic"})},
        {"energy": lambda num_tags: energies.MLP(7, num_tags, hidden=3)},
    ],
)
def test_a_loaded_tagger_is_the_one_that_was_saved(path, settings):
    X, y = sentences(40)
    saved = SequenceTagger(**{"recipe": chain_recipe(), "random_state": 0, **settings}).fit(X, y)
    loaded = reloaded(saved, path)
    np.testing.assert_array_equal(marginals(loaded, X), marginals(saved, X))
    assert (loaded.predict(X), loaded.history_) == (saved.predict(X), saved.history_)


def test_a_built_in_energy_given_by_the_user_can_be_fitted_again_at_another_size(path):
    saved = classifier(energy=lambda *size: energies.MLP(*size, hidden=3)).fit(X, y)
    again = clone(reloaded(saved, path)).fit(X, y[:, :2])
    np.testing.assert_array_equal(again.predict_proba(X), saved.fit(X, y[:, :2]).predict_proba(X))


@pytest.mark.parametrize(("energy", "dropped"), [(Count, False), (HarmfulCount, True)])
def test_an_own_energy_is_refused_by_save_but_pickles(path, energy, dropped):
    fitted = classifier(energy=energy, recipe=recipe(selective=dropped)).fit(X, y)
    assert fitted.history_[-1]["kept"] != dropped
    with pytest.raises(InputError, match=r"own energy, \w*Count; save this estimator with pickle"):
        fitted.save(path)
    assert not list(path.parent.iterdir())
    copied = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copied.predict_proba(X), fitted.predict_proba(X))


def test_100_loads_leave_no_file_unpickle_nothing_and_draw_no_random_number(path, monkeypatch):
    classifier().fit(X, y).save(path)
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent))
    monkeypatch.chdir(path.parent)
    for name in ("pickle.load", "pickle.loads", "pickle.Unpickler", "torch.load"):
        monkeypatch.setattr(name, None)
    state = torch.get_rng_state()
    for _ in range(100):
        gspen.load(path)
    assert list(path.parent.iterdir()) == [path]
    assert torch.get_rng_state().equal(state)


def test_saving_a_loaded_model_writes_the_same_bytes(path):
    loaded = reloaded(classifier(energy=energies.Quadratic).fit(X, y), path)
    loaded.save(copy := path.with_name("copy.gspen"))
    assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda description: description.update({"$kind": "segments"}),
        lambda description: description["params"].update(novelty=1),
        lambda description: description["model"]["stages"][0].update(network="transformer"),
        lambda description: description["model"]["energy"].update(name="Attention"),
    ],
)
def test_a_model_with_parts_that_this_release_lacks_asks_for_an_upgrade(path, change):
    classifier().fit(X, y).save(path)
    _, description, arrays = read_container(path)
    change(description)
    write_container(path, description, arrays)
    with pytest.raises(InputError, match=r"model\.gspen: .*upgrade gspen"):
        gspen.load(path)


def test_an_unfitted_estimator_cannot_be_saved(path):
    with pytest.raises(NotFittedError):
        SequenceTagger().save(path)
