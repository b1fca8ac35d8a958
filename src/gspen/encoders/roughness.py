"""Whether labels jump between a column's neighbouring values, as they do if those are codes."""

import math

import numpy as np
from scipy import sparse

_MIN_MINORITY = 5


def are_labels_rough(ranks: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether some label's rate differs between neighbouring values beyond chance.

    This is von Neumann's (1941) mean square successive difference, of each value's rate, over what
    sampling alone would give. It is at most about 1 for a label that follows a quantity smoothly.

    Args:
        ranks: [rows], each row's place among the distinct values in ascending order, from 0.
        labels: [rows, labels] of 0 and 1. Any other entry is unknown.
    """
    rows = np.arange(len(ranks))
    membership = sparse.csr_array((np.ones(len(ranks), np.float32), (ranks, rows)))
    num_on = membership @ (labels == 1)
    num_known = num_on + membership @ (labels == 0)
    # The more labels, the higher the highest of their ratios is by chance.
    num_deviations = 2 + math.sqrt(2 * math.log(labels.shape[1]))
    for on, known in zip(num_on.T, num_known.T, strict=True):
        on, known = on[known > 0], known[known > 0]
        if len(known) < 2 or min(on.sum(), (known - on).sum()) < _MIN_MINORITY:
            continue
        rate = on.sum() / known.sum()
        variances = rate * (1 - rate) * (1 / known[1:] + 1 / known[:-1])
        ratio = np.mean(np.diff(on / known) ** 2 / variances)
        if ratio > 1 + num_deviations * math.sqrt(3 / len(variances)):
            return True
    return False
