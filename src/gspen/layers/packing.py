"""From a CRF's padded and masked sequences to a batch of chains, and back."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.graph import Graph
from gspen.losses import possible_states
from gspen.regions import first_index
from gspen.schemes import Moves
from gspen.solvers.inputs import as_tensor


class Packing:
    """Moves each sequence's unmasked positions to the front of a batch-first tensor.

    The checks here come before the move, so that an error gives the caller's own indices.
    """

    def __init__(self, emissions: Tensor, mask: Tensor | None, batch_first: bool) -> None:
        self._emissions = emissions
        self._batch_first = batch_first
        self._given = torch.ones_like(emissions[..., 0], dtype=torch.bool) if mask is None else mask
        present = self._as_batch_first(self._given)
        self.lengths = present.sum(1)
        longest = max(self.lengths.tolist(), default=0) or 1
        self.mask = torch.arange(longest, device=emissions.device) < self.lengths[:, None]
        self.graph = _chain(longest)
        self._places = present.nonzero(as_tuple=True)

    def pack(self, values: Tensor, fill: float = 0) -> Tensor:
        """Move the unmasked positions of the caller's tensor to the front, and `fill` the rest."""
        packed = values.new_full((*self.mask.shape, *values.shape[2:]), fill)
        return packed.index_put((self.mask,), self._as_batch_first(values)[self._places])

    def unpack(self, packed: Tensor, fill: float = 0) -> Tensor:
        """Undo `pack`: the result has the caller's layout, and `fill` where masked."""
        shape = self._as_batch_first(self._given).shape
        values = packed.new_full((*shape, *packed.shape[2:]), fill)
        return self._as_batch_first(values.index_put(self._places, packed[self.mask])).contiguous()

    def lists(self, paths: Tensor) -> list[Any]:
        """`[B, ..., T]` as nested lists, each cut to its example's length."""
        lengths = self.lengths.tolist()
        return [path[..., :n].tolist() for path, n in zip(paths.cpu(), lengths, strict=True)]

    def emissions(self) -> Tensor:
        """Check the emissions, and pack them."""
        check_no_nan("emissions", torch.where(self._given[..., None], self._emissions.detach(), 0))
        return self.pack(self._emissions)

    def possible(self, name: str, tags: object) -> Tensor:
        """Which tags are possible, `[B, T, K]`, from a tag or a set of tags per position."""
        *shape, count = self._emissions.shape
        if getattr(tags, "ndim", 0) != 3:
            tags = as_tensor(name, tags, tuple(shape), self._emissions)
            return self.pack(possible_states(name, tags, self._given, count), True)
        sets = as_tensor(name, tags, (*shape, count), self._emissions)
        if sets.dtype != torch.bool:
            raise InputError(f"{name} with three axes must be boolean; got {sets.dtype}")
        if (empty := self._given & ~sets.any(2)).any():
            raise InputError(f"{name}{first_index(empty)} leaves no tag possible")
        return self.pack(sets, True)

    def check_moves(
        self, name: str, possible: Tensor, legal: Moves, names: list[str], scheme: str | None
    ) -> None:
        """Name the first known tag that the scheme does not allow where it stands."""
        first, between, last = (torch.as_tensor(flags, device=possible.device) for flags in legal)
        tags = possible.byte().argmax(2)
        known = self.mask & (possible.sum(2) == 1)
        steps = torch.arange(tags.shape[1], device=tags.device)
        before = tags.roll(1, 1)
        follows = known.roll(1, 1) & (steps > 0)
        faults = {
            "begin a sequence": (steps == 0) & ~first[tags],
            "follow {!r}": follows & ~between[before, tags],
            "end a sequence": (steps == self.lengths[:, None] - 1) & ~last[tags],
        }
        for fault, flags in faults.items():
            if (flags := flags & known).any():
                example, step = first_index(flags)
                place = [example, int(self._as_batch_first(self._given)[example].nonzero()[step])]
                raise InputError(
                    f"{name}{place if self._batch_first else place[::-1]}, in example {example}, "
                    f"is {names[tags[example, step]]!r}, which cannot "
                    f"{fault.format(names[before[example, step]])} in scheme {scheme}"
                )

    def _as_batch_first(self, values: Tensor) -> Tensor:
        """Swap the first two axes unless the batch is first. It is its own inverse."""
        return values if self._batch_first else values.transpose(0, 1)


def check_no_nan(name: str, scores: Tensor, advice: str = "") -> None:
    """Raise an `InputError` that names the first NaN or +inf."""
    if (invalid := scores.isnan() | scores.isposinf()).any():
        place = first_index(invalid)
        value = "NaN" if scores[tuple(place)].isnan() else "+inf"
        raise InputError(
            f"{name}{place} is {value}; a score must be finite, or -inf to forbid{advice}"
        )


@lru_cache(maxsize=256)
def _chain(length: int) -> Graph:
    return Graph.chain(length)
