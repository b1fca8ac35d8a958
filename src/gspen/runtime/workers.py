"""The processes that `torchrun` started. All run the same program, and divide its costly parts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, distributed

from gspen.errors import InputError, WorkerError

Item = TypeVar("Item")


@dataclass
class Workers:
    """A process group, as seen by the process of this `rank`. By default it is alone."""

    rank: int = 0
    size: int = 1
    _distributed: int = 0

    def shard(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this worker's share of the items."""
        return items[self.rank :: self.size]

    def distribute(self, items: Sequence[Item]) -> Sequence[Item]:
        """Like `shard`, but going on from where the last call ended, so that shares even out."""
        first = (self.rank - self._distributed) % self.size
        self._distributed += len(items)
        return items[first :: self.size]

    def gather(self, item: Item) -> list[Item]:
        """Return every worker's item."""
        gathered = [item] * self.size
        if self.size > 1:
            with _communicating():
                distributed.all_gather_object(gathered, item)
        return gathered

    def on_first(self, compute: Callable[[], Item]) -> Item:
        """Return, to all, what the first worker computes. The others do not call `compute`."""
        return cast(Item, self.on_all(lambda: compute() if self.rank == 0 else None)[0])

    def on_all(self, compute: Callable[[], Item]) -> list[Item]:
        """Return what each worker computes. An `InputError` in one of them is raised in all."""
        if self.size == 1:
            return [compute()]
        outcome: Item | InputError
        try:
            outcome = compute()
        except InputError as error:
            outcome = error
        outcomes = self.gather(outcome)
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                raise outcome
        return cast(list[Item], outcomes)

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the workers."""
        if self.size > 1:
            with _communicating():
                requests = [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]
                for request in requests:
                    request.wait()

    def fill(self, write: Callable[[], object], *arrays: np.ndarray) -> None:
        """Complete arrays that start as 0, of which each worker's `write` fills its own rows."""
        self.on_all(write)
        if self.size > 1:
            self.all_reduce([torch.from_numpy(array) for array in arrays if array.size])


@contextmanager
def join_workers(device: str) -> Iterator[tuple[Workers, str]]:
    """Join the process group, if `torchrun` made one. Give it, and this process's own device."""
    if int(os.environ.get("WORLD_SIZE") or 1) == 1 or "RANK" not in os.environ:
        yield Workers(), device
        return
    if device == "cuda" and torch.cuda.is_available():
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        torch.cuda.set_device(device)
    on_gpu = device.startswith("cuda") and torch.cuda.is_available()
    # Optimisers import this. Imported later, it would hold on to the group, whose threads would
    # then outlive the interpreter and could abort the process as it exits.
    import_module("torch._dynamo")
    with _communicating():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    try:
        yield Workers(distributed.get_rank(), distributed.get_world_size()), device
    finally:
        distributed.destroy_process_group()


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise WorkerError(f"another process has stopped, or cannot be reached: {cause}") from None
