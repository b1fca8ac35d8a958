"""Copies and near copies of rows, as oversampling, augmentation and repeated exports make them.

A held-out row must not have a copy in training, or every score on it is too good. But rows also
recur by nature, as a catalogue's products or a few categories do. New rows will then repeat old
ones too, and the model must be trusted to remember them. So rows are copies only if

1. they are equal, or far nearer to each other than to any other row;
2. they agree in more than chance explains (as in record linkage: Fellegi and Sunter 1969); and
3. the groups' sizes are those that copying leaves, and not those of sampling.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from gspen.matrices import (
    Doubles,
    Floats,
    Indices,
    Matrix,
    chunks,
    is_sparse,
    product,
    squared_norms,
    take,
    unit_rows,
)
from gspen.stacking.scaling import fit_scaler
from gspen.training.examples import RowExamples

_MIN_GROUPS = 30  # With fewer, new rows are likely to be repeats too.
_MAX_NEAR_COPIES = 32
_GAP = 0.5  # A row's near copies are within this share of the distance to the next row.
_SKETCH_SIZE = 256
_BLOCK_SIZE = 1024
_NUM_PARTITIONS = 3
_NUM_REFERENCE_ROWS = 2048
# The agreement that copies need, in units of log(rows). One category of many gives 1.
_MIN_AGREEMENT = 1.5
_MIN_AGREEMENT_IF_LABELS_DIFFER = 4.0
# The share of rows without a copy is the chance that a new row is new (Good 1953).
_MIN_SHARE_ALONE = 0.4
_MIN_SHARE_IN_EQUAL_GROUPS = 0.8  # Sampling leaves at most 0.75, unless more rows are alone.
_MAX_REPEATS_OF_MEASUREMENTS = 4


def merge_duplicates(examples: RowExamples) -> tuple[RowExamples, Indices]:
    """Make copies with the same labels one row, with their total weight.

    Returns:
        The rows that remain, and the group of each. Only copies whose labels differ share a group.
    """
    groups = find_duplicates(_as_matrix(examples.features), examples.labels)
    if groups.max() + 1 == len(examples):
        return examples, groups
    merged_into = _number(zip(groups.tolist(), _row_keys(examples.labels), strict=True))
    kept = _first_rows(merged_into)
    totals = np.bincount(merged_into, examples.weights)
    # A group is as much evidence as one row.
    weights = (totals * (groups.max() + 1) / totals.sum()).astype(np.float32)
    return RowExamples(examples.labels[kept], weights, take(examples.features, kept)), groups[kept]


def find_duplicates(features: Matrix, labels: NDArray[np.integer] | None = None) -> Indices:
    """Return each row's group of copies. The groups are numbered from 0, in the rows' order."""
    alone = np.arange(features.shape[0])
    equal = _number(_row_keys(features))
    distinct = _first_rows(equal)
    if len(distinct) < _MIN_GROUPS:
        return alone
    features = features if len(distinct) == len(alone) else features[distinct]
    scaled = fit_scaler(features).transform(features)
    near = _isolated_clusters(_sketch(scaled))
    if near.max() + 1 == len(alone):
        return alone

    label_sets = np.zeros_like(alone) if labels is None else _number(_row_keys(labels))
    agreement = _Agreement(scaled)
    is_measured = _has_measurements(features)  # Those are never equal by chance.
    exact = equal if is_measured else agreement.confirm(equal, equal, label_sets, alone)
    repeats = _whole_repeats(_number(zip(equal.tolist(), label_sets.tolist(), strict=True)))
    if repeats is not None:
        return equal if is_measured else repeats
    for groups in (agreement.confirm(near[equal], equal, label_sets, exact), exact):
        if len(alone) > groups.max() + 1 >= _MIN_GROUPS and _has_sizes_of_copies(groups):
            return groups
    are_few = len(alone) <= _MAX_REPEATS_OF_MEASUREMENTS * len(distinct)
    return equal if is_measured and are_few else alone


def _has_sizes_of_copies(groups: Indices) -> bool:
    """Return whether many rows are alone, or nearly all the others are in groups of one size."""
    sizes = np.bincount(groups)[groups]
    shares = np.bincount(sizes, minlength=3) / len(groups)
    is_even = shares[1] + shares[2:].max() >= _MIN_SHARE_IN_EQUAL_GROUPS
    return bool(is_even or shares[1] >= _MIN_SHARE_ALONE)


def _has_measurements(distinct_rows: Matrix) -> bool:
    """Return whether some column holds fractions, and few rows share one."""
    if is_sparse(distinct_rows):
        return False
    columns = np.sort(distinct_rows, axis=0)
    are_distinct = np.count_nonzero(np.diff(columns, axis=0), axis=0) > 0.9 * len(columns)
    return bool(((columns % 1).any(0) & are_distinct).any())


def _whole_repeats(examples: Indices) -> Indices | None:
    """Return groups of k, if a sample with repeats of its own was copied k times."""
    counts = np.bincount(examples)
    k = np.gcd.reduce(counts)
    if k == 1 or counts.min() == counts.max():
        return None
    ranks = np.argsort(np.argsort(examples, kind="stable"))
    return _number(iter((ranks // k).tolist()))


class _Agreement:
    """How much more two rows agree than random rows do, in nats.

    A column counts for the log of how few rows have a value between those of the two.
    """

    def __init__(self, scaled: Matrix) -> None:
        self._scaled = scaled
        sample = np.random.default_rng(0).permutation(scaled.shape[0])[:_NUM_REFERENCE_ROWS]
        reference = sparse.csr_array(scaled[sample])
        self._num_rows = len(sample)
        self._sorted_keys = np.sort(_sort_keys(reference.indices, reference.data))
        self._chance = self._surprise(sample, np.roll(sample, 1)).mean()

    def confirm(
        self, clusters: Indices, equal: Indices, label_sets: Indices, otherwise: Indices
    ) -> Indices:
        """Return groups: the clusters whose rows agree enough, and elsewhere those of `otherwise`.

        Each argument has an entry per example. `equal` gives its row of the scaled features.
        """
        count = len(clusters)
        leaders = _first_rows(clusters)[clusters]
        # A cluster of near rows is judged by those that differ.
        is_varied = np.bincount(clusters, equal != equal[leaders], count)[clusters] > 0
        follows = np.where(is_varied, equal != equal[leaders], leaders != np.arange(count))
        strengths = self._surprise(equal[follows], equal[leaders[follows]]) - self._chance
        sizes = np.bincount(clusters[follows], minlength=count).clip(min=1)
        means = np.bincount(clusters[follows], strengths, count) / sizes
        differ = np.bincount(clusters, label_sets != label_sets[leaders], count) > 0
        needed = np.where(differ, _MIN_AGREEMENT_IF_LABELS_DIFFER, _MIN_AGREEMENT)
        are_copies = means > needed * math.log(self._scaled.shape[0])
        keys = np.where(are_copies[clusters], count + clusters, otherwise)
        return _number(iter(keys.tolist()))

    def _surprise(self, rows: Indices, others: Indices) -> Doubles:
        totals = np.zeros(len(rows))
        for chunk in chunks(rows[:, None], self._scaled.size // self._scaled.shape[0]):
            first, second = (sparse.csr_array(self._scaled[x[chunk]]) for x in (rows, others))
            shared = first.multiply(second != 0), second.multiply(first != 0)
            for matrix in shared:
                matrix.sort_indices()
            keys = [_sort_keys(matrix.indices, matrix.data) for matrix in shared]
            between = self._sorted_keys.searchsorted(np.maximum(*keys), "right")
            between -= self._sorted_keys.searchsorted(np.minimum(*keys), "left")
            surprises = np.log(self._num_rows / between.clip(min=1))
            totals[chunk] = np.bincount(shared[0].tocoo().row, surprises, first.shape[0])
        return totals


def _sort_keys(columns: Indices, values: Floats) -> Doubles:
    """Return numbers that sort by column, and then by value."""
    return columns + np.arctan(values, dtype=np.float64) / 4


def _isolated_clusters(points: Floats) -> Indices:
    """Return each point's cluster: it joins the neighbours that lie before a gap in distance."""
    sources, targets = [], []
    for block in _blocks(points):
        centred = points[block] - points[block].mean(0)
        norms = squared_norms(centred)[:, None]
        # These are the squared distances, each less the squared length of its row's point.
        offsets = product(-2 * centred, centred.T)
        offsets += norms.T
        count = min(_MAX_NEAR_COPIES + 1, len(block))
        nearest = np.sort(np.partition(offsets, count - 1)[:, :count])[:, 1:]
        # Below this floor, a distance is rounding error.
        squares = np.maximum(nearest + norms, 4e-6 * norms + 1e-18)
        ratios = squares[:, :-1] / squares[:, 1:]
        rows = np.flatnonzero(ratios.min(1) < _GAP**2)
        reaches = nearest[rows, ratios[rows].argmin(1)]
        links, neighbours = (offsets[rows] <= reaches[:, None]).nonzero()
        sources.append(block[rows[links]])
        targets.append(block[neighbours])
    pairs = np.concatenate(sources), np.concatenate(targets)
    links = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(points), len(points)))
    # The links must go both ways, or an outlier would join the cluster that is nearest to it.
    return csgraph.connected_components(links, connection="strong")[1]


