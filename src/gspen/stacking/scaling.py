"""Features on the scale that the base models expect."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.matrices import Matrix, chunks, count_nonzero, is_sparse
from gspen.storage.checks import check_array, check_indices, check_kind
from gspen.storage.state import Saveable, State

_SPARSE_BELOW = 0.1
_MAX_MADE_DENSE = 1 << 23
_WIDEST_TABLE = 1024  # Of numbers beside one-hot columns, which is dense however many are 0.
_STRAIGHT = 4.0  # Dense features bend towards a logarithm beyond this many standard deviations.


@dataclass(frozen=True)
class StandardScaler(Saveable):
    """Standardises dense features, and softens their outliers by arcsinh."""

    kind = "standard-scaler"

    centre: NDArray[np.float64]
    factors: NDArray[np.float64]

    def transform(self, features: Matrix) -> Matrix:
        scaled = np.empty(features.shape, np.float32)
        for rows in chunks(features):
            standard = (_dense(features[rows]) - self.centre) * (self.factors / _STRAIGHT)
            scaled[rows] = _STRAIGHT * np.arcsinh(standard)
        return scaled

    @property
    def num_inputs(self) -> int:
        return len(self.factors)

    @property
    def num_outputs(self) -> int:
        return len(self.factors)

    def get_state(self) -> State:
        return {"centre": self.centre, "factors": self.factors}

    def check(self) -> None:
        check_array("the scaler's factors", self.factors, np.float64, None)
        check_array("the scaler's centre", self.centre, np.float64, len(self.factors))


@dataclass(frozen=True)
class LogScaler(Saveable):
    """Zeros stay zeros. Counts grow as their logarithm, and the typical entry is 1.

    The `measured` columns, which are seldom 0, are standardised instead, and come last.
    """

    kind = "log-scaler"

    factors: NDArray[np.float32]
    measured: NDArray[np.int64] | None = None
    standard: StandardScaler | None = None

    def transform(self, features: Matrix) -> sparse.csr_array:
        features = features if is_sparse(features) else sparse.csr_array(features)
        values = np.sign(features.data) * np.log1p(np.abs(features.data))
        values = (values * self.factors[features.indices]).clip(-1e3, 1e3)
        scaled = sparse.csr_array((values, features.indices, features.indptr), features.shape)
        if self.standard is None:
            return scaled
        numbers = sparse.csr_array(self.standard.transform(features[:, self.measured]))
        scaled = sparse.hstack([scaled, numbers], format="csr")
        scaled.eliminate_zeros()
        return scaled

    @property
    def num_inputs(self) -> int:
        return len(self.factors)

    @property
    def num_outputs(self) -> int:
        return len(self.factors) + (0 if self.standard is None else self.standard.num_outputs)

    def get_state(self) -> State:
        return {"factors": self.factors, "measured": self.measured, "standard": self.standard}

    def check(self) -> None:
        check_array("the scaler's factors", self.factors, np.float32, None)
        if self.standard is not None:
            check_kind("the measured columns' scaler", self.standard, StandardScaler)
            check_array("the measured columns", self.measured, np.int64, self.standard.num_inputs)
            assert self.measured is not None
            check_indices("the measured columns", self.measured, len(self.factors))


def fit_scaler(features: Matrix) -> StandardScaler | LogScaler:
    """It follows from which entries are 0, and not from how the caller stored them."""
    (count, width), stored = features.shape, is_sparse(features)
    filled = count_nonzero(features)
    small = count * width <= _MAX_MADE_DENSE
    if filled >= _SPARSE_BELOW * count * width and (small or not stored):
        return _standardised(features)

    features = sparse.csr_array(features)

    def share(flags: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.bincount(features.indices[flags], minlength=width) / count

    data, fill = features.data, share(features.data != 0)
    if small and width <= _WIDEST_TABLE and (share((data != 0) & (data != 1)) > 0.5).any():
        return _standardised(features)
    # Weights such as TF-IDF's lie in [0, 1], and are low on purpose where a word is everywhere.
    return _compressed(features, (fill > 0.9) & (share((data < 0) | (data > 1)) > 0))


def _compressed(features: sparse.csr_array, measured: NDArray[np.bool_]) -> LogScaler:
    logs = LogScaler((~measured).astype(np.float32)).transform(features)
    largest = np.zeros(len(measured))
    np.maximum.at(largest, logs.indices, np.abs(logs.data) / np.float64(math.log(2)))
    usual = min(np.median(largest[largest > 0]), 1) if largest.any() else 1
    # A column in far smaller units than the others is raised to them.
    spread = np.where(largest < usual / 20, largest / usual, np.maximum(largest, 1))
    # A feature that was never on taught nothing, so its later values must not count.
    factors = 1 / np.where(largest > 0, spread, np.inf)
    squares = np.square(logs.data * factors[logs.indices]).sum()
    unit = np.sqrt(squares / max(np.count_nonzero(logs.data), 1))
    scaled = (factors / max(unit, 1e-30)).clip(max=1e37).astype(np.float32)
    if not len(columns := np.flatnonzero(measured)):
        return LogScaler(scaled)
    return LogScaler(scaled, columns, _standardised(features[:, columns]))


def _standardised(features: Matrix) -> StandardScaler:
    count = features.shape[0]
    first = _dense(features[:1])[0]  # Measured from it, a constant feature is exactly 0.
    mean = sum((_dense(features[rows]) - first).sum(0) for rows in chunks(features)) / count
    squares = sum(
        ((_dense(features[rows]) - first - mean) ** 2).sum(0) for rows in chunks(features)
    )
    return StandardScaler(first + mean, np.sqrt(count / np.where(squares > 0, squares, np.inf)))


def _dense(rows: Matrix) -> NDArray[np.float64]:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
