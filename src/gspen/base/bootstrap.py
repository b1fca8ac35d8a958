"""95% bootstrap intervals, over examples."""

from collections.abc import Callable

import numpy as np

_RESAMPLES = 1000
_MAX_ENTRIES = 1 << 20  # resamples × examples, at once


def paired_interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> list[float]:
    """Return the percentile interval of `statistic(*samples, axis=-1)`. It is seeded."""
    from scipy import stats  # Slow to import, and prediction needs none.

    count = len(samples[0])
    if count < 2:  # Every resample would be the sample itself.
        return [float(statistic(*samples, axis=-1))] * 2
    result = stats.bootstrap(
        samples,
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(1, _MAX_ENTRIES // count),
        vectorized=True,
        paired=True,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return [float(bound) for bound in result.confidence_interval]


def ratio(numerators: np.ndarray, denominators: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the ratio of two sums, as a weighted mean or an F1 is."""
    return numerators.sum(axis) / np.maximum(denominators.sum(axis), 1e-30)


def ratio_interval(numerators: np.ndarray, denominators: np.ndarray) -> list[float]:
    """Return the interval of their `ratio`."""
    return paired_interval(ratio, numerators, denominators)
