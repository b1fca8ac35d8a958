"""A new energy is one new file in `gspen.energies`."""

import sys

import numpy as np
import pytest

import gspen
from gspen.energies.base import built_in_energies

TOY = '''
import torch

from gspen.energies.base import BuiltInEnergy
from gspen.regions import Scores


class Toy(BuiltInEnergy):
    """T = ½ Σₖ wₖ · (the expected number of nodes in state k)²."""

    name = "{name}"

    def __init__(self, num_states):
        super().__init__()
        self.num_states = num_states
        self.weight = torch.nn.Parameter(torch.zeros(num_states))

    def bind(self, scores):
        def value_and_grad(beliefs):
            counts = beliefs.unary.sum(1)
            slopes = counts * self.weight
            value = (counts * slopes).sum(1) / 2
            return value, lambda: Scores(slopes[:, None].expand_as(beliefs.unary))

        return value_and_grad
'''

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(40, 3))
SEQUENCES = list(RNG.normal(size=(40, 4, 3)))
TASKS = {
    "MultiLabelClassifier": (ROWS, ROWS > 0, "predict_proba"),
    "SequenceTagger": (SEQUENCES, [x.argmax(1).tolist() for x in SEQUENCES], "predict_marginals"),
}


@pytest.fixture
def add_energy(tmp_path, monkeypatch):
    """A function that puts the toy energy's file on the package's search path."""

    def add(name):
        folder = tmp_path / "energies"
        folder.mkdir()
        (folder / "toy.py").write_text(TOY.format(name=name), encoding="utf-8")
        monkeypatch.setattr(gspen.energies, "__path__", [*gspen.energies.__path__, str(folder)])
        built_in_energies.cache_clear()

    yield add
    sys.modules.pop("gspen.energies.toy", None)
    vars(gspen.energies).pop("toy", None)
    built_in_energies.cache_clear()


@pytest.mark.parametrize("estimator", TASKS)
def test_a_recipe_trains_it_and_a_model_file_holds_it(estimator, add_energy, tmp_path):
    X, y, method = TASKS[estimator]
    with pytest.raises(gspen.InputError, match="got 'toy'"):
        gspen.Stage(part="energy", network="toy")

    add_energy("toy")
    scores = gspen.Stage(part="scores", epochs=2)
    energy = gspen.Stage(part="energy", network="toy", loss="marginal", max_iter=2, epochs=2)
    recipe = gspen.Recipe(stages=(scores, energy), selective=False)
    fitted = getattr(gspen, estimator)(model="spen", recipe=recipe, random_state=0).fit(X, y)
    fitted.save(tmp_path / "model.gspen")
    loaded = gspen.load(tmp_path / "model.gspen")

    restored = loaded.pipeline_.model.energy
    assert type(restored).__name__ == "Toy"
    assert restored.weight.any()
    assert loaded.recipe == recipe
    np.testing.assert_equal(getattr(loaded, method)(X), getattr(fitted, method)(X))


def test_it_cannot_take_the_name_of_another(add_energy):
    add_energy("mlp")
    with pytest.raises(AssertionError, match="both named 'mlp'"):
        built_in_energies()
