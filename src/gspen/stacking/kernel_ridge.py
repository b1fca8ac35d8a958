"""The kernel ridge regression of format 1's models. Its landmarks are rows, so none is trained."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gspen.matrices import (
    Floats,
    Matrix,
    chunks,
    is_sparse,
    product,
    row_slice,
    squared_norms,
    unit_rows,
)
from gspen.stacking.folds import BaseModel
from gspen.stacking.regression import soft_log_odds
from gspen.storage.checks import check_array, check_kind, check_matrix, check_number
from gspen.storage.state import Saveable, State


@dataclass(frozen=True)
class RbfKernel(Saveable):
    """Compares rows with landmarks. Sparse rows go by angle, so that their length is no matter."""

    kind = "rbf-kernel"

    idf: Floats | None  # each sparse feature's weight
    gamma: float
    landmarks: Matrix  # [features, landmarks]
    squared_norms: Floats  # of the landmarks

    def squared_distances(self, rows: Matrix) -> Tensor:
        rows = unit_rows(rows, self.idf) if is_sparse(rows) else rows
        norms = torch.from_numpy(squared_norms(rows)[:, None] + self.squared_norms)
        return norms.sub_(torch.from_numpy(product(rows, self.landmarks)), alpha=2).relu_()

    def similarities(self, features: Matrix) -> Iterator[Tensor]:
        """Yield the kernel's values `[rows, landmarks]`, for a chunk of rows at a time."""
        for rows in chunks(features, len(self.squared_norms)):
            exponents = self.squared_distances(row_slice(features, rows)).mul_(-self.gamma)
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield exponents.clamp_min_(-30).exp_()

    def get_state(self) -> State:
        return {
            "idf": self.idf,
            "gamma": self.gamma,
            "landmarks": self.landmarks,
            "squared_norms": self.squared_norms,
        }

    def check(self) -> None:
        check_number("the kernel's gamma", self.gamma)
        check_array("the landmarks' norms", self.squared_norms, np.float32, None)
        check_matrix("the landmarks", self.landmarks, np.float32, None, len(self.squared_norms))
        if self.idf is not None:
            check_array("the kernel's idf", self.idf, np.float32, self.landmarks.shape[0])


@dataclass(frozen=True)
class KernelRidge(BaseModel):
    kind = "kernel-ridge"

    kernel: RbfKernel
    weights: Floats  # [landmarks, labels]
    prior: Floats

    def log_odds(self, features: Matrix) -> Floats:
        weights = torch.from_numpy(self.weights)
        estimates = [chunk @ weights for chunk in self.kernel.similarities(features)]
        return soft_log_odds(torch.cat(estimates).numpy(), self.prior)

    @property
    def shape(self) -> tuple[int, int]:
        return self.kernel.landmarks.shape[0], len(self.prior)

    def get_state(self) -> State:
        return {"kernel": self.kernel, "weights": self.weights, "prior": self.prior}

    def check(self) -> None:
        check_kind("the kernel", self.kernel, RbfKernel)
        check_array("the kernel ridge's prior", self.prior, np.float32, None)
        shape = len(self.kernel.squared_norms), len(self.prior)
        check_array("the kernel ridge's weights", self.weights, np.float32, *shape)
