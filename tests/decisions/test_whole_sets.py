from itertools import product

import numpy as np
import pytest
from scipy import sparse, special

from gspen.decoding.memory import Memory
from gspen.decoding.sizes import Sizes
from gspen.regions import UNKNOWN

SETS = np.array(list(product([False, True], repeat=6)))
TOTALS = SETS.sum(1)[:, None] + SETS.sum(1)
F1 = np.where(TOTALS, 2.0 * SETS @ SETS.T / np.maximum(TOTALS, 1), 1)


def independent(probabilities):
    return np.where(SETS, probabilities[:, None], 1 - probabilities[:, None]).prod(2)


@pytest.mark.parametrize("centre", [-3, -1, 1])
def test_decoding_for_f1_is_nearly_the_best_that_enumeration_finds(centre):
    random = np.random.default_rng(0)
    probabilities = special.expit(centre + 1.5 * random.normal(size=(2000, 6)))
    drawn = random.random(probabilities.shape) < probabilities
    sizes = Sizes.fitted(probabilities, drawn, np.ones(2000), per_label=False)
    chosen = sizes.best_for_f1(probabilities, sizes.worth(probabilities), probabilities > 0)
    expected = independent(probabilities) @ F1
    own = expected[np.arange(2000), chosen @ 2 ** np.arange(5, -1, -1)]
    assert (expected.max(1) - own).mean() < 0.003


def test_a_label_that_comes_alone_beats_a_likelier_one_that_comes_in_a_crowd():
    # Alone it gets an F1 of 1 in 28% of rows. Any one of a crowd of twelve gets 2/13 in 30%.
    sets = np.repeat(np.eye(9, dtype=bool), [280, 300, *[60] * 7], 0).repeat([1, 12, *[1] * 7], 1)
    probabilities = np.tile(sets.mean(0), (1000, 1))
    sizes = Sizes.fitted(probabilities, sets, np.ones(1000), per_label=True)
    allowed = np.arange(20)[None] < 2
    chosen = sizes.best_for_f1(probabilities[:1], sizes.worth(probabilities[:1]), allowed)
    assert chosen[0].nonzero()[0].tolist() == [0]


def test_memory_is_used_where_sets_recur_and_not_where_each_is_new():
    random, odds = np.random.default_rng(0), np.zeros((300, 30))
    fresh = random.random(odds.shape) < 0.5
    fit = lambda sets: Memory.fitted(odds, odds + 0.5, sets, np.ones(300))  # noqa: E731
    assert fit(fresh[np.arange(300) % 4]).joint_share == 0.9
    assert getattr(fit(fresh), "joint_share", 0) == 0


def test_recall_keeps_to_the_sets_that_agree_with_known_labels():
    memory = Memory(sparse.csr_array(SETS, dtype=np.float32), np.zeros(64), 1.0, 0.5, 0.5)
    odds = np.random.default_rng(0).normal(size=(1, 6))
    known = np.array([[1, 0, *[UNKNOWN] * 4]], np.int8)
    expected = independent(special.expit(odds)) * (SETS[:, 0] & ~SETS[:, 1])
    np.testing.assert_allclose(memory.recall(odds, known).weights, expected / expected.sum())


def test_memory_recalls_the_sets_of_nearby_rows_but_never_a_row_s_own():
    random, odds = np.random.default_rng(0), np.zeros((200, 12))
    sets, places = random.random(odds.shape) < 0.5, np.eye(200, dtype=np.float32)
    unique = Memory.fitted(odds, odds + 0.5, sets, np.ones(200), places)
    assert getattr(unique, "neighbours", None) is None
    pairs = np.arange(200) // 2
    memory = Memory.fitted(odds, odds + 0.5, sets[pairs], np.ones(200), places[pairs])
    recalled = memory.recall(odds[:100], None, places[:100]).mixed(odds[:100] + 0.5)
    np.testing.assert_allclose(recalled, sets[:100], atol=0.06)
