import numpy as np
import pytest
from scipy import special

from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.errors import InputError


def test_until_it_is_fitted_it_gives_the_models_estimate():
    estimates = np.array([1e-20, 0.3, 1.0])
    assert ConfidenceCalibrator().predict(np.log(estimates)) == pytest.approx(estimates)


def test_it_recovers_the_true_chances_from_distorted_estimates_and_a_cue():
    rng = np.random.default_rng(0)
    log_odds, cues = rng.normal(0, 3, 8000), rng.integers(2, size=(8000, 1))
    chances = special.expit(0.4 * log_odds - 1.5 * cues[:, 0] + 0.5)
    estimates = special.log_expit(log_odds)
    fitted = ConfidenceCalibrator().fit(estimates, rng.random(8000) < chances, cues=cues)
    assert np.abs(fitted.predict(estimates, cues) - chances).mean() < 0.02
    with pytest.raises(InputError, match="does not take 0 cues"):
        fitted.check_fits()


def test_a_model_that_is_always_sure_gets_its_weighted_accuracy():
    right, weights = np.arange(400) % 2, 1 + 2 * (np.arange(400) % 2)
    fitted = ConfidenceCalibrator().fit(np.zeros(400), right, weights)
    assert fitted.predict(np.zeros(1)) == pytest.approx(0.75, abs=0.01)


def test_a_few_answers_move_it_little():
    estimates = np.log([0.6, 0.6])
    assert 0.6 < ConfidenceCalibrator().fit(estimates, [1, 1]).predict(estimates)[0] < 0.8
