"""A table per node and per edge: the shape of scores, of beliefs and of gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.limits import MAX_TABLE_ENTRIES

UNKNOWN = -100
"""The label of a node whose true state is not known."""


class Beliefs:
    """Node beliefs `[B, N, K]`, and edge beliefs `[B, E, K, K]` that are built when first read."""

    def __init__(self, unary: Tensor, build_pairwise: Callable[[], Tensor]) -> None:
        self.unary = unary
        self._build_pairwise = build_pairwise

    @cached_property
    def pairwise(self) -> Tensor:
        return self._build_pairwise()

    def detach(self) -> "Beliefs":
        return Beliefs(self.unary.detach(), lambda: self.pairwise.detach())


class LazyBeliefs(Beliefs):
    """Beliefs of which nothing is built until it is read."""

    def __init__(self, build: Callable[[], Beliefs]) -> None:
        self._build = build

    @cached_property
    def _built(self) -> Beliefs:
        return self._build()

    @cached_property
    def unary(self) -> Tensor:  # type: ignore[override]
        return self._built.unary

    @cached_property
    def pairwise(self) -> Tensor:
        return self._built.pairwise


class View(Beliefs):
    """The beliefs, or the scores, as an energy sees them: masked and forbidden entries read as 0.

    `mask` is `[B, N]`, and `context` is whatever the caller of `infer` passed.
    """

    def __init__(
        self,
        unary: Tensor,
        build_pairwise: Callable[[], Tensor],
        mask: Tensor,
        context: Tensor | None = None,
    ) -> None:
        super().__init__(unary, build_pairwise)
        self.mask = mask
        self.context = context


Energy = Callable[[View, View], Tensor]
"""T(beliefs, scores) -> `[B]`. Higher is better."""


@dataclass(frozen=True)
class Scores:
    """A linear function of the beliefs.

    `unary` is `[B, N, K]`. `pairwise` is `[B, E, K, K]`, with size 1 along B or E where a table is
    shared, or None for zeros.
    """

    unary: Tensor
    pairwise: Tensor | None = None

    def __add__(self, other: "Scores") -> "Scores":
        if self.pairwise is None or other.pairwise is None:
            pairwise = other.pairwise if self.pairwise is None else self.pairwise
        else:
            pairwise = self.pairwise + other.pairwise
        return Scores(self.unary + other.unary, pairwise)

    def __mul__(self, factor: float) -> "Scores":
        return self.map(lambda table: table * factor)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Scores":
        """Apply `function` to the node scores and to the edge scores."""
        pairwise = None if self.pairwise is None else function(self.pairwise)
        return Scores(function(self.unary), pairwise)

    def lerp(self, end: "Scores", weight: Tensor) -> "Scores":
        """Move each example towards `end` by its own `weight` `[B]`."""
        return self._zip(end, lambda a, b: torch.lerp(a, b, per_example(weight, a)))

    def where(self, keep: Tensor, other: "Scores") -> "Scores":
        """These scores for the examples in `keep` `[B]`, and `other` for the rest."""
        return self._zip(other, lambda a, b: choose(keep, a, b))

    def dot(self, beliefs: Beliefs) -> Tensor:
        """⟨scores, beliefs⟩, `[B]`."""
        total = (self.unary * beliefs.unary).sum((1, 2))
        if self.pairwise is None:
            return total
        return total + (self.pairwise * beliefs.pairwise).sum((1, 2, 3))

    @property
    def requires_grad(self) -> bool:
        return self.unary.requires_grad or (
            self.pairwise is not None and self.pairwise.requires_grad
        )

    def _zip(self, other: "Scores", function: Callable[[Tensor, Tensor], Tensor]) -> "Scores":
        """Combine two scores table by table. Missing edge scores count as zeros."""
        unary = function(self.unary, other.unary)
        if self.pairwise is None and other.pairwise is None:
            return Scores(unary)
        zero = unary.new_zeros(1, 1, 1, 1)
        left = zero if self.pairwise is None else self.pairwise
        right = zero if other.pairwise is None else other.pairwise
        return Scores(unary, function(left, right))


def per_example(values: Tensor, like: Tensor) -> Tensor:
    """`values` `[B]`, shaped to broadcast against `like` `[B, ...]`."""
    return values.view(len(values), *[1] * (like.ndim - 1))


def choose(keep: Tensor, kept: Tensor, other: Tensor) -> Tensor:
    """The rows of `kept` where `keep` `[B]` holds, and the rows of `other` elsewhere."""
    return torch.where(per_example(keep, kept), kept, other)


def check_table_size(examples: int, edges: int, states: int) -> None:
    """Refuse a table for each edge of each example, if they would be too large to build."""
    if (entries := examples * edges * states**2) > MAX_TABLE_ENTRIES:
        raise InputError(
            f"tables for {examples:,} examples of {edges:,} edges and {states:,} states would have "
            f"{entries:,} entries; the limit is {MAX_TABLE_ENTRIES:,}, so use smaller batches"
        )


def first_index(flags: Tensor) -> list[int]:
    """Return the index of the first True."""
    return flags.nonzero()[0].tolist()
