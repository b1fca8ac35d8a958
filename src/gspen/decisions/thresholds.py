"""The threshold above which a label is predicted."""

from collections.abc import Callable

# The paper's range is 0.05 to 0.75. Rare labels and low temperatures need more at the low end.
_THRESHOLDS = [*(step / 20 for step in range(15, 0, -1)), 0.03, 0.02, 0.01, 3e-3, 1e-3, 1e-4]


def best_threshold(score: Callable[[float], float]) -> float:
    """Return the threshold with the highest score. Of equals, it is the closest to one half."""
    return max(sorted(_THRESHOLDS, key=lambda threshold: abs(threshold - 0.5)), key=score)
