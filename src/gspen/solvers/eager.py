"""Keeps torch's tools out of code that must run eagerly."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Outcome = TypeVar("Outcome")


def uncompiled(function: Callable[Parameters, Outcome]) -> Callable[Parameters, Outcome]:
    """Keep `torch.compile` out of a function, without the slow import of the compiler."""

    @wraps(function)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Outcome:
        run = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return run(*args, **kwargs)

    return wrapper
