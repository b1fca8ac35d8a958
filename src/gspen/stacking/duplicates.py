"""Repeated rows, as oversampling makes them. A held-out row must not have a copy in training."""

from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np

from gspen.matrices import Matrix, is_sparse, take
from gspen.training.examples import RowExamples

# With fewer distinct rows, or more repeats of each, new rows are likely to be repeats too.
_MIN_DISTINCT, _MAX_REPEATS = 50, 4


def merge_duplicates(examples: RowExamples) -> RowExamples:
    """Make rows with the same features one, with their total weight, if their labels agree.

    Labels that differ show that the features met by chance, as they do in a table of categories.
    """
    count, labels = len(examples), examples.labels
    first_rows: dict[Hashable, int] = {}
    keys = _row_keys(examples.features)
    first = np.array([first_rows.setdefault(key, row) for row, key in enumerate(keys)])
    if not max(_MIN_DISTINCT, count / _MAX_REPEATS) <= len(first_rows) < count:
        return examples
    by_chance = np.bincount(first, (labels != labels[first]).any(1))[first] > 0
    kept, merged_into = np.unique(np.where(by_chance, np.arange(count), first), return_inverse=True)
    totals = np.bincount(merged_into, examples.weights)
    weights = (totals / totals.mean()).astype(np.float32)
    return RowExamples(labels[kept], weights, take(examples.features, kept))


def _row_keys(features: Matrix) -> Iterable[Hashable]:
    if is_sparse(features):
        rows = (slice(*ends) for ends in pairwise(features.indptr))
        return (
            hash(features.indices[row].tobytes() + features.data[row].tobytes()) for row in rows
        )
    if isinstance(features, list):
        return features
    table = np.asarray(features)
    return (hash(repr(row.tolist()) if table.dtype == object else row.tobytes()) for row in table)
