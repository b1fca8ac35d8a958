"""The large parts of a kernel."""

import numba

from gspen.kernels.runtime import Function


def subkernel(function: Function) -> Function:
    """Compile a part of a kernel that may allocate, and is not copied into each of its callers.

    Python cannot call it. The code that would unpack its arguments takes long to compile.
    """
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
