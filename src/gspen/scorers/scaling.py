"""Features on the scale that the scorers expect."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.features import Matrix
from gspen.scorers.task import chunks

_SPARSE_BELOW = 0.1
_MOST_MADE_DENSE = 1 << 23
_STRAIGHT = 4.0  # Dense features bend towards a logarithm beyond this many standard deviations.


@dataclass(frozen=True)
class Standardised:
    centre: NDArray[np.float64]
    factors: NDArray[np.float64]

    def __call__(self, features: Matrix) -> Matrix:
        scaled = np.empty(features.shape, np.float32)
        for rows in chunks(features):
            standard = (_dense(features[rows]) - self.centre) * (self.factors / _STRAIGHT)
            scaled[rows] = _STRAIGHT * np.arcsinh(standard)
        return scaled


@dataclass(frozen=True)
class Compressed:
    """Zeros stay zeros. Counts grow as their logarithm, and the typical entry is 1."""

    factors: NDArray[np.float32]

    def __call__(self, features: Matrix) -> Matrix:
        features = features if sparse.issparse(features) else sparse.csr_array(features)
        values = np.sign(features.data) * np.log1p(np.abs(features.data))
        values = (values * self.factors[features.indices]).clip(-1e3, 1e3)
        return sparse.csr_array((values, features.indices, features.indptr), features.shape)


def scaling_for(features: Matrix) -> Standardised | Compressed:
    """It follows from how many entries are 0, and not from how the caller stored them."""
    (count, width), stored = features.shape, sparse.issparse(features)
    filled = features.count_nonzero() if stored else np.count_nonzero(features)
    if filled < _SPARSE_BELOW * count * width or (stored and count * width > _MOST_MADE_DENSE):
        logs = Compressed(np.ones(width, np.float32))(features)
        largest = np.zeros(width)
        np.maximum.at(largest, logs.indices, np.abs(logs.data))
        # A feature that was never on taught nothing, so its later values must not count.
        factors = (largest > 0) / np.maximum(largest / math.log(2), 1)
        unit = np.sqrt(np.square(logs.data * factors[logs.indices]).sum() / max(filled, 1))
        return Compressed((factors / max(unit, 1e-30)).astype(np.float32))
    first = _dense(features[:1])[0]  # Measured from it, a constant feature is exactly 0.
    mean = sum((_dense(features[rows]) - first).sum(0) for rows in chunks(features)) / count
    squares = sum(
        ((_dense(features[rows]) - first - mean) ** 2).sum(0) for rows in chunks(features)
    )
    return Standardised(first + mean, np.sqrt(count / np.where(squares > 0, squares, np.inf)))


def _dense(rows: Matrix) -> NDArray[np.float64]:
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
