"""Spreads a batch over torch's threads.

After each of torch's own operations, its OpenMP threads spin for milliseconds, and would take the
cores from any other threads. So the work goes to those very threads, where that is possible.
Numba's `parallel=True` is not used: it breaks under `fork` or concurrent callers.

A forked child has lost OpenMP's threads, and would wait for them for ever, in torch's operations
too. So it gives torch one thread, as the workers of a `DataLoader` do.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

import torch

from gspen.forks import inherited_torch
from gspen.kernels.vector import LANES

Outcome = TypeVar("Outcome")

# Starting a thread's part takes tens of microseconds: about as long as this many table entries do.
_MIN_WORK_PER_THREAD = 200_000
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_has_lost_threads = False
_this_thread = threading.local()


def _leave_openmp() -> None:
    global _has_lost_threads
    _has_lost_threads = True
    torch.set_num_threads(1)


if inherited_torch():
    _leave_openmp()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_openmp)


def over_batch(
    task: Callable[..., Outcome], batch: int, work: int, *arguments: object, block: int = LANES
) -> list[Outcome]:
    """Run `task(start, stop, *arguments)` on consecutive parts of the batch.

    A part is made of whole blocks of examples. `work` is the number of table entries that the whole
    batch visits.
    """
    if work < 2 * _MIN_WORK_PER_THREAD:
        return [task(0, batch, *arguments)]
    blocks = -(-batch // block)
    threads = torch.get_num_threads()
    parts = min(threads, blocks, work // _MIN_WORK_PER_THREAD)
    if parts <= 1:
        return [task(0, batch, *arguments)]
    ends = (min(batch, blocks * part // parts * block) for part in range(parts + 1))
    # The caller takes the first part, as in torch's own operations, so its cache has that data.
    waiting = list(enumerate(pairwise(ends)))[::-1]
    failures = []
    outcomes: list[Any] = [None] * parts

    def work_through() -> None:
        try:
            while (taken := _pop(waiting)) is not None:
                outcomes[taken[0]] = task(*taken[1], *arguments)
        except BaseException as error:  # It cannot pass through OpenMP.
            failures.append(error)

    if (run_parallel := _openmp()) is not None and not _has_lost_threads:
        is_lasting = threading.current_thread() is threading.main_thread()
        run_parallel(_Callback(partial(_in_team, work_through, is_lasting)), None, threads, 0)
    else:
        others = [_pool(os.getpid()).submit(work_through) for _ in range(parts - 1)]
        work_through()
        wait(others)
    if failures:
        raise failures[0]
    return outcomes


def _in_team(work: Callable[[], None], is_lasting: bool, _: object) -> None:
    """Work as one of OpenMP's threads.

    Python makes its state for such a thread anew at each call, which takes as long as a small
    task. A reference that is never released keeps it, in a team that lasts as the process does.
    """
    if is_lasting and not hasattr(_this_thread, "is_kept"):
        _this_thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()
    work()


def _pop(items: list[Outcome]) -> Outcome | None:
    try:
        return items.pop()
    except IndexError:
        return None


@cache
def _openmp() -> Callable[..., None] | None:
    """`GOMP_parallel` of the runtime that torch is linked with, if it has one."""
    try:
        library = torch._C.__file__  # noqa: SLF001 (torch has no public name for its extension)
        function = ctypes.CDLL(library).GOMP_parallel
    except (AttributeError, OSError):
        return None
    function.argtypes = _Callback, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    function.restype = None
    return function


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of this process. A forked child inherits a pool, but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gspen")
