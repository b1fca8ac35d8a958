"""An energy together with its gradient in the beliefs: in closed form, or else by autograd."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gspen.energies.base import BuiltInEnergy, full_precision
from gspen.errors import InputError
from gspen.regions import Energy, Scores, View


def linearise(energy: Energy, scores: View) -> Callable[[View], tuple[Tensor, Scores]]:
    """Return a function from beliefs to T `[B]` and ∇T. With gradients on, both have them."""
    if not (isinstance(energy, BuiltInEnergy) and energy.has_closed_form()):
        return lambda beliefs: _by_autograd(energy, beliefs, scores)
    with full_precision(scores.unary.device):
        bound = energy.bind(scores)

    def in_closed_form(beliefs: View) -> tuple[Tensor, Scores]:
        with full_precision(scores.unary.device):
            value, gradient = bound(beliefs)
            return value, gradient()

    return in_closed_form


def evaluate(energy: Energy, beliefs: View, scores: View) -> Tensor:
    """Call any energy, and check the shape of what it returns."""
    value = energy(beliefs, scores)
    if not isinstance(value, Tensor) or value.shape != beliefs.unary.shape[:1]:
        got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"the energy must return one number per example, shape [{len(beliefs.unary)}]; "
            f"got {got}"
        )
    return value.to(beliefs.unary.dtype)


def _by_autograd(energy: Energy, beliefs: View, scores: View) -> tuple[Tensor, Scores]:
    differentiable = torch.is_grad_enabled()
    inference = torch.is_inference_mode_enabled()
    inputs: list[Tensor] = []

    def watch(table: Tensor) -> Tensor:
        # A new node of the graph, so that its gradient is the partial derivative alone.
        if differentiable and table.requires_grad:
            inputs.append(table.view_as(table))
        else:
            inputs.append(_ordinary(table).detach())
        return inputs[-1].requires_grad_()

    def pairwise() -> Tensor:
        with torch.set_grad_enabled(differentiable):
            table = beliefs.pairwise
        return watch(table)

    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        watched = View(watch(beliefs.unary), pairwise, _ordinary(beliefs.mask), links=beliefs.links)
        if inference:
            scores = _ordinary_view(scores)
            stack.enter_context(_CopyInferenceTensors())
        value = evaluate(energy, watched, scores)
        if value.requires_grad:
            gradients = torch.autograd.grad(
                value.sum(), inputs, create_graph=differentiable, materialize_grads=True
            )
        else:
            gradients = tuple(torch.zeros_like(table) for table in inputs)
    return value if differentiable else value.detach(), Scores(*gradients)


def _ordinary(item: Any) -> Any:
    """Return `item`, with copies of the tensors made in inference mode, which autograd refuses."""
    if type(item) in (list, tuple):
        return type(item)(map(_ordinary, item))
    return item.clone() if isinstance(item, Tensor) and item.is_inference() else item


def _ordinary_view(view: View) -> View:
    """Apply `_ordinary` to a view. A function mode does not see an `autograd.Function`'s inputs."""
    unary, mask, context = _ordinary((view.unary, view.mask, view.context))
    return View(unary, lambda: _ordinary(view.pairwise), mask, context, view.links)


class _CopyInferenceTensors(TorchFunctionMode):
    """Applies `_ordinary` to the arguments of torch, as an energy may close over any tensor."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        named = {name: _ordinary(item) for name, item in (kwargs or {}).items()}
        return func(*_ordinary(args), **named)
