"""How kernels are compiled, cached and spread over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
from numpy.typing import NDArray

from gspen.kernels.vector import LANES

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = TypeVar("Outcome")

# Waking a thread takes tens of microseconds: about as long as this many table entries do.
_LEAST_WORK_PER_THREAD = 200_000


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and keep the machine code on disk where possible."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # No folder is writable.
        return numba.njit(function, nogil=True, error_model="numpy")


def routine(function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so it counts no references."""
    return numba.njit(
        function,
        error_model="numpy",
        _nrt=False,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def over_batch(
    task: Callable[[int, int], Outcome], batch: int, work: int, threads: int
) -> list[Outcome]:
    """Run `task(start, stop)` on consecutive parts of the batch, on at most `threads` threads.

    `work` is the number of table entries that the whole batch visits. Numba's own `parallel=True`
    is not used: depending on its threading layer it breaks under `fork` or concurrent callers.
    """
    blocks = -(-batch // LANES)
    parts = min(threads, blocks, work // _LEAST_WORK_PER_THREAD)
    if parts <= 1:
        return [task(0, batch)]
    own, *rest = pairwise(min(batch, blocks * part // parts * LANES) for part in range(parts + 1))
    others = [_pool().submit(task, *span) for span in rest]
    try:
        return [task(*own), *(other.result() for other in others)]
    finally:
        wait(others)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gspen")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
