"""Keeps OpenBLAS's threads from taking the cores that torch's threads need."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Give NumPy's and SciPy's OpenBLAS one thread within the block.

    Its threads spin for about 0.1 s after any call that wakes them, as each step of L-BFGS-B does.
    """
    # The count is the whole process's. Blocks may overlap in several threads, so one that finds a
    # count of 1 must not put that back, as `threadpool_limits` would.
    counts = [(library, library.num_threads) for library in _libraries_with_own_threads()]
    threaded = [(library, count) for library, count in counts if count > 1]
    try:
        for library, _ in threaded:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in threaded:
            library.set_num_threads(count)


@cache
def _libraries_with_own_threads() -> list[LibController]:
    """A build on OpenMP shares torch's threads, and is left alone."""
    import scipy.linalg  # noqa: F401 (it loads SciPy's OpenBLAS)

    return list(ThreadpoolController().select(threading_layer="pthreads").lib_controllers)
