"""The threshold above which a label is predicted.

The functions take `[n, labels]` probabilities and truths, with UNKNOWN where a label is not known,
and a weight for each row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gspen.errors import InputError, warn
from gspen.matrices import Doubles
from gspen.regions import UNKNOWN

# The paper's range is 0.05 to 0.75. Rare labels and low temperatures need more at the low end.
_THRESHOLDS = [*(step / 20 for step in range(15, 0, -1)), 0.03, 0.02, 0.01, 3e-3, 1e-3, 1e-4]
_LOG_ODDS = np.linspace(-14, 14, 281)  # The grid on which each label's own threshold is sought.
_BLUR = 0.2  # The scale, in log-odds, of the logistic step that stands for such a threshold.
_PRIOR_POSITIVES = 20.0  # With this many examples, a label's truth counts as its probabilities do.
_MIN_PREDICTED = 10  # Fewer labels than this say nothing of a precision.


class _Cuts(NamedTuple):
    """The thresholds that give different answers, from the highest."""

    thresholds: Doubles
    order: NDArray[np.intp]  # the probabilities' places, from the highest
    ends: NDArray[np.intp]  # for each threshold, the last place in that order above it

    def totals(self, values: np.ndarray) -> Doubles:
        """Return the sum of the values above each threshold."""
        return np.cumsum(values[self.order], dtype=np.float64)[self.ends]


def best_threshold(score: Callable[[float], float]) -> float:
    """Return the threshold with the highest score. Of equals, it is the closest to one half."""
    return max(sorted(_THRESHOLDS, key=lambda threshold: abs(threshold - 0.5)), key=score)


def micro_f1_threshold(
    probabilities: Doubles, truth: NDArray[np.integer], weights: np.ndarray
) -> float:
    """Return the one threshold with the highest F1 over all labels of all rows."""
    is_known = truth != UNKNOWN
    shares = np.broadcast_to(weights[:, None], truth.shape)[is_known]
    positives = shares * truth[is_known]
    cuts = _cuts(probabilities[is_known])
    if not positives.any() or not len(cuts.ends):
        return 0.5
    f1 = 2 * cuts.totals(positives) / (cuts.totals(shares) + positives.sum())
    return float(cuts.thresholds[f1.argmax()])


def macro_f1_thresholds(
    probabilities: Doubles, truth: NDArray[np.integer], weights: np.ndarray
) -> Doubles:
    """Return a threshold for each label, for the highest mean of their F1.

    A rare label's best threshold is mostly noise. So the threshold is blurred, and the truth is
    drawn towards the label's probabilities, the more the fewer examples it has. A label with none
    gets the threshold that is best for all labels together.
    """
    counts = (truth == 1).sum(0)
    common = 0.5 if counts.all() else micro_f1_threshold(probabilities, truth, weights)
    thresholds = np.full(len(counts), common)
    is_above = special.expit((_LOG_ODDS - _LOG_ODDS[:, None]) / _BLUR)  # [threshold, bin]
    edges = special.expit((_LOG_ODDS[1:] + _LOG_ODDS[:-1]) / 2)
    for label in np.flatnonzero(counts):
        chances, is_on = probabilities[:, label], truth[:, label] == 1
        shares = weights * (truth[:, label] != UNKNOWN)
        trust = counts[label] / (counts[label] + _PRIOR_POSITIVES)
        positives = shares * (trust * is_on + (1 - trust) * chances)
        bins = np.searchsorted(edges, chances)
        hits = is_above @ np.bincount(bins, positives, len(_LOG_ODDS))
        chosen = is_above @ np.bincount(bins, shares, len(_LOG_ODDS))
        f1 = 2 * hits / (chosen + positives.sum())
        best = _LOG_ODDS[f1 >= f1.max() - 1e-9]
        thresholds[label] = special.expit(best[np.abs(best).argmin()])
    return thresholds


def precision_threshold(
    probabilities: Doubles, truth: NDArray[np.integer], precision: float, noun: str = "labels"
) -> float:
    """Return the lowest threshold whose precision is a standard error above the one asked for.

    Raises:
        InputError: If there is none. The message gives the most that can be asked for.
    """
    ranks = np.argsort(-probabilities, axis=1)
    ranked = np.take_along_axis(probabilities, ranks, 1)
    truth = np.take_along_axis(truth, ranks, 1)
    is_scored = (truth != UNKNOWN) & (ranked > 0)
    cuts = _cuts(ranked[is_scored])
    counts, hits = cuts.ends + 1, cuts.totals(truth[is_scored])

    # A row's labels may be right or wrong together, so the variance is that of the rows' sums.
    excess = np.where(is_scored, truth - precision, 0)
    row_sums = excess.cumsum(1)
    by_rows = cuts.totals((excess * (2 * row_sums - excess))[is_scored])
    margins = np.sqrt(np.maximum(by_rows, counts * precision * (1 - precision)))
    is_enough = counts >= _MIN_PREDICTED
    is_safe = is_enough & (hits > precision * counts + margins)
    if is_safe.any():
        return float(cuts.thresholds[is_safe][-1])
    is_flawless = is_enough & (hits == counts)
    if is_flawless.any():
        warn(
            f"all of the {counts[is_flawless][-1]} likeliest {noun} are right, but they are too "
            f"few to promise a precision of {precision:g}; tune on more examples"
        )
        return float(cuts.thresholds[is_flawless][-1])
    raise _out_of_reach(precision, hits[is_enough], counts[is_enough], noun)


def _out_of_reach(
    precision: float, hits: Doubles, counts: NDArray[np.intp], noun: str
) -> InputError:
    start = f"a precision of {precision:g} cannot be reached on these examples"
    if not len(counts):
        return InputError(f"{start}: it takes at least {_MIN_PREDICTED} known {noun} to measure")
    lower_bounds = (hits + 0.5 - np.sqrt(hits * (1 - hits / counts) + 0.25)) / (counts + 1)
    best = lower_bounds.argmax()  # Wilson's, at one standard error
    return InputError(
        f"{start}: at best {hits[best]:,.0f} of the {counts[best]:,} likeliest {noun} are right, "
        f"which allows about {np.floor(100 * lower_bounds[best]) / 100:g} on new data; ask for "
        "less, or give more examples"
    )


def _cuts(probabilities: Doubles) -> _Cuts:
    """Return a threshold midway between each two neighbouring values, and one below the least."""
    order = np.argsort(-probabilities, kind="stable")
    ranked = np.append(probabilities[order], 0.0)
    ends = np.flatnonzero(ranked[:-1] > ranked[1:])
    above, below = ranked[ends], ranked[ends + 1]
    return _Cuts(np.minimum((above + below) / 2, np.nextafter(above, 0)), order, ends)
