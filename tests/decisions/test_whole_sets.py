from itertools import product

import numpy as np
import pytest
from scipy import sparse, special

from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.decisions.mixture import LabelSetMixture
from gspen.decisions.mixture_fitting import fit_mixture
from gspen.decisions.set_sizes import SizePrior
from gspen.regions import UNKNOWN

SETS = np.array(list(product([False, True], repeat=6)))
TOTALS = SETS.sum(1)[:, None] + SETS.sum(1)
F1 = np.where(TOTALS, 2.0 * SETS @ SETS.T / np.maximum(TOTALS, 1), 1)


def independent(probabilities):
    return np.where(SETS, probabilities[:, None], 1 - probabilities[:, None]).prod(2)


def mixture_of(sets, weights=None):
    """Fit it beside a model that gives every label even odds."""
    odds = np.zeros(sets.shape)
    return fit_mixture(odds, odds + 0.5, sets, np.ones(len(sets)) if weights is None else weights)


@pytest.mark.parametrize("centre", [-3, -1, 1])
def test_decoding_for_f1_is_nearly_the_best_that_enumeration_finds(centre):
    random = np.random.default_rng(0)
    probabilities = special.expit(centre + 1.5 * random.normal(size=(2000, 6)))
    drawn = random.random(probabilities.shape) < probabilities
    decoder = ExpectedF1Decoder.fit(probabilities, drawn, np.ones(2000))
    chosen = decoder.decode(probabilities, decoder.inverse_sizes(probabilities), probabilities > 0)
    expected = independent(probabilities) @ F1
    reached = expected[np.arange(2000), chosen @ 2 ** np.arange(5, -1, -1)]
    assert (expected.max(1) - reached).mean() < 0.003


def test_the_decoder_finds_the_best_of_all_sets_under_its_own_formula():
    random, count = np.random.default_rng(0), SETS.shape[1]
    chances, sizes = random.random((50, count)) ** 3, random.uniform(1, count, (50, count))
    gains = 2 * chances[:, None] / (SETS.sum(1)[:, None] + sizes[:, None])
    decoder = ExpectedF1Decoder(1.0, count, np.zeros(2), np.zeros(count), empty_ratio=0.0)
    chosen = decoder.decode(chances, 1 / (1 + sizes), chances > 0)
    np.testing.assert_array_equal(chosen, SETS[(gains * SETS).sum(2).argmax(1)])


def test_a_label_that_comes_alone_beats_a_likelier_one_that_comes_in_a_crowd():
    # Alone it gets an F1 of 1 in 28% of rows. Any one of a crowd of twelve gets 2/13 in 30%.
    sets = np.repeat(np.eye(9, dtype=bool), [280, 300, *[60] * 7], 0).repeat([1, 12, *[1] * 7], 1)
    probabilities = np.tile(sets.mean(0), (1000, 1))
    decoder = ExpectedF1Decoder.fit(probabilities, sets, np.ones(1000))
    allowed = np.arange(20)[None] < 2
    chosen = decoder.decode(probabilities[:1], decoder.inverse_sizes(probabilities[:1]), allowed)
    assert chosen[0].nonzero()[0].tolist() == [0]


def test_the_mixture_is_used_where_sets_recur_and_not_where_each_is_new():
    fresh = np.random.default_rng(0).random((300, 30)) < 0.5
    assert mixture_of(fresh[np.arange(300) % 4]).set_share == 0.9
    assert getattr(mixture_of(fresh), "set_share", 0) == 0


def test_the_posterior_keeps_to_the_sets_that_agree_with_known_labels():
    mixture = LabelSetMixture(sparse.csr_array(SETS, dtype=np.float32), np.zeros(64), 1.0, 0.5, 0.5)
    odds = np.random.default_rng(0).normal(size=(1, 6))
    known = np.array([[1, 0, *[UNKNOWN] * 4]], np.int8)
    expected = independent(special.expit(odds)) * (SETS[:, 0] & ~SETS[:, 1])
    np.testing.assert_allclose(
        mixture.posterior(odds, known, None).weights, expected / expected.sum()
    )


def test_a_set_that_one_example_alone_has_is_not_kept_whatever_its_weight():
    fresh = np.random.default_rng(0).random((50, 30)) < 0.5
    sets = fresh[[*np.arange(200) % 4, 4, 4, *range(5, 50)]]
    weights = np.r_[np.ones(202), np.full(45, 3.0)]
    kept = mixture_of(sets, weights).sets.toarray() > 0
    assert sorted(map(tuple, kept)) == sorted(map(tuple, fresh[:5]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [[0, 0], [0, 0, 0], [1, 1, 2, 2, 3], [0, 1, 2], [63] * 5])
def test_a_handful_of_rows_give_a_sound_mixture_or_none(rows):
    mixture = mixture_of(SETS[rows])
    if len(set(rows)) == len(rows):
        assert mixture is None
    if mixture is not None:
        mixture.check()


def test_the_fit_recovers_the_distribution_that_drew_the_sets():
    random, sets = np.random.default_rng(0), SETS[[1, 2, 7, 12, 33, 48]]
    odds = 2 * random.normal(size=(4000, 6))
    logits = (odds * np.linspace(0.3, 1.5, 6)) @ sets.T + np.array([1, 0, -1, 0.5, 0, -0.5])
    drawn = sets[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    mixture = fit_mixture(odds, special.expit(odds), drawn, np.ones(4000))
    found = mixture.posterior(odds, None, None).weights @ mixture.sets
    assert np.abs(found - special.softmax(logits, 1) @ sets).mean() < 0.015


def test_the_mixture_does_not_bring_back_a_size_that_the_prior_turned_down():
    empty_and_first = sparse.csr_array(SETS[[0, 32]], dtype=np.float32)
    mixture = LabelSetMixture(empty_and_first, np.zeros(2), 1.0, 0.5, 0.0)
    probabilities, best = np.array([[0.1] * 5 + [0.3]]), SETS[[1]]
    posterior = mixture.posterior(special.logit(probabilities), None, None)
    assert not posterior.likeliest_set(probabilities, best, None).any()
    only_one = SizePrior(np.array([-5.0, 0, -5]))
    np.testing.assert_array_equal(posterior.likeliest_set(probabilities, best, only_one), best)
