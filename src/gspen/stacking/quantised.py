"""Weights in a byte each. A blend of noisy models loses nothing by it that can be measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gspen.matrices import Floats
from gspen.storage.checks import check_array
from gspen.storage.state import Saveable, State

_MAX_CODE = 127


@dataclass(frozen=True)
class QuantisedMatrix(Saveable):
    """Each column is a multiple of its own step."""

    kind = "quantised-matrix"

    codes: NDArray[np.int8]
    steps: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        steps = np.maximum(np.abs(matrix).max(0) / _MAX_CODE, np.float32(1e-30))
        return cls(np.rint(matrix / steps).astype(np.int8, order="C"), steps)

    @cached_property
    def values(self) -> Floats:
        return self.codes * self.steps

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def get_state(self) -> State:
        return {"codes": self.codes, "steps": self.steps}

    def check(self) -> None:
        check_array("the weights' steps", self.steps, np.float32, None)
        check_array("the weights' codes", self.codes, np.int8, None, len(self.steps))
