"""How kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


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
