"""The joint table of two labels with given probabilities and odds ratio (Plackett 1965)."""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine

_MAX_LOG_ODDS = 100.0  # Past this a table no longer changes, and its cells could underflow.


@routine
def _lift(first: float, second: float, odds_ratio: float) -> float:
    """P(a and b) / (P(a) P(b)), as `gspen.rows.association` derives it."""
    linear_term = 1 + (first + second) * (odds_ratio - 1)
    discriminant = linear_term**2 - first * second * (4 * odds_ratio * (odds_ratio - 1))
    return 2 * odds_ratio / (linear_term + np.sqrt(discriminant))


@kernel
def tables(log_odds: Array, pairs: Array, log_ratios: Array, lifts: Array, slopes: Array) -> None:
    """Write each edge's joint table over the product of its margins to `lifts` `[B, E, 4]`.

    `slopes`, if given, gets the derivatives of the lifts' logarithms in the log odds ratio.
    """
    ratios, margins, inverses = np.exp(log_ratios), np.empty((log_odds.shape[1], 2)), np.empty(4)
    signs = (1.0, -1.0, -1.0, 1.0)  # Where the labels differ, a cell sees the inverse ratio.
    for row in range(len(log_odds)):
        for label, score in enumerate(log_odds[row]):
            odds = np.exp(min(max(np.float64(score), -_MAX_LOG_ODDS), _MAX_LOG_ODDS))
            margins[label, 0], margins[label, 1] = 1 / (1 + odds), odds / (1 + odds)
        for edge, ratio in enumerate(ratios):
            total = 0.0
            for cell in range(4):
                first = margins[pairs[edge, 0], cell // 2]
                second = margins[pairs[edge, 1], cell % 2]
                lift = _lift(first, second, ratio if signs[cell] > 0 else 1 / ratio)
                lifts[row, edge, cell] = lift
                inverses[cell] = 1 / (lift * first * second)
                total += inverses[cell]
            if len(slopes):  # The margins are fixed, so every cell moves by 1 / Σ (1 / cell).
                for cell in range(4):
                    slopes[row, edge, cell] = signs[cell] * inverses[cell] / total
