"""What an oracle's algorithms take and return.

An algorithm for the best labelling is a function `(problem) -> Vertex`. One for marginals is a
function `(problem, temperature, edges) -> Marginals`, where `edges` asks for the edge beliefs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gspen.oracles.polytope import Polytope


class Limits(NamedTuple):
    """When an iteration stops. None leaves the choice to the algorithm."""

    max_iter: int | None = None
    tol: float | None = None

    def for_sweeps(self, dtype: torch.dtype) -> tuple[int, float]:
        tol = 1e-10 if dtype == torch.float64 else 1e-6
        return self.max_iter or 10_000, tol if self.tol is None else self.tol


class Problem(NamedTuple):
    polytope: Polytope
    unary: Tensor  # [B, N, K], with -inf where forbidden
    pairwise: Tensor  # [B or 1, E or 1, K, K], likewise
    entropy: str
    limits: Limits
    messages: Tensor | None  # [B, 2E, K]: where an iterative algorithm starts, if not from zero


class Progress(NamedTuple):
    """Where an iterative algorithm ended."""

    gap: Tensor  # [B]
    sweeps: Tensor  # [B]
    messages: Tensor  # [B, 2E, K]


class Vertex(NamedTuple):
    labels: Tensor  # [B, N]; 0 at absent nodes
    value: Tensor  # [B]; carries no gradient
    progress: Progress | None = None

    @property
    def bound(self) -> Tensor:
        """No beliefs score more than this."""
        return self.value if self.progress is None else self.value + self.progress.gap


class Marginals(NamedTuple):
    value: Tensor  # [B]
    unary: Tensor  # [B, N, K]
    pairwise: Tensor | None  # [B, E, K, K]; may be None unless asked for
    progress: Progress | None = None
    log_unary: Tensor | None = None  # from the plain-torch algorithms, which never underflow
