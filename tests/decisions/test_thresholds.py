import numpy as np
import pytest
from sklearn.metrics import f1_score

from gspen.decisions.thresholds import best_threshold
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
