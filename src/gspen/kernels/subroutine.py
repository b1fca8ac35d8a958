"""Parts of a kernel that allocate."""

import numba

from gspen.kernels.runtime import Function


def subroutine(function: Function) -> Function:
    """Paste a function into the kernel that calls it, so that it is compiled only once."""
    return numba.njit(function, error_model="numpy", inline="always")
