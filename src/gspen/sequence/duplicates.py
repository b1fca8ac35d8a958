"""Copies and near copies among sequences, which validation and folds must not part."""

from typing import cast

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gspen.encoders.tokens.bags import Bags
from gspen.matrices import Floats, Indices, Matrix, is_sparse
from gspen.sequence.examples import SequenceExamples
from gspen.stacking.duplicates import find_duplicates

_MAX_WIDTH = 1024
_MIN_SURPRISE = 1.5  # of the words that near copies share, in units of log(examples)
_MAX_GROUP_SHARE = 0.1  # So many are a template, which new sequences will follow too.


def duplicate_groups(examples: SequenceExamples) -> Indices:
    """Return each example's group of copies. The groups are numbered from 0, in order."""
    count = len(examples)
    starts = examples.lengths.cumsum() - examples.lengths
    example_of_row = np.repeat(np.arange(count), examples.lengths)
    places = np.arange(len(example_of_row)) - starts[example_of_row]
    multipliers = np.random.default_rng(0).integers(1 << 62, size=places.max() + 1)[places]
    label_hashes = np.add.reduceat(examples.labels * multipliers, starts)[:, None]
    if examples.mentions is None:
        return find_duplicates(_as_rows(examples, example_of_row, places), label_hashes)

    _, words = np.unique(examples.mentions[:, 0], return_inverse=True)
    groups = find_duplicates(_counts(example_of_row, words, count).sign(), label_hashes)
    # One token is too much of a short sentence for its bag to stay near. Two that differ in no
    # more are equal once it is left out, and are copies if the rest could not be chance.
    terms = (words + 1) * multipliers
    _, rests = np.unique(
        np.add.reduceat(terms, starts)[example_of_row] - terms, return_inverse=True
    )
    surprises = _surprises(example_of_row, words, count)
    of_rest = np.add.reduceat(surprises, starts)[example_of_row] - surprises
    is_telling = of_rest > _MIN_SURPRISE * np.log(count)
    members = np.concatenate([np.arange(count), example_of_row[is_telling]])
    joined = _join(members, np.concatenate([groups, count + rests[is_telling]]), count)
    return joined if np.bincount(joined).max() <= _MAX_GROUP_SHARE * count else groups


def _as_rows(examples: SequenceExamples, example_of_row: Indices, places: Indices) -> Matrix:
    """Return each example's bag of features, or its vectors side by side."""
    count, rows = len(examples), np.arange(len(places))
    if isinstance(examples.features, Bags):
        bags = examples.features
        return _counts(example_of_row, rows, count) @ bags.matrix[bags.rows]
    features = cast(Matrix, examples.features)
    # Sums of many vectors all look alike. So places have their own columns, until those run out.
    num_slots = int(np.clip(_MAX_WIDTH // features.shape[1], 1, np.median(examples.lengths)))
    slots = example_of_row * num_slots + places % num_slots
    sums = _counts(slots, rows, count * num_slots) @ features
    if features.shape[1] > _MAX_WIDTH:
        return sums
    return (sums.toarray() if is_sparse(sums) else sums).reshape(count, -1)


def _surprises(example_of_row: Indices, words: Indices, count: int) -> Floats:
    """Return for each token the log of how few examples have its word, or 0 for a repeat."""
    _, firsts = np.unique(words * count + example_of_row, return_index=True)
    surprises = np.zeros(len(words), np.float32)
    surprises[firsts] = np.log(count / np.bincount(words[firsts])[words[firsts]])
    return surprises


def _join(members: Indices, keys: Indices, count: int) -> Indices:
    """Return the groups, numbered in order, in which examples that share a key are together."""
    size = count + keys.max() + 1
    links = sparse.csr_array((np.ones(len(keys), bool), (members, count + keys)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][:count].astype(np.int64)


def _counts(rows: Indices, columns: Indices, height: int) -> sparse.csr_array:
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, columns)), (height, columns.max() + 1))
