"""How kernels are compiled and cached."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


_CACHE_FAULTS = (EOFError, OSError, pickle.UnpicklingError)


class _OptionalCache(FunctionCache):
    """Numba's own cache fails the call if the disk is full, or a file of its is unreadable."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_FAULTS:
            # The index is written first, and may now name the code of an older release.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and keep the machine code on disk where possible."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = _OptionalCache(function)
    return compiled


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
