"""The probability that a whole answer is right: a set of labels, or a sequence of tags."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gspen.matrices import Doubles
from gspen.storage.checks import check_array, check_within, require
from gspen.storage.state import Saveable, State

_LOG_RANGE = (-30.0, -1e-6)  # An estimate of 0 or 1 would have infinite log-odds.
_PRIOR_PRECISION = 2.0  # Of a Gaussian on each coefficient.
_NUM_TERMS = 3  # The intercept, log p and −log(1 − p).


@dataclass(frozen=True)
class ConfidenceCalibrator(Saveable):
    """Beta calibration (Kull et al. 2017) of a model's own estimate p that its answer is right.

    The log-odds of p gain a linear function of log p, −log(1 − p), and any `cues` `[n, k]` that the
    task has. Until it is fitted it has no coefficients, and returns p.
    """

    kind = "confidence-calibrator"

    coefficients: Doubles | None = None

    def fit(
        self,
        log_estimates: Doubles,
        right: ArrayLike,
        weights: ArrayLike | None = None,
        cues: Doubles | None = None,
    ) -> Self:
        """Return a calibrator for held-out answers. With few of them, it stays near this one.

        `right` says whether each answer was right or, if that is not known, how likely it is.
        """
        from scipy import optimize  # Slow to import, and prediction needs none.

        log_odds, terms = _terms(log_estimates, cues)
        targets = np.asarray(right, float)
        shares = np.ones(len(targets)) if weights is None else np.asarray(weights, float)
        if not shares.any():
            return self
        shares = shares / shares.mean()
        prior = np.zeros(terms.shape[1]) if self.coefficients is None else self.coefficients

        def loss_and_gradient(coefficients: Doubles) -> tuple[float, Doubles]:
            logits = log_odds + terms @ coefficients
            change = coefficients - prior
            log_loss = shares @ (np.logaddexp(0, logits) - targets * logits)
            gradient = (shares * (special.expit(logits) - targets)) @ terms
            penalty = _PRIOR_PRECISION / 2 * change @ change
            return log_loss + penalty, gradient + _PRIOR_PRECISION * change

        return type(self)(optimize.minimize(loss_and_gradient, prior, jac=True, method="BFGS").x)

    def predict(self, log_estimates: Doubles, cues: Doubles | None = None) -> Doubles:
        """Return each answer's confidence, from the logarithm of the model's estimate."""
        if self.coefficients is None:
            return np.exp(np.minimum(log_estimates, 0))
        log_odds, terms = _terms(log_estimates, cues)
        return special.expit(log_odds + terms @ self.coefficients)

    def get_state(self) -> State:
        return {"coefficients": self.coefficients}

    def check(self) -> None:
        if self.coefficients is not None:
            check_array("the confidence's calibration", self.coefficients, np.float64, None)
            check_within("the confidence's calibration", self.coefficients, -1e6, 1e6)

    def check_fits(self, num_cues: int = 0) -> None:
        """Check a file's calibrator against the number of cues that its task gives."""
        fits = self.coefficients is None or len(self.coefficients) == _NUM_TERMS + num_cues
        require(fits, f"the confidence's calibration does not take {num_cues} cues")


def log_odds_of(log_probabilities: Doubles) -> Doubles:
    """Return finite log-odds."""
    clipped = np.clip(log_probabilities, *_LOG_RANGE)
    return clipped - np.log(-np.expm1(clipped))


def _terms(log_estimates: Doubles, cues: Doubles | None) -> tuple[Doubles, Doubles]:
    """Return the estimates' log-odds, and what the coefficients multiply."""
    log_odds = log_odds_of(np.asarray(log_estimates, float))
    columns = [np.ones_like(log_odds), special.log_expit(log_odds), -special.log_expit(-log_odds)]
    return log_odds, np.column_stack(columns if cues is None else [*columns, cues])
