"""What `gspen::crf` becomes when it is run or lowered.

For ONNX, and for derivatives under `torch.func`, it is plain torch. Else it is the eager layer with
all its checks, behind the operators `gspen::crf_forward` and `gspen::crf_backward`.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from gspen.layers import crf_onnx, crf_torch
from gspen.layers.crf_eager import EagerCRF
from gspen.layers.crf_operator import ARGUMENTS
from gspen.oracles.derivatives import vector_jacobian_product
from gspen.solvers.eager import is_jit_tracing, is_transformed
from gspen.solvers.inputs import working_type
from gspen.solvers.transforms import loop_over_vmap


def call_crf(*arguments: Any) -> Tensor:
    """Call `gspen::crf`."""
    if is_jit_tracing() and _is_exporting_to_onnx():  # That exporter lowers no operator.
        return lower(*arguments)
    return torch.ops.gspen.crf(*arguments)


def lower(*arguments: Any) -> Tensor:
    """Compute `gspen::crf` in the form that suits the tool at work."""
    if _is_exporting_to_onnx():
        crf, inputs = _parse(*arguments)
        return crf_onnx.compute(crf, *inputs[:4])
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if not is_transformed() and all(unpack_dual(tensor).tangent is None for tensor in tensors):
        return _forward(*arguments)

    # The eager layer checks the input and gives the value, and plain torch the derivatives.
    value = _forward(*(x.detach() if isinstance(x, Tensor) else x for x in arguments))
    _, (output, emissions, *_) = _parse(*arguments)
    if output == "best_tags" or emissions.numel() == 0:
        return value
    (plain,) = _in_plain_torch(*arguments)
    # Were the derivatives not to depend on the value, a compiler could drop it, checks and all.
    return value + (plain - plain.detach()).where(value.isfinite(), 0)


@torch.library.custom_op("gspen::crf_forward", mutates_args=(), schema=f"({ARGUMENTS}) -> Tensor")
def _forward(*arguments: Any) -> Tensor:
    with _as_eager():
        return _fresh(*_eagerly(*arguments))


@_forward.register_fake
def _forward_shape(*arguments: Any) -> Tensor:
    crf, (output, emissions, *_) = _parse(*arguments)
    if output == "best_tags":
        return emissions.new_empty(emissions.shape[:2], dtype=torch.int64)
    batch_axis = 0 if crf.batch_first else 1
    shapes = {"marginals": emissions.shape, "none": emissions.shape[batch_axis : batch_axis + 1]}
    dtype = working_type(emissions, crf.parameters[1])
    return emissions.new_empty(shapes.get(output, ()), dtype=dtype)


@_forward.register_vmap
def _forward_vmap(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
    return loop_over_vmap(lambda *one: (_forward(*one),), info.batch_size, axes, arguments)[0], 0


@torch.library.custom_op(
    "gspen::crf_backward",
    mutates_args=(),
    schema=f"(Tensor seed, bool[] wanted, {ARGUMENTS}) -> Tensor[]",
)
def _backward(seed: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
    with _as_eager():
        detached = [x.detach() if isinstance(x, Tensor) else x for x in arguments]
        return list(map(_fresh, vector_jacobian_product(_eagerly, detached, wanted, [seed])))


@_backward.register_fake
def _backward_shapes(seed: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in compress(arguments, wanted)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options = inputs[:3]
    ctx.save_for_backward(*inputs[3:])


def _differentiate(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
    arguments = *ctx.options, *ctx.saved_tensors
    wanted = list(ctx.needs_input_grad)
    if torch.is_grad_enabled():  # The operator's gradients could not be differentiated again.
        gradients = iter(vector_jacobian_product(_in_plain_torch, arguments, wanted, [seed]))
    else:
        gradients = iter(_backward(seed, wanted, *arguments))
    return tuple(next(gradients) if is_wanted else None for is_wanted in wanted)


def _parse(
    output: str, options: str, batch_first: bool, *tensors: Any
) -> tuple[EagerCRF, tuple[Any, ...]]:
    """Return the layer that an operator's arguments describe, and the inputs of its `compute`."""
    return EagerCRF.from_options(tensors[:3], batch_first, options), (output, *tensors[3:])


def _eagerly(*arguments: Any) -> tuple[Tensor]:
    crf, inputs = _parse(*arguments)
    return (crf.compute(*inputs),)


def _in_plain_torch(*arguments: Any) -> tuple[Tensor]:
    crf, inputs = _parse(*arguments)
    return (crf_torch.compute(crf, *inputs),)


@contextmanager
def _as_eager() -> Iterator[None]:
    """Let in autograd and its tracking of views, which are shut out while an operator runs."""
    views = torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False)  # noqa: SLF001
    with views, torch.inference_mode(False), torch.no_grad():
        yield


def _fresh(tensor: Tensor) -> Tensor:
    """Return a copy that is contiguous, aligned and shared with nothing, as compilers assume."""
    return tensor.clone(memory_format=torch.contiguous_format)


def _is_exporting_to_onnx() -> bool:
    """Return whether an exporter is recording this call. It may also run a program, to verify."""
    is_recorded = is_jit_tracing() or torch.compiler.is_compiling()
    return is_recorded and "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


_forward.register_autograd(_differentiate, setup_context=_save)
