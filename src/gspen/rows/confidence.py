"""The probability that a predicted label set is right as a whole."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.confidence import ConfidenceCalibrator, log_odds_of
from gspen.matrices import Doubles, Flags
from gspen.regions import UNKNOWN
from gspen.rows.decoder import LabelSetPrediction
from gspen.rows.rules import LabelRules
from gspen.storage.checks import check_kind
from gspen.storage.state import Saveable, State

Labels = NDArray[np.integer]

_NUM_CUES = 6


@dataclass(frozen=True)
class LabelSetConfidence(Saveable):
    """Calibrates the product of the labels' probabilities. Until it is fitted, it is that product.

    Attributes:
        plain: For a row with no known label.
        informed: For a row with some.
    """

    kind = "label-set-confidence"

    plain: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)
    informed: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)

    def fit(
        self,
        prediction: LabelSetPrediction,
        predict_given: Callable[[Labels], LabelSetPrediction],
        truth: Labels,
        weights: np.ndarray,
        rules: LabelRules,
    ) -> Self:
        """Return one that is calibrated on held-out rows. With few of them, it stays near this one.

        Args:
            prediction: That for the rows, of the trained labels alone: the derived follow them.
            predict_given: Predicts them from known labels, which are closed under the rules.
            truth: Their labels, and then any that the model lacks.
            weights: One for each row.
            rules: Those that the predictions obey.
        """
        count = prediction.labels.shape[1]
        is_possible = ~(truth[:, count:] == 1).any(1)
        truth = truth[:, :count]
        is_legal = ~rules.find_broken(truth)
        usable = np.where(is_legal[:, None], truth, np.int8(UNKNOWN))

        # An unknown label is on with the chance that the row's other labels give it.
        chances = truth.astype(float)
        if (truth == UNKNOWN).any():
            filled = predict_given(rules.close(usable)).probabilities
            chances = np.where(truth == UNKNOWN, filled, chances)

        def calibrate(
            calibrator: ConfidenceCalibrator, answers: LabelSetPrediction, is_open: Flags
        ) -> ConfidenceCalibrator:
            right = is_possible * np.where(answers.labels == 1, chances, 1 - chances).prod(1)
            log_estimates, cues = _estimates_and_cues(answers, is_open)
            rows = is_open.any(1)
            return calibrator.fit(log_estimates[rows], right[rows], weights[rows], cues[rows])

        # Each row shows its own share of its labels, so that any share is provided for.
        random = np.random.default_rng(0)
        is_shown = random.random(truth.shape, np.float32) < random.random((len(truth), 1))
        known = rules.close(np.where(is_shown, usable, np.int8(UNKNOWN)))
        return type(self)(
            calibrate(self.plain, prediction, np.ones_like(is_shown)),
            calibrate(self.informed, predict_given(known), known[:, :count] == UNKNOWN),
        )

    def predict(self, prediction: LabelSetPrediction, known: Labels | None = None) -> Doubles:
        """Return each row's confidence. It is 1 where `known` leaves nothing open."""
        is_open = np.ones(prediction.labels.shape, bool) if known is None else known == UNKNOWN
        estimates = _estimates_and_cues(prediction, is_open)
        plain, informed = self.plain.predict(*estimates), self.informed.predict(*estimates)
        return np.select([is_open.all(1), is_open.any(1)], [plain, informed], 1.0)

    def get_state(self) -> State:
        return {"plain": self.plain, "informed": self.informed}

    def check(self) -> None:
        for calibrator in (self.plain, self.informed):
            check_kind("the confidence's calibrator", calibrator, ConfidenceCalibrator)
            calibrator.check_fits(_NUM_CUES)


def _estimates_and_cues(prediction: LabelSetPrediction, is_open: Flags) -> tuple[Doubles, Doubles]:
    """Return each set's log-probability under independence, and cues to how far that is out."""
    chosen = prediction.labels == 1
    likelihoods = np.where(chosen, prediction.probabilities, 1 - prediction.probabilities)
    log_likelihoods = np.log(likelihoods.clip(min=1e-300))
    independent = log_likelihoods.sum(1)
    sizes = chosen.sum(1)
    cues = [
        # Were the labels right or wrong together, the set would be as likely as its weakest.
        log_odds_of(log_likelihoods.min(1)) - log_odds_of(independent),
        sizes == 0,
        sizes == 1,
        np.log1p(sizes),
        (chosen & ~is_open).any(1),
        1 - is_open.mean(1),
    ]
    return independent, np.column_stack(cues)
