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


@dataclass(frozen=True)
class Potts:
    """Edge scores that are `weights` where an edge's two states are equal, and 0 elsewhere.

    Pass it as `pairwise`. Time and memory per edge are then linear in the number of states.

    Args:
        weights: A number, or a tensor of shape `[]`, `[E]` or `[B, E]`. A positive weight draws two
            nodes to one state, a negative one drives them apart, and -inf says that they must
            differ. Gradients reach it.

    Examples:
        >>> import gspen, torch
        >>> unary = torch.tensor([[[2.0, 0.0, 0.0], [0.0, 0.5, 0.0], [1.0, 0.0, 0.0]]])
        >>> gspen.infer(gspen.Graph.chain(3), unary, gspen.Potts(1.0), temperature=0).labels
        tensor([[0, 0, 0]])
    """

    weights: Tensor | float


@dataclass(frozen=True)
class PottsTables:
    """A `Potts` that has been checked. `weights` is `[B, E]`, with size 1 where it is shared."""

    weights: Tensor

    @property
    def requires_grad(self) -> bool:
        return self.weights.requires_grad


def potts_tables(weights: Tensor, states: int, elsewhere: float = 0) -> Tensor:
    """Return tables `[B, E, K, K]` with `weights` `[B, E]` on their diagonals."""
    check_table_size(weights.shape[0], weights.shape[1], states)
    diagonal = torch.eye(states, dtype=torch.bool, device=weights.device)
    return torch.where(diagonal, weights[..., None, None], weights.new_full((), elsewhere))


class Beliefs:
    """Node beliefs `[B, N, K]`, and edge beliefs `[B, E, K, K]` that are built when first read."""

    _build_same: Callable[[], Tensor] | None = None

    def __init__(
        self,
        unary: Tensor,
        build_pairwise: Callable[[], Tensor],
        build_same: Callable[[], Tensor] | None = None,
    ) -> None:
        self.unary = unary
        self._build_pairwise = build_pairwise
        self._build_same = build_same

    @cached_property
    def pairwise(self) -> Tensor:
        return self._build_pairwise()

    @cached_property
    def same(self) -> Tensor:
        """The belief that an edge's two states are equal, `[B, E]`: all that Potts weights read."""
        if self._build_same is not None:
            return self._build_same()
        return self.pairwise.diagonal(dim1=2, dim2=3).sum(2)

    def detach(self) -> "Beliefs":
        return Beliefs(
            self.unary.detach(), lambda: self.pairwise.detach(), lambda: self.same.detach()
        )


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

    @cached_property
    def same(self) -> Tensor:
        return self._built.same


class View(Beliefs):
    """The beliefs, or the scores, as an energy sees them: masked and forbidden entries read as 0.

    `mask` is `[B, N]`, and `context` is whatever the caller of `infer` passed. `links` gives
    `edges` and `edge_mask`.
    """

    def __init__(
        self,
        unary: Tensor,
        build_pairwise: Callable[[], Tensor],
        mask: Tensor,
        context: Tensor | None = None,
        links: Callable[[], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        super().__init__(unary, build_pairwise)
        self.mask = mask
        self.context = context
        self.links = links

    @property
    def edges(self) -> Tensor:
        """Each example's edges, `[B, E, 2]`. Those that are padding are (0, 0)."""
        return self._links[0]

    @property
    def edge_mask(self) -> Tensor:
        """Which edges are present, `[B, E]`: neither padding, nor masked, nor at a masked node."""
        return self._links[1]

    @cached_property
    def _links(self) -> tuple[Tensor, Tensor]:
        assert self.links is not None
        return self.links()


Energy = Callable[[View, View], Tensor]
"""T(beliefs, scores) -> `[B]`. Higher is better."""


@dataclass(frozen=True)
class Scores:
    """A linear function of the beliefs.

    `unary` is `[B, N, K]`. `pairwise` is `[B, E, K, K]`, with size 1 along B or E where a table is
    shared, or Potts weights, or None for zeros.
    """

    unary: Tensor
    pairwise: Tensor | PottsTables | None = None

    @property
    def tables(self) -> Tensor | None:
        """The edge scores as tables. Potts weights are expanded, at K² entries each."""
        if isinstance(self.pairwise, PottsTables):
            return potts_tables(self.pairwise.weights, self.unary.shape[2])
        return self.pairwise

    @property
    def edge_entries(self) -> Tensor | None:
        """The numbers that the edge scores hold: the tables, or the Potts weights."""
        return self.pairwise.weights if isinstance(self.pairwise, PottsTables) else self.pairwise

    def __add__(self, other: "Scores") -> "Scores":
        if self.pairwise is not None and other.pairwise is not None:
            return self._zip(other, torch.add)
        pairwise = other.pairwise if self.pairwise is None else self.pairwise
        return Scores(self.unary + other.unary, pairwise)

    def __mul__(self, factor: float) -> "Scores":
        return self.map(lambda table: table * factor)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Scores":
        """Apply `function` to the node scores and to the edge scores."""
        if isinstance(self.pairwise, PottsTables):
            return Scores(function(self.unary), PottsTables(function(self.pairwise.weights)))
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
        if isinstance(self.pairwise, PottsTables):
            return total + (self.pairwise.weights * beliefs.same).sum(1)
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
        if isinstance(self.pairwise, Tensor) or isinstance(other.pairwise, Tensor):
            return Scores(unary, function(*_or_zeros(self.tables, other.tables)))
        weights = function(*_or_zeros(self.edge_entries, other.edge_entries))
        return Scores(unary, PottsTables(weights))


def _or_zeros(left: Tensor | None, right: Tensor | None) -> tuple[Tensor, Tensor]:
    """Replace the one that is None by a zero with as many axes as the other."""
    if left is None:
        assert right is not None
        return right.new_zeros([1] * right.ndim), right
    return left, left.new_zeros([1] * left.ndim) if right is None else right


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
