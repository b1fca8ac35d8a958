"""Scores from rows of numbers, dense or sparse: a scaler, and a multilayer perceptron."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders import statistics
from gspen.matrices import Doubles, Matrix, is_sparse
from gspen.storage.checks import check_array, check_number, check_positive, require
from gspen.storage.state import Saveable, State

_ENTRIES_PER_BLOCK = 2**20


class SparseRows(NamedTuple):
    """The rows of a CSR matrix, as `embedding_bag` takes them."""

    columns: Tensor
    starts: Tensor
    values: Tensor


Inputs = Tensor | SparseRows


class Scaler(nn.Module, Saveable):
    """Turns rows of a matrix into a network's inputs: (x − centre) / spread, within ±`limit`."""

    kind = "scaler"

    centre: Tensor
    spread: Tensor

    def __init__(self, num_features: int, *, is_sparse: bool, limit: float | None = None) -> None:
        super().__init__()
        self.is_sparse = is_sparse
        self.limit = limit
        self.register_buffer("centre", torch.zeros(num_features))
        self.register_buffer("spread", torch.ones(num_features))

    @classmethod
    def fit(cls, matrix: Matrix, scaling: str) -> Self:
        """Return the scaler for this matrix, by a recipe's `scaling`.

        With "auto", sparse data is scaled into [-1, 1], and dense data is standardised. "standard"
        standardises even sparse data, a batch at a time. "none" leaves the data as it is.
        Outliers have no say in the scale, and are clipped.
        """
        keeps_zeros = statistics.is_mostly_zero(matrix) and scaling != "standard"
        if scaling == "none":
            return cls(matrix.shape[1], is_sparse=keeps_zeros)
        scaler = cls(matrix.shape[1], is_sparse=keeps_zeros, limit=statistics.MAX_SCALED)
        if keeps_zeros:
            spread = statistics.magnitudes(matrix)
        else:
            matrix = statistics.without_lone_columns(statistics.without_outliers(matrix))
            low = _dense(matrix.min(axis=0)).ravel()
            high = _dense(matrix.max(axis=0)).ravel()
            mean, deviation = _mean_and_deviation(matrix)
            scaler.centre.copy_(torch.from_numpy(mean))
            # The floor keeps a feature that is nearly always the same from becoming huge.
            floor = (high.astype(float) - low) / statistics.MAX_SCALED
            spread = np.where(high > low, np.maximum(deviation, floor), 0)
        # A feature that never varied taught nothing, so its later values must not count.
        scaler.spread.copy_(torch.from_numpy(np.where(spread > 0, spread, np.inf)))
        return scaler

    @property
    def num_features(self) -> int:
        return len(self.spread)

    def get_state(self) -> State:
        return {
            "is_sparse": bool(self.is_sparse),
            "limit": self.limit,
            "centre": self.centre.numpy(force=True),
            "spread": self.spread.numpy(force=True),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        scaler = cls(0, is_sparse=state["is_sparse"], limit=state["limit"])
        scaler.centre = torch.tensor(state["centre"])
        scaler.spread = torch.tensor(state["spread"])
        return scaler

    def check(self) -> None:
        require(isinstance(self.is_sparse, bool), "is_sparse is not true or false")
        if self.limit is not None:
            check_number("the scaler's limit", self.limit)
        check_array("the scaler's centre", self.centre.numpy(), np.float32, None)
        spread = self.spread.numpy()  # It is infinite for a feature that never varied.
        check_positive("the scaler's spread", spread)
        check_array("the scaler's spread", np.sign(spread), np.float32, len(self.centre))

    def forward(self, rows: Matrix) -> Inputs:
        device = self.spread.device
        if not self.is_sparse:
            # Halving is exact, and keeps the difference of two finite numbers finite.
            half = torch.add(self.centre / -2, torch.tensor(_dense(rows), device=device), alpha=0.5)
            return self._clip(half.div_(self.spread / 2))
        rows = sparse.csr_array(rows)
        columns = torch.tensor(rows.indices, device=device).long()
        starts = torch.tensor(rows.indptr, device=device).long()
        values = torch.tensor(rows.data, device=device)
        return SparseRows(columns, starts, self._clip(values / self.spread[columns]))

    def _clip(self, scaled: Tensor) -> Tensor:
        return scaled if self.limit is None else scaled.clamp_(-self.limit, self.limit)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else np.ascontiguousarray(matrix)


def _mean_and_deviation(matrix: Matrix) -> tuple[Doubles, Doubles]:
    """Return each column's mean and standard deviation, with few rows dense at any time."""
    num_rows, num_columns = matrix.shape
    block_size = max(1, _ENTRIES_PER_BLOCK // num_columns)

    def blocks() -> Iterator[Doubles]:
        for start in range(0, num_rows, block_size):
            yield _dense(matrix[start : start + block_size]).astype(float)

    mean = sum(block.sum(0) for block in blocks()) / num_rows
    variance = sum(((block - mean) ** 2).sum(0) for block in blocks()) / num_rows
    return mean, np.sqrt(variance)


def fast_dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout. On the CPU this is several times as fast as torch's own."""
    return values * torch.rand_like(values).ge_(rate).div_(1 - rate) if rate else values


class Perceptron(nn.Module):
    """ReLU layers of the given `sizes`, from the input's to the output's.

    `dropout` acts between hidden layers or, if there is only one, after it. `flip` is the chance
    that training turns a 0/1 feature into its opposite. With `zero_output` the last layer's
    weights start at 0.
    """

    def __init__(
        self,
        sizes: list[int],
        *,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        flip: float = 0.0,
        zero_output: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.flip = flip
        # Weights are [in, out], so that a sparse row picks out contiguous rows of the first.
        self.weights = nn.ParameterList(
            torch.empty(inputs, outputs).uniform_(-1, 1) / math.sqrt(inputs)
            for inputs, outputs in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(outputs) for outputs in sizes[1:])
        if zero_output:
            nn.init.zeros_(self.weights[-1])

    def forward(self, inputs: Inputs) -> Tensor:
        first_weight, *weights = self.weights
        first_bias, *biases = self.biases
        if self.training and self.flip:
            inputs = self._flipped(inputs)
        if isinstance(inputs, SparseRows):
            hidden = functional.embedding_bag(
                inputs.columns,
                first_weight,
                inputs.starts,
                mode="sum",
                per_sample_weights=self._dropout(inputs.values, self.input_dropout),
                include_last_offset=True,
            )
        else:
            hidden = self._dropout(inputs, self.input_dropout) @ first_weight
        hidden = hidden + first_bias
        for depth, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            hidden = hidden.relu()
            if depth < max(1, len(weights) - 1):
                hidden = self._dropout(hidden, self.dropout)
            hidden = hidden @ weight + bias
        return hidden

    def _dropout(self, values: Tensor, rate: float) -> Tensor:
        return fast_dropout(values, rate) if self.training else values

    def _flipped(self, inputs: Inputs) -> Tensor:
        """Return dense inputs, in which some entries that were 0 or 1 are the opposite."""
        if isinstance(inputs, SparseRows):
            dense = inputs.values.new_zeros(len(inputs.starts) - 1, len(self.weights[0]))
            dense[torch.repeat_interleave(inputs.starts.diff()), inputs.columns] = inputs.values
            inputs = dense
        flipped = inputs.flatten().clone()
        chosen = (torch.rand_like(flipped) < self.flip).nonzero()[:, 0]
        values = flipped[chosen]
        flipped[chosen] = torch.where((values == 0) | (values == 1), 1 - values, values)
        return flipped.view(inputs.shape)
