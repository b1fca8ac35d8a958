import numpy as np
import pytest
from sklearn.metrics import f1_score

from gspen.decisions.thresholds import (
    best_threshold,
    macro_f1_thresholds,
    micro_f1_threshold,
    precision_threshold,
)
from gspen.errors import InputError
from gspen.regions import UNKNOWN
from gspen.rows.metrics import label_set_score


def best_for_f1(probabilities, truth, weights):
    return best_threshold(lambda cut: label_set_score("f1", truth, probabilities > cut, weights))


@pytest.mark.parametrize("power", [1, 3])
def test_no_threshold_in_the_papers_range_has_a_higher_f1(power):
    rng = np.random.default_rng(power)
    probabilities, weights = rng.random((80, 6)) ** power, rng.random(80)
    truth = (rng.random((80, 6)) < probabilities).astype(float)

    def f1(threshold):
        predicted = probabilities > threshold
        return f1_score(truth, predicted, average="samples", zero_division=1, sample_weight=weights)

    best = max(f1(step / 20) for step in range(1, 16))
    assert f1(best_for_f1(probabilities, truth, weights)) >= best - 1e-12


def test_of_equally_good_thresholds_one_half_wins():
    assert best_for_f1(np.array([[0.99, 0.01]]), np.array([[1.0, 0]]), np.ones(1)) == 0.5


def test_labels_that_are_all_improbable_can_still_be_chosen():
    assert 2e-4 < best_for_f1(np.array([[5e-3, 2e-4]]), np.array([[1.0, 0]]), np.ones(1)) < 5e-3


def test_unknown_labels_do_not_pull_the_threshold_up():
    probabilities, truth = np.array([[0.3, 0.4, 0.4, 0.4]]), np.array([[1, np.nan, np.nan, np.nan]])
    assert best_for_f1(probabilities, truth, np.ones(1)) == 0.25


def calibrated(seed, count, means):
    rng = np.random.default_rng(seed)
    probabilities = 1 / (1 + np.exp(-rng.normal(means, 2, (count, len(means)))))
    return probabilities, (rng.random(probabilities.shape) < probabilities).astype(np.int8)


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_has_a_higher_micro_f1(seed):
    probabilities, truth = calibrated(seed, 30, [-1, -2, 0])
    probabilities = probabilities.round(1)  # Equal ones fall on one side.
    rng = np.random.default_rng(seed)
    weights, is_known = rng.random(30), rng.random(truth.shape) < 0.8
    shares = np.broadcast_to(weights[:, None], truth.shape)[is_known]

    def f1(cut):
        return f1_score(truth[is_known], probabilities[is_known] > cut, sample_weight=shares)

    chosen = micro_f1_threshold(probabilities, np.where(is_known, truth, UNKNOWN), weights)
    assert f1(chosen) == pytest.approx(max(map(f1, np.unique(probabilities))))


def test_rare_labels_do_better_on_new_rows_than_at_their_own_best_thresholds():
    means = np.linspace(-6, -3, 60)
    (probabilities, truth), (new, new_truth) = calibrated(0, 300, means), calibrated(1, 9000, means)
    weights = np.ones(300)
    own = [micro_f1_threshold(probabilities[:, [j]], truth[:, [j]], weights) for j in range(60)]
    shrunk = macro_f1_thresholds(probabilities, truth, weights)
    scores = [f1_score(new_truth, new > cuts, average="macro") for cuts in (shrunk, own, 0.5)]
    assert scores[0] > max(scores[1:]) + 0.01


def test_a_label_with_no_example_gets_the_common_threshold():
    probabilities, truth = calibrated(0, 200, [0, -1, -9, -9])
    truth[:, 2:], weights = [0, UNKNOWN], np.ones(200)
    common = micro_f1_threshold(probabilities, truth, weights)
    assert macro_f1_thresholds(probabilities, truth, weights)[2:] == pytest.approx(common)


@pytest.mark.parametrize("copies", [1, 6])
def test_a_precision_mostly_holds_on_new_rows_even_if_labels_move_together(copies):
    new, _ = calibrated(99, 50_000, [-1])
    precisions = []
    for seed in range(60):
        held_out = (np.repeat(x, copies, 1) for x in calibrated(seed, 1000, [-1]))
        precisions.append(new[new > precision_threshold(*held_out, 0.8)].mean())
    assert np.mean(np.array(precisions) >= 0.8) > 0.7
    assert np.mean(precisions) < 0.85  # Little recall is given away.


def test_a_lucky_few_do_not_reach_a_precision():
    probabilities = np.linspace(0.9, 0.1, 200)[:, None]
    truth = ((np.arange(200) < 4) | (np.arange(200) % 2 == 1)).astype(np.int8)[:, None]
    with pytest.raises(InputError, match=r"precision of 0\.95 cannot be reached.*allows about 0\."):
        precision_threshold(probabilities, truth, 0.95)
    with pytest.raises(InputError, match="at least 10 known labels"):
        precision_threshold(probabilities * 0, truth, 0.5)


def test_flawless_labels_that_are_too_few_for_a_promise_are_taken_with_a_warning():
    probabilities = np.linspace(0.9, 0.1, 40)[:, None]
    with pytest.warns(UserWarning, match="too few to promise"):
        threshold = precision_threshold(probabilities, (probabilities > 0.5).astype(np.int8), 1.0)
    assert threshold == pytest.approx(0.5)
