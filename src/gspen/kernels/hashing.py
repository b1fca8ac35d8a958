"""Hashes of words' spellings, and groups of equal keys.

Model files hold these hashes, so they must never change.
"""

from typing import Any

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine

PREFIXES, SUFFIXES = 4, 5
EXACT, LOWER, SHAPE, OUTLINE = range(4)
NUM_FEATURES = 4 + PREFIXES + SUFFIXES

_LONGEST_RUN = 4
_ODD = np.uint64(0x9E3779B97F4A7C15)


@routine
def mixed(state: np.uint64, value: int) -> np.uint64:
    """A hash's state after one more value."""
    state = (state ^ np.uint64(value)) * _ODD
    return state ^ (state >> np.uint64(29))


@routine
def _hashed(feature: int, points: Array, start: int, stop: int, longest_run: int) -> np.uint64:
    state, run = mixed(_ODD, feature), 0
    for position in range(start, stop):
        run = run + 1 if position > start and points[position] == points[position - 1] else 1
        if run <= longest_run:
            state = mixed(state, points[position])
    return state | np.uint64(1)


@kernel
def spell(exact: Array, shapes: Array, ends: Array, lower: Array, lower_ends: Array) -> Array:
    """A hash per word and feature, or 0 for an affix that is not shorter than its word.

    `exact`, `shapes` and `lower` hold code points, one word after another. A word's shape keeps
    four of a run of like characters, and its outline one.
    """
    keys, start, first = np.zeros((len(ends), NUM_FEATURES), np.uint64), 0, 0
    for word in range(len(ends)):
        stop, last, row = ends[word], lower_ends[word], keys[word]
        row[EXACT] = _hashed(EXACT, exact, start, stop, stop)
        row[LOWER] = _hashed(LOWER, lower, first, last, last)
        row[SHAPE] = _hashed(SHAPE, shapes, start, stop, _LONGEST_RUN)
        row[OUTLINE] = _hashed(OUTLINE, shapes, start, stop, 1)
        for size in range(1, min(PREFIXES + 1, last - first)):
            row[OUTLINE + size] = _hashed(OUTLINE + size, lower, first, first + size, size)
        for size in range(1, min(SUFFIXES + 1, last - first)):
            feature = OUTLINE + PREFIXES + size
            row[feature] = _hashed(feature, lower, last - size, last, size)
        start, first = stop, last
    return keys


@kernel
def index(keys: Array) -> Array:
    """A hash table of positions in `keys`, which are distinct, for `find`."""
    table = np.full(2 * len(keys) + 1, -1, np.int32)
    for position in range(len(keys)):
        table[slot_of(table, len(table), keys, keys[position])] = position
    return table


@kernel
def find(table: Array, keys: Array, wanted: Array) -> Array:
    """The position in `keys` of each that is wanted, or -1."""
    positions = np.empty(len(wanted), np.int32)
    for query in range(len(wanted)):
        positions[query] = table[slot_of(table, len(table), keys, wanted[query])]
    return positions


@kernel
def first_alike(keys: Array, lengths: Array) -> Array:
    """For each key, the first place in its run that has the same one. Runs have these lengths."""
    firsts, start = np.empty(len(keys), np.int32), 0
    table = np.empty(2 * max(lengths) + 1 if len(lengths) else 0, np.int32)
    for length in lengths:
        run, size = keys[start : start + length], 2 * length + 1
        table[:size] = -1
        for position in range(length):
            slot = slot_of(table, size, run, run[position])
            if table[slot] < 0:
                table[slot] = position
            firsts[start + position] = table[slot]
        start += length
    return firsts


@routine
def slot_of(table: Array, size: int, keys: Array, key: np.uint64) -> int:
    """Where the key is, or would go."""
    slot: Any = np.int64(((key * _ODD) >> np.uint64(32)) * np.uint64(size) >> np.uint64(32))
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = slot + 1 if slot + 1 < size else 0
    return slot
