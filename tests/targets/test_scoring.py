"""What is scored, and the mistakes with data frames that would flatter or spoil it."""

import numpy as np
import pandas as pd
import pytest

from gspen import InputError, MultiTargetClassifier

Y = pd.DataFrame({"city": ["Oslo", "Lyon", "Rome"] * 20, "zone": [1, 2, 3] * 20})


@pytest.fixture(scope="module")
def completer():
    return MultiTargetClassifier(model="struct", metric="accuracy", random_state=0).fit(None, Y)


def test_given_cells_inform_the_others_and_are_not_scored(completer):
    assert completer.evaluate(None, Y, known=Y[["city"]])["per_target"] == {"zone": 1.0}
    misleading = Y[["city"]].replace({"Oslo": "Lyon"})
    assert completer.evaluate(None, Y, known=misleading)["accuracy"] == pytest.approx(2 / 3)
    with pytest.raises(InputError, match="beyond the cells that are given"):
        completer.evaluate(None, Y, known=Y)


def test_a_model_without_features_is_scored_on_completing_rows(completer):
    assert completer.score(None, Y) == completer.evaluate(None, Y)["accuracy"] > 0.45  # Chance: 1/3


def test_a_shuffled_index_is_refused(completer):
    X, shuffled = pd.DataFrame(index=Y.index), Y.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="index of known has the rows of X in another order"):
        completer.predict(X, known=shuffled[["city"]])
    with pytest.raises(InputError, match="index of y has the rows of X in another order"):
        MultiTargetClassifier().fit(X, shuffled)
    assert completer.predict(X.loc[shuffled.index], known=shuffled).equals(shuffled)


def test_a_target_that_was_left_among_the_features_is_refused():
    with pytest.raises(InputError, match="the column 'zone' of X is what y holds"):
        MultiTargetClassifier().fit(Y[["zone"]].assign(size=np.arange(60.0)), Y)


def test_classes_of_another_type_than_in_training_are_refused(completer):
    with pytest.raises(InputError, match="has the class '1', of another type than in training"):
        completer.evaluate(None, Y.astype(str))
