"""Second derivatives through hand-written backward passes: right, or else an error.

Autograd runs a backward pass with gradients on exactly when its result is to be differentiated.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import compress
from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, ...]


def differentiable_gradients(
    function: Callable[..., Sequence[Tensor | None]],
    inputs: Sequence[Tensor],
    output_gradients: Gradients,
) -> Gradients:
    """Run the backward pass of `function(*inputs)` by autograd, and keep its graph."""
    # New nodes, so that each gradient is a partial derivative even if one input came from another.
    inputs = [tensor.view_as(tensor).requires_grad_() for tensor in inputs]
    outputs = []
    seeds = []
    for output, seed in zip(function(*inputs), output_gradients, strict=True):
        if output is not None and seed is not None and output.requires_grad:
            outputs.append(output)
            seeds.append(seed)
    if not outputs:
        return (None,) * len(inputs)
    return torch.autograd.grad(outputs, inputs, seeds, create_graph=True, allow_unused=True)


def vector_jacobian_product(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Any],
    wanted: Sequence[bool],
    seeds: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    """Run `function(*arguments)` and its backward pass. Return the `wanted` arguments' gradients.

    They can be differentiated again if gradients are on.
    """
    keep_graph = torch.is_grad_enabled()
    arguments = list(arguments)
    inputs = []
    with torch.enable_grad():
        for index in compress(range(len(arguments)), wanted):
            tensor = arguments[index]
            inputs.append(tensor.view_as(tensor) if tensor.requires_grad else tensor.detach())
            arguments[index] = inputs[-1].requires_grad_()
        pairs = [
            pair for pair in zip(function(*arguments), seeds, strict=True) if pair[0].requires_grad
        ]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    outputs, seeds = zip(*pairs, strict=True)
    return torch.autograd.grad(
        outputs, inputs, seeds, create_graph=keep_graph, materialize_grads=True
    )


def once_differentiable(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """Make it an error to differentiate what `backward` returns.

    Torch's decorator of this name does not link its error to the function's inputs, so a Hessian
    comes out as zeros. Here the link is by the saved tensors, which must depend on every input.
    """

    @wraps(backward)
    def guarded(ctx: Any, *output_gradients: Tensor | None) -> Gradients:
        with torch.no_grad():
            gradients = backward(ctx, *output_gradients)
        if not torch.is_grad_enabled():
            return gradients
        sources = *output_gradients, *ctx.saved_tensors
        return tuple(
            None if gradient is None else _NotDifferentiable.apply(gradient, *sources)
            for gradient in gradients
        )

    return guarded


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """Return `value`, with the first derivatives of `surrogate` and no second ones."""
    return _FirstOrder.apply(value.detach(), surrogate)


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, surrogate: Tensor) -> Tensor:
        ctx.save_for_backward(surrogate)
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return None, gradient


class _NotDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        raise RuntimeError(
            "gspen has no second derivatives through message passing (a graph with cycles, or "
            "entropy='regions'), through counts, or through the maximum under an energy "
            "(loss='ssvm', or the value at temperature=0)"
        )
