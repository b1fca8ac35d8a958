"""Decoding for label sets."""

import numpy as np
from numpy.typing import NDArray

from gspen.metrics import label_set_score

# The paper's range is 0.05 to 0.75. Rare labels and low temperatures need more at the low end.
_THRESHOLDS = [*(step / 20 for step in range(15, 0, -1)), 0.03, 0.02, 0.01, 3e-3, 1e-3, 1e-4]


def best_threshold(
    probabilities: NDArray[np.floating], truth: NDArray[np.floating], weights: NDArray[np.floating]
) -> float:
    """The threshold with the highest F1 against `truth`. Of equals, the closest to one half."""
    return max(
        sorted(_THRESHOLDS, key=lambda threshold: abs(threshold - 0.5)),
        key=lambda threshold: label_set_score("f1", truth, probabilities > threshold, weights),
    )
