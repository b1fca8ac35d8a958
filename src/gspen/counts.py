"""Counts: hard constraints on how many nodes take given states."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gspen.errors import InputError, check_count

Integers = NDArray[np.int64]


@dataclass(frozen=True, init=False, repr=False)
class Count:
    """A constraint: between `at_least` and `at_most` of `nodes` are in `state`.

    It holds for every example. Masked and padded nodes do not count.

    Args:
        nodes: The nodes' numbers.
        state: The state that counts, or a list with one for each entry of `nodes`. A node may be
            listed with several states, and then counts if it is in any of them.
        at_least: The fewest nodes.
        at_most: The most nodes, or None for no limit.

    Examples:
        Exactly one of three labels is on, although two would like to be:

        >>> import gspen, torch
        >>> graph = gspen.Graph(3, [])
        >>> unary = torch.tensor([[[0.0, 1.0], [0.0, 2.0], [0.0, -3.0]]])
        >>> one = gspen.Count([0, 1, 2], at_least=1, at_most=1)
        >>> gspen.infer(graph, unary, temperature=0, constraints=[one]).labels
        tensor([[0, 1, 0]])

        Label 1 implies label 2, which is to say that 1 is off or 2 is on:

        >>> implies = gspen.Count([1, 2], state=[0, 1], at_least=1)
        >>> gspen.infer(graph, unary, temperature=0, constraints=[implies]).labels
        tensor([[1, 0, 0]])
    """

    nodes: tuple[int, ...]
    state: int | tuple[int, ...]
    at_least: int
    at_most: int | None

    def __init__(
        self,
        nodes: Iterable[int],
        state: int | Iterable[int] = 1,
        at_least: int = 0,
        at_most: int | None = None,
    ) -> None:
        listed = _whole_numbers("nodes", nodes)
        if listed.ndim != 1:
            raise InputError(f"a Count's nodes must be a flat list; got shape {list(listed.shape)}")
        states = _whole_numbers("state", state)
        if states.shape not in ((), listed.shape):
            raise InputError(
                f"a Count's state must be one number, or one for each of its {len(listed)} nodes; "
                f"got shape {list(states.shape)}"
            )
        at_least = _as_bound("at_least", at_least)
        at_most = None if at_most is None or at_most == math.inf else _as_bound("at_most", at_most)
        if at_most is not None and at_least > at_most:
            raise InputError(f"a Count's at_least, {at_least}, is above its at_most, {at_most}")
        object.__setattr__(self, "nodes", tuple(listed.tolist()))
        object.__setattr__(self, "state", tuple(states.tolist()) if states.ndim else int(states))
        object.__setattr__(self, "at_least", at_least)
        object.__setattr__(self, "at_most", at_most)
        seen = set()
        for pair in zip(self.nodes, _states_of(self), strict=True):
            if pair in seen:
                raise InputError(f"a Count lists node {pair[0]} twice with state {pair[1]}")
            seen.add(pair)

    def __repr__(self) -> str:
        state = self.state if isinstance(self.state, int) else _abridged(self.state)
        bounds = f"at_least={self.at_least}, at_most={self.at_most}"
        return f"Count({_abridged(self.nodes)}, state={state}, {bounds})"


def check_constraints(constraints: object) -> tuple[Count, ...]:
    """Return the `constraints` that a caller gave as a tuple of counts."""
    if constraints is None:
        return ()
    if not isinstance(constraints, Iterable):
        raise InputError(f"constraints must be a list of gspen.Count; got {constraints!r}")
    counts = tuple(constraints)
    for index, count in enumerate(counts):
        if not isinstance(count, Count):
            raise InputError(f"constraints[{index}] must be a gspen.Count; got {count!r}")
    return counts


class CountMatrix:
    """Counts as the rows of lower ≤ A·p ≤ upper, where p are the node beliefs and A is 0 or 1.

    A column of A is a *cell*, node · K + state. Row c has the entries `starts[c]:starts[c + 1]`, in
    the order of their `cells`. A row's entries at one node form a *member* of the count.
    """

    def __init__(self, counts: Sequence[Count], num_nodes: int, num_states: int) -> None:
        self.counts = counts
        self.shape = num_nodes, num_states
        sizes = [len(count.nodes) for count in counts]
        self.starts: Integers = np.cumsum([0, *sizes])
        self.rows: Integers = np.repeat(np.arange(len(counts)), sizes)
        nodes = np.fromiter(chain.from_iterable(count.nodes for count in counts), np.int64)
        states = np.fromiter(chain.from_iterable(map(_states_of, counts)), np.int64)
        self._check_range(nodes, "node", num_nodes, f"the graph has {num_nodes} nodes")
        self._check_range(states, "state", num_states, f"unary has {num_states} states")
        cells = nodes * num_states + states
        self.cells: Integers = cells[np.lexsort((cells, self.rows))]
        is_first = np.diff(self.rows * num_nodes + self.cells // num_states, prepend=-1) > 0
        self.members: Integers = np.cumsum(is_first) - 1
        # Bounds beyond a count's size are cut to it, or to one more, which keeps their meaning.
        bounds = [
            (min(count.at_least, size + 1), size if count.at_most is None else count.at_most)
            for count, size in zip(counts, sizes, strict=True)
        ]
        self.lower: Integers = np.array([lower for lower, _ in bounds])
        uppers = np.array(list(map(min, (upper for _, upper in bounds), sizes)))
        self.upper: Integers = np.maximum(uppers, self.lower)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def by_cell(self) -> tuple[Integers, Integers]:
        """(starts, entries): cell j has the entries `entries[starts[j]:starts[j + 1]]`."""
        sizes = np.bincount(self.cells, minlength=self.shape[0] * self.shape[1])
        return np.concatenate([[0], sizes.cumsum()]), np.argsort(self.cells, kind="stable")

    def totals(self, beliefs: Tensor) -> Tensor:
        """A·p, `[B, C]`, for node beliefs `[B, N, K]`. The sums are in float64, if possible."""
        rows, cells = self._indices(beliefs)
        entries = beliefs.flatten(1).index_select(1, cells)
        entries = entries if beliefs.device.type == "mps" else entries.double()
        return entries.new_zeros(len(beliefs), len(self)).index_add_(1, rows, entries)

    def spread(self, weights: Tensor) -> Tensor:
        """Aᵀ·λ, `[B, N, K]`, for a weight per count `[B, C]`."""
        rows, cells = self._indices(weights)
        table = weights.new_zeros(len(weights), self.shape[0] * self.shape[1])
        return table.index_add_(1, cells, weights.index_select(1, rows)).unflatten(1, self.shape)

    def bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """`lower` and `upper`, `[C]`, with the type and device of `like`."""
        return torch.from_numpy(self.lower).to(like), torch.from_numpy(self.upper).to(like)

    def totals_of(self, labels: Tensor, mask: Tensor | None) -> Tensor:
        """The totals `[..., B, C]` of labellings `[..., B, N]`."""
        rows, cells = self._indices(labels)
        states = self.shape[1]
        present = labels if mask is None else labels.where(mask, -1)
        chosen = (present.index_select(-1, cells // states) == cells % states).long()
        return chosen.new_zeros(*labels.shape[:-1], len(self)).index_add_(-1, rows, chosen)

    def broken(self, labels: Tensor, mask: Tensor | None) -> Tensor:
        """Which counts `[..., B, C]` the labellings `[..., B, N]` break."""
        totals = self.totals_of(labels, mask)
        lower, upper = self.bounds(totals)
        return (totals < lower) | (totals > upper)

    def out_of_reach(self, possible: Tensor) -> tuple[int, str] | None:
        """The first example in which a count fails by itself, and why.

        `possible` `[B, N, K]` holds the states that nodes may take, and none at an absent node.
        """
        flags = possible.cpu()
        cells, members = torch.from_numpy(self.cells), torch.from_numpy(self.members)
        firsts = torch.from_numpy(np.flatnonzero(np.diff(self.members, prepend=-1)))
        inside = torch.zeros(len(flags), len(firsts), dtype=torch.long)
        inside.index_add_(1, members, flags.flatten(1)[:, cells].long())
        options = flags.sum(2)[:, cells[firsts] // self.shape[1]]
        rows = torch.from_numpy(self.rows)[firsts]
        zeros = torch.zeros(len(flags), len(self), dtype=torch.long)
        most = zeros.index_add(1, rows, (inside > 0).long())
        fewest = zeros.index_add(1, rows, ((inside > 0) & (inside == options)).long())
        lower, upper = self.bounds(zeros)
        failures = ((most < lower) | (fewest > upper)).nonzero()
        if len(failures) == 0:
            return None
        example, row = failures[0].tolist()
        has_too_few = most[example, row] < lower[row]
        reach = (
            f"at most {most[example, row]}" if has_too_few else f"at least {fewest[example, row]}"
        )
        return example, f"constraints[{row}], {self.counts[row]}, counts {reach} of its nodes"

    def _indices(self, like: Tensor) -> tuple[Tensor, Tensor]:
        rows, cells = torch.from_numpy(self.rows), torch.from_numpy(self.cells)
        return rows.to(like.device), cells.to(like.device)

    def _check_range(self, numbers: Integers, kind: str, size: int, reason: str) -> None:
        if (beyond := numbers >= size).any():
            entry = beyond.argmax()
            raise InputError(
                f"constraints[{self.rows[entry]}] names {kind} {numbers[entry]}, but {reason}"
            )


@lru_cache(maxsize=16)
def count_matrix(
    counts: tuple[Count, ...], num_nodes: int, num_states: int, *, is_padded: bool = False
) -> CountMatrix:
    """Return the matrix of some counts, from a cache.

    With a graph per example, nodes beyond the batch's largest graph are padding, and do not count.
    """
    if is_padded:
        counts = tuple(_among_first(count, num_nodes) for count in counts)
    return CountMatrix(counts, num_nodes, num_states)


def _among_first(count: Count, num_nodes: int) -> Count:
    is_present = [node < num_nodes for node in count.nodes]
    if all(is_present):
        return count
    nodes, states = (list(compress(x, is_present)) for x in (count.nodes, _states_of(count)))
    return Count(nodes, states, count.at_least, count.at_most)


def _states_of(count: Count) -> tuple[int, ...]:
    return (count.state,) * len(count.nodes) if isinstance(count.state, int) else count.state


def _whole_numbers(name: str, given: Any) -> Integers:
    """Return a number or a collection of them as an array, and check that none is negative."""
    values = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
    try:
        numbers = np.array(list(values) if isinstance(values, Iterable) else values)
    except ValueError:
        raise InputError(f"a Count's {name} must be a flat list of whole numbers") from None
    if numbers.size and numbers.dtype.kind not in "iu":
        example = numbers.ravel().tolist()[0]
        raise InputError(f"a Count's {name} must hold whole numbers; got such as {example!r}")
    if (numbers < 0).any():
        raise InputError(f"a Count's {name} must not be negative; got {numbers.min()}")
    return numbers.astype(np.int64)


def _as_bound(name: str, given: Any) -> int:
    value = given.item() if isinstance(given, Tensor) and given.ndim == 0 else given
    check_count(f"a Count's {name}", value, least=0)
    return int(value)


def _abridged(numbers: tuple[int, ...]) -> str:
    shown = numbers if len(numbers) <= 9 else (*numbers[:4], "...", numbers[-1])
    return f"[{', '.join(map(str, shown))}]"
