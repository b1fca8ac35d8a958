"""How kernels are compiled and cached."""

import ast
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

from gspen.kernels.compiler import KernelCompiler

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


_CACHE_FAULTS = (EOFError, OSError, pickle.UnpicklingError)


class _KernelCache(FunctionCache):
    """Numba's cache, with two changes.

    Numba watches only the file that defines a kernel, although the machine code also holds what
    that file imports. And it fails the call if the disk is full or a cache file is unreadable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _source_digest(function.__module__)
        self._cache_file._source_stamp = stamp  # noqa: SLF001 (Numba has no public hook)

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, sig: object, data: object) -> None:
        try:
            super().save_overload(sig, data)
        except _CACHE_FAULTS:
            # The index is written first, and may now name the code of an older release.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()  # noqa: SLF001 (as above)


@cache
def _source_digest(module: str) -> str:
    """Hash the source of a module and of the gspen modules that it imports, directly or not."""
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name], imports = _source_and_imports(name)
            pending.extend(imports)
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


@cache
def _source_and_imports(name: str) -> tuple[str, list[str]]:
    """Return an imported module's source, and the gspen modules that its top level imports."""
    module = sys.modules[name]
    source = inspect.getsource(module)
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            written = "." * statement.level + (statement.module or "")
            parent = resolve_name(written, module.__package__)
            # What is taken from a package may itself be a module.
            names += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
    return source, [name for name in names if name.startswith("gspen.") and name in sys.modules]


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and keep the machine code on disk where possible."""
    return _cached(function, nogil=True)


def kernel_with_gil(function: Function) -> Function:
    """As `kernel`, for one that makes Python's objects."""
    return _cached(function, nogil=False)


def _cached(function: Function, *, nogil: bool) -> Function:
    compiled: Any = _jit(function, nogil=nogil)
    with suppress(OSError, RuntimeError):  # There is no source, or no folder is writable.
        compiled._cache = _KernelCache(function)  # noqa: SLF001 (Numba has no public hook)
    return compiled


def routine(function: Function) -> Function:
    """Compile a part of a kernel. It cannot allocate, and so it counts no references."""
    return _jit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def subkernel(function: Function) -> Function:
    """Compile a part of a kernel that may allocate, and is not copied into each of its callers.

    Python cannot call it. The code that would unpack its arguments takes long to compile.
    """
    return _jit(function, no_cpython_wrapper=True)


def subroutine(function: Function) -> Function:
    """Paste a function into its callers. Unlike a `routine`, it may allocate or return a view."""
    return _jit(function, inline="always")


def _jit(function: Function, **options: object) -> Function:
    return numba.njit(
        function,
        error_model="numpy",
        no_cfunc_wrapper=True,
        pipeline_class=KernelCompiler,
        **options,
    )
