"""What an oracle's algorithms take and return.

An algorithm for the best labelling is a function `(problem) -> Vertex`. One for marginals is a
function `(problem, temperature, edges) -> Marginals`, where `edges` asks for the edge beliefs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gspen.oracles.polytope import Polytope
from gspen.regions import Beliefs, Scores

MAX_SWEEPS = 10_000


class Limits(NamedTuple):
    """When an iteration stops. None leaves the choice to the algorithm."""

    max_iter: int | None = None
    tol: float | None = None

    def for_sweeps(self, dtype: torch.dtype) -> tuple[int, float]:
        """Return the most sweeps and the tolerance, with the defaults filled in."""
        tol = 1e-10 if dtype == torch.float64 else 1e-6
        return int(self.max_iter or MAX_SWEEPS), float(tol if self.tol is None else self.tol)


class Problem(NamedTuple):
    """A linear problem for a batch, as an algorithm takes it."""

    polytope: Polytope
    unary: Tensor  # [B, N, K], with -inf where forbidden
    pairwise: Tensor  # [B or 1, E or 1, K, K], likewise; or Potts weights, [B or 1, E or 1]
    entropy: str
    limits: Limits
    messages: Tensor | None  # [B, 2E, K]: where an iterative algorithm starts, if not from zero

    @property
    def is_potts(self) -> bool:
        """Whether `pairwise` holds Potts weights. There +inf says that the states must be equal."""
        return self.pairwise.ndim == 2

    @property
    def sweeps_of_work(self) -> int:
        """About how many edges an iterative algorithm visits, to judge whether threads pay."""
        return self.polytope.graph.num_edges * min(self.limits.max_iter or 10, 10)


class Progress(NamedTuple):
    """Where an iterative algorithm ended."""

    gap: Tensor  # [B]
    sweeps: Tensor  # [B]
    messages: Tensor  # [B, 2E, K]


class Vertex(NamedTuple):
    """The best labelling that an algorithm found."""

    labels: Tensor  # [B, N]; 0 at absent nodes
    value: Tensor  # [B]; carries no gradient
    progress: Progress | None = None
    ceiling: Tensor | None = None  # [B]: the dual bound, where the value may fall short of it
    fractional: Beliefs | None = None  # where the value is that of these, not of the labels

    @property
    def bound(self) -> Tensor:
        """An upper bound on the score of every labelling."""
        return self.value if self.ceiling is None else self.ceiling

    def beliefs(self, polytope: Polytope, like: Tensor) -> Beliefs:
        """Return the vertex as beliefs, with the shape and type of `like`."""
        return self.fractional or polytope.vertex(self.labels, like)

    def score(self, polytope: Polytope, scores: Scores) -> Tensor:
        """⟨scores, this vertex⟩, `[B]`."""
        if self.fractional is None:
            return polytope.score(scores, self.labels)
        return scores.dot(self.fractional)


def certified(
    labels: Tensor, value: Tensor, bound: Tensor, sweeps: Tensor, messages: Tensor
) -> Vertex:
    """What message passing found, from its sums in float64. A gap within rounding error is 0."""
    dtype = messages.dtype
    gap = bound - value
    gap = torch.where(gap > 2 * torch.finfo(dtype).eps * value.abs(), gap, 0)
    progress = Progress(gap.to(dtype), sweeps.long(), messages)
    return Vertex(labels, value.to(dtype), progress, bound.maximum(value).to(dtype))


class Marginals(NamedTuple):
    """The beliefs that maximise the linear problem plus entropy, and that maximum."""

    value: Tensor  # [B]
    unary: Tensor  # [B, N, K]
    pairwise: Tensor | None  # [B, E, K, K]; may be None unless asked for
    progress: Progress | None = None
    log_unary: Tensor | None = None  # from the plain-torch algorithms, which never underflow
    same: Tensor | None = None  # [B, E]: `Beliefs.same`, from the algorithms for Potts weights
