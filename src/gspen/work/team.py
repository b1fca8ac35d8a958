"""The processes that `torchrun` started. All run the same program, and divide its costly parts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from gspen.errors import InputError, TeamError

Item = TypeVar("Item")


@dataclass
class Team:
    rank: int = 0
    size: int = 1
    resumed: bool = False  # whether the first process, which alone has one, found a checkpoint
    _dealt: int = 0

    def mine(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def deal(self, items: Sequence[Item]) -> Sequence[Item]:
        """Likewise, but going on from where the last deal ended, so that the odd ones even out."""
        first, self._dealt = (self.rank - self._dealt) % self.size, self._dealt + len(items)
        return items[first :: self.size]

    def gather(self, item: Item) -> list[Item]:
        gathered: list[Any] = [item] * self.size
        if self.size > 1:
            with _talking():
                distributed.all_gather_object(gathered, item)
        return gathered

    def leaders(self, compute: Callable[[], Item]) -> Item:
        """What the first process computes. The others do not call it."""
        return self.agree(compute if self.rank == 0 else lambda: None)[0]  # type: ignore[return-value]

    def agree(self, compute: Callable[[], Item]) -> list[Item]:
        """What each computes. A fault of the input that one of them meets is raised in all."""
        if self.size == 1:
            return [compute()]
        own: Item | InputError
        try:
            own = compute()
        except InputError as error:
            own = error
        outcomes = self.gather(own)
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                raise outcome
        return outcomes  # type: ignore[return-value]

    def add(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its sum over the team."""
        if self.size > 1:
            with _talking():
                for pending in [distributed.all_reduce(each, async_op=True) for each in tensors]:
                    pending.wait()

    def fill(self, write: Callable[[], object], *arrays: np.ndarray) -> None:
        """Each process's `write` fills its own rows of the arrays, which start as 0."""
        self.agree(write)
        if self.size > 1:
            self.add([torch.from_numpy(each) for each in arrays if each.size])


_TEAM: ContextVar[Team | None] = ContextVar("team", default=None)


def team() -> Team:
    return _TEAM.get() or Team()


@contextmanager
def alone() -> Iterator[None]:
    token = _TEAM.set(None)
    try:
        yield
    finally:
        _TEAM.reset(token)


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the team, if `torchrun` started this process. Gives the device that is its own."""
    if int(os.environ.get("WORLD_SIZE") or 1) == 1 or "RANK" not in os.environ:
        yield device
        return
    if device == "cuda" and torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    on_gpu = device.startswith("cuda") and torch.cuda.is_available()
    # Optimisers import this. Imported later, it would hold on to the group, whose threads would
    # then outlive the interpreter and could abort the process as it exits.
    import_module("torch._dynamo")
    with _talking():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    token = _TEAM.set(Team(distributed.get_rank(), distributed.get_world_size()))
    try:
        yield device
    finally:
        _TEAM.reset(token)
        distributed.destroy_process_group()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise TeamError(f"another process has stopped, or cannot be reached: {cause}") from None
