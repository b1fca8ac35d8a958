"""Targets of K classes as binary labels, one against the rest (Zadrozny and Elkan 2002).

A target of two classes takes one column, for its class 1. Any other takes a column per class.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gspen.matrices import Floats, Indices
from gspen.regions import UNKNOWN


def column_counts(num_classes: Indices) -> Indices:
    """Return how many columns each target takes."""
    return np.where(num_classes == 2, 1, num_classes)


def to_indicators(classes: NDArray[np.integer], num_classes: Indices) -> NDArray[np.int8]:
    """Return 0, 1 or UNKNOWN for each column, from each target's class `[n, targets]`."""
    if (num_classes == 2).all():
        return classes.astype(np.int8, copy=False)
    repeated = np.repeat(classes, column_counts(num_classes), axis=1)
    column_classes = np.concatenate([[1] if k == 2 else np.arange(k) for k in num_classes])
    return np.where(repeated == UNKNOWN, UNKNOWN, repeated == column_classes).astype(np.int8)


def to_logits(log_odds: Floats, num_classes: Indices) -> Floats:
    """Turn the columns of each target that is not binary into log-probabilities, in place."""
    if (num_classes == 2).all():
        return log_odds
    ends = column_counts(num_classes).cumsum()
    for target in np.flatnonzero(num_classes != 2):
        columns = log_odds[:, ends[target] - num_classes[target] : ends[target]]
        columns[:] = special.log_softmax(special.log_expit(columns), axis=1)
    return log_odds
