"""Features on the scale that the base models expect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gspen.encoders.statistics import without_lone_columns, without_outliers
from gspen.matrices import (
    Doubles,
    Flags,
    Floats,
    Indices,
    Matrix,
    chunks,
    count_nonzero,
    is_sparse,
    with_values,
)
from gspen.storage.checks import check_array, check_indices, check_kind, check_number
from gspen.storage.state import Saveable, State

_MIN_DENSITY = 0.1  # With a smaller share of its entries not 0, a matrix counts as sparse.
_MAX_MADE_DENSE = 1 << 23  # entries
_MAX_TABLE_WIDTH = 1024  # A table has numbers beside one-hot columns, and counts as dense.
_MIN_MEASURED_DENSITY = 0.9
_LINEAR_RANGE = 4.0  # Beyond this many standard deviations, features bend towards a logarithm.
_TINY_UNITS = 20  # A sparse column this many times smaller than the others is raised to them.
_MAX_LOG_SCALED = 1e3
_MAX_STANDARDISED = 12.0  # It is reached at 40 standard deviations.


@dataclass(frozen=True)
class StandardScaler(Saveable):
    """Standardises dense features, and softens their outliers by arcsinh."""

    kind = "standard-scaler"

    centre: Doubles
    factors: Doubles
    limit: float = 1e30

    def transform(self, features: Matrix) -> Matrix:
        scaled = np.empty(features.shape, np.float32)
        for rows in chunks(features):
            standard = (_dense(features[rows]) - self.centre) * (self.factors / _LINEAR_RANGE)
            scaled[rows] = _LINEAR_RANGE * np.arcsinh(standard)
        return scaled.clip(-self.limit, self.limit, out=scaled)

    @property
    def num_inputs(self) -> int:
        return len(self.factors)

    @property
    def num_outputs(self) -> int:
        return len(self.factors)

    def get_state(self) -> State:
        return {"centre": self.centre, "factors": self.factors, "limit": self.limit}

    def check(self) -> None:
        check_array("the scaler's factors", self.factors, np.float64, None)
        check_array("the scaler's centre", self.centre, np.float64, len(self.factors))
        check_number("the scaler's limit", self.limit)


@dataclass(frozen=True)
class LogScaler(Saveable):
    """Takes the logarithm of sparse counts. Zeros stay zeros, and the typical entry becomes 1.

    The `measured` columns, which are seldom 0, are standardised instead, and come last.
    """

    kind = "log-scaler"

    factors: Floats
    measured: Indices | None = None
    standard: StandardScaler | None = None

    def transform(self, features: Matrix) -> sparse.csr_array:
        features = features if is_sparse(features) else sparse.csr_array(features)
        values = np.sign(features.data) * np.log1p(np.abs(features.data))
        values = (values * self.factors[features.indices]).clip(-_MAX_LOG_SCALED, _MAX_LOG_SCALED)
        scaled = with_values(features, values)
        if self.standard is None:
            return scaled
        measurements = sparse.csr_array(self.standard.transform(features[:, self.measured]))
        scaled = sparse.hstack([scaled, measurements], format="csr")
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
    """Return the scaler that suits the features' values, however they are stored."""
    num_rows, width = features.shape
    is_small = num_rows * width <= _MAX_MADE_DENSE
    is_dense = count_nonzero(features) >= _MIN_DENSITY * num_rows * width
    if is_dense and (is_small or not is_sparse(features)):
        return _fit_standard_scaler(features)

    features = sparse.csr_array(features)
    values = features.data
    has_numbers = (_share_of_rows(features, (values != 0) & (values != 1)) > 0.5).any()
    if has_numbers and is_small and width <= _MAX_TABLE_WIDTH:
        return _fit_standard_scaler(features)

    is_seldom_zero = _share_of_rows(features, values != 0) > _MIN_MEASURED_DENSITY
    # Weights such as TF-IDF's lie in [0, 1], and are low on purpose where a word is everywhere.
    is_no_weight = _share_of_rows(features, (values < 0) | (values > 1)) > 0
    return _fit_log_scaler(features, is_measured=is_seldom_zero & is_no_weight)


def _fit_standard_scaler(features: Matrix) -> StandardScaler:
    features = without_lone_columns(without_outliers(features))
    num_rows = features.shape[0]
    origin = _dense(features[:1])[0]  # Measured from it, a constant feature is exactly 0.

    def shifted_chunks() -> Iterator[Doubles]:
        return (_dense(features[rows]) - origin for rows in chunks(features))

    mean = sum(chunk.sum(0) for chunk in shifted_chunks()) / num_rows
    squares = sum(((chunk - mean) ** 2).sum(0) for chunk in shifted_chunks())
    factors = np.sqrt(num_rows / np.where(squares > 0, squares, np.inf))
    return StandardScaler(origin + mean, factors, _MAX_STANDARDISED)


def _fit_log_scaler(features: sparse.csr_array, is_measured: Flags) -> LogScaler:
    logs = LogScaler((~is_measured).astype(np.float32)).transform(without_outliers(features))
    factors = _column_factors(logs)
    sum_of_squares = np.square(logs.data * factors[logs.indices]).sum()
    typical_entry = np.sqrt(sum_of_squares / max(np.count_nonzero(logs.data), 1))
    factors = factors / max(typical_entry, 1e-30)
    rounded = factors.clip(max=1e37).astype(np.float32)
    if not is_measured.any():
        return LogScaler(rounded)
    measured = np.flatnonzero(is_measured)
    return LogScaler(rounded, measured, _fit_standard_scaler(features[:, measured]))


def _column_factors(logs: sparse.csr_array) -> Doubles:
    """Return the factors that bring the columns of log(1 + x) to a common range."""
    largest = np.zeros(logs.shape[1])  # in bits, so that it is 1 for a column of 0 and 1
    np.maximum.at(largest, logs.indices, np.abs(logs.data) / np.float64(math.log(2)))
    is_used = largest > 0
    np.ceil(largest - 1e-6, out=largest, where=largest > 1)  # The exact value is a row's cell.
    usual = min(np.median(largest[is_used]), 1) if is_used.any() else 1
    is_tiny = largest < usual / _TINY_UNITS
    ranges = np.where(is_tiny, largest / usual, np.maximum(largest, 1))
    # A feature that was never on taught nothing, so its later values must not count.
    return 1 / np.where(is_used, ranges, np.inf)


def _share_of_rows(features: sparse.csr_array, entries: Flags) -> Doubles:
    """Return, for each column, the share of rows that have one of these stored entries."""
    num_rows, width = features.shape
    return np.bincount(features.indices[entries], minlength=width) / num_rows


def _dense(rows: Matrix) -> Doubles:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
