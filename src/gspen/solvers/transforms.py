"""Takes an eager function through the transforms of `torch.func`, whose tensors have no memory.

The function only ever sees ordinary tensors. `vmap` calls it in a loop, and a backward pass calls
it again under autograd. So it must draw no random numbers, and close over no tensors.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gspen.energies.base import BuiltInEnergy, built_in_energies
from gspen.oracles.derivatives import vector_jacobian_product
from gspen.regions import Energy, Potts

Tensors = tuple[Tensor, ...]


class Untransformed:
    """The arguments of an eager function.

    The transforms reach the tensors among them, Potts weights, and the energy's parameters.
    """

    def __init__(self, arguments: Sequence[Any], energy: Energy | None) -> None:
        self._is_potts = [isinstance(argument, Potts) for argument in arguments]
        # Copies, as the caller may change its own before a call. `functional_call` always does.
        values = (x.weights if isinstance(x, Potts) else x for x in arguments)
        self._arguments = [x.clone() if isinstance(x, Tensor) else x for x in values]
        state = _state_of(energy)
        self._state = [tensor.clone() for tensor in state]
        self._energy = _with_state(energy, state, self._state)
        self._is_tracked = torch.is_grad_enabled()

    def call(self, function: Callable[..., Tensor]) -> Tensor:
        """Return `function(*arguments, energy)`, under the transforms that are at work."""
        return _EagerCall.apply(partial(self._run, function), *self._arguments, *self._state)[0]

    def _run(self, function: Callable[..., Tensor], *values: Any) -> Tensors:
        count = len(self._arguments)
        if self._is_tracked:  # A solver takes more steps for gradients. Every pass must take them.
            values = (*values[:count], *map(_tracked, values[count:]))
        pairs = zip(values[:count], self._is_potts, strict=True)
        arguments = (Potts(value) if is_potts else value for value, is_potts in pairs)
        energy = _with_state(self._energy, self._state, values[count:])
        with torch.set_grad_enabled(self._is_tracked):
            return (function(*arguments, energy),)


def loop_over_vmap(
    function: Callable[..., Tensors], size: int, axes: Sequence[Any], arguments: Sequence[Any]
) -> Tensors:
    """Call `function` on each of the `size` slices that `vmap` took, and stack what it returns."""
    if size == 0:  # A slice of zeros gives the outputs' shapes.
        pairs = zip(arguments, axes, strict=True)
        zeros = (x.sum(axis, dtype=x.dtype) if isinstance(axis, int) else x for x, axis in pairs)
        return tuple(output[None][:0] for output in function(*zeros))

    results = []
    for index in range(size):
        pairs = zip(arguments, axes, strict=True)
        sliced = (x.select(axis, index) if isinstance(axis, int) else x for x, axis in pairs)
        results.append(function(*sliced))
    return tuple(map(torch.stack, zip(*results, strict=True)))


class _EagerCall(torch.autograd.Function):
    """Torch unwraps a function's inputs, one transform at a time, before it calls `forward`."""

    @staticmethod
    def forward(function: Callable[..., Tensors], *inputs: Any) -> Tensors:
        outputs = torch.compiler.disable(function)(*inputs)
        return tuple(output.detach().clone() for output in outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        ctx.function, *arguments = inputs
        ctx.constants = [None if isinstance(x, Tensor) else x for x in arguments]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in arguments))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        inputs = [constant if tensor is None else tensor for tensor, constant in pairs]
        pullback = partial(_pullback, ctx.function, ctx.needs_input_grad[1:])
        gradients = iter(_EagerCall.apply(pullback, *inputs, *seeds))
        return tuple(next(gradients) if is_wanted else None for is_wanted in ctx.needs_input_grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensors:
        raise RuntimeError(
            "gspen has forward-mode derivatives only for a CRF with no energy, by torch.func.jvp; "
            "use torch.func.grad or jacrev, and jacrev(jacrev(f)) for a Hessian"
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Tensors, int]:
        return loop_over_vmap(_EagerCall.apply, info.batch_size, axes, arguments), 0


def _pullback(function: Callable[..., Tensors], wanted: Sequence[bool], *values: Any) -> Tensors:
    """Return the gradients of the `wanted` inputs, from all the inputs and then the seeds."""
    inputs, seeds = values[: len(wanted)], values[len(wanted) :]
    return vector_jacobian_product(function, inputs, wanted, seeds)


def _tracked(tensor: Tensor) -> Tensor:
    if tensor.requires_grad or not tensor.is_floating_point():
        return tensor
    return tensor.detach().requires_grad_()


def _state_of(energy: Energy | None) -> list[Tensor]:
    """Return all the tensors that an energy reads, which only a built-in one vouches for."""
    if energy is None:
        return []
    is_subclass = type(energy) not in built_in_energies().values()
    if not isinstance(energy, BuiltInEnergy) or is_subclass or not energy.has_closed_form():
        raise RuntimeError(
            "torch.func takes only the energies of gspen.energies, without hooks: it cannot "
            "follow the tensors or random numbers that another reads. Use torch.autograd.grad, "
            "and a loop in place of vmap"
        )
    return [*energy.parameters(), *energy.buffers()]


def _with_state(energy: Energy | None, old: Sequence[Tensor], new: Sequence[Tensor]) -> Any:
    """Return a copy of the energy that holds the `new` tensors in place of the `old`."""
    return copy.deepcopy(energy, dict(zip(map(id, old), new, strict=True)))
