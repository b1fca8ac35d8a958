"""At a temperature of 0 the estimators predict the best labelling under their energy."""

import numpy as np
import pytest

from gspen import MultiLabelClassifier, SequenceTagger
from tests import toys

SOLVERS = pytest.mark.parametrize("solver", ["auto", "mirror-descent"])
COLD = {"temperature": 0.0, "loss": "ssvm", "epochs": 1}


def exactly_two_in_state_1(*size):
    return lambda beliefs, scores: -1e3 * (beliefs.unary[..., 1].sum(1) - 2) ** 2


@SOLVERS
def test_a_classifier_predicts_the_count_that_its_energy_insists_on(solver):
    X, y = toys.signs(60)
    recipe = toys.recipe(energy={**COLD, "solver": solver})
    classifier = MultiLabelClassifier(
        recipe=recipe, energy=exactly_two_in_state_1, metric="exact_match"
    )
    assert (np.asarray(classifier.fit(X, y).predict(X)).sum(1) == 2).all()


@SOLVERS
def test_a_tagger_does_too(solver):
    X, y = toys.sentences(40)
    recipe = toys.chain_recipe(energy={**COLD, "solver": solver})
    tagger = SequenceTagger(recipe=recipe, energy=exactly_two_in_state_1).fit(X, y)
    for tags in tagger.predict(X):
        assert list(tags).count("b") == min(2, len(tags))
