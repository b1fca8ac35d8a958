"""Tells eager calls from those that one of torch's tools records or transforms.

The kernels read a tensor's memory, and the solvers branch on its values. A tracer sees neither, and
would keep what they gave for its example as constants.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import _C
from torch.compiler import is_compiling

Parameters = ParamSpec("Parameters")
Outcome = TypeVar("Outcome")

# Torch has no public way to ask whether `torch.func` or `make_fx` is at work.
is_transformed = _C._are_functorch_transforms_active  # noqa: SLF001
_dispatch_mode = _C._get_dispatch_mode  # noqa: SLF001
_MAKE_FX = _C._TorchDispatchModeKey.PROXY  # noqa: SLF001

is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
_is_exporting = getattr(torch.compiler, "is_exporting", is_compiling)  # New in torch 2.7.
_CAN_EXPLAIN_A_GRAPH_BREAK = torch.__version__ >= "2.7"


def is_eager() -> bool:
    """Return whether none of torch's tools is recording or transforming this call."""
    return not (is_compiling() or is_transformed() or _is_traced())


def is_simply_transformed() -> bool:
    """Return whether all that is at work is `vmap`, and at most one `grad`, `vjp` or `jacrev`."""
    if is_compiling() or _is_traced() or not is_transformed():
        return False
    stack = _C._functorch.get_interpreter_stack()  # noqa: SLF001
    derivatives = [level.key().name for level in stack if level.key().name != "Vmap"]
    return derivatives in ([], ["Grad"])


def uncompiled(
    subject: str, advice: str
) -> Callable[[Callable[Parameters, Outcome]], Callable[Parameters, Outcome]]:
    """Make a function a graph break for `torch.compile`, and an error for any other tracer.

    The error says that `subject` cannot be traced, and ends with `advice`.
    """
    message = (
        f"{subject} runs outside torch's graphs, so it cannot be exported, traced, or compiled "
        f"with fullgraph=True. {advice}"
    )

    def decorate(function: Callable[Parameters, Outcome]) -> Callable[Parameters, Outcome]:
        def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Outcome:
            # Only here is the compiler sure to be loaded. Its import takes seconds.
            if torch.compiler.is_dynamo_compiling():
                if _CAN_EXPLAIN_A_GRAPH_BREAK:
                    torch._dynamo.graph_break(msg=message)  # noqa: SLF001
                return torch.compiler.disable(function)(*args, **kwargs)
            if _is_exporting() or _is_traced():
                raise RuntimeError(message)
            return function(*args, **kwargs)

        # The compiler gives up on a code object after a few variants, so the wrappers share none.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return wraps(function)(wrapper)

    return decorate


def _is_traced() -> bool:
    """Return whether `torch.jit.trace` or `make_fx` is recording this call."""
    return is_jit_tracing() or _dispatch_mode(_MAKE_FX) is not None
