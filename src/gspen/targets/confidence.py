"""The probability that a predicted row is right as a whole."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.matrices import Doubles
from gspen.regions import UNKNOWN
from gspen.storage.checks import check_kind
from gspen.storage.state import Saveable, State
from gspen.targets.coding import Codes, without_unseen
from gspen.targets.decoder import TargetDecoder, TargetPrediction
from gspen.training.examples import RowExamples

_MAX_ROWS = 20_000


@dataclass(frozen=True)
class TargetConfidence(Saveable):
    """Calibrates the model's probability of its answer. Until it is fitted, it is that probability.

    Attributes:
        plain: For a row with no known class.
        informed: For a row with some. Its cue is the share that is known.
    """

    kind = "target-confidence"

    plain: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)
    informed: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)

    def fit(self, decoder: TargetDecoder, held_out: RowExamples) -> Self:
        """Return one that is calibrated on those of the rows whose classes are all known."""
        random = np.random.default_rng(0)
        complete = np.flatnonzero((held_out.labels != UNKNOWN).all(1))
        examples = held_out.subset(random.permutation(complete)[:_MAX_ROWS])
        truth, weights = examples.labels, examples.weights
        if not len(examples):
            return self
        answers = decoder.predict(examples)
        plain = self.plain.fit(answers.log_probability, (answers.classes == truth).all(1), weights)

        # Each row shows its own share of its classes, so that any share is provided for.
        is_shown = random.random(truth.shape) < random.random((len(truth), 1))
        known = np.where(is_shown, without_unseen(truth), UNKNOWN)
        if decoder.rules:
            known = decoder.rules.close_where_legal(known)
        answers, shares = decoder.predict(examples, known), _known_shares(known)
        rows = (shares > 0) & (shares < 1)
        right = (answers.classes == truth).all(1)
        informed = self.informed.fit(
            answers.log_probability[rows], right[rows], weights[rows], shares[rows, None]
        )
        return type(self)(plain, informed)

    def predict(self, prediction: TargetPrediction, known: Codes | None = None) -> Doubles:
        """Return each row's confidence. It is 1 where `known` leaves nothing open."""
        plain = self.plain.predict(prediction.log_probability)
        if known is None:
            return plain
        shares = _known_shares(known)
        informed = self.informed.predict(prediction.log_probability, shares[:, None])
        return np.select([shares == 0, shares < 1], [plain, informed], 1.0)

    def get_state(self) -> State:
        return {"plain": self.plain, "informed": self.informed}

    def check(self) -> None:
        for calibrator, num_cues in ((self.plain, 0), (self.informed, 1)):
            check_kind("the confidence's calibrator", calibrator, ConfidenceCalibrator)
            calibrator.check_fits(num_cues)


def _known_shares(known: Codes) -> Doubles:
    return (known != UNKNOWN).mean(1)
