"""Random choices for dropout. A draw is the hash of a seed and a place, so it keeps no state."""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine


@routine
def uniform(seed: int, place: int) -> np.float32:
    """A number in [0, 1), by the finaliser of MurmurHash3."""
    # Numba widens each result. Only in 32 bits does a caller's loop become vector code.
    bits = np.uint32(seed + place)
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)


@kernel
def drop_out(values: Array, rate: float, seed: int) -> None:
    """Set each of the flat `values` to 0 with probability `rate`, and scale up the others."""
    threshold, scale = np.float32(rate), np.float32(1 / (1 - rate))
    for place in range(len(values)):
        values[place] *= scale if uniform(seed, place) >= threshold else np.float32(0)


@kernel
def sample_rows(values: Array, share: float, seed: int) -> tuple[Array, Array]:
    """Some rows' numbers, and those rows, scaled so that each is right in expectation.

    A row whose size is `share` of the largest is always taken, and a smaller one in proportion.
    """
    sizes = np.zeros(len(values), values.dtype)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            sizes[row] += abs(values[row, column])
    certain, count = share * sizes.max(), 0
    rows, sample = np.empty(len(values), np.int64), np.empty_like(values)
    for row in range(len(values)):
        if not sizes[row] < uniform(seed, row) * certain:
            scale = certain / sizes[row] if 0 < sizes[row] < certain else 1.0
            for column in range(values.shape[1]):
                sample[count, column] = values[row, column] * scale
            rows[count], count = row, count + 1
    return rows[:count], sample[:count]
