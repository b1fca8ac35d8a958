"""Repeated rows, as oversampling makes them. A held-out row must not have a copy in training."""

from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.matrices import Floats, taken

# With fewer distinct rows, or more repeats of each, new rows are likely to be repeats too.
_LEAST_DISTINCT, _MOST_REPEATS = 50, 4


def merged(features: Any, labels: NDArray[np.int8], weights: Floats) -> tuple[Any, Any, Floats]:
    """Rows with the same features become one, with their total weight, if their labels agree.

    Labels that differ show that the features met by chance, as they do in a table of categories.
    """
    seen: dict[Hashable, int] = {}
    first = np.array([seen.setdefault(key, row) for row, key in enumerate(_keys(features))])
    if not max(_LEAST_DISTINCT, len(first) / _MOST_REPEATS) <= len(seen) < len(first):
        return features, labels, weights
    by_chance = np.bincount(first, (labels != labels[first]).any(1))[first] > 0
    kept, owners = np.unique(np.where(by_chance, np.arange(len(first)), first), return_inverse=True)
    totals = np.bincount(owners, weights)
    return taken(features, kept), labels[kept], (totals / totals.mean()).astype(np.float32)


def _keys(features: Any) -> Iterable[Hashable]:
    if sparse.issparse(features):
        spans = (slice(*ends) for ends in pairwise(features.indptr))
        return (hash(features.indices[at].tobytes() + features.data[at].tobytes()) for at in spans)
    if isinstance(features, list):
        return features
    rows = np.asarray(features)
    return (hash(repr(row.tolist()) if rows.dtype == object else row.tobytes()) for row in rows)