def _blocks(points: Floats) -> Iterator[Indices]:
    """Yield the leaves of random projection trees, in which near points are likely to meet."""
    random = np.random.default_rng(0)
    pending = [np.arange(len(points))] * (1 if len(points) <= _BLOCK_SIZE else _NUM_PARTITIONS)
    while pending:
        block = pending.pop()
        if len(block) <= _BLOCK_SIZE:
            yield block
        else:
            heights = points[block] @ random.standard_normal(points.shape[1], np.float32)
            pending += np.array_split(block[np.argsort(heights, kind="stable")], 2)


def _sketch(scaled: Matrix) -> Floats:
    """Return short dense rows with about the same distances (Charikar et al. 2002)."""
    width = scaled.shape[1]
    if not is_sparse(scaled) and width <= _SKETCH_SIZE:
        return scaled
    random = np.random.default_rng(0)
    signs = random.choice(np.array([-1, 1], np.float32), width)
    buckets = random.permutation(width) % _SKETCH_SIZE
    projection = sparse.csr_array((signs, (np.arange(width), buckets)), (width, _SKETCH_SIZE))
    return (unit_rows(scaled) @ projection).toarray() if is_sparse(scaled) else scaled @ projection


def _as_matrix(features: object) -> Matrix:
    """Return finite numbers for the X of a user's base, which may be texts or any table."""
    from sklearn.feature_extraction import FeatureHasher, text

    if isinstance(features, list) and isinstance(features[0], str):
        hasher = text.HashingVectorizer(analyzer="char_wb", ngram_range=(4, 4), dtype=np.float32)
        return sparse.csr_array(hasher.transform(features))
    if is_sparse(features):
        matrix = sparse.csr_array(features, dtype=np.float32)
    else:
        table = np.asarray(features).reshape(len(features), -1)  # type: ignore[arg-type]
        if table.dtype.kind in "biuf":
            is_usable = table.dtype == np.float32 and np.isfinite(table).all()
            return table if is_usable else np.nan_to_num(table.astype(np.float32))
        records = (
            {str(j): x if isinstance(x, int | float) else repr(x) for j, x in enumerate(row)}
            for row in table.tolist()
        )
        matrix = sparse.csr_array(FeatureHasher(dtype=np.float32).transform(records))
    values = np.nan_to_num(matrix.data)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _row_keys(matrix: Matrix | NDArray[np.integer]) -> Iterator[int]:
    if not is_sparse(matrix):
        return (hash(row.tobytes()) for row in matrix)
    rows = (slice(*ends) for ends in pairwise(matrix.indptr))
    return (hash(matrix.indices[row].tobytes() + matrix.data[row].tobytes()) for row in rows)


def _number(keys: Iterator[Hashable]) -> Indices:
    """Return the same number for equal keys, counting from 0 in order."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _first_rows(groups: Indices) -> Indices:
    return np.unique(groups, return_index=True)[1]
