from string import ascii_lowercase

import numpy as np
import pytest

from gspen import SequenceTagger
from gspen.runtime import Runtime
from gspen.sequence.corpus import Corpus
from gspen.sequence.duplicates import duplicate_groups
from gspen.sequence.preprocessor import SequencePreprocessor
from tests.corpora import token_recipe

COUNT = 100


def word(rng):
    return "".join(rng.choice(list(ascii_lowercase), 5))


def tokens_and_copies(rng):
    vocabulary = [word(rng) for _ in range(400)]
    X = [rng.choice(vocabulary, length).tolist() for length in rng.integers(6, 12, COUNT)]
    copies = [list(x) for x in X * 3]
    for copy in copies:
        copy[rng.integers(len(copy))] = word(rng)
    return X, copies


def arrays_and_copies(rng):
    X = [rng.normal(size=(length, 8)) for length in rng.integers(4, 12, COUNT)]
    return X, [x + rng.normal(0, 0.03, x.shape) for x in X * 3]


def groups_of(X, input_kind):
    preprocessor = SequencePreprocessor(input_kind)
    positions = preprocessor.check(Corpus.of(X, "X"))
    return duplicate_groups(preprocessor.transform(positions, Runtime()))


@pytest.mark.parametrize(
    ("input_kind", "make"), [("tokens", tokens_and_copies), ("arrays", arrays_and_copies)]
)
def test_near_copies_are_grouped_and_nothing_else_is(input_kind, make):
    X, copies = make(np.random.default_rng(0))
    assert groups_of(X, input_kind).tolist() == list(range(COUNT))
    assert groups_of(X + copies, input_kind).tolist() == list(range(COUNT)) * 4


def test_sentences_of_one_template_are_no_copies():
    rng = np.random.default_rng(0)
    X = [["please", "send", "it", "over", "to", word(rng), "today"] for _ in range(COUNT)]
    assert groups_of(X, "tokens").max() == COUNT - 1


@pytest.mark.parametrize("as_features", [False, True])
def test_copies_do_not_make_random_tags_look_learnable(as_features):
    rng = np.random.default_rng(0)
    X, copies = tokens_and_copies(rng)
    y = [rng.choice(list("ab"), len(x)).tolist() for x in X]
    X = [[{"word": token} for token in x] for x in X] * 4 if as_features else X + copies
    scores, energy = {"hidden": (64,), "epochs": 10}, {"network": "convolutional"}
    recipe = token_recipe(folds=2, scores=scores, energy=energy)
    tagger = SequenceTagger(model="struct", recipe=recipe, random_state=0).fit(X, y * 4)
    assert max(max(stage["scores"]) for stage in tagger.history_) < 0.7
