from itertools import product

import numpy as np
import pytest
import torch
from scipy import special

from gspen import Graph
from gspen.decisions.set_sizes import SetScores, SizePrior, label_ranks
from gspen.regions import UNKNOWN, Scores

SETS = np.array(list(product([False, True], repeat=5)))


def without_edges(log_odds):
    return SetScores(log_odds, log_odds[:, :0], np.empty((0, 2), int))


@pytest.mark.parametrize("shape", [(7, 10), (1, 10), (1, 1)])
def test_a_set_s_score_is_the_sum_of_its_tables_less_the_empty_set_s(shape):
    random, graph = np.random.default_rng(0), Graph.complete(5)
    unary, pairwise = random.normal(size=(7, 5, 2)), random.normal(size=(*shape, 2, 2))
    scores = SetScores.from_tables(Scores(torch.tensor(unary), torch.tensor(pairwise)), graph)
    tables, pairs = np.broadcast_to(pairwise, (7, 10, 2, 2)), graph.edges.tolist()

    def total(row, states):
        nodes = sum(unary[row, node, state] for node, state in enumerate(states))
        return nodes + sum(tables[row, e, states[a], states[b]] for e, (a, b) in enumerate(pairs))

    ranks = label_ranks(random.random((7, 5)))
    top_scores = scores.of_top_sets(ranks, 3)
    for size in range(4):
        sets = ranks < size
        expected = [total(row, sets[row].astype(int)) - total(row, [0] * 5) for row in range(7)]
        np.testing.assert_allclose(scores.of_sets(sets), expected, atol=1e-12)
        np.testing.assert_allclose(top_scores[:, size], expected, atol=1e-12)


@pytest.mark.parametrize("share_known", [0, 0.5, 1])
def test_for_independent_labels_it_finds_the_set_that_enumeration_does(share_known):
    random = np.random.default_rng(0)
    log_odds, bias = 2 * random.normal(size=(500, 5)), 2 * random.normal(size=6)
    shown = random.random(log_odds.shape) < share_known
    known = np.where(shown, random.integers(2, size=shown.shape), UNKNOWN)
    agrees = (~shown[:, None] | (known[:, None] == SETS)).all(2)
    expected = SETS[np.where(agrees, log_odds @ SETS.T + bias[SETS.sum(1)], -np.inf).argmax(1)]

    probabilities = np.where(shown, known, special.expit(log_odds))
    found = SizePrior(bias).likeliest_set(
        without_edges(log_odds), probabilities, probabilities > 0.5, known if share_known else None
    )
    np.testing.assert_array_equal(found, expected)


def test_more_known_labels_than_any_set_had_are_all_kept():
    log_odds, known = np.full((1, 5), -1.0), np.array([[1, 1, 1, 1, UNKNOWN]])
    prior = SizePrior(np.array([0.0, 5, -5]))
    found = prior.likeliest_set(without_edges(log_odds), (known == 1) * 1.0, known == 1, known)
    np.testing.assert_array_equal(found, known == 1)


def test_the_fit_recovers_the_prior_that_drew_the_sets():
    random, bias = np.random.default_rng(0), np.array([-2, 1.5, 0, 1, -1, 0.5])
    log_odds = 2 * random.normal(size=(10_000, 5))
    logits = log_odds @ SETS.T + bias[SETS.sum(1)]
    drawn = SETS[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    probabilities = special.expit(log_odds)
    top_scores = without_edges(log_odds).of_top_sets(label_ranks(probabilities), 5)
    prior = SizePrior.fit(top_scores, probabilities, drawn, np.ones(10_000))
    np.testing.assert_allclose(prior.bias, bias, atol=0.25)
